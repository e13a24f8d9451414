"""A load that runs across the stores goes through a square tile in shared memory."""

from dataclasses import replace

from tilefoundry._jit.fusion.group import Group
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr, Var, ceil_div
from tilefoundry._jit.layouts.mesh import Mesh, MeshAxis
from tilefoundry._jit.layouts.placement import Factor, Placement, Storage, across
from tilefoundry._jit.placed.steps import Home, Placed, bank_padding
from tilefoundry._jit.schedules import tiling
from tilefoundry._jit.schedules.canonical import Canonical
from tilefoundry._jit.target import Target

_LEAST_EXTENT = 16
_TILE_BYTES = 40 << 10
_SWAP = (0, 2, 1)


def _crosses(address: Expr, down: Var, along: Var) -> bool:
    return address.stride(down) in (1, -1) and address.stride(along) not in (0, 1, -1)


def schedule(group: Group, target: Target) -> Placed | None:
    if not group.axes or group.axes[-1].extent < _LEAST_EXTENT:
        return None
    *outer, along = group.axes
    addresses = [address for _, address in group.traffic()[len(group.roots) :]]
    crossed = [a for a in outer if any(_crosses(address, a, along) for address in addresses)]
    if not crossed or crossed[-1].extent < _LEAST_EXTENT:
        return None
    outer.remove(crossed[-1])
    canonical = Canonical(group, [tuple(outer), (crossed[-1],), (along,)])
    batches, height, width = canonical.shape

    def is_crossing(load: Node) -> bool:
        return _crosses(canonical.address_of(load), *ix.axis_vars(canonical.shape)[1:])

    staged = [node for node in canonical.nodes if canonical.is_streamed(node) and is_crossing(node)]
    element_bytes = sum(load.dtype.itemsize for load in staged)
    side = next((n for n in (64, 32) if n * n * element_bytes <= _TILE_BYTES), None)
    if side is None:
        return None
    if target.is_gpu:
        lanes = min(target.vector_bytes // canonical.widest_item(), side * side // tiling.THREADS)
        while height % lanes or width % lanes:
            lanes //= 2
        threads = (tiling.THREADS * lanes // side, side // lanes)
    else:
        lanes, threads = target.vector_bytes // max(4, canonical.widest_item()), (1, 1)
    mesh = Mesh.of((batches, ceil_div(height, side), ceil_div(width, side)), threads)
    batch, tile_down, tile_along, row, thread = mesh.axes

    def tiles(shape: tuple[int, ...], first: MeshAxis, last: MeshAxis) -> Placement:
        down = (across(first), Factor(side // row.extent), across(row))
        run = (across(last), Factor(side // thread.extent // lanes), across(thread), Factor(lanes))
        return Placement(mesh, shape, ((across(batch),), down, run))

    placement = tiles(canonical.shape, tile_down, tile_along)

    def keep(load: Node) -> Node:
        if not is_crossing(load):
            return canonical.hold(load, Home(placement, Storage.RMEM)) if target.is_gpu else load
        swapped = build.transpose(load, _SWAP)
        home = Home(tiles(swapped.shape, tile_along, tile_down), Storage.SMEM, bank_padding(load))
        return build.transpose(canonical.hold(swapped, home), _SWAP)

    placed = canonical.placed("transposed", placement, keep)
    straight = (n for n in canonical.nodes if canonical.is_streamed(n) and not is_crossing(n))
    is_mirrored = {n.inputs[:1] or (n,) for n in straight} & {load.inputs for load in staged}
    if is_mirrored and height == width and tile_down.extent > 2:
        visits = zip(
            (tile_down, tile_along), _beside_its_mirror(mesh, tile_down.extent), strict=True
        )
        return replace(placed, visits=tuple(visits))
    return placed


def _beside_its_mirror(mesh: Mesh, side: int) -> tuple[Node, Node]:
    """A tile for each CTA, such that the next one finds the same two tiles in its cache."""
    number, paired = mesh.cta.expr % side**2, (side - 1) // 2 * 2 * side

    def chosen(condition: Expr, a: Expr | Node, b: Expr | Node) -> Node:
        first, second = (x if isinstance(x, Node) else build.iota(x, ()) for x in (a, b))
        return build.where(build.holds(condition, ()), first, second)

    # Pairs come diagonal by diagonal. The one or two that are their own mirrors come last.
    row, is_second = number // 2 % side, number % 2 - 1
    column = (row + number // (2 * side) + 1) % side
    last_row = number % side
    last_column = (last_row + number // side % 2 * (side // 2)) % side
    return (
        chosen(number - paired, last_row, chosen(is_second, column, row)),
        chosen(number - paired, last_column, chosen(is_second, row, column)),
    )
