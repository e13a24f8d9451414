"""Reading and writing through boolean masks."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilefoundry._jit.dtypes import BOOL, I64
from tilefoundry._jit.errors import BadIndexError, BadValueError
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import region_of
from tilefoundry._jit.layouts import index as ix
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.elementwise import select
from tilefoundry.namespace.gathering import gathered, is_basic
from tilefoundry.namespace.ragged import Chosen, ragged, ragged_of, settled
from tilefoundry.namespace.windows import clamped


def is_mask(part: Any) -> bool:
    is_array = type(part) in (Array, np.ndarray)
    return is_array and part.dtype == BOOL and part.ndim > 0


class Masked(NamedTuple):
    """The axes of `view` from `axis` on are those of `mask`."""

    view: Array
    axis: int
    mask: Array

    @property
    def flat_shape(self) -> tuple[int, ...]:
        shape = self.view.shape
        return (*shape[: self.axis], self.mask.size, *shape[self.axis + self.mask.ndim :])

    def chosen(self) -> Chosen:
        return Chosen(p.fresh(build.reshape(p.read(self.mask), (self.mask.size,))))


def masked(array: Array, parts: Sequence[Any]) -> Masked:
    """For a key with one mask."""
    others = [part for part in parts if not is_mask(part)]
    if len(others) != len(parts) - 1 or not all(is_basic(x) or type(x) is int for x in others):
        raise Unhandled("that is a mask, beside another array,")
    place = next(place for place, part in enumerate(parts) if is_mask(part))
    mask = p.as_array(settled(parts[place]) if type(parts[place]) is Array else parts[place])
    key = (*parts[:place], *[slice(None)] * mask.ndim, *parts[place + 1 :])
    view = p.view(array, lambda ghost: ghost[key])
    kept = [sum(type(x) is not int for x in side) for side in (parts[:place], parts[place + 1 :])]
    is_led = any(part is ... for part in parts[:place])
    axis = view.ndim - kept[1] - mask.ndim if is_led else kept[0]
    # An integer is an array index too, and if a slice parts the two, their axis comes first.
    found = [place for place, part in enumerate(parts) if not is_basic(part)]
    if axis and found[-1] - found[0] >= len(found):
        raise Unhandled("that is a mask, apart from an integer,")
    if mask.shape != view.shape[axis : axis + mask.ndim]:
        raise BadIndexError(
            f"boolean index of shape {mask.shape} did not match the array's shape {array.shape}"
        )
    if not view.size:
        raise Unhandled("with no elements")
    return Masked(view, axis, mask)


def read_through(found: Masked) -> Any:
    if region_of(p.current_trace().scope) or p.current_trace().conditions:
        raise Unhandled("that is a mask, in a mesh or tf.when,")
    full = p.fresh(build.reshape(p.read(found.view), found.flat_shape))
    extent = found.chosen()
    return ragged(full, tuple(extent if axis == found.axis else None for axis in range(full.ndim)))


def write_through(found: Masked, value: Any) -> None:
    view, axis, mask = found
    shape, ours = found.flat_shape, ragged_of(value)
    if ours:
        extents = (None,) * (len(shape) - len(ours.extents)) + ours.extents
        is_aligned = len(extents) == len(shape) and sum(map(bool, extents)) == 1
        ours = ours if is_aligned and found.chosen().is_same(extents[axis]) else None
    value = p.converted(
        ours.full if ours else settled(value) if type(value) is Array else value, view.dtype
    )
    if value.ndim > len(shape):
        raise Unhandled("with a value of more axes")
    padded = (1,) * (len(shape) - value.ndim) + value.shape
    if 0 in padded or any(
        n not in (1, m) for i, (n, m) in enumerate(zip(padded, shape, strict=True)) if i != axis
    ):
        raise Unhandled("with a value of another shape")
    if not ours and padded[axis] != 1:
        value = _spread(p.as_array(value.reshape(padded)), axis, p.as_array(mask.ravel()))
    values = p.fresh(build.reshape(build.broadcast(p.read(value), shape), view.shape))
    p.write(view, select(mask[(..., *[None] * (view.ndim - axis - mask.ndim))], values, view))


def _spread(values: Array, axis: int, mask: Array) -> Array:
    """At each true element, the next of `values`."""
    if region_of(p.current_trace().scope) or p.current_trace().conditions:
        raise Unhandled("with several values, in a mesh or tf.when,")
    rank, count = p.as_array(np.cumsum(mask)), values.shape[axis]
    cause = f"cannot assign {count} values to a mask with another number of true elements"
    p.refuse_if(build.compared("not_equal", p.read(rank[-1]), count), BadValueError, cause)
    place = build.apply("subtract", p.read(rank), build.constant(1, I64, rank.shape))
    return gathered(values, (*[slice(None)] * axis, p.fresh(clamped(place, 0, count - 1))))


def _truths(a: Any) -> Array:
    mask = p.converted(numeric(a), BOOL)
    if not mask.size or not mask.ndim or region_of(p.current_trace().scope):
        raise Unhandled("called so")
    return mask


def _coordinates(mask: Array) -> list[Array]:
    shape = (prod(mask.shape),)
    digits = ix.unravel(ix.identity(shape)[0], mask.shape)
    return [p.fresh(build.iota(ix.as_expr(digit), shape)) for digit in digits]


@derived(np.nonzero, only_moves=True)
def nonzero(a: Any) -> tuple[Any, ...]:
    extent = Masked(mask := _truths(a), 0, mask).chosen()
    return tuple(ragged(coordinate, (extent,)) for coordinate in _coordinates(mask))


@derived(np.flatnonzero, only_moves=True)
def flatnonzero(a: Any) -> Any:
    return nonzero(numeric(a).ravel())[0]


@derived(np.argwhere, only_moves=True)
def argwhere(a: Any) -> Any:
    extent = Masked(mask := _truths(a), 0, mask).chosen()
    return ragged(np.stack(_coordinates(mask)).T, (extent, None))


@derived(np.compress, only_moves=True)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    array, mask = numeric(a), _truths(condition)
    array = array.ravel() if axis is None else array
    axis = normalize_axis_index(operator.index(axis or 0), array.ndim)
    if mask.shape != array.shape[axis : axis + 1]:
        raise Unhandled("with a condition of another length")
    return read_through(masked(array, (*[slice(None)] * axis, mask)))


@derived(np.extract, only_moves=True)
def extract(condition: Any, arr: Any) -> Any:
    return compress(numeric(condition).ravel(), arr)
