"""Records the trips of a loop, with a carry as the marker of each value that a trip starts from."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import FrameType

from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import (
    OVERWRITABLE,
    Kind,
    Node,
    Origin,
    Scope,
    next_serial,
    originating,
)
from tilefoundry._jit.layouts.index import Var
from tilefoundry.mesh.skipping import Skippable
from tilefoundry.mesh.variables import Variables
from tilefoundry.tracing.bytecode import Body
from tilefoundry.tracing.conditions import Condition
from tilefoundry.tracing.integers import is_ever
from tilefoundry.tracing.trace import Counter, Trace

UNEVEN = "a loop whose trips differ by unit"


class Moment:
    """The state between two trips. A key is a path, or the number of a memory that has none."""

    def __init__(self, trace: Trace, variables: Variables) -> None:
        self.variables, memories = variables, trace.memories()
        self.memories: dict[str | int, int] = {p: a.memory for p, a in variables.arrays.items()}
        unnamed = memories.keys() - self.memories.values()
        # An argument is always a key of its own: nothing else can take its place.
        self.memories |= {n: n for n, memory in memories.items() if memory.span or n in unnamed}
        self.values = {key: memories[n].contents() for key, n in self.memories.items()}
        keys = sorted(self.memories, key=lambda key: (type(key) is str, str(key)), reverse=True)
        self.first_key = {self.memories[key]: key for key in keys}


@dataclass
class Trip:
    number: int
    scope: Scope
    first_serial: int
    start: Moment
    markers: dict[Node, str | int] = field(default_factory=dict)
    end: Moment = field(init=False)
    checks: list[Node] = field(default_factory=list)
    pinned: str = ""
    condition: Condition | None = None  # under which a unit runs any trip of the loop
    is_skipped: bool = False  # by some unit

    @property
    def var(self) -> Var:
        assert self.scope.trips
        return self.scope.trips

    @property
    def past(self) -> Var:
        """Stands for the counter in the views that outlive the trip."""
        return self.var._replace(name=f"{self.var.name}_{self.number}")


class Recorder:
    def __init__(self, trace: Trace, frame: FrameType, body: Body) -> None:
        self.trace, self._frame, self._body = trace, frame, body
        self.trips: list[Trip] = []

    def _moment(self) -> Moment:
        return Moment(self.trace, Variables(self.trace, self._frame, self._body.names))

    @contextmanager
    def trip(self, scope: Scope, runs: Callable[[], Condition] | None) -> Iterator[None]:
        """`runs` says which units run it, if they differ."""
        trace, trip = self.trace, Trip(len(self.trips), scope, next_serial(), self._moment())
        self._mark(trip)
        self.trips.append(trip)
        outer_checks, trace.checks = trace.checks, trip.checks
        trace.counters[trip.var] = Counter(trip.number)
        try:
            with trace.inside(scope):
                block = self._skippable(trip, runs()) if runs else None
            with trace.inside(scope, *filter(None, [trip.condition])):
                try:
                    yield
                except GeneratorExit:  # a `break`, or an exception on its way out
                    trace.refusal = trace.refusal or (block.left_early() if block else None)
                    raise
                finally:
                    if not trace.retreats.is_abandoned:
                        self._end(trip)
                if block:
                    block.close()
        finally:
            trip.pinned, trace.checks = trace.counters.pop(trip.var).pinned, outer_checks

    def _skippable(self, trip: Trip, condition: Condition) -> Skippable | None:
        if not condition.guard and condition.rest is None:
            return None
        trip.condition, skips = condition, build.apply("invert", build.all_of(condition.nodes(())))
        counter = self.trace.counters[trip.var]
        counter.pinned = "for now"  # so that only this trip is looked at
        trip.is_skipped = is_ever(self.trace, skips) is not False
        counter.pinned = ""
        if not trip.is_skipped:
            return None
        return Skippable(self.trace, self._frame, self._body, condition, UNEVEN)

    def _mark(self, trip: Trip) -> None:
        """Marks what the last trip changed. In the first, marks all that views could fold into."""
        start, memories = trip.start, self.trace.memories()
        earlier = self.trips[-1].start.values if self.trips else None
        changed = {
            n
            for k, n in start.memories.items()
            if earlier and earlier.get(k) is not start.values[k]
        }
        with originating(Origin(trip.scope.location, trip.scope)):
            for number, key in start.first_key.items():
                memory = memories[number]
                is_index = memory.size == 1 and memory.dtype.kind in "iub"
                at_first = (
                    earlier is None and not is_index and memory.value.kind not in OVERWRITABLE
                )
                if (at_first or number in changed) and memory.value.kind is not Kind.BUFFER:
                    memory.value = build.version(Kind.CARRY, memory.value)
                    trip.markers[memory.value] = key
        start.values = {key: memories[number].value for key, number in start.memories.items()}

    def _end(self, trip: Trip) -> None:
        trip.end = self._moment()
        known = trip.start.first_key
        if any(
            type(key) is int and key not in known and trip.end.values[key].kind is not Kind.BUFFER
            for key in trip.end.values
        ):
            gc.collect()  # a new array that no variable holds may only await collection
            trip.end = self._moment()
        for view in self.trace.moving_views.values():
            offset = view._geometry.offset.substitute({trip.var: trip.past.expr})
            view._geometry = replace(view._geometry, offset=offset)
