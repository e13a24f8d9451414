"""Takes apart the short axis, such as x, y and z, of a long reduction over computed values.

What the components have in common, such as a distance, is then computed once for all of them.
"""

from math import prod

from tilefoundry._jit.fusion.group import reduced_shape
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Graph, Kind, Node, region_of
from tilefoundry._jit.layouts import index as ix

_MOST_COMPONENTS = 4
_LEAST_LENGTH = 32


def split_components(graph: Graph) -> Graph:
    largest = max((node.size for node in graph.parameters), default=0)

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        node = build.rebuilt(node, inputs)
        if node.kind is not Kind.REDUCE or len(inputs) > 1 or region_of(node.scope):
            return node
        short = [axis for axis, n in enumerate(node.shape) if 1 < n <= _MOST_COMPONENTS]
        is_computed = inputs[0].kind is Kind.MAP and inputs[0].size > 8 * largest
        is_long = prod(reduced_shape(node)) >= _LEAST_LENGTH
        return _by_component(node, short[-1]) if short and is_computed and is_long else node

    return graph.rewritten(rule)


def _by_component(reduction: Node, axis: int) -> Node:
    (source,), (reducer, axes) = reduction.inputs, reduction.detail
    shape = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
    at, which = ix.identity(shape), ix.identity(reduction.shape)[axis]
    totals = [
        build.reduce(
            reducer, axes, build.view(source, shape, (*at[:axis], ix.as_expr(k), *at[axis + 1 :]))
        )
        for k in range(source.shape[axis])
    ]
    joined = build.broadcast(totals[0], reduction.shape)
    for k, total in enumerate(totals[1:], 1):
        is_reached = build.holds(which - k, reduction.shape)
        joined = build.where(is_reached, build.broadcast(total, reduction.shape), joined)
    return joined
