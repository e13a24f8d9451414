"""A reduction goes from slots to lanes, then through shuffles, then through shared memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

from tilefoundry._jit.dtypes import DType
from tilefoundry._jit.graph.node import Node
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.kernel.builder import Builder
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ZERO, Expr, Var, unproven
from tilefoundry._jit.layouts.mesh import WARP, Mesh, MeshAxis
from tilefoundry._jit.layouts.placement import Placement, Storage
from tilefoundry._jit.lowering.loops import BLOCK, Point, first_point, nest
from tilefoundry._jit.lowering.values import Kept, Values, only_first
from tilefoundry._jit.ops.reducers import REDUCERS, Reducer, State


def accumulate(
    builder: Builder,
    reducer: Reducer,
    dtypes: Sequence[DType],
    lanes: int,
    point: Point,
    counters: Sequence[Var],
    operands: Callable[[Point], State],
) -> State:
    """Combines `operands` over a loop nest, lane by lane."""
    neutral = tuple(map(builder.constant, reducer.identity(dtypes[0]), dtypes))
    state = tuple(builder.variable(value, lanes) for value in neutral)

    def step(point: Point) -> None:
        values = operands(point)
        if point.guard:
            exists = builder.holds(point.guard)
            values = tuple(exists.select(x, n) for x, n in zip(values, neutral, strict=True))
        for variable, value in zip(state, reducer.combine(state, values), strict=True):
            builder.assign(variable, value)

    long = prod(var.extent for var in counters) > BLOCK
    if not (long and reducer is REDUCERS["sum"] and dtypes[0].kind == "f"):
        nest(builder, point, counters, step)
        return state

    # Short serial sums are added up with their rounding errors, so that length costs no accuracy.
    total, error = (builder.variable(neutral[0], lanes) for _ in range(2))

    @contextmanager
    def block() -> Iterator[None]:
        builder.assign(state[0], neutral[0])
        yield
        rounded = total + state[0]
        taken = rounded - total
        builder.assign(error, error + ((total - (rounded - taken)) + (state[0] - taken)))
        builder.assign(total, rounded)

    nest(builder, point, counters, step, block)
    return (error.apply("isfinite").select(total + error, total),)


def _fold_lanes(builder: Builder, reducer: Reducer, state: State) -> State:
    while (half := state[0].lanes // 2) >= 1:
        low, high = (tuple(builder.lanes(x, start, half) for x in state) for start in (0, half))
        state = reducer.combine(low, high)
    return state


def _shuffled_extent(mesh: Mesh, axis: MeshAxis) -> int:
    """How many adjacent units along `axis` can exchange within a warp."""
    whole_warps = mesh.threads % WARP == 0 or WARP % mesh.threads == 0
    if not whole_warps or WARP % axis.stride:
        return 1
    return min(axis.extent & -axis.extent, WARP // axis.stride)


def _shuffle(
    builder: Builder, reducer: Reducer, state: State, axis: MeshAxis, extent: int
) -> State:
    for bit in reversed(range(extent.bit_length() - 1)):
        distance = axis.stride << bit
        theirs = tuple(builder.primitive("shuffle", x.dtype, x, detail=distance) for x in state)
        state = reducer.combine(state, theirs)
    return state


def lower_reduction(values: Values, node: Node, storage: Storage) -> Kept:
    builder, (name, axes) = values.builder, node.detail
    reducer, dtypes = REDUCERS[name], [source.dtype for source in node.inputs]
    placement: Placement = node.inputs[0].detail.placement
    mesh = placement.mesh
    result = Kept.allocate(builder, node, placement.collapsed(axes), storage)
    point, counters, lanes = first_point(builder, placement)
    is_reduced = [axis in axes for axis in placement.slot_axes]
    reduced = [var for var, flag in zip(counters, is_reduced, strict=True) if flag]
    remaining = [var for var in counters if var not in reduced]

    # The groups come from the mesh axes that split the reduced axes, and from no others.
    shuffled = {axis: _shuffled_extent(mesh, axis) for axis in placement.splitting(axes)}
    assert all(mesh.within_cta(axis) or axis.extent == 1 for axis in shuffled)
    shares = [axis.extent // extent for axis, extent in shuffled.items()]
    share = ix.address([axis.var.expr // extent for axis, extent in shuffled.items()], shares)
    writers = unproven((axis.var.expr % extent) * -1 for axis, extent in shuffled.items())
    writers += only_first(list(filter(mesh.within_cta, placement.replicas)))
    groups = list(filter(mesh.within_cta, result.placement.splitting(range(len(node.shape)))))
    exchange_shape = (prod(shares), *(axis.extent for axis in groups), *result.placement.slots)
    exchange = [
        builder.allocate("exchange", dtype, prod(exchange_shape), Storage.SMEM)
        for dtype in (dtypes if prod(shares) > 1 else ())
    ]

    def result_slots(point: Point) -> tuple[Expr, ...]:
        by_axis = list(zip(placement.slot_axes, point.slots, strict=True))
        return tuple(
            slot
            for axis in range(len(node.shape))
            for slot in ([ZERO] if axis in axes else [s for a, s in by_axis if a == axis])
        )

    def exchange_offset(share: Expr, point: Point) -> Expr:
        return ix.address(
            (share, *(a.var.expr for a in groups), *result_slots(point)), exchange_shape
        )

    def finish(point: Point, state: State) -> None:
        result.store(builder, result_slots(point), state[-1], ())

    def operands(point: Point) -> State:
        return tuple(values.at(source, point.index, point.guard) for source in node.inputs)

    def within_warp(point: Point) -> None:
        state = accumulate(builder, reducer, dtypes, lanes, point, reduced, operands)
        builder.location = node.location
        if is_reduced[-1]:
            state = _fold_lanes(builder, reducer, state)
        for axis, extent in shuffled.items():
            state = _shuffle(builder, reducer, state, axis, extent)
        if not exchange:
            finish(point, state)
        for buffer, value in zip(exchange, state, strict=False):
            builder.store(buffer, exchange_offset(share, point), value, writers)

    def across_warps(point: Point) -> None:
        source = ix.counter("share", prod(shares))

        def theirs(other: Point) -> State:
            return tuple(builder.load(b, exchange_offset(other.index[0], point)) for b in exchange)

        width = ir.lanes_of(*result_slots(point))
        others = Point((), (source.expr,), ())
        finish(point, accumulate(builder, reducer, dtypes, width, others, [source], theirs))

    nest(builder, point, remaining, within_warp)
    if exchange:
        nest(builder, Point(point.slots, (), ()), remaining, across_warps)
    return result
