"""A scan goes along lanes, then through shuffles, and from step to step in a running total."""

from collections.abc import Callable, Sequence
from functools import reduce

from tilefoundry._jit.dtypes import BOOL, U64, DType, integer_like
from tilefoundry._jit.graph.node import Node
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Var
from tilefoundry._jit.layouts.mesh import WARP, board_levels
from tilefoundry._jit.layouts.placement import Point
from tilefoundry._jit.lowering.loops import nest
from tilefoundry._jit.lowering.values import Values
from tilefoundry._jit.ops.reducers import REDUCERS
from tilefoundry._jit.ops.value import Value


def _words(value: Value) -> list[Value]:
    """32 bits in each, under a bit that tells it from an empty place."""
    bits = value if value.dtype == BOOL else value.bitcast(integer_like(value.dtype, signed=False))
    bits = bits.cast(U64)
    halves = [bits & 0xFFFFFFFF, bits >> 32] if value.dtype.itemsize > 4 else [bits]
    return [half | 1 << 32 for half in halves]


def _from_words(words: list[Value], dtype: DType) -> Value:
    bits = words[0] & 0xFFFFFFFF
    bits = bits | words[1] << 32 if len(words) > 1 else bits
    return (
        bits.cast(BOOL)
        if dtype == BOOL
        else bits.cast(integer_like(dtype, signed=False)).bitcast(dtype)
    )


def _total_before(
    values: Values, scan: Node, general: Point, counters: Sequence[Var], neutral: Value
) -> Value:
    """Of the chunks before the warp's own. It is summed in a fixed tree, so its bits never vary.

    A warp waits only for earlier ones, and a GPU starts CTAs in their order.
    """
    builder, step = values.builder, REDUCERS[scan.detail.reducer].step
    (row, _), (part, own, _, threads, _) = general.placement.factors
    thread, board = threads.over[0].var.expr, values.buffer(scan.inputs[1])
    chunk, lanes = (
        part.over[0].var.expr * own.extent + own.over[0].var.expr,
        ir.lanes_of(*general.slots),
    )
    total = builder.variable(neutral, lanes)

    def add(point: Point) -> None:
        value = values.at(scan.inputs[0], point)
        value = builder.holds(point.guard).select(value, neutral) if point.guard else value
        builder.assign(total, total.apply(step, value))

    def over_warp(value: Value) -> Value:
        for bit in range(WARP.bit_length() - 1):
            value = value.apply(
                step, builder.primitive("shuffle", scan.dtype, value, detail=1 << bit)
            )
        return value

    nest(builder, general, counters, add)
    scalars = (builder.lanes(total, lane, 1) for lane in range(lanes))
    posted, before = over_warp(reduce(lambda a, b: a.apply(step, b), scalars)), neutral
    levels, count = (
        board_levels(ix.ceil_div(scan.shape[-1], scan.detail.chunk)),
        ix.ceil_div(scan.dtype.itemsize, 4),
    )
    first = row.over[0].var.expr * sum(levels)
    for level, size in enumerate(levels):
        number, within = chunk // WARP**level, chunk % WARP**level
        for k, word in enumerate(_words(posted)):
            is_last = (within - WARP**level + 1, thread * -1)
            builder.store(board, (first + number) * count + k, word, is_last, atomic="max")
        is_earlier = (number % WARP - 1 - thread,)
        place = (first + number // WARP * WARP + thread) * count
        words = [builder.load(board, place + k, is_earlier, waits=True) for k in range(count)]
        earlier = over_warp(
            builder.holds(is_earlier).select(_from_words(words, scan.dtype), neutral)
        )
        before, posted, first = (
            earlier.apply(step, before),
            earlier.apply(step, posted),
            first + size,
        )
    return before


def start_scan(
    values: Values, scan: Node, general: Point, counters: Sequence[Var]
) -> Callable[[Point], None]:
    """Gives the step that makes `scan` known at a point. A unit's one loop runs along the scan."""
    builder, reducer = values.builder, REDUCERS[scan.detail.reducer]
    factors, lanes = general.placement.factors[scan.detail.axis], ir.lanes_of(*general.slots)
    is_inner = scan.detail.axis == len(scan.shape) - 1
    neutral = builder.constant(reducer.neutral(scan.dtype), scan.dtype)
    start = (
        _total_before(values, scan, general, counters, neutral) if len(scan.inputs) > 1 else neutral
    )
    running = builder.variable(start, 1 if is_inner else lanes)

    def combined(a: Value, b: Value) -> Value:
        return a.apply(reducer.step, b)

    def along_lanes(value: Value) -> Value:
        for distance in (1 << bit for bit in range(lanes.bit_length() - 1)):
            earlier = [builder.lanes(value, lane, 1) for lane in range(lanes - distance)]
            value = combined(builder.join([neutral] * distance + earlier), value)
        return value

    def along_threads(total: Value) -> tuple[Value, Value]:
        """The total of the threads before this one, and that of all."""
        before, (thread,) = running, factors[-2].over
        for distance in (1 << bit for bit in range(thread.extent.bit_length() - 1)):
            theirs = builder.primitive("shuffle", scan.dtype, total, detail=distance)
            is_later = builder.holds((thread.var.expr // distance % 2 - 1,))
            before, total = (
                is_later.select(combined(before, theirs), before),
                combined(total, theirs),
            )
        return before, total

    def step(point: Point) -> None:
        value = values.at(scan.inputs[0], point)
        builder.location = scan.location
        if point.guard:
            value = builder.holds(point.guard).select(value, neutral)
        before, total = running, value
        if is_inner:
            value = along_lanes(value if value.lanes == lanes else builder.variable(value, lanes))
            before, total = along_threads(builder.lanes(value, lanes - 1, 1))
        builder.known[scan, point.index] = combined(before, value)
        builder.assign(running, combined(running, total))

    return step
