"""Copies with elements added, removed or chosen."""

import operator
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilefoundry._jit.dtypes import I64, NDArray
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.counting import trusted
from tilefoundry.namespace.creation import full, shape_of
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.searching import refuse_values
from tilefoundry.namespace.sorting import constant_values

_MOST_SLICES = 8
_MOST_CHOICES = 32


def _with_axis(arr: Any, axis: Any) -> tuple[Any, int]:
    array = numeric(arr).ravel() if axis is None else numeric(arr)
    if not array.size:
        raise Unhandled("of no elements")
    return array, normalize_axis_index(0 if axis is None else operator.index(axis), array.ndim)


def _picked(source: Any, picks: NDArray, axis: int, like: Any) -> Any:
    """`source.take(picks, axis)`, as slices if a few will do. In Fortran order if `like` is."""
    if not picks.size:
        raise Unhandled("with an empty result")
    breaks = np.flatnonzero(np.diff(picks) != 1) + 1
    if len(breaks) < _MOST_SLICES:
        cuts = (slice(int(run[0]), int(run[-1]) + 1) for run in np.split(picks, breaks))
        result = np.concatenate([source[(*[slice(None)] * axis, cut)] for cut in cuts], axis)
    else:
        result = np.take(source, picks, axis)
    step = -1 if like._geometry.ghost().flags.fnc else 1
    return p.cast(p.as_array(result), source.dtype, range(source.ndim)[::step])


def _positions(obj: Any) -> Any:
    if type(obj) is slice:
        return slice(*map(constant_values, (obj.start, obj.stop, obj.step)))
    return constant_values(obj)


@derived(np.delete, only_moves=True)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = _with_axis(arr, axis)
    return _picked(array, np.delete(np.arange(array.shape[axis]), _positions(obj)), axis, array)


@derived(np.insert, only_moves=True)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    (array, axis), places = _with_axis(arr, axis), _positions(obj)
    new: Any = p.converted(values, array.dtype)
    length, new = array.shape[axis], new[(*[None] * (array.ndim - new.ndim), ...)]
    if type(places) is slice or np.asarray(places).dtype.kind not in "iu" or new.ndim > array.ndim:
        raise Unhandled("called so")
    new = new if np.ndim(places) else np.moveaxis(new, 0, axis)
    count = new.shape[axis] if np.size(places) == 1 else np.size(places)
    picks = np.insert(np.arange(length), places, length + np.arange(count))
    new = np.broadcast_to(new, (*array.shape[:axis], count, *array.shape[axis + 1 :]))
    return _picked(np.concatenate([array, new], axis), picks, axis, array)


@derived(np.resize, only_moves=True)
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = numeric(a).ravel(), shape_of(new_shape)
    if not flat.size or not prod(shape):
        return full(shape, 0, flat.dtype)
    return np.tile(flat, -(-prod(shape) // flat.size))[: prod(shape)].reshape(shape)


@derived(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    index, count = numeric(a), len(choices)
    is_index = np.can_cast(index.dtype, I64) and index.size
    if not is_index or not 0 < count <= _MOST_CHOICES or mode not in ("raise", "wrap", "clip"):
        raise Unhandled("called so")
    options = [x if p.is_weak(x) else numeric(x) for x in choices]
    index, dtype = p.converted(index, I64), p.result_type(*options)
    if mode == "raise":
        refuse_values((index < 0) | (index >= count), "invalid entry in choice array")
    index = index % count if mode == "wrap" else trusted(index, count)
    result: Any = p.converted(options[0], dtype)
    for number, option in enumerate(options):
        result = np.where(index == number, p.converted(option, dtype), result)
    return p.cast(result, dtype, range(result.ndim))[()]
