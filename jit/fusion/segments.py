"""Cuts a graph at its loops and its mesh regions. What crosses a cut lies in global memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from tilefoundry._jit.graph.blocks import Block, in_blocks
from tilefoundry._jit.graph.node import FREE, VERSIONS, Graph, Kind, Node, Scope, ordered, region_of
from tilefoundry._jit.layouts.index import Var

_WITHOUT_WORK = (Kind.BUFFER, Kind.CARRY, Kind.RESULT, Kind.LOOP)


@dataclass(frozen=True)
class Segment:
    """Nodes for the scheduler, or those of a `region`. It must leave `exported` in memory."""

    nodes: dict[Node, None]
    exported: list[Node]
    floating: set[Node]  # of the whole graph: computed by whoever uses them
    region: Scope | None

    def is_given(self, node: Node) -> bool:
        is_ours = node in self.nodes or node in self.floating
        return not is_ours or (node.kind in _WITHOUT_WORK and self.region is None)


@dataclass(frozen=True)
class Repeated:
    """A loop outside any mesh, whose trips the host starts."""

    trips: Var
    body: list["Segment | Repeated"]


def segments(graph: Graph) -> list[Segment | Repeated]:
    nodes = ordered(graph.roots)
    floating = _floating(nodes, graph)
    anchored = (node for node in nodes if node not in floating and node.kind is not Kind.BUFFER)
    top = in_blocks(anchored, lambda scope: region_of(scope) in (None, scope))
    home: dict[Node, Segment] = {}

    def cut(block: Block) -> Iterator[Segment | Repeated]:
        for inner, run in groupby(block.items, _as_block):
            if inner and inner.scope and inner.scope.trips:
                yield Repeated(inner.scope.trips, list(cut(inner)))
                continue
            members = inner.nodes if inner else (node for node in run if isinstance(node, Node))
            segment = Segment(dict.fromkeys(members), [], floating, inner.scope if inner else None)
            home.update(dict.fromkeys(segment.nodes, segment))
            yield segment

    found, exported = list(cut(top)), dict.fromkeys(graph.roots)
    for node, segment in home.items():
        for source in node.inputs:
            # Views are folded into one, and nothing else that floats reads memory.
            source = source.inputs[0] if source in floating and source.kind is Kind.VIEW else source
            if home.get(source) is not segment or segment.is_given(node):
                exported[source] = None
    for node in exported.keys() & home.keys():
        home[node].exported.append(node)
    for segment in {id(segment): segment for segment in home.values()}.values():
        segment.exported.sort(key=lambda node: node.serial)
    return found


def _as_block(item: Node | Block) -> Block | None:
    return item if isinstance(item, Block) else None


def _floating(nodes: list[Node], graph: Graph) -> set[Node]:
    """Views, and what needs no memory to compute."""
    stored = {*graph.results, *(node.inputs[0] for node in nodes if node.kind in VERSIONS)}
    free: set[Node] = set()
    for node in nodes:
        passes_on = node.kind in (Kind.MAP, Kind.VIEW, Kind.COPY) and free.issuperset(node.inputs)
        if node not in stored and (node.kind in FREE or passes_on):
            free.add(node)
    return free | {node for node in nodes if node.kind is Kind.VIEW}
