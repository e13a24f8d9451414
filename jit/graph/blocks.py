"""Nodes in running order, with those of one scope together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from tilefoundry._jit.graph.node import VERSIONS, Kind, Node, Scope, enclosing


@dataclass(eq=False)
class Block:
    scope: Scope | None
    _items: dict[Node | Scope, Node | Block] = field(default_factory=dict)

    @property
    def items(self) -> list[Node | Block]:
        return list(self._items.values())

    @property
    def nodes(self) -> Iterator[Node]:
        for item in self._items.values():
            yield from item.nodes if isinstance(item, Block) else [item]


def in_blocks(nodes: Iterable[Node], is_block: Callable[[Scope], object]) -> Block:
    """A block stands where its last node does: what is made for it outside then comes first."""
    top = Block(None)
    for node in nodes:
        block = top
        is_parameter = node.kind in (Kind.BUFFER, Kind.SCALAR)
        for scope in filter(is_block, [] if is_parameter else enclosing(node.scope)):
            inner = block._items.pop(scope, None) or Block(scope)
            assert isinstance(inner, Block)
            block._items[scope] = inner
            block = inner
        block._items[node] = node
    return top


def carry_of(last: Node) -> Node | None:
    """The carry whose memory `last`, an input of a loop node, is a version of. None for a check."""
    depth = 0
    while last.kind is not Kind.CARRY or depth:
        if last.kind not in VERSIONS:
            return None
        depth += (last.kind is Kind.RESULT) - (last.kind is Kind.CARRY)
        last = last.inputs[0]
    return last


def last_updates(nodes: Iterable[Node]) -> dict[Node, Node]:
    """For each carry, its value at the end of a trip."""
    ends = (end for node in nodes if node.kind is Kind.LOOP for end in node.inputs)
    return {carry: end for end in ends if (carry := carry_of(end))}
