"""What the form of an integer node says about its values, which spares checks at run time."""

from itertools import product

from tilefoundry._jit import dtypes
from tilefoundry._jit.graph.node import Kind, Node

_DEPTH = 8
_MONOTONIC = {
    "add": int.__add__,
    "subtract": int.__sub__,
    "multiply": int.__mul__,
    "minimum": min,
    "maximum": max,
    "clip": lambda x, low, high: min(max(x, low), high),
    "cast": int,
}


def value_range(node: Node, depth: int = _DEPTH) -> tuple[int, int]:
    least, most = map(int, dtypes.extremes(node.dtype))
    found = _range(node, depth - 1) if depth else None
    return found if found and least <= found[0] and found[1] <= most else (least, most)


def _range(node: Node, depth: int) -> tuple[int, int] | None:
    if node.kind is Kind.CONSTANT:
        return int(node.value), int(node.value)
    if node.kind is Kind.IOTA:
        return node.detail.lo, node.detail.hi
    if node.kind is Kind.SORT and node.detail.positions:
        return 0, node.shape[-1] - 1
    if node.kind in (Kind.VIEW, Kind.COPY, Kind.GATHER, Kind.SORT):
        return value_range(node.inputs[0], depth)
    if node.kind is Kind.REDUCE and node.detail.reducer not in ("sum", "prod"):
        return value_range(node.inputs[-1], depth)
    if node.kind is not Kind.MAP or any(x.dtype.kind not in "iub" for x in node.inputs):
        return None
    ranges = [value_range(source, depth) for source in node.inputs]
    if node.detail == "where":
        return min(low for low, _ in ranges[1:]), max(high for _, high in ranges[1:])
    if node.detail == "remainder" and ranges[1][0] > 0:
        return 0, ranges[1][1] - 1
    if node.detail == "bitwise_and" and ranges[1][0] >= 0:
        return 0, ranges[1][1]
    if node.detail not in _MONOTONIC:
        return None
    corners = [_MONOTONIC[node.detail](*corner) for corner in product(*ranges)]  # type: ignore[operator]
    return min(corners), max(corners)
