"""Between two nodes of parts and one node whose last axis, of extent 2, holds both."""

from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node
from tilefoundry._jit.layouts import index as ix


def doubled(node: Node) -> Node:
    """Each element twice, along a new last axis."""
    shape = (*node.shape, 2)
    return build.view(node, shape, ix.identity(shape)[:-1])


def interleaved(first: Node, second: Node) -> Node:
    shape = (*first.shape, 2)
    is_second = build.holds(ix.identity(shape)[-1] - 1, shape)
    return build.where(is_second, doubled(second), doubled(first))


def separated(both: Node) -> list[Node]:
    shape = both.shape[:-1]
    return [build.view(both, shape, (*ix.identity(shape), ix.as_expr(k))) for k in (0, 1)]
