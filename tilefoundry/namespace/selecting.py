"""The values that have given ranks in their rows, found without sorting where that is faster."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import BadValueError
from tilefoundry._jit.graph.node import Sort
from tilefoundry._jit.sorting.network import in_order
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.counting import trusted
from tilefoundry.namespace.creation import counting
from tilefoundry.namespace.derived import Unhandled
from tilefoundry.namespace.gathering import along_axis
from tilefoundry.namespace.registry import operation, unsupported
from tilefoundry.namespace.scattering import scatter
from tilefoundry.namespace.sorting import outside_meshes, sorted_rows

_LONGEST_NETWORK = 32
_MOST_ROUNDS = 8


def ranked(array: Any, axes: tuple[int, ...], ranks: Collection[int]) -> dict[int, Any]:
    """The value of each rank over `axes`, or NaN if there is any among those values."""
    kept = array.ndim - len(axes)
    array = np.moveaxis(array, axes, range(kept, array.ndim))
    if array.size <= _LONGEST_NETWORK * np.prod(array.shape[:kept]):
        wires = in_order([p.read(array[(..., *at)]) for at in np.ndindex(array.shape[kept:])])
        return {rank: p.fresh(wires[rank], is_scalar=True) for rank in ranks}
    rows, last = array.reshape(*array.shape[:kept], -1), max(ranks)
    # NumPy vectorises a partition only at one place, so its neighbours are found by reductions.
    if min(ranks) < last - 1:
        rows = sorted_rows(rows, Sort(kth=tuple(sorted({*ranks, rows.shape[-1] - 1}))))
        found, top = {rank: rows[..., rank] for rank in ranks}, rows[..., -1]
    else:
        rows = sorted_rows(rows, Sort(kth=(last,)))
        found = {r: rows[..., r] if r == last else rows[..., :last].max(-1) for r in ranks}
        top = rows[..., last:].max(-1)
    return {rank: np.where(np.isnan(top), top, value)[()] for rank, value in found.items()}


def _equal(rows: Any, value: Any) -> Any:
    return (rows == value) | (np.isnan(rows) & np.isnan(value))


def _by_rounds(rows: Any, k: int, largest: bool) -> Any:
    """Each round takes the best of what is left. All rounds of a row share a kernel."""
    at, slots = counting(rows.shape[-1]), counting(k)
    least = rows.dtype.type(dtypes.extremes(rows.dtype)[0])
    is_left: Any = np.True_
    found: Any = 0
    for slot in range(k):
        if largest:
            best = np.where(is_left, rows, least).max(-1, keepdims=True)
        else:  # a NaN is taken only once nothing else is left
            is_number = is_left & ~np.isnan(rows)
            most = rows.dtype.type(dtypes.extremes(rows.dtype)[1])
            best = np.where(is_number, rows, most).min(-1, keepdims=True)
        rank = np.where(_equal(rows, best), at, at + at.size)
        chosen = np.where(is_left, rank, 2 * at.size).min(-1, keepdims=True) % at.size
        is_left, found = is_left & (at != chosen), np.where(slots == slot, chosen, found)
    return found


def _by_threshold(rows: Any, k: int, largest: bool) -> Any:
    """Packs all that beat the last to be taken, and the first of its equals, then sorts those."""
    place = rows.shape[-1] - k if largest else k - 1
    edge = sorted_rows(rows, Sort(kth=(place,)))[..., place, None]
    low, high = (edge, rows) if largest else (rows, edge)
    beats, ties = (low < high) | (np.isnan(high) & ~np.isnan(low)), _equal(rows, edge)
    is_taken = beats | (ties & (ties.cumsum(-1) <= k - beats.sum(-1, keepdims=True)))
    slots = is_taken.cumsum(-1) - 1
    # A stable sort of the reversed, read backwards, leaves equals in their order.
    slots = trusted(k - 1 - slots if largest else slots, k)
    found = p.empty((*rows.shape[:-1], k), dtypes.I64, range(rows.ndim))
    at = counting(rows.shape[-1])
    scatter(found, along_axis(found, slots, -1), at, wanted=is_taken, is_distinct=True)
    found = trusted(found, at.size)
    order = sorted_rows(np.take_along_axis(rows, found, -1), Sort(positions=True, stable=True))
    return np.take_along_axis(found, order[..., ::-1] if largest else order, -1)


@operation
def topk(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Any, Any]:
    """The `k` largest or smallest values along `axis`, best first, and their indices.

    NaN counts as the largest value. Of equal values, the one with the lower index comes first.

    >>> values, indices = tf.topk(np.array([3, 9, 4, 9]), 3)  # [9, 9, 4] and [1, 3, 2]
    """
    array: Any = p.as_array(x)
    k, axis = operator.index(k), normalize_axis_index(operator.index(axis), array.ndim)
    rows: Any = np.moveaxis(array, axis, -1)
    p.refuse_complex("tf.topk", array.dtype)
    if not 0 <= k <= rows.shape[-1]:
        raise BadValueError(f"k is {k}, but the axis has {rows.shape[-1]} elements")
    if not k or not rows.size:
        values = rows[..., :k].copy()
        return np.moveaxis(values, -1, axis), np.moveaxis(values.astype(dtypes.I64), -1, axis)
    is_narrow = dtypes.kind(rows.dtype) == "f" and rows.itemsize < 4
    keys = p.converted(rows, dtypes.F32) if is_narrow else rows
    try:
        outside_meshes()
        found = (_by_rounds if k <= _MOST_ROUNDS else _by_threshold)(keys, k, bool(largest))
    except Unhandled as reason:
        raise unsupported(f"tf.topk {reason}") from None
    indices = trusted(np.moveaxis(found, -1, axis), rows.shape[-1])
    return np.take_along_axis(array, indices, axis), indices
