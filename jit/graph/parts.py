"""Nodes that take complex numbers apart and put them together."""

from tilefoundry._jit import dtypes
from tilefoundry._jit.graph.node import Kind, Node


def part(node: Node, which: int) -> Node:
    """0 is the real part, and 1 the imaginary."""
    return Node(Kind.MAP, (node,), node.shape, dtypes.part_of(node.dtype), dtypes.PARTS[which])


def joined(real: Node, imag: Node) -> Node:
    return Node(Kind.MAP, (real, imag), real.shape, dtypes.complex_of(real.dtype), "complex")


def with_part(node: Node, which: int, value: Node) -> Node:
    return joined(part(node, 0), value) if which else joined(value, part(node, 1))
