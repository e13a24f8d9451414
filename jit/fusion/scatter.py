"""Prepares the stores that may hit an element several times for units that run side by side."""

from math import prod

from tilefoundry._jit.dtypes import I32, I64
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Graph, Kind, Node, Store
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr, ceil_div
from tilefoundry._jit.ops.reducers import REDUCERS
from tilefoundry._jit.target import Target

# Fixed, so that the bits of a sum do not vary with the thread count.
_CPU_COPIES = 8
_LEAST_SHARED_WORK = 1 << 17


def order_scatters(graph: Graph, target: Target) -> Graph:
    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        node = build.rebuilt(node, inputs)
        if node.kind is not Kind.UPDATE or not node.detail.repeats:
            return node
        if target.is_gpu:
            return node if node.detail.combine else _last_wins(node)
        return _in_copies(node) if node.detail.combine else node

    return graph.rewritten(rule)


def dense_range(address: Expr) -> int | None:
    """How many elements `address` can reach, if there is no gap between them."""
    size = address.hi - address.lo + 1
    return size if prod(var.extent for var in address.variables) == size else None


def _last_wins(update: Node) -> Node:
    """Each writer signs its element, the greatest signature stays, and only that writer stores."""
    (base, value, loaded), store = update.inputs, update.detail
    shape, dtype = value.shape, I32 if value.size < 2**31 else I64
    place = store._replace(address=store.address - store.address.lo)
    writer = build.iota(ix.address(ix.identity(shape), shape), shape, dtype)
    signed = Node(Kind.EMPTY, (), (place.address.hi + 1,), dtype)
    anyone = place._replace(repeats=False, contended=True)
    looked_at = build.apply("maximum", loaded, build.constant(0, I64, shape))
    signed = build.update(signed, build.constant(-1, dtype, shape), anyone, looked_at)
    signed = build.update(signed, writer, place._replace(combine="max"), loaded)
    stores = build.compared("greater_equal", loaded, 0)
    winner = build.gather(signed, shape, (place.address,), looked_at)
    wins = build.all_of([stores, build.apply("equal", winner, writer)])
    return build.update(base, value, store._replace(repeats=False), build.where(wins, loaded, -1))


def _in_copies(update: Node) -> Node:
    """Many values for a few elements: each task has a copy of those, and the copies are joined."""
    (base, *operands), store = update.inputs, update.detail
    whole, size = operands[0].shape, dense_range(store.address)
    axis = next((axis for axis, extent in enumerate(whole) if extent > 1), 0)
    if size is None or prod(whole) < max(_LEAST_SHARED_WORK, 4 * _CPU_COPIES * size):
        return update
    if ix.axis_vars(whole)[axis] in store.address.variables or whole[axis] < 4 * _CPU_COPIES:
        return update
    chunk, reducer = ceil_div(whole[axis], _CPU_COPIES), REDUCERS[store.combine]
    shape = (_CPU_COPIES, *whole[:axis], chunk, *whole[axis + 1 :])
    copy, *at = ix.identity(shape)
    at[axis] += copy * chunk
    address, *guard = ix.compose(update.expressions, whole, tuple(at))
    own = store._replace(
        address=address - store.address.lo + copy * size,
        guard=ix.unproven((*guard, whole[axis] - 1 - at[axis])),
    )
    copies = build.copy(build.constant(reducer.neutral(base.dtype), base.dtype, (shape[0], size)))
    value, loaded = (build.view(operand, shape, tuple(at)) for operand in operands)
    copies = build.update(copies, build.copy(value), own, loaded)
    element = ix.identity((size,))[0]
    total = build.at_addresses(base, (size,), element + store.address.lo)
    for number in range(_CPU_COPIES):
        total = build.apply(
            reducer.step, total, build.view(copies, (size,), (ix.as_expr(number), element))
        )
    return build.update(base, total, Store(element + store.address.lo))
