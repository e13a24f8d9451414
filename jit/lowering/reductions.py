"""A reduction goes from slots to lanes, then through shuffles, then through shared memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from tilefoundry._jit.dtypes import F32, F64, DType
from tilefoundry._jit.graph.node import Kind, Node
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.kernel.builder import Builder
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ZERO, Expr, Var, unproven
from tilefoundry._jit.layouts.mesh import WARP, Mesh, MeshAxis, only_first
from tilefoundry._jit.layouts.placement import Point, Storage
from tilefoundry._jit.lowering.loops import BLOCK, first_point, lane_free, nest
from tilefoundry._jit.lowering.stores import store
from tilefoundry._jit.lowering.values import Values
from tilefoundry._jit.ops.reducers import REDUCERS, Reducer, State
from tilefoundry._jit.placed.steps import Reduce, Write


def accumulate(
    builder: Builder,
    reducer: Reducer,
    dtypes: Sequence[DType],
    lanes: int,
    point: Point,
    counters: Sequence[Var],
    operands: Callable[[Point], State],
) -> State:
    """Combines `operands` over a loop nest, lane by lane. Two for one state are a product."""
    neutral = tuple(map(builder.constant, reducer.identity(dtypes[0]), dtypes))
    state = tuple(builder.variable(value, lanes) for value in neutral)

    def step(point: Point) -> None:
        values = operands(point)
        is_product = len(values) > len(state)
        if point.guard:
            exists, masked = builder.holds(point.guard), neutral * (1 + is_product)
            values = tuple(exists.select(x, n) for x, n in zip(values, masked, strict=True))
        combined = (
            (values[0].fma(values[1], state[0]),) if is_product else reducer.combine(state, values)
        )
        for variable, value in zip(state, combined, strict=True):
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


def _terms(values: Values, reduction: Node) -> tuple[Node, ...]:
    """Its inputs, or the factors of the products that it sums."""
    source = reduction.inputs[0]
    is_product = (source.kind, source.detail) == (Kind.MAP, "multiply") and not values.is_stored(
        source
    )
    fuses = reduction.detail.reducer == "sum" and source.dtype in (F32, F64)
    return source.inputs if is_product and fuses else reduction.inputs


def lower_reduction(values: Values, step: Reduce) -> None:
    (node, placement), builder = step, values.builder
    (name, axes), mesh = node.detail, placement.mesh
    reducer, dtypes = REDUCERS[name], [source.dtype for source in node.inputs]
    result = placement.collapsed(axes)
    point, counters, lanes = first_point(builder, placement)
    is_reduced = [axis in axes for axis in placement.slot_axes]
    reduced = [var for var, flag in zip(counters, is_reduced, strict=True) if flag]
    remaining = [var for var in counters if var not in reduced]

    # The groups come from the thread axes that split the reduced axes, and from no others.
    threads = filter(mesh.within_cta, placement.splitting(axes))
    shuffled = {axis: _shuffled_extent(mesh, axis) for axis in threads}
    shares = [axis.extent // extent for axis, extent in shuffled.items()]
    share = ix.address([axis.var.expr // extent for axis, extent in shuffled.items()], shares)
    writers = unproven((axis.var.expr % extent) * -1 for axis, extent in shuffled.items())
    writers += only_first(list(filter(mesh.within_cta, placement.replicas)))
    groups = list(filter(mesh.within_cta, result.splitting(range(len(node.shape)))))
    exchange_shape = (prod(shares), *(axis.extent for axis in groups), *result.slots)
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
        own = result.point(result_slots(point))
        own = replace(own, guard=lane_free(own.guard))
        store(values, Write(node, node, node.location), own, state[-1])

    def operands(point: Point) -> State:
        return tuple(values.at(source, point) for source in _terms(values, node))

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
        others = Point(placement, (), (source.expr,), ())
        finish(point, accumulate(builder, reducer, dtypes, width, others, [source], theirs))

    with builder.phase():
        nest(builder, point, remaining, within_warp)
    if exchange:
        with builder.phase():
            nest(builder, replace(point, index=(), guard=()), remaining, across_warps)
