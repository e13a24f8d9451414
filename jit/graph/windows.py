"""Tiles of global memory in the form that the copy engine takes."""

from collections.abc import Callable
from math import gcd
from typing import NamedTuple

from tilefoundry._jit.graph.node import IN_MEMORY, Kind, Node
from tilefoundry._jit.layouts.index import ZERO, Expr, Guard, Index, Var

ALIGNMENT = 16  # bytes, of the start and of every stride
SWIZZLES = (128, 64, 32)


class Window(NamedTuple):
    """`memory` from `start` on as (planes, rows, columns), and where in that a tile begins.

    What lies beyond `extents` reads as zero, and is not stored.
    """

    memory: Node
    start: int
    extents: tuple[int, int, int]
    strides: tuple[int, int]  # of planes and of rows
    corner: Index


def swizzle_for(columns: int, itemsize: int) -> int:
    """The widest that divides such a row, or 0."""
    return next((width for width in SWIZZLES if columns * itemsize % width == 0), 0)


def source_of(
    node: Node, index: Index, is_stored: Callable[[Node], bool]
) -> tuple[Node, Index] | None:
    """The element in memory that `node` merely passes on."""
    while node.kind not in IN_MEMORY and not is_stored(node):
        if node.kind not in (Kind.VIEW, Kind.COPY, Kind.RESHARD):
            return None
        ((node, index),) = node.operands(index)
    return node, index


def window(
    memory: Node, address: Expr, inside: Guard, rows: Var, columns: Var
) -> tuple[Window, Guard] | None:
    """For the tile at `address`. Also gives the part of `inside` that is common to the tile."""
    extents, corner = (
        {rows: rows.extent, columns: columns.extent},
        dict.fromkeys((rows, columns), ZERO),
    )
    common, bounded = [], set()
    for condition in inside:
        if not (along := condition.variables & extents.keys()):
            common.append(condition)
            continue
        var = min(along)
        if len(along) > 1 or condition.stride(var) != -1 or var in bounded:
            return None
        room = condition.substitute({var: 0})
        extents[var], corner[var] = room.hi + 1, room.hi - room
        bounded.add(var)
    unit, stride = ALIGNMENT // memory.dtype.itemsize, address.stride(rows)
    if stride is None or address.stride(columns) != 1 or min(extents.values()) < 1:
        return None
    rest = address - (corner[rows] + rows.expr) * stride - corner[columns] - columns.expr
    stride, step = stride if extents[rows] > 1 else unit, gcd(*rest.terms.values()) or unit
    skew = memory.detail.skew if memory.kind is Kind.BUFFER else 0
    room_left = memory.size - rest.lo - (extents[rows] - 1) * stride - extents[columns]
    planes = min(rest.hi - rest.lo, room_left) // step + 1
    aligned = (rest.lo + skew) % unit == stride % unit == step % unit == 0 and corner[
        columns
    ] % unit == 0
    if (
        not aligned
        or stride <= 0
        or min(rest.lo, room_left) < 0
        or max(planes, *extents.values()) >= 2**31
    ):
        return None
    shape = (planes, extents[rows], extents[columns])
    at = ((rest - rest.lo) // step, corner[rows], corner[columns])
    return Window(memory, rest.lo, shape, (step, stride), at), tuple(common)
