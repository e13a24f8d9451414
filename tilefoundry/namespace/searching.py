"""Finding values in a sorted array."""

from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import BOOL, F64, I64, U8
from tilefoundry._jit.errors import BadValueError
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node
from tilefoundry._jit.layouts.index import ZERO, as_expr
from tilefoundry._jit.sorting.search import count_before, fetched
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.derived import Unhandled, derived, numeric, without
from tilefoundry.namespace.sorting import outside_meshes
from tilefoundry.namespace.windows import clamped, refuse_if_any


def looked_up(table: Any, index: Any) -> Any:
    """`table[index]` for a vector. An index out of range is clamped, and nothing is checked."""
    source = p.read(table)
    return p.mapped(lambda at: fetched(source, ZERO, at, source.size), index)


def refuse_values(wrong: Any, cause: str) -> None:
    refuse_if_any(p.read(p.as_array(wrong)), BadValueError, cause)


def _places(table: Any, keys: Any, side_is_right: Any) -> Any:
    outside_meshes()
    if table.ndim != 1 or not table.size or not keys.size:
        raise Unhandled("in anything but a vector, or with no elements")
    dtype, source = np.promote_types(table.dtype, keys.dtype), p.read(table)
    dtype = U8 if dtype == BOOL else dtype

    def element(first: int, at: Node) -> Node:
        return build.cast(fetched(source, as_expr(first), at, source.size - first), dtype)

    def search(keys: Node, wins_ties: Node) -> Node:
        count = count_before(element, source.size, build.cast(keys, dtype), wins_ties)
        return clamped(build.cast(count, I64), 0, source.size)  # which spares its users a check

    return p.mapped(search, keys, p.as_array(side_is_right), order=range(keys.ndim))


@derived(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    without(sorter=sorter)
    np.empty(0).searchsorted(0, side)  # type: ignore[call-overload]  # for NumPy's errors
    return _places(numeric(a), numeric(v), side == "right")


@derived(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = numeric(bins)
    if edges.ndim != 1 or not edges.size:
        raise Unhandled("with such bins")
    wide: Any = p.converted(edges, F64)
    earlier, later = wide[:-1], wide[1:]
    # The first two edges that differ give the direction. A NaN passes for either.
    falls = ~(wide[0] < looked_up(wide, np.argmax(wide != wide[0]))) & (wide != wide[0]).any()
    if edges.size > 1:
        turns = np.where(falls, earlier < later, earlier > later)
        refuse_values(turns, "bins must be monotonically increasing or decreasing")
    found = _places(np.where(falls, edges[::-1], edges), numeric(x), not right)
    return np.where(falls, edges.size - found, found)[()]


@derived(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    without(period=period)
    x, xp, fp = (p.converted(numeric(values), F64) for values in (x, xp, fp))
    if xp.shape != fp.shape or xp.size < 2 or any(np.ndim(end) for end in (left, right)):
        raise Unhandled("called so")
    left, right = (
        fp[at] if end is None else p.converted(numeric(end), F64)
        for at, end in ((0, left), (-1, right))
    )
    at = _places(xp, x, True) - 1
    x0, y0, x1, y1 = (looked_up(table, i) for i in (at, at + 1) for table in (xp, fp))
    slope = (y1 - y0) / (x1 - x0)
    # An infinity may spoil the line from one end and not from the other.
    y, from_the_right = slope * (x - x0) + y0, slope * (x - x1) + y1
    y = np.where(np.isnan(y), from_the_right, y)
    y = np.where((np.isnan(y) & (y0 == y1)) | (x == x0), y0, y)
    y = np.where(x > xp[-1], right, np.where(x < xp[0], left, y))
    result: Array = p.as_array(np.where(np.isnan(x), x, y))
    return p.cast(result, F64, range(x.ndim))[()]
