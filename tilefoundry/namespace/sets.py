"""Distinct values, and membership."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilefoundry._jit.dtypes import I64, U64
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.counting import tally, trusted
from tilefoundry.namespace.creation import asarray, counting, full
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.scattering import scatter
from tilefoundry.namespace.searching import looked_up, searchsorted
from tilefoundry.namespace.sorting import argsort, outside_meshes, sort

_MOST_COMPARED = 16
# Counters for this many values fit in a CTA's shared memory.
_SMALL_SPAN = 4096


class _Distinct(NamedTuple):
    """What a caller leaves unused is never computed."""

    values: Any
    indices: Any
    inverse: Any
    counts: Any


def _packing(is_kept: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Where each kept element goes, and a function that drops the others. Reads their number."""
    count = int(is_kept.sum())
    slots = trusted(is_kept.cumsum() - 1, count)

    def packed(values: Any) -> Any:
        result = p.empty((count,), values.dtype, [0])
        scatter(result, [slots], values, wanted=is_kept, is_distinct=True)
        return result

    return slots, packed


def _by_counting(flat: Any, span: int) -> _Distinct:
    least = flat.min().astype(I64)
    offsets = trusted(flat.astype(I64) - least, span)
    counts, firsts = tally(offsets, span), full(span, flat.size, I64)
    slots, packed = _packing(counts > 0)
    scatter(firsts, [offsets], counting(flat.size), "min")
    values = (counting(span) + least).astype(flat.dtype)
    return _Distinct(packed(values), packed(firsts), looked_up(slots, offsets), packed(counts))


def _by_sorting(flat: Any, equal_nan: bool, with_indices: bool, with_inverse: bool) -> _Distinct:
    order = argsort(flat, stable=with_indices) if with_indices or with_inverse else None
    values = sort(flat) if order is None else looked_up(flat, order)
    at: Any = counting(flat.size)
    before = np.roll(values, 1)
    differs = (values != before) & ~np.isnan(before) if equal_nan else values != before
    slots, packed = _packing(differs | (at == 0))
    counts = np.diff(packed(at), append=flat.size)
    if order is None:
        return _Distinct(packed(values), None, None, counts)
    inverse = p.empty(flat.shape, I64, [0])
    scatter(inverse, [order], slots, is_distinct=True)
    return _Distinct(packed(values), packed(order), inverse, counts)


def _distinct(x: Any, equal_nan: bool, with_indices: bool, with_inverse: bool) -> _Distinct:
    outside_meshes()
    array = numeric(x)
    flat, span = array.ravel(), None
    if flat.size < 2:
        raise Unhandled("of fewer than two elements")
    if flat.itemsize == 1:
        span = 256
    elif flat.dtype.kind != "f":
        width = flat.max().astype(U64) - flat.min().astype(U64)
        spans = sorted({_SMALL_SPAN, max(_SMALL_SPAN, flat.size // 4)})
        span = next((span for span in spans if bool(width < span)), None)
    found = (
        _by_counting(flat, span)
        if span
        else _by_sorting(flat, equal_nan, with_indices, with_inverse)
    )
    return found._replace(inverse=found.inverse.reshape(array.shape)) if with_inverse else found


@derived(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    found = _distinct(ar, bool(equal_nan), bool(return_index), bool(return_inverse))
    wanted = True, return_index, return_inverse, return_counts
    results = tuple(part for part, is_wanted in zip(found, wanted, strict=True) if is_wanted)
    return results if len(results) > 1 else results[0]


def _standard(theirs: Any, *fields: str) -> None:
    @derived(theirs)
    def function(x: Any, /) -> Any:
        found = _distinct(x, False, "indices" in fields, "inverse" in fields)
        return type(theirs([0]))(found.values, *(getattr(found, field) for field in fields))


_standard(np.unique_all, "indices", "inverse", "counts")
_standard(np.unique_counts, "counts")
_standard(np.unique_inverse, "inverse")


@derived(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    values, members = numeric(element), numeric(test_elements).ravel()
    are_integers = values.dtype.kind in "iu" and members.dtype.kind in "iu"
    loses_bits = are_integers and np.promote_types(values.dtype, members.dtype).kind == "f"
    if not values.size or not members.size or loses_bits:
        raise Unhandled("called so")
    if members.size <= _MOST_COMPARED:
        found = values == members[0]
        for member in members[1:]:
            found = found | (values == member)
    else:
        members = sort(members)
        found = looked_up(members, searchsorted(members, values)) == values
    return asarray(~found if invert else found, order="C")
