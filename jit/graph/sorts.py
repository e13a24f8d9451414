"""What a sort gives in NumPy, and what else a right back end may give."""

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import NDArray
from tilefoundry._jit.graph.node import Sort


def sort_rows(how: Sort, rows: NDArray, out: NDArray) -> NDArray:
    if how.positions:
        out[...] = rows.argpartition(how.kth) if how.kth else rows.argsort(stable=how.stable)
        return out
    out[...] = rows
    if how.kth:
        out.partition(how.kth)
    else:
        out.sort(stable=how.stable)
    return out


def outcomes(how: Sort, low: NDArray, high: NDArray) -> list[NDArray]:
    """With NumPy's, these span all results for rows whose elements lie between `low` and `high`.

    A GPU sorts fully and stably, whatever was asked.
    """
    if low is high:
        return [low.argsort(stable=True) if how.positions else np.sort(low, stable=True)]
    length, (least, most) = low.shape[-1], dtypes.extremes(low.dtype)
    # An unbounded element may be NaN, and the rest of a partition may come in any order.
    is_open = ((low == least) & (high == most)).any(-1, keepdims=True)
    if how.kth:
        is_open = is_open | ~np.isin(np.arange(length), how.kth)
    if not how.positions:
        ends = np.array([least, most], low.dtype)
        return [
            np.where(is_open, end, np.sort(x)) for end, x in zip(ends, (low, high), strict=True)
        ]
    order = low.argsort(stable=True)
    low, high = (np.take_along_axis(x, order, -1) for x in (low, high))
    overlaps = ~(np.maximum.accumulate(high, -1)[..., :-1] < low[..., 1:])
    is_open = np.broadcast_to(is_open, low.shape).copy()
    is_open[..., 1:] |= overlaps
    is_open[..., :-1] |= overlaps
    return [np.where(is_open, end, order) for end in (0, length - 1)]
