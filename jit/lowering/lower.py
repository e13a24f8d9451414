"""Emits the steps of a placed graph."""

from collections.abc import Sequence
from dataclasses import replace

from tilefoundry._jit.dtypes import I64
from tilefoundry._jit.errors import LimitError
from tilefoundry._jit.graph.node import Node, memory_of
from tilefoundry._jit.graph.placed import Placed, Reduce, Repeat, Reserve, Step, Sweep
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.kernel.builder import Builder
from tilefoundry._jit.layouts.index import ZERO, Expr, Var, as_expr
from tilefoundry._jit.layouts.mesh import UnplaceableError
from tilefoundry._jit.layouts.placement import Point, Storage
from tilefoundry._jit.lowering import shared
from tilefoundry._jit.lowering.kept import Kept
from tilefoundry._jit.lowering.loops import first_point, nest
from tilefoundry._jit.lowering.reductions import lower_reduction
from tilefoundry._jit.lowering.stores import store, storing_guard
from tilefoundry._jit.lowering.values import Values
from tilefoundry._jit.target import Target

_LEAST_ASYNC_BYTES = 4


def lower(name: str, placed: Placed, target: Target, counters: Sequence[Var] = ()) -> ir.Kernel:
    """`counters`, those of the host's loops, are the kernel's last arguments."""
    builder, mesh = Builder(target), placed.mesh
    given = [ir.Register(f"host_{var.name}", I64, 1) for var in counters]
    axes = dict.fromkeys(a for p in placed.placements for a in p.mesh.axes if a.extent > 1)
    builder.body += [
        *map(ir.Let, counters, given),
        *(ir.Let(a.var, mesh.coordinate(a)) for a in axes),
    ]
    lowering = _Lowering(builder, placed)
    lowering.steps(placed.steps)

    values, offsets = lowering.values, shared.allocate(builder.body, builder.locals)
    kernel = ir.Kernel(
        name,
        mesh,
        tuple(dict.fromkeys(map(repr, placed.placements))),
        (*map(values.argument, list(placed.arguments.by_source)), *given),
        tuple(map(values.buffer, placed.fills)),
        tuple(buffer for buffer in builder.locals if buffer.storage is Storage.RMEM),
        offsets,
        builder.body
        if mesh.threads == 1
        else shared.with_barriers(builder.body, offsets, lowering.rings, placed.by_hand),
    )
    _check_footprint(kernel, values, target)
    return kernel


class _Lowering:
    def __init__(self, builder: Builder, placed: Placed) -> None:
        self.builder, self.placed, self.values = builder, placed, Values(builder, placed)
        self.rings: set[ir.Buffer] = set()

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Sweep():
                    self._sweep(step)
                    self.values.stored.update(w.memory for w in step.writes if not w.copy)
                case Reduce(node):
                    self._allocate(node)
                    lower_reduction(self.values, step)
                    self.values.stored.add(node)
                case Reserve(memory):
                    self._allocate(memory)
                    self.builder.body.append(ir.Reserve(self.values.kept[memory].buffer))
                case Repeat():
                    self._repeat(step)

    def _allocate(self, memory: Node, stages: int = 1, trip: Expr = ZERO) -> None:
        home = self.placed.homes.get(memory)
        if home and memory not in self.values.kept:
            self.values.kept[memory] = Kept.allocate(self.builder, memory, home, stages, trip)

    def _sweep(self, sweep: Sweep) -> None:
        builder, values, writes = self.builder, self.values, sweep.writes
        copies = {
            write.memory: Kept.allocate(builder, write.memory, write.copy)
            for write in writes
            if write.copy and write.copy.storage is not Storage.GMEM
        }
        values.copies |= copies
        for write in writes:
            self._allocate(memory_of(write.memory))

        def body(point: Point) -> None:
            # A unit that will not store must not read either: another may be storing there.
            own = storing_guard(values, writes[0], point) if len(writes) == 1 else ()
            reading = replace(point, guard=point.guard + own)
            operands = [[values.at(node, reading) for node in write.operands] for write in writes]
            for write, computed in zip(writes, operands, strict=True):
                store(values, write, point, *computed)

        with builder.phase(exclusive=all(not w.store or w.store.exclusive for w in writes)):
            point, counters, _ = first_point(builder, sweep.placement)
            nest(builder, point, counters, body)

    def _repeat(self, repeat: Repeat) -> None:
        builder, trips = self.builder, repeat.trips
        ahead = min(repeat.stages, trips.extent) - 1 if repeat.staged else 0
        staged = [write.memory for sweep in repeat.staged for write in sweep.writes]
        for memory in staged:
            self._allocate(memory, ahead + 1, trips.expr)
            self.rings.add(self.values.kept[memory].buffer)

        def fetch(trip: Expr) -> None:
            with builder.phase((trips.hi - trip,)):
                builder.body.append(ir.Let(trips, trip))
                for sweep in repeat.staged:
                    self._sweep(sweep)
                _make_asynchronous(builder.body)
            builder.body.append(ir.Commit())

        for first in range(ahead):
            fetch(as_expr(first))
        counter = Var(builder.name("n"), trips.lo, trips.hi)
        guard = tuple(condition.substitute({trips: counter.expr}) for condition in repeat.guard)
        with builder.block(ir.Loop(counter, 1, [], collective=True, guard=guard)):
            if ahead:  # the barrier also frees the stage that the last trip read
                builder.body += [ir.Wait(ahead - 1), ir.Barrier()]
                fetch(counter.expr + ahead)
            builder.body.append(ir.Let(trips, counter.expr))
            self.values.stored.update(staged)
            self.steps(repeat.steps)
        if ahead:
            builder.body += [ir.Wait(0), ir.Barrier()]


def _make_asynchronous(body: list[ir.Statement]) -> None:
    """A load that a store only passes on becomes a copy, if its pieces suit the hardware."""
    for position in reversed(range(len(body))):
        match body[position : position + 2]:
            case [ir.Load(loaded, source), ir.Store(access, value, location)] if loaded == value:
                whole = ir.lanes_of(*source.guard, *access.guard) == 1
                pieces = access.runs or (1,) * (value.lanes == 1)
                wide = min(pieces, default=0) * value.dtype.itemsize >= _LEAST_ASYNC_BYTES
                if whole and wide and source.runs == access.runs:
                    body[position : position + 2] = [ir.AsyncCopy(access, source, location)]
            case [ir.Loop(body=inner) | ir.Phase(body=inner), *_]:
                _make_asynchronous(inner)


def _check_footprint(kernel: ir.Kernel, values: Values, target: Target) -> None:
    if kernel.shared_bytes <= target.shared_bytes:
        return
    made_by = {
        k.buffer: node.location for node, k in (*values.kept.items(), *values.copies.items())
    }
    asked = {values.kept[node].buffer for node in values.placed.asked & values.kept.keys()}
    added = sum(buffer.nbytes for buffer in kernel.shared if buffer not in asked)
    if values.placed.by_hand and kernel.shared_bytes - added <= target.shared_bytes:
        raise UnplaceableError("what its threads exchange does not fit in shared memory")
    lines = [
        f"  {buffer.name}: {buffer.nbytes} bytes"
        + (f", line {at.line}" if (at := made_by.get(buffer)) else "")
        for buffer in kernel.shared
    ]
    raise LimitError(
        f"a CTA needs {kernel.shared_bytes} bytes of shared memory; "
        f"the limit on {target.name} is {target.shared_bytes}\n" + "\n".join(lines),
        "Use smaller tiles, or split them over more CTAs.",
        made_by.get(max(kernel.shared, key=lambda buffer: buffer.nbytes)),
    )
