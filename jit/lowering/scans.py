"""A scan goes along lanes, then through shuffles, and from step to step in a running total."""

from collections.abc import Callable

from tilefoundry._jit.graph.node import Node
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.layouts.placement import Point
from tilefoundry._jit.lowering.values import Values
from tilefoundry._jit.ops.reducers import REDUCERS
from tilefoundry._jit.ops.value import Value


def start_scan(values: Values, scan: Node, general: Point) -> Callable[[Point], None]:
    """Gives the step that makes `scan` known at a point. A unit's one loop runs along the scan."""
    builder, reducer = values.builder, REDUCERS[scan.detail.reducer]
    factors, lanes = general.placement.factors[scan.detail.axis], ir.lanes_of(*general.slots)
    is_inner = scan.detail.axis == len(scan.shape) - 1
    neutral = builder.constant(reducer.neutral(scan.dtype), scan.dtype)
    running = builder.variable(neutral, 1 if is_inner else lanes)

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
