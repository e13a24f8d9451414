"""Sorts a few values by a fixed sequence of minima and maxima, which fuses like any arithmetic."""

from collections.abc import Iterator, Sequence

from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node


def _merging(wires: range) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge of two sorted halves."""
    if len(wires) == 2:
        yield wires[0], wires[1]
        return
    yield from _merging(wires[::2])
    yield from _merging(wires[1::2])
    yield from zip(wires[1:-1:2], wires[2::2], strict=True)


def _sorting(wires: range) -> Iterator[tuple[int, int]]:
    if half := len(wires) // 2:
        yield from _sorting(wires[:half])
        yield from _sorting(wires[half:])
        yield from _merging(wires)


def in_order(values: Sequence[Node]) -> list[Node]:
    """Where any value is NaN, all results are. Only the results that are used cost anything."""
    wires = list(values)
    for low, high in _sorting(range(1 << (len(wires) - 1).bit_length())):
        if high < len(wires):  # the missing ones count as infinite, and never move
            pair = wires[low], wires[high]
            wires[low], wires[high] = build.apply("minimum", *pair), build.apply("maximum", *pair)
    return wires
