"""Prepares time steps for fusion: several to a trip, and each a new array, not a store in place."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from tilefoundry._jit.dtypes import I32, I64, U32, U64, Shape
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.blocks import last_updates
from tilefoundry._jit.graph.node import (
    FREE,
    Graph,
    Kind,
    Node,
    Scope,
    Store,
    memory_of,
    ordered,
    originating,
    region_of,
)
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr

_MOST_STEPS = 16
_MOST_UNROLLED_OPERATIONS = 160
_LEAST_COVERED = 0.7
_ELEMENTWISE = (
    *FREE,
    Kind.MAP,
    Kind.VIEW,
    Kind.COPY,
    Kind.EMPTY,
    Kind.CARRY,
    Kind.UPDATE,
    Kind.LOOP,
)


class _Box(NamedTuple):
    """What an update stores, in its memory seen as an array of `shape`."""

    shape: Shape
    corner: tuple[int, ...]
    extents: Shape


def _is_plain(update: Node) -> bool:
    is_steered = update.detail.guard or len(update.inputs) > 2
    return not (is_steered or update.detail.contended or region_of(update.scope))


def _box(update: Node) -> _Box | None:
    """If it overwrites most of its memory, and leaves no gap that could belong to another array."""
    address, value = update.detail.address, update.inputs[1]
    axes = [var for var in ix.axis_vars(value.shape) if var.extent > 1]
    if not _is_plain(update):
        return None
    if address.terms.keys() != {*axes} or value.size < _LEAST_COVERED * update.size:
        return None
    strides = [update.size, *(address.terms[var] for var in axes)]
    if (axes and strides[-1] != 1) or any(b < 1 or a % b for a, b in pairwise(strides)):
        return None
    shape, extents = tuple(a // b for a, b in pairwise(strides)), tuple(var.extent for var in axes)
    corner = ix.unravel(address.const, shape)
    fits = all(0 <= c <= n - e for c, e, n in zip(corner, extents, shape, strict=True))
    return _Box(shape, corner, extents) if fits else None


def _is_below(position: Expr, extent: int, shape: Shape) -> Node:
    """And not negative, which without a sign is one comparison."""
    signed, unsigned = (I32, U32) if position.hi < 2**31 else (I64, U64)
    return build.compared("less", build.cast(build.iota(position, shape, signed), unsigned), extent)


def _overlaid(before: Node, value: Node, box: _Box) -> Node:
    at = tuple(x - start for x, start in zip(ix.identity(box.shape), box.corner, strict=True))
    moved = build.view(build.reshape(value, box.extents), box.shape, at)
    inside = [
        _is_below(x, n, box.shape) for x, n in zip(at, box.extents, strict=True) if x.hi - x.lo >= n
    ]
    if not inside or before.kind is Kind.EMPTY:
        return moved
    is_inside = build.all_of(inside)
    return build.where(is_inside, moved, build.reshape(before, box.shape))


def _is_temporary(base: Node, update: Node) -> bool:
    return base.kind in (Kind.COPY, Kind.EMPTY) and base.scope is update.scope


def _runs(nodes: list[Node]) -> list[list[Node]]:
    """Successive updates of one memory in one scope, from the first to the last that has a box."""
    run_of: dict[Node, list[Node]] = {}
    runs = []
    for node in (node for node in nodes if node.kind is Kind.UPDATE):
        base = node.inputs[0]
        if base in run_of and base.scope is node.scope and _is_plain(node):
            run_of[node] = run_of[base]
            run_of[node].append(node)
        elif _box(node):
            runs.append(run_of.setdefault(node, [node]))
    for run in runs:
        while not _box(run[-1]):
            run.pop()
    return [
        run
        for run in runs
        if len(run) > 1
        or (_is_temporary(run[0].inputs[0], run[0]) and run[0].inputs[0].kind is Kind.COPY)
    ]


def forward_updates(graph: Graph) -> Graph:
    """Only the last store of a run reaches its memory. The others would each need a temporary."""
    runs = _runs(ordered(graph.roots))
    run_of = {update: run for run in runs for update in run}
    is_patched = {a for run in runs for a, b in pairwise(run) if not _box(b)}
    bases: dict[Node, Node] = {}
    within: dict[Node, Node] = {}  # a stored value, as a part of the array that has it

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        inputs = tuple(within.get(source, source) for source in inputs)
        if node not in run_of or (box := _box(node)) is None:
            return build.rebuilt(node, inputs)
        run, (before, value) = run_of[node], inputs
        base = bases.setdefault(run[0], before)
        if node is not run[-1] or _is_temporary(base, node):
            whole = _overlaid(before, value, box)
            after = build.reshape(whole, node.shape)
            if (
                node in is_patched
                or node is run[-1]
                or whole.kind is not Kind.MAP
                or whole is value
            ):
                return build.copy(after)
            if value.kind is Kind.MAP:
                at = tuple(x + c for x, c in zip(ix.identity(box.extents), box.corner, strict=True))
                within[value] = build.reshape(build.view(whole, box.extents, at), value.shape)
            return after
        if all(_box(update) == box for update in run):
            return build.update(base, value, node.detail)
        whole = _overlaid(before, value, box)
        if memory_of(base).kind is not Kind.BUFFER:
            return build.update(base, whole, Store(ix.address(ix.identity(box.shape), box.shape)))
        # The rest of the caller's memory may belong to other threads.
        places = {(update.detail.address, update.inputs[1].shape): update.detail for update in run}
        for (address, shape), store in places.items():
            base = build.update(base, build.at_addresses(whole, shape, address), store)
        return base

    return graph.rewritten(rule) if runs else graph


def _steps_to_a_trip(scope: Scope, body: list[Node]) -> int:
    """For a loop of elementwise steps, each over most of an array."""
    updates = [node for node in body if node.kind is Kind.UPDATE]
    if not scope.trips or region_of(scope) or not all(node.kind in _ELEMENTWISE for node in body):
        return 1
    if not any(_box(u) for u in updates if u.size > 1) or any(len(u.inputs) > 2 for u in updates):
        return 1
    operations = sum(node.kind is Kind.MAP for node in body) + 4 * len(updates)
    most = min(_MOST_STEPS, _MOST_UNROLLED_OPERATIONS // operations, scope.trips.extent // 2)
    # A count that divides the trips needs no further kernels for the rest.
    even = (n for n in range(most, most // 2, -1) if scope.trips.extent % n == 0)
    return next(even, max(1, most))


def unroll_steps(graph: Graph) -> Graph:
    nodes, bodies = ordered(graph.roots), defaultdict[Scope, list[Node]](list)
    for node in nodes:
        if node.scope and node.kind not in (Kind.BUFFER, Kind.SCALAR):
            bodies[node.scope].append(node)
    outer = {scope.parent for scope in bodies}
    counts = {
        s: n
        for s, body in bodies.items()
        if s not in outer and (n := _steps_to_a_trip(s, body)) > 1
    }
    if not counts:
        return graph
    new, lasts = {parameter: parameter for parameter in graph.parameters}, last_updates(nodes)
    for node in nodes:
        if node in new or (node.scope in counts and node is not bodies[node.scope][-1]):
            continue
        if node.scope and node.scope in counts:
            _unroll(node.scope, bodies[node.scope], counts[node.scope], lasts, new)
            continue
        with originating(node.origin):
            new[node] = build.rebuilt(node, tuple(new[source] for source in node.inputs))
    return graph.mapped(new)


def _unroll(
    scope: Scope, body: list[Node], count: int, lasts: dict[Node, Node], new: dict[Node, Node]
) -> None:
    """The trips that are left over come first, outside the loop."""
    assert scope.trips
    trips, rest = divmod(scope.trips.extent, count)
    inner = replace(scope, trips=ix.counter(scope.trips.name, trips))
    assert inner.trips
    carried = {node: new[node.inputs[0]] for node in body if node.kind is Kind.CARRY}
    for step in range(rest + count):
        where = scope.parent if step < rest else inner
        trip = {scope.trips: step if step < rest else inner.trips.expr * count + step}
        for node in body:
            with originating(node.origin._replace(scope=where)):
                if node in carried:
                    new[node] = (
                        build.version(Kind.CARRY, carried[node]) if step == rest else carried[node]
                    )
                elif node.kind is not Kind.LOOP or step == rest + count - 1:
                    inputs = tuple(new[source] for source in node.inputs)
                    new[node] = build.rebuilt(node, inputs, build.detail_with(node, trip))
        carried = {carry: new[lasts.get(carry, carry)] for carry in carried}
