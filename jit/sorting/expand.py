"""On a GPU a sort becomes gathers, sums and scatters. It is always full and stable."""

from tilefoundry._jit.dtypes import BOOL, U8
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Graph, Kind, Node
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.sorting.merging import merge_sort
from tilefoundry._jit.sorting.radix import radix_sort

# From here on a radix sort should save more work than its many launches cost.
_LEAST_RADIX_LENGTH = 1 << 15
_LEAST_RADIX_SIZE_PER_BYTE = 1 << 18


def expand_sorts(graph: Graph) -> Graph:
    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.kind is not Kind.SORT:
            return build.rebuilt(node, inputs)
        keys = build.cast(inputs[0], U8) if inputs[0].dtype == BOOL else inputs[0]
        length, width = node.shape[-1], keys.dtype.itemsize
        is_large = node.size >= width * _LEAST_RADIX_SIZE_PER_BYTE
        by_radix = is_large and width <= 4 and _LEAST_RADIX_LENGTH <= length < 2**31
        rows = build.reshape(keys, (node.size // length, length))
        result = (radix_sort if by_radix else merge_sort)(rows, node.detail.positions)
        unpadded = build.view(result, rows.shape, ix.identity(rows.shape))
        return build.cast(build.reshape(unpadded, node.shape), node.dtype)

    return graph.rewritten(rule)
