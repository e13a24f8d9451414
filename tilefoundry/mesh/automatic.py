"""A long `for` over the builtin `range` is tried as a `tf.range`. If that fails, it is unrolled."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from types import FrameType
from typing import Any

from tilefoundry._jit.dtypes import F64, I64
from tilefoundry._jit.errors import user_location
from tilefoundry._jit.graph.node import Scope, region_of
from tilefoundry._jit.layouts.index import counter
from tilefoundry.array import DISPATCH, Array
from tilefoundry.mesh.rolling import difference, settle
from tilefoundry.mesh.trips import Recorder, Trip
from tilefoundry.mesh.units import weak_integer
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.numbers import weak
from tilefoundry.namespace.registry import operation
from tilefoundry.tracing.bytecode import feeds_a_for, for_body
from tilefoundry.tracing.pace import RunsUndecorated, StartsAgain
from tilefoundry.tracing.scalars import concrete
from tilefoundry.tracing.trace import active_trace

_MOST_TRIES = 6
_LEAST_ROLLED = 3


class _Steps:
    """Only a `for` statement ever sees it."""

    def __init__(self, steps: range) -> None:
        self._steps = steps

    def __iter__(self) -> Iterator[Any]:
        return stepping(self._steps, sys._getframe(1), lambda step: step)


def _range(*bounds: Any) -> Any:
    steps = range(*bounds)
    return _Steps(steps) if feeds_a_for(sys._getframe(1)) else steps


def _reversed(items: Any, /) -> Any:
    is_loop = type(items) is range and feeds_a_for(sys._getframe(1))
    return _Steps(items[::-1]) if is_loop else reversed(items)


def stepping(steps: range, frame: FrameType, item: Callable[[Any], Any]) -> Iterator[Any]:
    """For the loop that `frame` is starting."""
    trace, site = active_trace(), (frame.f_code, frame.f_lasti)
    is_small = max(abs(steps.start), abs(steps.stop)) < 2**31 - 1
    if (
        trace is None
        or not is_small
        or len(steps) < _LEAST_ROLLED
        or site in trace.tactics.unrolled
    ):
        return map(item, steps)
    if len(steps) < trace.tactics.least_rolled:
        trace.pace.has_short_loops = True
        return map(item, steps)
    is_free = not (region_of(trace.scope) or trace.conditions) and trace.retreats.may_start_again
    if not is_free or (body := for_body(frame)) is None:
        return map(item, steps)
    return _rolled(Recorder(trace, frame, body), steps, frame, site, item)


def _rolled(
    recorder: Recorder, steps: range, frame: FrameType, site: Any, item: Callable[[Any], Any]
) -> Iterator[Any]:
    trace, trips, location = recorder.trace, recorder.trips, user_location()
    var, obstacle = counter(f"trip{len(trace.counters)}", len(steps)), "it is short"
    trace.retreats.rolling.append((site, location))
    trace.retreats.has_scalars = True
    try:
        while obstacle and len(trips) < min(len(steps), _MOST_TRIES):
            with recorder.trip(Scope(trace.scope, trips=var, location=location), None):
                try:
                    yield item(weak_integer(var.expr * steps.step + steps.start))
                except GeneratorExit:
                    # A stand-in may be the cause, or a later trip. The next step gets the signal.
                    with suppress(StartsAgain, RunsUndecorated):
                        trace.retreats.unroll("it is left early", (site, location))
                    raise
            if len(trips) > 1 and (obstacle := difference(*trips[-2:]) or ""):
                _carry_numbers(trips, frame)
        if obstacle and len(trips) < len(steps):
            trace.retreats.unroll(obstacle)
    finally:
        trace.retreats.rolling.pop()
        if not trace.retreats.is_abandoned:
            settle(trace, trips, not obstacle)
    if trace.tactics.plain_numbers and not trace.scope:
        _read_numbers(frame)
    yield from map(item, steps[len(trips) :] if obstacle else ())


def _read_numbers(frame: FrameType) -> None:
    """Code that is not traced will follow, and it would not take a stand-in for a number."""
    for name, value in list(frame.f_locals.items()):
        if type(value) is Array and value._trace and value._is_weak:
            _assign(frame, name, [], value.item())


def _carry_numbers(trips: list[Trip], frame: FrameType) -> None:
    """A clock or a count in a variable or an attribute, as in `t += dt`, moves into the kernels."""
    before, last = (trip.end.variables for trip in trips[-2:])
    for path, value in last.numbers.items():
        history = [concrete(trip.end.variables.numbers.get(path)) for trip in trips[-3:]]
        if before.plain.get(path) == last.plain[path] or not p.is_weak(value):
            continue
        if {*map(type, history)} == {int}:
            is_steady = len({b - a for a, b in pairwise(history)}) == 1 and len(history) == 3
            is_steady &= max(map(abs, history)) < 2**31  # so that no number of trips overflows it
        else:
            is_steady = type(history[-1]) is float
        name, *attributes = path.split(".")
        if is_steady and all(map(str.isidentifier, (name, *attributes))) and name in frame.f_locals:
            _assign(frame, name, attributes, _as_traced(value))


@operation
def _as_traced(number: Any) -> Array:
    return weak(p.cast(p.as_array(number), F64 if type(concrete(number)) is float else I64))


def _assign(frame: FrameType, name: str, attributes: list[str], value: Any) -> None:
    if not attributes:
        frame.f_locals[name] = value
        if sys.version_info < (3, 13):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
        return
    viewed = getattr(type(frame.f_locals[name]), "_tf_viewed", None)
    if viewed and (attribute := ".".join(attributes)) in viewed.assigned:
        viewed.assigned[attribute] = value


def _rows(array: Array, frame: FrameType) -> Iterator[Any]:
    return stepping(range(len(array)), frame, array.__getitem__)


DISPATCH.update({"range": _range, "reversed": _reversed, "rows": _rows})
