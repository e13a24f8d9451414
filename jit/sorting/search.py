"""Binary search without branches, in the order of a sort: NaN is last, and the zeros are equal."""

from collections.abc import Callable

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import I32, I64, DType
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import LOADED, Node
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr


def with_number(op: str, node: Node, number: int) -> Node:
    return build.apply(op, node, build.constant(number, node.dtype, node.shape))


def counter_dtype(most: int) -> DType:
    return I32 if most < 2**31 else I64


def fetched(table: Node, start: Expr, offset: Node, length: int) -> Node:
    """The elements at the row-major positions `start + offset`, with `offset` below `length`."""
    address = start + ix.counter(LOADED, length).expr
    index = ix.unravel(address, table.shape)
    return build.gather(table, offset.shape, index, build.cast(offset, I64))


def goes_before(a: Node, b: Node, wins_ties: Node) -> Node:
    less, at_most = (build.apply(op, a, b) for op in ("less", "less_equal"))
    if dtypes.kind(a.dtype) == "f":
        is_last = build.apply("isnan", b)
        less = build.any_of([less, build.all_of([is_last, build.apply("equal", a, a)])])
        at_most = build.any_of([at_most, is_last])
    return build.any_of([less, build.all_of([wins_ties, at_most])])


def count_before(
    element: Callable[[int, Node], Node], length: int, keys: Node, wins_ties: Node
) -> Node:
    """How many of a sorted run go before each key. `element(i, at)` is its number `i + at`."""
    # Ties and NaN are settled outside the steps, each of which is then one comparison.
    is_float, least = dtypes.kind(keys.dtype) == "f", dtypes.extremes(keys.dtype)[0]
    if is_float:
        below = with_number("nextafter", keys, least)
        below = build.where(build.apply("isnan", keys), dtypes.extremes(keys.dtype)[1], below)
    else:
        below = with_number("subtract", keys, 1)
    limit = build.where(wins_ties, keys, below)
    count, choices = build.constant(0, counter_dtype(length), keys.shape), length + 1
    while choices > 1:
        half = choices // 2
        passes = build.apply("less_equal", element(half - 1, count), limit)
        count, choices = build.where(passes, with_number("add", count, half), count), choices - half
    is_least = build.compared("equal", keys, least)
    count = build.where(build.all_of([is_least, build.apply("invert", wins_ties)]), 0, count)
    if is_float:
        count = build.where(build.all_of([build.apply("isnan", keys), wins_ties]), length, count)
    return count
