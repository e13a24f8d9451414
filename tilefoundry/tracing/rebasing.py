"""Narrows a piece's buffers to what it uses, so that `x[3]` and `x[4]` make the same piece."""

from collections import defaultdict
from dataclasses import replace

from tilefoundry._jit.graph.node import VERSIONS, Graph, Kind, Node, memory_of, ordered, originating

_VECTOR_BYTES = 16


def rebased(graph: Graph) -> tuple[Graph, dict[Node, tuple[Node, int]]]:
    """Also gives, for each new parameter, the old one and where in that it starts."""
    nodes, ends, whole = ordered(graph.roots), defaultdict[Node, list[int]](list), set[Node]()
    whole.update(map(memory_of, graph.results))
    for node in nodes:
        for position, source in enumerate(node.inputs):
            if (memory := memory_of(source)).kind is not Kind.BUFFER or node.kind is Kind.LOOP:
                continue
            if position == 0 and node.kind in (Kind.VIEW, Kind.GATHER, Kind.UPDATE):
                ends[memory] += node.expressions[0].lo, node.expressions[0].hi
            elif position or node.kind not in VERSIONS:
                whole.add(memory)
    parts: dict[Node, tuple[Node, int]] = {}
    new: dict[Node, Node] = {}
    for node in nodes:
        memory, inputs = memory_of(node), tuple(new[source] for source in node.inputs)
        if node in ends and node not in whole:
            aligned = _VECTOR_BYTES // node.dtype.itemsize
            start = max(0, min(ends[node])) // aligned * aligned
            size = max(1, min(node.size, max(ends[node]) + 1) - start)
            new[node] = Node(node.kind, (), (size,), node.dtype, node.detail)
            parts[new[node]] = node, start
        elif node in graph.parameters:
            new[node] = node
        else:
            detail, shape = node.detail, new[memory].shape if node.kind in VERSIONS else node.shape
            _, start = parts.get(memory_of(inputs[0]), (None, 0)) if inputs else (None, 0)
            if start and node.kind is Kind.UPDATE:
                detail = detail._replace(address=detail.address - start)
            elif start and node.kind in (Kind.VIEW, Kind.GATHER):
                detail = (detail[0] - start,)
            with originating(node.origin):
                new[node] = Node(node.kind, inputs, shape, node.dtype, detail)
    parameters = tuple(new[parameter] for parameter in graph.parameters)
    return replace(graph.mapped(new), parameters=parameters), parts
