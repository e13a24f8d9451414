"""Rewrites of the whole graph that come before fusion."""

from collections.abc import Hashable
from dataclasses import replace
from math import prod

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import BOOL
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Graph, Kind, Node, memory_of
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.target import Target

# Below this many multiplications a call into BLAS costs more than it saves.
_LEAST_BLAS_WORK = 1 << 12


def share_equal_nodes(graph: Graph) -> Graph:
    """Common subexpressions become one node. Each result keeps memory of its own."""
    seen: dict[Hashable, Node] = {}

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        node = build.rebuilt(node, inputs)
        if node.kind in (Kind.COPY, Kind.EMPTY, Kind.UPDATE):
            return node
        key = node.kind, node.inputs, node.shape, node.dtype, node.detail, node.origin.scope
        return seen.setdefault(key, node)

    graph = graph.rewritten(rule)
    results: dict[Node, None] = {}
    for node in graph.results:
        borrowed = node in results or memory_of(node).kind in (Kind.BUFFER, Kind.SCALAR)
        results[build.copy(node) if borrowed else node] = None
    return replace(graph, results=tuple(results))


def drop_placements(graph: Graph) -> Graph:
    """A mesh says where values live on a GPU. Their meaning is the same without it."""

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.kind is Kind.RESHARD:
            return build.copy(inputs[0])
        return build.rebuilt(node, inputs)

    return graph.rewritten(rule)


def expand_products(graph: Graph, target: Target) -> Graph:
    """A product becomes a sum over broadcast operands, unless BLAS will take it."""

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.kind is not Kind.DOT:
            return build.rebuilt(node, inputs)
        wide = dtypes.widened(node.dtype)
        a, b = (build.cast(x, wide) for x in inputs)
        work = prod(a.shape[-2:]) * b.shape[-1]
        if not target.is_gpu and wide.kind == "f" and work >= _LEAST_BLAS_WORK:
            product = build.dot(a, b)
        else:
            product = _sum_of_products(node, a, b, _runs_along_k(*inputs))
        return build.cast(product, node.dtype)

    return graph.rewritten(rule)


def _runs_along_k(a: Node, b: Node) -> bool:
    """Whether the operand that is streamed has adjacent elements along the summed axis."""
    operand, axis = (a, -1) if b.shape[-1] == 1 else (b, -2)
    if operand.kind is not Kind.VIEW:
        return axis == -1
    address = ix.address(operand.detail, operand.inputs[0].shape)
    return address.stride(ix.axis_vars(operand.shape)[axis]) == 1


def _sum_of_products(node: Node, a: Node, b: Node, k_last: bool) -> Node:
    *batch, m, n = node.shape
    k = a.shape[-1]
    extents = {"m": m, "n": n, "k": k}
    order = "mnk" if k_last else "kmn" if n == 1 else "mkn"
    shape = (*batch, *(extents[letter] for letter in order))
    coordinates = ix.identity(shape)
    at = dict(zip(order, coordinates[-3:], strict=True))
    left = build.view(a, shape, (*coordinates[:-3], at["m"], at["k"]))
    right = build.view(b, shape, (*coordinates[:-3], at["k"], at["n"]))
    products = build.apply("multiply", left, right)
    reducer = "max" if node.dtype == BOOL else "sum"
    total = build.reduce(reducer, [len(batch) + order.index("k")], products)
    return build.reshape(total, node.shape)
