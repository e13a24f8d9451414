"""Scans. A unit goes along its chunk with a running total, so no CTA needs a barrier."""

from tilefoundry._jit.fusion.group import Group, extent
from tilefoundry._jit.graph.node import Kind
from tilefoundry._jit.layouts.index import ZERO, ceil_div
from tilefoundry._jit.layouts.mesh import WARP, Mesh
from tilefoundry._jit.layouts.placement import Factor, Placement, across
from tilefoundry._jit.placed.steps import Placed
from tilefoundry._jit.schedules import tiling
from tilefoundry._jit.schedules.canonical import Canonical
from tilefoundry._jit.target import Target

_SHORT = 8


def schedule(group: Group, target: Target) -> Placed | None:
    if not group.scanned:
        return None
    along, chunk = group.scanned
    position = group.axes.index(along)
    before, after = group.axes[:position], group.axes[position + 1 :]
    if not after and along.extent < _SHORT:
        before, after = after, before
    chunk = chunk or along.extent
    if extent(after) == 1:
        return _along_lanes(Canonical(group, [before, (along,)]), chunk, target)
    return _across_lanes(Canonical(group, [before, (along,), after]), chunk, target)


def _along_lanes(canonical: Canonical, chunk: int, target: Target) -> Placed:
    """A warp, or a part of one, takes adjacent vectors at each step."""
    rows, length = canonical.shape
    chunks, shift, threads, together = ceil_div(length, chunk), ZERO, 1, 1
    if target.is_gpu:
        lanes, shift = tiling.gpu_vector(canonical, target)
        while chunks > 1 and shift % lanes != 0:
            lanes //= 2
        shift %= lanes
        threads = min(WARP, tiling.power_of_two_above(ceil_div(chunk + shift.hi, lanes)))
        together = tiling.THREADS // threads
    else:
        lanes = min(
            target.vector_bytes // max(4, canonical.widest_item()), 1 << chunk.bit_length() - 1
        )
    held = {
        node.inputs[0]
        for node in canonical.nodes
        if node.kind is Kind.SCAN and len(node.inputs) > 1
    }
    down = 1 if held else min(together, tiling.power_of_two_above(rows))
    beside = min(together // down, tiling.power_of_two_above(chunks))
    mesh = Mesh.of((ceil_div(rows, down), ceil_div(chunks, beside)), (down, beside, threads))
    block, part, row, own, thread = mesh.axes
    steps = Factor(ceil_div(chunk + shift.hi, threads * lanes))
    along = (across(part), across(own), steps, across(thread), Factor(lanes))
    placement = Placement(mesh, canonical.shape, ((across(block), across(row)), along), shift)
    return canonical.placed("scans", placement, held)


def _across_lanes(canonical: Canonical, chunk: int, target: Target) -> Placed:
    """Each lane has a scan of its own."""
    batches, length, width = canonical.shape
    chunks, threads = ceil_div(length, chunk), tiling.THREADS if target.is_gpu else 1
    # On a CPU, the widest run makes the most of each row that it touches.
    lanes = 1 if target.is_gpu else min(target.max_lanes, tiling.power_of_two_above(width))
    wide = min(threads, tiling.power_of_two_above(width))
    deep = min(threads // wide, tiling.power_of_two_above(chunks))
    together = min(threads // wide // deep, tiling.power_of_two_above(batches))
    grid = ceil_div(batches, together), ceil_div(chunks, deep), ceil_div(width, wide * lanes)
    mesh = Mesh.of(grid, (together, deep, wide))
    block, part, strip, batch, own, thread = mesh.axes
    factors = (
        (across(block), across(batch)),
        (across(part), across(own), Factor(chunk)),
        (across(strip), across(thread), Factor(lanes)),
    )
    return canonical.placed("scans", Placement(mesh, canonical.shape, factors), set())
