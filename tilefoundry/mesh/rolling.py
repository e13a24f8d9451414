"""Turns the recorded trips of a loop into straight code, and two that are alike into a loop."""

from bisect import bisect
from collections.abc import Hashable
from dataclasses import replace
from functools import cache

from tilefoundry._jit.dtypes import BOOL
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import (
    VERSIONS,
    Kind,
    Node,
    Origin,
    Scope,
    Store,
    current_origin,
    enclosing,
    memory_of,
    open_axes,
    ordered,
    originating,
    region_of,
)
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr, Var
from tilefoundry.mesh.skipping import spoil
from tilefoundry.mesh.trips import UNEVEN, Moment, Trip
from tilefoundry.tracing.conditions import steering
from tilefoundry.tracing.trace import Trace

_PARAMETERS = (Kind.BUFFER, Kind.SCALAR)


def _form(moment: Moment) -> dict[str | int, Hashable]:
    """All of the state but the values of its arrays."""
    arrays = moment.variables.arrays
    return {
        key: (moment.first_key[n], moment.values[key].shape, key in arrays and arrays[str(key)][1:])
        for key, n in moment.memories.items()
    } | dict(moment.variables.plain.items())


def _initial(first: Trip, marker: Node, key: str | int) -> Node | None:
    """What `marker`, of the trip after `first`, would have been in `first`."""
    return first.start.values.get(key, memory_of(marker) if type(key) is int else None)


def difference(a: Trip, b: Trip) -> str | None:
    """Why `b` cannot stand for `a` and for all later trips."""
    if a.pinned or b.pinned:
        return a.pinned or b.pinned
    ours, theirs = _form(a.end), _form(b.end)
    for key in (*ours, *theirs):
        if ours.get(key, a) != theirs.get(key, b):
            what = repr(key) if type(key) is str else "state that holds an array"
            return f"{what} changes from trip to trip, or cannot be inspected"
    before = a.start.variables
    if a.is_skipped and any(
        key in before.numbers
        or (
            key in before.arrays
            and before.arrays[str(key)][1:] != b.end.variables.arrays[str(key)][1:]
        )
        for key in b.markers.values()
    ):
        return "a variable changes its type"
    # A change may take some trips to reach every variable, as in `a, b, c = b, c, new`.
    for key, value in b.start.values.items():
        if b.end.values.get(key, value) is not value and value not in b.markers:
            return "its trips differ in what they compute"
    pairs = [(a.end.values[key], value) for key, value in b.end.values.items()]
    alike = len(a.checks) == len(b.checks) and _alike(
        a, b, [*pairs, *zip(a.checks, b.checks, strict=True)]
    )
    return None if alike else "its trips differ in what they compute"


def _alike(a: Trip, b: Trip, pairs: list[tuple[Node, Node]]) -> bool:
    def described(node: Node) -> Hashable:
        scopes = tuple(scope.form for scope in enclosing(node.scope))
        return node.kind, node.shape, node.dtype, node.detail, len(node.inputs), scopes

    seen = set(pairs)
    while pairs:
        x, y = pairs.pop()
        if y in b.markers:
            if x is not _initial(a, y, b.markers[y]):
                return False
        elif y.serial < b.first_serial or y.kind in _PARAMETERS:
            if x is not y:
                return False
        elif x.serial < a.first_serial or x in a.markers or described(x) != described(y):
            return False
        else:
            pairs += (fresh := set(zip(x.inputs, y.inputs, strict=True)) - seen)
            seen |= fresh
    return True


def _continues(version: Node, marker: Node) -> bool:
    while version is not marker and version.kind in VERSIONS:
        version = version.inputs[0]
    return version is marker


def _closed(trace: Trace, body: Trip) -> set[Node]:
    """Ends the loop that `body` stands for. Gives the markers that get a new array on each trip."""
    finals = {marker: body.end.values[key] for marker, key in body.markers.items()}
    lasts = {marker: final for marker, final in finals.items() if final is not marker}
    rebound = [marker for marker, final in lasts.items() if not _continues(final, marker)]
    conditions = [body.condition] if body.condition else []
    with originating(Origin(body.scope.location, body.scope)):
        # All are read before any is assigned, as in `a, b = b, a + b`.
        copies = [build.copy(finals[marker]) for marker in rebound]
        for marker, value in zip(rebound, copies, strict=True):
            guard, loaded = steering(conditions, value.shape)
            address = ix.address(ix.identity(value.shape), value.shape)
            store = Store(address, guard, open_axes(body.scope), rebinds=True)
            lasts[marker] = build.update(marker, value, store, *loaded)
        goes_on = body.condition.guard if body.condition else ()
        loop = Node(Kind.LOOP, (*lasts.values(), *body.checks), (), BOOL, goes_on)
    body.checks[:] = [loop] * bool(body.checks)
    memories = trace.memories()
    with originating(Origin(body.scope.location, body.scope.parent)):
        for marker, final in finals.items():
            if memory := memories.get(body.end.memories[body.markers[marker]]):
                memory.value = (
                    build.version(Kind.RESULT, lasts[marker], loop) if marker in lasts else final
                )
    return set(rebound)


def _own_copy(initial: Node | None, like: Node, scope: Scope | None) -> Node:
    """Memory for a variable that gets a new array on each trip, in the storage of its first."""
    if initial is None or (initial.size, initial.dtype) != (like.size, like.dtype):
        return Node(Kind.EMPTY, (), like.shape, like.dtype)
    is_placed = initial.kind is Kind.RESHARD and region_of(initial.scope) is region_of(scope)
    if is_placed and initial.shape == like.shape:
        return build.rebuilt(initial, initial.inputs)
    return build.copy(build.reshape(initial, like.shape))


def settle(trace: Trace, trips: list[Trip], rolls: bool) -> None:
    """If the loop `rolls`, its last recorded trip stands for the one before and all after."""
    if not trips:
        return
    body, parent = trips[-1] if rolls else None, trips[0].scope.parent
    given: dict[Var, Expr | int] = {trip.past: trip.number for trip in trips}
    rebound, initials, rolled = set[Node](), dict[Node, Node | None](), parent
    if body:
        first = trips[-2]
        first.checks.clear()
        rebound = _closed(trace, body)
        initials = {marker: _initial(first, marker, key) for marker, key in body.markers.items()}
        counter = ix.counter(body.var.name, body.var.extent - first.number)
        rolled, given[body.past] = replace(body.scope, trips=counter), body.var.hi
        for path, reference in body.end.variables.objects.items():
            view = reference() if body.condition else None
            if view is not None and body.past in view._geometry.offset.variables:
                spoil(view, path, UNEVEN)

    @cache
    def moved(scope: Scope | None) -> Scope | None:
        if scope is None or not own.intersection(enclosing(scope)):
            return scope
        if scope in own:
            return rolled if body and scope is body.scope else parent
        return replace(scope, parent=moved(scope.parent))

    def is_older(node: Node) -> bool:
        return node.serial < serials[0] or node.kind in _PARAMETERS

    own, serials = {trip.scope for trip in trips}, [trip.first_serial for trip in trips]
    memories, checks = trace.memories().values(), [check for trip in trips for check in trip.checks]
    roots = [*(memory.contents() for memory in memories), *checks, *filter(None, initials.values())]
    nodes, new = ordered(roots, stop=lambda n: is_older(n) or n in initials), dict[Node, Node]()
    carried = [node for node in nodes if node in initials]
    if body and not body.condition:  # what every trip assigns before reading needs no first value
        read = {x for node in nodes for x in node.inputs[node.rebinds :]}
        initials |= dict.fromkeys(rebound - read)
    for node in nodes:
        if is_older(node) or node in new:
            continue
        trip = trips[bisect(serials, node.serial) - 1]
        if node in initials:
            assert body
            starts = {marker: (x := initials[marker]) and new.get(x, x) for marker in carried}
            new |= _carries(body, rolled, starts, rebound)
        elif node in trip.markers:
            new[node] = new.get(node.inputs[0], node.inputs[0])
        else:
            given[trip.var] = counter.expr + first.number if trip is body else trip.number
            with originating(node.origin._replace(scope=moved(node.scope))):
                inputs = [new.get(source, source) for source in node.inputs]
                if node.kind in (Kind.UPDATE, Kind.CARRY):
                    inputs[0] = _base(node, inputs[0], rebound)
                new[node] = build.rebuilt(node, tuple(inputs), build.detail_with(node, given))
    for memory in memories:
        memory.value = new.get(memory.value, memory.value)
    trace.checks += [new[check] for check in checks]
    for view in trace.moving_views.values():
        view._geometry = replace(view._geometry, offset=view._geometry.offset.substitute(given))


def _carries(
    body: Trip, scope: Scope | None, initials: dict[Node, Node | None], rebound: set[Node]
) -> dict[Node, Node]:
    assert scope
    bases: dict[Node, Node] = {}
    unchanged: dict[Node, Node] = {}
    with originating(Origin(scope.location, scope.parent)):
        for marker, initial in initials.items():
            if marker in rebound or initial is None:
                bases[marker] = _own_copy(initial, marker, scope.parent)
            elif body.end.values[body.markers[marker]] is marker:
                unchanged[marker] = initial
            else:
                bases[marker] = build.owned(initial, scope.parent)
    with originating(Origin(scope.location, scope)):
        return unchanged | {marker: build.version(Kind.CARRY, x) for marker, x in bases.items()}


def _base(version: Node, base: Node, rebound: set[Node]) -> Node:
    """The memory that `version` overwrites, now that the markers are gone."""
    was = version.inputs[0]
    if was in rebound and not version.rebinds:
        return build.copy(base)
    is_marker = was.kind is Kind.CARRY and base.kind is not Kind.CARRY
    return build.owned(base, current_origin().scope) if is_marker else base
