"""Hands a sweep that only moves a tile to the copy engine."""

from collections.abc import Callable

from tilefoundry._jit.graph.node import Kind, Node, memory_of
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.mesh import only_first
from tilefoundry._jit.layouts.placement import Factor, Placement, Storage
from tilefoundry._jit.placed.steps import Drain, Fetch, Home, Sweep, Write
from tilefoundry._jit.placed.windows import ALIGNMENT, source_of, swizzle_for, window

SPARE_BYTES = 2048  # of shared memory, for barriers and exchanges
MOST_BOX_ROWS = 256
SWIZZLED_ROWS = 8  # the pattern's period
_ROWS, _COLUMNS = "tile_row", "tile_column"


def whole_tile(placement: Placement) -> Placement | None:
    """The same matrices, each whole in its CTA, if a CTA has just one and it can be swizzled."""
    shape, mesh = placement.shape, placement.mesh
    if (
        len(shape) < 2
        or shape[-2] % SWIZZLED_ROWS
        or (shape[-2] > MOST_BOX_ROWS and shape[-2] % MOST_BOX_ROWS)
    ):
        return None
    whole = Placement(mesh, shape, (*placement.factors[:-2], *((Factor(n),) for n in shape[-2:])))
    inner, outer = placement.splitting([-2, -1]), whole.splitting(range(len(shape)))
    is_alone = whole.held == shape[-2] * shape[-1] and not any(map(mesh.within_cta, outer))
    return whole if is_alone and all(map(mesh.within_cta, inner)) else None


def _any_element(tile: Placement) -> tuple[ix.Index, ix.Var, ix.Var]:
    rows, columns = map(ix.counter, (_ROWS, _COLUMNS), tile.shape[-2:])
    slots = (*[ix.ZERO] * (len(tile.slots) - 2), rows.expr, columns.expr)
    return tile.point(slots).index, rows, columns


def fetched(write: Write, home: Home, is_stored: Callable[[Node], bool]) -> Fetch | None:
    """For a `write` of all of a swizzled tile."""
    if not home.swizzle or whole_tile(home.placement) != home.placement:
        return None
    index, rows, columns = _any_element(home.placement)
    source = source_of(write.value, index, is_stored)
    if source is None:
        return None
    inside = ix.compose(write.inside, write.value.shape, index)
    found = window(
        memory_of(source[0]), ix.address(source[1], source[0].shape), inside, rows, columns
    )
    return Fetch(write.memory, found[0], write.location) if found and not found[1] else None


def drained(sweep: Sweep, homes: dict[Node, Home], room: int) -> list[Sweep | Drain]:
    """Stores go through shared tiles, as far as `room` bytes allow. Adds their homes."""
    tile, writes, drains = whole_tile(sweep.placement), list(sweep.writes), list[Sweep | Drain]()
    for position, write in enumerate(sweep.writes if tile else ()):
        assert tile
        (index, rows, columns), size = _any_element(tile), write.value.dtype.itemsize
        asked = (*sweep.guard, *(write.store.guard if write.store else ()))
        address, *inside = ix.compose((write.address, *asked), tile.shape, index)
        found = window(memory_of(write.memory), address, tuple(inside), rows, columns)
        home = Home(tile, Storage.SMEM, swizzle=swizzle_for(columns.extent, size))
        fits = tile.held * size <= room and home.swizzle and not write.loaded
        if found and fits and found[0].extents[-1] * size % ALIGNMENT == 0:
            staging, room = (
                Node(Kind.EMPTY, (), tile.shape, write.value.dtype),
                room - tile.held * size,
            )
            homes[staging], writes[position] = home, Write(staging, write.value, write.location)
            repeats = only_first(a for a in tile.replicas if not tile.mesh.within_cta(a))
            drains.append(Drain(staging, found[0], found[1] + repeats, write.location))
    return [sweep._replace(writes=tuple(writes)), *drains]
