"""The operands of tiled products: what is computed on the way in, and what must be in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tilefoundry._jit.dtypes import DType, Shape
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import FREE, VERSIONS, Kind, Node, ordered
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ceil_div
from tilefoundry._jit.ops.table import cost_of
from tilefoundry._jit.placed.windows import ALIGNMENT, matrix_window, source_of

_MOST_PROLOGUE_COST = 24


@dataclass(frozen=True, eq=False)
class Tiled:
    """`ways` are written over `leaves`, which stand for the node's inputs.

    Of two ways the second runs if the last input is true, and the first if it is not.
    """

    leaves: tuple[Node, ...]
    ways: tuple[Any, ...]
    stores_itself: bool = False  # and so takes no epilogue

    def __repr__(self) -> str:
        return " or ".join(type(way).__name__.lower() for way in self.ways)


class Operands:
    """Follows a graph as it is rebuilt, to know which memory may still be read."""

    def __init__(self) -> None:
        self._overwritten: set[Node] = set()
        self._stored: set[Node] = set()

    def note(self, node: Node) -> Node:
        if node.kind in VERSIONS and node.kind is not Kind.RESULT:
            self._overwritten.add(node.inputs[0])
        return node

    def is_stored(self, node: Node) -> bool:
        return node.kind not in (Kind.VIEW, Kind.COPY, Kind.MAP, *FREE) or node in self._stored

    def leaves(self, roots: Iterable[Node]) -> tuple[Node, ...] | None:
        """None if some have been overwritten since."""
        found = tuple(filter(self.is_stored, ordered(roots, self.is_stored)))
        return found if self._overwritten.isdisjoint(found) else None

    def tiled(
        self,
        roots: Iterable[Node],
        shape: Shape,
        dtype: DType,
        *ways: Any,
        stores_itself: bool = False,
    ) -> Node:
        """With two ways, the last of `roots` chooses."""
        *roots, last = roots
        leaves = self.leaves([*roots, last])
        assert leaves is not None
        leaves = (*(leaf for leaf in leaves if leaf is not last), *[last] * (last in leaves))
        return Node(Kind.TILED, leaves, shape, dtype, Tiled(leaves, ways, stores_itself))

    def settled(self, operand: Node) -> Node:
        """`operand`, with no more than a short prologue."""
        nodes = ordered([operand], self.is_stored)
        cost = sum(cost_of(n.detail) for n in nodes if n.kind is Kind.MAP and not self.is_stored(n))
        if cost > _MOST_PROLOGUE_COST or self.leaves([operand]) is None:
            self._stored.add(operand.inputs[0] if operand.kind is Kind.VIEW else operand)
        return operand

    def in_memory(self, operand: Node) -> Node:
        """`operand`, as a view of memory."""
        node = operand
        while not self.is_stored(node) and node.kind in (Kind.VIEW, Kind.COPY):
            node = node.inputs[0]
        if node.kind in FREE:
            return self.copied(operand)
        self._stored.add(node)
        return operand

    def is_direct(self, operand: Node) -> bool:
        return source_of(operand, ix.identity(operand.shape), self.is_stored) is not None

    def runs_down(self, operand: Node) -> bool:
        """Whether the elements that are adjacent in memory are those of a column."""
        stack, (down, along) = (
            [(operand, ix.identity(operand.shape))],
            ix.axis_vars(operand.shape)[-2:],
        )
        loads = []
        while stack:
            node, at = stack.pop()
            if self.is_stored(node):
                loads.append((node.size, ix.address(at, node.shape)))
            else:
                stack += node.operands(at)
        _, address = max(loads, key=lambda load: load[0], default=(0, ix.ZERO))
        return address.stride(down) == 1 and address.stride(along) != 1

    def can_be_fetched(self, operand: Node) -> bool:
        """By the copy engine."""
        operand = swapped(operand) if self.runs_down(operand) else operand
        return matrix_window(operand, self.is_stored) is not None

    def aligned(self, operand: Node) -> Node:
        """`operand`, in memory that the copy engine can read."""
        operand = self.in_memory(operand)
        return operand if self.can_be_fetched(operand) else self.copied(operand)

    def copied(self, operand: Node) -> Node:
        compact, restore = self.compacted(operand)
        return restore(self.stored_copy(compact))

    def stored_copy(self, node: Node) -> Node:
        self._stored.add(copy := build.copy(node))
        return copy

    def compacted(self, operand: Node) -> tuple[Node, Callable[[Node], Node]]:
        """Its distinct matrices with aligned rows, and a function that makes an operand of such."""
        swaps = (self.runs_down(operand) or operand.shape[-1] == 1) and operand.shape[-2] > 1
        operand = swapped(operand) if swaps else operand
        at, unit = ix.identity(operand.shape), ALIGNMENT // min(2, operand.dtype.itemsize)
        used = ix.variables(operand.detail if operand.kind is Kind.VIEW else at)
        batch = [
            n if var in used else 1
            for n, var in zip(operand.shape, ix.axis_vars(operand.shape), strict=True)
        ]
        shape = (*batch[:-2], operand.shape[-2], ceil_div(operand.shape[-1], unit) * unit)

        def restore(stored: Node) -> Node:
            index = tuple(i if n > 1 else ix.ZERO for i, n in zip(at, shape, strict=True))
            whole = build.view(stored, operand.shape, index)
            return swapped(whole) if swaps else whole

        return build.view(operand, shape, ix.identity(shape)), restore


def swapped(matrices: Node) -> Node:
    rank = len(matrices.shape)
    return build.transpose(matrices, (*range(rank - 2), rank - 1, rank - 2))


def folded_rows(left: Node, *others: Node) -> int:
    """How many of the last batch axes can join the rows, because only `left` varies along them."""
    batch, count = ix.axis_vars(left.shape)[:-2], 0
    for var in reversed(batch):
        if any(var.extent > 1 and _varies(other, var) for other in others):
            break
        count += 1
    return count


def _varies(node: Node, var: ix.Var) -> bool:
    at = ix.identity(node.shape)
    while node.kind in (Kind.VIEW, Kind.COPY):
        ((node, at),) = node.operands(at)
    return var in ix.variables(at)
