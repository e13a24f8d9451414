"""What a loop with a producer hands to the copy engine."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilefoundry._jit.graph.node import enclosing, memory_of
from tilefoundry._jit.layouts.mesh import MAX_THREADS, WARPGROUP
from tilefoundry._jit.layouts.placement import Storage
from tilefoundry._jit.placed.engine import SPARE_BYTES, drained, fetched, whole_tile
from tilefoundry._jit.placed.steps import Fetch, Placed, Repeat, Step, Sweep
from tilefoundry._jit.placed.windows import swizzle_for
from tilefoundry._jit.regions.steps import Stepper
from tilefoundry._jit.regions.traffic import Access


def fetch_of(stepper: Stepper, step: Step) -> Fetch | None:
    """None where the threads must make the copy themselves."""
    assert isinstance(step, Sweep)
    (write,), threads = step.writes, stepper.launch.threads
    home, tile = stepper.homes[write.memory], write.memory
    has_room = threads % WARPGROUP == 0 and threads + WARPGROUP <= MAX_THREADS
    if not (stepper.target.is_hopper and has_room and whole_tile(home.placement) == home.placement):
        return None
    swizzle = home.swizzle or swizzle_for(tile.shape[-1], tile.dtype.itemsize)
    fetch = fetched(write, home._replace(swizzle=swizzle), stepper.survey.is_given)
    if fetch:
        stepper.needs.swizzles.setdefault(tile, swizzle)
    return fetch


def _loops(steps: Sequence[Step]) -> Iterator[Repeat]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from (step, *_loops(step.steps))


def with_drains(stepper: Stepper, placed: Placed, traffic: Sequence[Access]) -> Placed:
    """With a producer, accumulators leave through the copy engine, and clusters share fetches."""
    loops = list(_loops(placed.steps))
    stages = {fetch.tile: loop.stages for loop in loops for fetch in loop.fetched}
    if not stages:
        return placed
    stages |= {w.memory: loop.stages for loop in loops for s in loop.staged for w in s.writes}
    homes, accesses = dict(placed.homes), Counter(memory_of(access.version) for access in traffic)

    def rewritten(steps: Sequence[Step]) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, Repeat):
                yield step._replace(steps=tuple(rewritten(step.steps)))
            elif isinstance(step, Sweep) and can_drain(step):
                tiles = (x for x in homes.items() if x[1].storage is Storage.SMEM)
                used = sum(h.placement.held * x.dtype.itemsize * stages.get(x, 1) for x, h in tiles)
                yield from drained(step, homes, stepper.target.shared_bytes - used - SPARE_BYTES)
            else:
                yield step

    def can_drain(sweep: Sweep) -> bool:
        """Nothing may depend on when the copy ends."""
        (write,), is_fragment = (
            sweep.writes,
            stepper.fragments.issuperset(sweep.placement.factors[-2:]),
        )
        is_alone = accesses[memory_of(write.memory)] == 1 and placed.home_of(write) is None
        return (
            is_fragment
            and is_alone
            and (not write.store or (write.store.exclusive and not write.store.contended))
        )

    placed = replace(
        placed,
        schedule="by hand, with a producer",
        steps=tuple(rewritten(placed.steps)),
        homes=homes,
    )
    together = replace(
        placed, cluster=max(s.cluster for tile in stages for s in enclosing(tile.scope))
    )
    keeps_step = placed.mesh.ctas % together.cluster == 0 and together.is_common_to_cluster(
        c for loop in loops for c in loop.guard
    )
    return together if keeps_step else placed
