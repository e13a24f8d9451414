"""Counts and histograms."""

import operator
from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import F16, F64, I64, U64
from tilefoundry._jit.errors import BadValueError
from tilefoundry._jit.graph.ranges import value_range
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.creation import full
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.scattering import scatter
from tilefoundry.namespace.searching import looked_up, refuse_values, searchsorted
from tilefoundry.namespace.windows import clamped
from tilefoundry.tracing.pace import OPERATION
from tilefoundry.tracing.scalars import pinned

_GREATEST = 2**63 - 1
_MOST_LIKELY_BINS = 256


def trusted(index: Any, length: int) -> Any:
    """An index that is known to be below `length` wherever it is used, and needs no check."""
    return p.mapped(lambda node: clamped(node, 0, length - 1), p.converted(index, I64))


def tally(index: Any, length: int, weights: Any = None, wanted: Any = None) -> Any:
    """The sum of `weights`, or the count, for each trusted index."""
    weights = p.as_array(1) if weights is None else weights
    totals = full(length, 0, weights.dtype)
    scatter(totals, [trusted(index, length)], weights, "sum", wanted)
    return totals


def _greatest(index: Any, wanted: Any) -> Any:
    """-1 if nothing is wanted, and the greatest integer of all if something is negative."""
    marks = np.where(index < 0, _GREATEST, p.converted(index, I64))
    return (marks if wanted is None else np.where(wanted, marks, -1)).max()


def _leave_to_numpy(index: Any) -> None:
    """The next call will have other labels, and so would need another trace and other kernels."""
    trace = p.current_trace()
    if not trace.options.strict and index.size >= OPERATION and trace.retreats.runs_in_numpy():
        trace.cannot_cache("counts a number of labels that depends on the data")
        raise Unhandled("of many labels")


def counts_where(x: Any, weights: Any = None, minlength: Any = 0, wanted: Any = None) -> Any:
    """`np.bincount(x[wanted], weights[wanted], minlength)`. With a mask, any rank will do."""
    index, length = numeric(x), operator.index(minlength)
    weights = None if weights is None else numeric(weights)
    is_vector = index.ndim == 1 or wanted is not None
    if not is_vector or not index.size or index.dtype.kind == "f" or index.dtype == U64:
        raise Unhandled("of anything but a vector of integers")
    if length < 0:
        raise BadValueError("'minlength' must not be negative")
    if weights is not None and weights.shape != index.shape:
        raise BadValueError("The weights and list don't have the same length.")
    low, high = value_range(p.read(index))
    # Of no values at all NumPy gives integers, even with weights.
    least = -1 if wanted is None or weights is None else 0
    if low < 0 or high >= length or least == 0:
        top = _greatest(index, wanted)
        if not (length and (least <= top) & (top < length)):
            if (greatest := int(top)) == _GREATEST:
                raise BadValueError("'list' argument must have no negative elements")
            if greatest < 0:
                return full(length, 0, I64)
            if wanted is None and greatest >= _MOST_LIKELY_BINS:
                _leave_to_numpy(index)
            length = greatest + 1
    return tally(index, length, None if weights is None else p.converted(weights, F64), wanted)


@derived(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    return counts_where(x, weights, minlength)


def _outer_edges(values: Any, limits: Any) -> tuple[Any, Any]:
    """Two numbers, or two traced floats."""
    if limits is not None and type(limits) is not Array and not p.holds_traced(limits):
        first, last = pinned(tuple(limits))
        np.histogram_bin_edges([], 1, (first, last))  # for NumPy's errors
        return (first - 0.5, last + 0.5) if first == last else (first, last)
    first, last = (values.min(), values.max()) if limits is None else limits
    if type(first) is not Array or type(last) is not Array or first.dtype != last.dtype:
        raise Unhandled("with a range of two types")
    if first.dtype.kind != "f":
        first, last = p.converted(first, F64), p.converted(last, F64)
    refuse_values(first > last, "max must be larger than min in range parameter.")
    refuse_values(
        ~(np.isfinite(first) & np.isfinite(last)), "the range of a histogram is not finite"
    )
    is_point = first == last
    return np.where(is_point, first - 0.5, first)[()], np.where(is_point, last + 0.5, last)[()]


def _bin_count(bins: Any) -> int:
    if (count := operator.index(bins)) < 1:
        raise BadValueError("`bins` must be positive, when an integer")
    return count


def _in_even_bins(values: Any, count: int, limits: Any) -> tuple[Any, Any, Any]:
    """The edges, each value's bin, and whether it has one."""
    first, last = _outer_edges(values, limits)
    dtype = p.result_type(*map(p.operand, (first, last, values)), 1.0)
    if dtype == F16:
        raise Unhandled("in float16")
    edges: Any = p.as_array(np.linspace(first, last, count + 1, dtype=dtype))
    refuse_values(edges[:-1] >= edges[1:], f"Too many bins for data range. Cannot create {count}.")
    span = last - first if type(first) is Array or isinstance(first, np.floating) else None
    span = np.float64(float(last) - float(first)) if span is None else span
    # Rounding may put the estimate one bin off, which the edges themselves then settle.
    x: Any = p.converted(values, dtype)
    index = trusted(((x - first) / span * count).astype(I64), count)
    index = index - (x < looked_up(edges, index))
    index = index + (x >= looked_up(edges, index + 1))
    return edges, index, (values >= first) & (values <= last)


def _given_edges(bins: Any) -> Any:
    edges = numeric(bins)
    if edges.ndim != 1 or edges.size < 2:
        raise Unhandled("with such bins")
    refuse_values(edges[:-1] > edges[1:], "`bins` must increase monotonically, when an array")
    return edges


def _between(values: Any, edges: Any) -> tuple[Any, Any]:
    """Each value's bin, and whether it has one. The last bin includes its right edge."""
    index = searchsorted(edges[:-1], values, "right") - 1
    return index, (index >= 0) & ((values <= edges[-1]) | np.isnan(edges[-1]))


def _samples(a: Any) -> Any:
    values = numeric(a)
    if not values.size or values.dtype.kind == "b":
        raise Unhandled("of booleans, or of no elements")
    return values


@derived(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    values, dtype = _samples(a), I64
    if type(bins) is str:
        raise Unhandled("with a rule for its bins")
    if weights is not None:
        weights = _samples(weights)
        if weights.shape != values.shape:
            raise BadValueError("weights should have the same shape as a.")
        dtype = weights.dtype
        weights = p.converted(weights, F64 if dtype.kind == "f" else I64)
    if np.ndim(bins):
        edges = _given_edges(bins)
        index, wanted = _between(values, edges)
    else:
        edges, index, wanted = _in_even_bins(values, _bin_count(bins), range)
    counts: Any = p.converted(tally(index, edges.size - 1, weights, wanted), dtype)
    return counts / np.diff(edges).astype(F64) / counts.sum() if density else counts, edges


@derived(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x, y = _samples(x), _samples(y)
    weights = None if weights is None else p.converted(numeric(weights), F64)
    if x.ndim != 1 or any(v is not None and v.shape != x.shape for v in (y, weights)):
        raise Unhandled("of anything but vectors of one length")
    pair = (
        bins if (type(bins) in (list, tuple) or np.ndim(bins)) and len(bins) == 2 else (bins, bins)
    )
    dtype, axes = np.promote_types(x.dtype, y.dtype), []
    for given, wanted, limits in zip(
        (x, y), pair, (None, None) if range is None else range, strict=True
    ):
        values = p.converted(given, dtype)
        if np.ndim(wanted):
            edges = _given_edges(wanted)
        else:
            edges = p.as_array(np.linspace(*_outer_edges(values, limits), _bin_count(wanted) + 1))
        axes.append((edges, *_between(values, edges)))
    (down, row, has_row), (across, column, has_column) = axes
    rows, columns = down.size - 1, across.size - 1
    counts = tally(row * columns + column, rows * columns, weights, has_row & has_column)
    counts = counts.reshape(rows, columns).astype(F64)
    if density:
        counts = counts / np.diff(down)[:, None] / np.diff(across) / counts.sum()
    return counts, down, across
