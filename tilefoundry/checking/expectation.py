"""What a graph must leave in memory, and the poisoned memory that a back end starts from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import NDArray
from tilefoundry._jit.errors import TileFoundryError
from tilefoundry._jit.graph.bounds import Bounded, Interval
from tilefoundry._jit.graph.node import Graph, Kind, Node, ordered
from tilefoundry._jit.graph.reference import Evaluation
from tilefoundry.checking.criteria import bits, differ

POISON_BYTE = 0xFF  # a NaN in any float
_PATTERN = 0xA5A5A5A5A5A5A5A5


def poison_for(expected: NDArray) -> NDArray:
    """Differs from `expected` in every element. In floats it is a NaN that no arithmetic makes."""
    width = 8 * expected.itemsize
    pattern = _PATTERN >> 64 - width
    if dtypes.kind(expected.dtype) == "f" and width > 8:  # an 8-bit float has no NaN to spare
        pattern |= 0xFFF8 << width - 16
    poison = np.full_like(bits(expected), pattern)
    return np.asarray(poison ^ (poison == bits(expected))).view(expected.dtype)


class Expectation:
    """Memories are flat, and numbered as a runner takes them: the parameters, then the results.

    `undefined` masks the elements of parameters that an earlier piece gave no value.
    """

    def __init__(self, graph: Graph, given: list[Any], undefined: Mapping[Node, NDArray]) -> None:
        self.graph, self._undefined = graph, undefined
        found = Bounded(graph, self._filled(given, 0))
        self.values = self._memories(found)
        self.allowed = [
            (ends := found.interval(node)) and Interval(ends.low.ravel(), ends.high.ravel())
            for node in (*graph.parameters, *graph.results)
        ]
        # What depends on the contents of fresh memory has no value.
        other = self.values
        if any(node.kind is Kind.EMPTY or node in undefined for node in self._nodes()):
            other = self._memories(Evaluation(graph, self._filled(given, POISON_BYTE), POISON_BYTE))
        self.undefined = list(map(differ, self.values, other))

        # A store may depend on a rounded condition.
        self.may_change = {
            node: stored | (ends.low < ends.high) if (ends := found.interval(node)) else stored
            for node, stored in found.stored.items()
        }

        count = len(graph.parameters)
        self.start = [*self._filled(given, 0), *map(poison_for, self.values[count:])]
        self.poisoned: list[Any] = [False] * count + [True] * len(graph.results)
        for parameter, stored in found.stored.items():
            ends = found.interval(parameter)  # unbounded where a rounded condition decides
            sure = stored & ~ends.is_unbounded if ends else stored
            self._poison(graph.parameters.index(parameter), sure)

    def _nodes(self) -> list[Node]:
        return ordered((*self.graph.parameters, *self.graph.roots))

    def _filled(self, given: list[Any], byte: int) -> list[Any]:
        filled = list(given)
        for position, parameter in enumerate(self.graph.parameters):
            if parameter in self._undefined:
                filled[position] = memory = given[position].copy()
                memory.view(np.uint8).reshape(memory.size, -1)[self._undefined[parameter]] = byte
        return filled

    def _memories(self, found: Evaluation) -> list[NDArray]:
        given = (found.writes.get(node, found.values[node]) for node in self.graph.parameters)
        return [np.ravel(memory) for memory in (*given, *found.results)]

    def _poison(self, position: int, stored: NDArray) -> None:
        """Replaces what will be overwritten, unless the program reads it first."""
        start = self.start[: len(self.graph.parameters)]
        start[position] = np.where(stored, poison_for(self.values[position]), start[position])
        try:
            found = Evaluation(self.graph, start)
        except TileFoundryError:
            return
        pairs = zip(self._memories(found), self.values, strict=True)
        if all(np.array_equal(bits(a), bits(b)) for a, b in pairs):
            self.start[position], self.poisoned[position] = start[position], stored

    def unwritten(self, position: int, got: NDArray) -> NDArray:
        untouched = self.poisoned[position] & (bits(got) == bits(self.start[position]))
        return np.asarray(untouched | self.undefined[position])
