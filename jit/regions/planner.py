"""Plans a region again and again, until no unit needs anything that is out of its reach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

from tilefoundry._jit.fusion.segments import Segment
from tilefoundry._jit.graph.blocks import Block, in_blocks
from tilefoundry._jit.graph.node import Kind, Node, Scope, enclosing, memory_of, region_of
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Guard
from tilefoundry._jit.layouts.mesh import Mesh, UnplaceableError
from tilefoundry._jit.layouts.placement import Storage
from tilefoundry._jit.placed.steps import Arguments, Drain, Placed, Repeat, Step, Sweep, flattened
from tilefoundry._jit.regions.placing import digits_of, launch_of
from tilefoundry._jit.regions.producer import fetch_of, with_drains
from tilefoundry._jit.regions.products import ProductStepper
from tilefoundry._jit.regions.steps import Needs, Planned, Stepper
from tilefoundry._jit.regions.survey import Survey, storage_of
from tilefoundry._jit.regions.traffic import Access, conflict
from tilefoundry._jit.target import Target


def place_region(segment: Segment, target: Target) -> list[Placed]:
    """One kernel, or several if CTAs must wait for each other."""
    survey, launch, needs = Survey(segment), launch_of(segment.nodes), Needs()
    top = in_blocks(segment.nodes, lambda scope: scope.trips and region_of(scope))
    while True:
        before, stepper = needs.count, ProductStepper(survey, launch, needs, target)
        settled, planned = len(needs.preferred), list(_planned(stepper, top))
        if len(needs.preferred) > settled:  # what was out of reach may no longer be
            needs = Needs(preferred=needs.preferred)
        elif needs.count == before:
            kernels = _cut(stepper, planned)
            if needs.count == before:
                return list(_placed(stepper, kernels))


def _planned(stepper: Stepper, block: Block) -> Iterator[Planned]:
    for item in block.items:
        if isinstance(item, Node):
            yield from stepper.steps_of(item)
            continue
        assert item.scope and item.scope.trips
        body = list(_planned(stepper, item))
        ahead = [p for p in body if _can_run_ahead(stepper, p)]
        bulk = {
            id(p): fetch
            for p in ahead
            if item.scope.has_producer and (fetch := fetch_of(stepper, p.step))
        }
        staged = [p for p in ahead if item.scope.stages > 1 and id(p) not in bulk]
        sweeps = tuple(p.step for p in staged if isinstance(p.step, Sweep))
        steps = tuple(p.step for p in body if p not in staged and id(p) not in bulk)
        guard = _early_exit(stepper.launch, item, steps)
        yield Planned(
            Repeat(item.scope.trips, guard, steps, sweeps, item.scope.stages, tuple(bulk.values())),
            [access for p in body for access in p.traffic],
            [version for p in body for version in p.reads],
            [version for p in body for version in p.fetches],
        )


def _can_run_ahead(stepper: Stepper, planned: Planned) -> bool:
    if not isinstance(planned.step, Sweep) or planned.reads or planned.fetches:
        return False
    (write,) = planned.step.writes
    is_tile = storage_of(write.memory) is Storage.SMEM and write.memory in stepper.homes
    given = all(stepper.survey.is_given(access.version) for access in planned.traffic)
    return is_tile and given and not write.copy and write.memory in stepper.survey.reloadable


def _early_exit(launch: Mesh, loop: Block, steps: Sequence[Step]) -> Guard:
    """The conditions on a CTA under which its trips have any effect."""
    ends = [node for node in loop.items if isinstance(node, Node) and node.kind is Kind.LOOP]
    coordinates = {
        axis.var: ix.address([launch.coordinate(d) for d in digits], [d.extent for d in digits])
        for scope in enclosing(loop.scope)
        for axis in scope.axes
        if (digits := digits_of(launch, [axis]))
    }
    guard = {c.substitute(coordinates) for end in ends for c in end.detail}
    for step in flattened(steps):
        for write in step.writes if isinstance(step, Sweep) else ():
            if write.store and not _is_inside(memory_of(write.memory), loop.scope):
                assert isinstance(step, Sweep)
                placement = step.placement
                stored = ix.compose(write.store.guard, placement.shape, placement.point().index)
                guard &= set(map(placement.mesh.by_unit, stored))
    return tuple(sorted((c for c in guard if launch.thread not in c.variables), key=str))


def _is_inside(node: Node, scope: Scope | None) -> bool:
    return scope in enclosing(node.scope)


@dataclass
class _Kernel:
    steps: list[Step] = field(default_factory=list)
    traffic: list[Access] = field(default_factory=list)
    made: set[Node] = field(default_factory=set)


def _stored_to(step: Step) -> Iterator[tuple[Node, bool]]:
    """Each memory, and whether the step starts its life."""
    for inner in flattened([step]):
        if isinstance(inner, Sweep):
            yield from ((memory_of(w.memory), not w.store) for w in inner.writes if not w.copy)
        elif not isinstance(inner, Drain):
            yield inner[0], True


def _copied(step: Step) -> Iterator[Node]:
    sweeps = (inner for inner in flattened([step]) if isinstance(inner, Sweep))
    return (memory_of(write.memory) for sweep in sweeps for write in sweep.writes if write.copy)


def _cut(stepper: Stepper, planned: Sequence[Planned]) -> list[_Kernel]:
    """What was on chip does not outlive a kernel."""
    kernels, needs = [_Kernel()], stepper.needs
    for step, traffic, reads, fetches in planned:
        made = {memory for memory, is_new in _stored_to(step) if is_new}
        pairs = product(traffic, repeat=2) if isinstance(step, Repeat) else ()
        if any(conflict(a, b) for a, b in pairs) or made & set(map(memory_of, fetches)):
            raise UnplaceableError("its CTAs exchange data inside a loop")
        kernel = kernels[-1]
        waits = any(conflict(a, b) for a, b in product(kernel.traffic, traffic))
        if waits or kernel.made & set(map(memory_of, fetches)):
            kernels.append(kernel := _Kernel())
        kernel.steps.append(step)
        kernel.traffic += traffic
        kernel.made |= made
        for version in (*reads, *fetches):
            if memory_of(version) not in kernel.made and version not in stepper.survey.reloadable:
                needs.copy(version, Storage.GMEM)
        # A copy that is cut off from its original would have nothing to read.
        for memory in (*(memory for memory, _ in _stored_to(step)), *_copied(step)):
            if memory in stepper.homes and memory not in kernel.made:
                needs.promote(memory, Storage.GMEM)
    return kernels


def _placed(stepper: Stepper, kernels: Sequence[_Kernel]) -> Iterator[Placed]:
    survey, earlier = stepper.survey, set[Node]()
    for kernel in kernels:
        homes = {memory: home for memory, home in stepper.homes.items() if memory in kernel.made}
        lost = earlier & stepper.homes.keys()
        stored = frozenset(earlier - (lost & survey.reloadable))
        fills = tuple(
            write.memory
            for step in kernel.steps
            for write in (step.writes if isinstance(step, Sweep) else ())
            if write.store is None and write.memory not in survey.versions
            if write.memory not in homes
            and memory_of(write.memory) is write.memory
            and write.memory not in lost
        )
        placed = Placed(
            "by hand",
            stepper.launch,
            Arguments(),
            tuple(kernel.steps),
            homes,
            lambda node, stored=stored: node in stored or survey.is_given(node),  # type: ignore[misc]
            fills,
            frozenset(filter(storage_of, homes)),
            by_hand=True,
        )
        earlier |= kernel.made
        if placed.written:
            yield with_drains(stepper, placed, kernel.traffic)
