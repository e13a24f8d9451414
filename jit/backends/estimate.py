"""Weighs a GPU's speed against the copies and launches that host arrays need there."""

from math import log2, prod

from tilefoundry._jit.backends.cpu.threads import thread_count
from tilefoundry._jit.graph.node import Graph, Kind, Node, enclosing, memory_of, open_axes, ordered
from tilefoundry._jit.ops.table import OPS

# Rough rates. An operation is the cheapest elementwise op, on one element.
_CORE_OPERATIONS_PER_SECOND = 2e10
_GPU_OPERATIONS_PER_SECOND = 2e12
_STAGED_BYTES_PER_SECOND = 1e10
_LAUNCH_SECONDS = 3e-6
_BLAS_SPEEDUP = 2.5
_SCAN_COST = 20  # a core does not vectorise it
_SORT_COST = 8  # for each halving of a row
_STORE_COST = 2
_STORED = (Kind.UPDATE, Kind.DOT, Kind.SCAN, Kind.SORT)  # each takes about a launch


def estimated_gain(graph: Graph) -> float:
    """The seconds that a GPU would save."""
    shared = serial = launches = 0.0
    for node in ordered(graph.roots):
        trips = prod(scope.trips.extent for scope in enclosing(node.scope) if scope.trips)
        if node.kind is Kind.SORT:  # NumPy sorts on one core
            serial += trips * _operations(node)
        else:
            shared += trips * _operations(node)
        if node.kind in _STORED and not open_axes(node.scope):  # a mesh loops inside its kernel
            launches += trips
    moved = (*graph.parameters, *graph.results, *map(memory_of, graph.writes))
    on_cpu = (serial + shared / thread_count()) / _CORE_OPERATIONS_PER_SECOND
    on_gpu = (serial + shared) / _GPU_OPERATIONS_PER_SECOND + launches * _LAUNCH_SECONDS
    return on_cpu - on_gpu - sum(node.nbytes for node in moved) / _STAGED_BYTES_PER_SECOND


def _operations(node: Node) -> float:
    match node.kind:
        case Kind.MAP:
            return node.size * (OPS[node.detail].cost if node.detail in OPS else 1)
        case Kind.DOT:
            return node.size * node.inputs[0].shape[-1] / _BLAS_SPEEDUP
        case Kind.REDUCE:
            return node.inputs[0].size
        case Kind.SCAN:
            return node.size * _SCAN_COST
        case Kind.SORT:
            return node.size * _SORT_COST * log2(max(node.shape[-1], 2))
        case Kind.UPDATE:
            return node.inputs[1].size * _STORE_COST
    return 0
