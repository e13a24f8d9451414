"""Moves work to the side of a gather or a store on which it needs no temporary."""

from collections import Counter
from functools import cache

from tilefoundry._jit.dtypes import DType
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import FREE, VERSIONS, Graph, Kind, Node, ordered, region_of
from tilefoundry._jit.layouts.index import Index

_MOST_RECOMPUTED = 24  # nodes


def gather_before_computing(graph: Graph) -> Graph:
    nodes = ordered(graph.roots)
    if not any(node.kind is Kind.GATHER for node in nodes):
        return graph
    overwritten = {node.inputs[0] for node in nodes if node.kind in VERSIONS}
    new: dict[Node, Node] = {}

    def is_computed(node: Node) -> bool:
        return node.kind in (Kind.MAP, Kind.VIEW, Kind.COPY) and node not in overwritten

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        new[node] = build.rebuilt(node, inputs)
        source = node.inputs[0] if node.inputs else node
        if region_of(node.scope) or source.scope is not node.scope:
            return new[node]
        if node.kind is Kind.GATHER and is_computed(source) and 4 * node.size <= source.size:
            behind = ordered(
                [source], stop=lambda x: not is_computed(x) or x.scope is not node.scope
            )
            if (
                len(behind) <= _MOST_RECOMPUTED
                and overwritten.isdisjoint(behind)
                and all(x.scope is node.scope or not is_computed(x) for x in behind)
            ):
                new[node] = _gathered(new[node], {new.get(x, x) for x in behind if is_computed(x)})
        return new[node]

    return graph.rewritten(rule)


def _gathered(gather: Node, computed: set[Node]) -> Node:
    """A few elements of a computed array are computed again, from gathers of what it is made of."""
    shape, loaded = gather.shape, gather.inputs[1]

    @cache
    def at(node: Node, index: Index) -> Node:
        if node.kind in FREE and not node.shape:
            return build.broadcast(node, shape)
        if node not in computed or node.kind not in (Kind.MAP, Kind.VIEW, Kind.COPY):
            return build.gather(node, shape, index, loaded)
        operands = tuple(at(*operand) for operand in node.operands(index))
        is_map = node.kind is Kind.MAP
        return Node(Kind.MAP, operands, shape, node.dtype, node.detail) if is_map else operands[0]

    return at(gather.inputs[0], gather.detail)


def cast_before_storing(graph: Graph) -> Graph:
    """An array that is put together from pieces, and then only cast, is made of cast pieces."""
    nodes = ordered(graph.roots)
    users = Counter([*graph.roots, *(source for node in nodes for source in node.inputs)])
    dtypes: dict[Node, DType] = {}
    for cast in (node for node in nodes if (node.kind, node.detail) == (Kind.MAP, "cast")):
        chain = [cast.inputs[0]]
        while chain[-1].kind is Kind.UPDATE and not chain[-1].detail.combine:
            chain.append(chain[-1].inputs[0])
        is_private = all(users[x] == 1 and x.scope is cast.scope for x in chain)
        is_private = is_private and dtypes.keys().isdisjoint(chain)
        if (
            len(chain) > 1
            and chain[-1].kind is Kind.EMPTY
            and is_private
            and not region_of(cast.scope)
        ):
            dtypes |= dict.fromkeys([cast, *chain], cast.dtype)

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node not in dtypes:
            return build.rebuilt(node, inputs)
        if node.kind is Kind.UPDATE:
            return build.update(
                inputs[0], build.cast(inputs[1], dtypes[node]), node.detail, *inputs[2:]
            )
        return inputs[0] if inputs else Node(Kind.EMPTY, (), node.shape, dtypes[node])

    return graph.rewritten(rule) if dtypes else graph
