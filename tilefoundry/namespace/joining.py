"""Arrays put together from pieces of others."""

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tilefoundry._jit.errors import BadTypeError, BadValueError
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node, region_of
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr
from tilefoundry.array import DISPATCH, Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.creation import shape_of
from tilefoundry.namespace.derived import derived, numeric
from tilefoundry.namespace.elementwise import check_cast, delivered_whole
from tilefoundry.namespace.registry import aliasing, implements, outside
from tilefoundry.tracing.geometry import memory_order
from tilefoundry.tracing.scalars import pinned

_LONG_ROW = 16


def _along(axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Any], /, axis: int | None = 0, out: Any = None, *, dtype: Any = None
) -> Any:
    pieces = [p.as_array(x) if axis is not None else p.as_array(x).ravel() for x in arrays]
    if not pieces or not all(piece.ndim for piece in pieces):
        raise BadValueError(
            "need at least one array to concatenate, and none that is zero-dimensional"
        )
    first = pieces[0]
    axis = normalize_axis_index(operator.index(axis or 0), first.ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in pieces}) > 1:
        raise BadValueError(
            "all the input array dimensions except for the concatenation axis must match exactly, "
            f"but the shapes are {', '.join(str(piece.shape) for piece in pieces)}"
        )
    shape = (
        *first.shape[:axis],
        sum(piece.shape[axis] for piece in pieces),
        *first.shape[axis + 1 :],
    )
    dtype = p.result_type(*pieces) if dtype is None else np.dtype(dtype)
    result, start = p.empty(shape, dtype, memory_order([piece._geometry for piece in pieces])), 0
    for piece in pieces:
        check_cast(piece.dtype, dtype, "same_kind")
        result[_along(axis, start, start + piece.shape[axis])] = piece
        start += piece.shape[axis]
    return delivered_whole(result, out)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, out: Any = None, *, dtype: Any = None) -> Any:
    pieces = [p.as_array(x) for x in arrays]
    if len({piece.shape for piece in pieces}) != 1:
        raise BadValueError("need at least one array to stack, and all must have the same shape")
    return concatenate([np.expand_dims(x, axis) for x in pieces], axis, out, dtype=dtype)


def _stacking(function: Any, padded: Callable[[Any], Any], axis: Callable[[Array], int]) -> None:
    def stacked(tup: Sequence[Any], *, dtype: Any = None) -> Any:
        pieces = [padded(p.as_array(x)) for x in tup]
        return concatenate(pieces, axis(pieces[0]) if pieces else 0, dtype=dtype)

    implements(function)(stacked)


_stacking(np.vstack, np.atleast_2d, lambda _: 0)
_stacking(np.hstack, np.atleast_1d, lambda first: int(first.ndim > 1))
_stacking(np.dstack, np.atleast_3d, lambda _: 2)
_stacking(np.column_stack, lambda x: x if x.ndim > 1 else x.reshape(-1, 1), lambda _: 1)


def _rotated(array: Any, axis: int, cut: int) -> Any:
    """As views that a kernel reads in place. Adjacent elements stay so, on each side of the cut."""
    order = memory_order([array._geometry])
    node, axis = build.transpose(p.read(array), order), order.index(axis)
    at, extent = ix.identity(node.shape), node.shape[axis]

    def moved(position: Expr) -> Node:
        return build.view(node, node.shape, (*at[:axis], position, *at[axis + 1 :]))

    if prod(node.shape[axis + 1 :]) >= _LONG_ROW:
        return p.fresh(moved((at[axis] + cut) % extent), order)
    wrapped = at[axis] + cut - extent
    rotated = build.where(build.holds(wrapped, node.shape), moved(wrapped), moved(at[axis] + cut))
    return p.fresh(rotated, order)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = p.as_array(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    result = np.copy(a)
    for distance, along in np.broadcast(
        np.array(pinned(shift)), normalize_axis_tuple(pinned(axis), a.ndim, allow_duplicate=True)
    ):
        cut = -int(distance) % max(a.shape[along], 1)
        if cut and not region_of(p.current_trace().scope):
            result = _rotated(result, along, cut)
        else:
            result = concatenate(
                [result[_along(along, cut, None)], result[_along(along, None, cut)]], along
            )
    return result


@derived(np.append, only_moves=True)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([numeric(arr), numeric(values)], axis)


@derived(np.block, only_moves=True)
def block(arrays: Any) -> Any:
    def survey(item: Any) -> tuple[int, int]:
        """How deep the lists nest, and the most axes of an array in them."""
        if type(item) is tuple:
            raise BadTypeError("only lists can be used to arrange blocks, not tuples")
        if type(item) is not list:
            return 0, numeric(item).ndim
        found = list(map(survey, item))
        if len({depth for depth, _ in found}) != 1:
            raise BadValueError("the lists must be equally deep, and none can be empty")
        return found[0][0] + 1, max(rank for _, rank in found)

    def joined(item: Any, depth: int) -> Any:
        if depth:
            return concatenate([joined(part, depth - 1) for part in item], -depth)
        array = numeric(item)
        return array[(*[None] * (max(levels, rank) - array.ndim), ...)]

    levels, rank = survey(arrays)
    return joined(arrays, levels) if levels else np.copy(arrays)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    a, reps = p.as_array(A), shape_of(reps)
    rank = max(a.ndim, len(reps))
    shape, reps = ((1,) * (rank - len(extents)) + extents for extents in (a.shape, reps))
    spaced = a.reshape([n for extent in shape for n in (1, extent)])
    pairs = list(zip(reps, shape, strict=True))
    return (
        np.broadcast_to(spaced, [n for pair in pairs for n in pair])
        .copy()
        .reshape([r * n for r, n in pairs])
    )


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    if not p.is_host_scalar(repeats):
        return outside(np.repeat, (a, repeats, axis), {}, "np.repeat with a count for each element")
    a = p.as_array(a)
    a = a.ravel() if axis is None or not a.ndim else a
    axis, (times,) = normalize_axis_index(operator.index(axis or 0), a.ndim), shape_of(repeats)
    before, after = a.shape[:axis], a.shape[axis + 1 :]
    spread = np.broadcast_to(np.expand_dims(a, axis + 1), (*before, a.shape[axis], times, *after))
    return spread.copy().reshape(*before, a.shape[axis] * times, *after)


@aliasing(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = p.as_array(a)
    if n < 0:
        raise BadValueError(f"order must be non-negative but got {n}")
    axis = normalize_axis_index(operator.index(axis), a.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        pieces = [p.as_array(x) for x in (prepend, a, append) if x is not None]
        a = concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in pieces], axis)
    step = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = step(a[_along(axis, 1, None)], a[_along(axis, None, -1)])
    return a


class _Joiner:
    """Stands for `np.r_` or `np.c_`, whose own code would read traced arrays."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        is_plain = all(type(x) in (Array, np.ndarray) or p.is_host_scalar(x) for x in items)
        if not is_plain or Array not in map(type, items):
            return outside(self._real.__getitem__, (key,), {}, "np.r_ or np.c_ in this form")
        dtype = p.result_type(*map(p.operand, items))
        pieces = [np.atleast_1d(p.converted(item, dtype)) for item in items]
        if self._real is np.r_:
            return np.concatenate(pieces)
        return np.concatenate([x[:, None] if x.ndim == 1 else x for x in pieces], -1)


DISPATCH["joiner"] = _Joiner
