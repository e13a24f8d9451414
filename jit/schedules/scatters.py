"""Stores that may hit an element several times."""

from dataclasses import replace
from itertools import takewhile

from tilefoundry._jit.fusion.group import Group, extent, store_address
from tilefoundry._jit.fusion.scatter import dense_range
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Kind, Node, Store
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ceil_div
from tilefoundry._jit.layouts.mesh import Mesh
from tilefoundry._jit.layouts.placement import Factor, Placement, Storage, across
from tilefoundry._jit.ops.reducers import REDUCERS
from tilefoundry._jit.placed.steps import Home, Placed, Sweep, Write
from tilefoundry._jit.schedules import tiling
from tilefoundry._jit.schedules.canonical import Canonical, contiguous_suffix
from tilefoundry._jit.target import Target

_MOST_TILE_BYTES = 32 << 10
_LEAST_VECTOR = 8


def schedule(group: Group, target: Target) -> Placed | None:
    """On a GPU any schedule will do, as the stores are atomic."""
    if not group.scatter:
        return None
    return (_through_a_tile if target.is_gpu else _in_order)(group, group.scatter, target)


def _in_order(group: Group, update: Node, target: Target) -> Placed:
    """Tasks split only the leading axes along which the addresses differ."""
    address = store_address(update, group.roots[update])
    apart = tuple(takewhile(address.stride, group.axes))
    rest = group.axes[len(apart) :]
    start = contiguous_suffix(group, rest, least=2)
    canonical = Canonical(group, [apart, rest[:start], rest[start:]])
    tasks, rows, length = canonical.shape
    lanes = tiling.cpu_lanes(canonical, target) if length >= _LEAST_VECTOR else 1
    lanes = lanes if rest and address.stride(rest[-1]) else min(lanes, _LEAST_VECTOR)
    mesh = Mesh.of((tasks,), ())
    along = (Factor(ceil_div(length, lanes)), Factor(lanes))
    factors = ((across(mesh.axes[0]),), (Factor(rows),), along)
    return canonical.placed("scatters", Placement(mesh, canonical.shape, factors), set())


def _through_a_tile(group: Group, update: Node, target: Target) -> Placed | None:
    """Many values for a few elements meet in shared memory first."""
    size, length = dense_range(update.detail.address), extent(group.axes)
    if size is None or size * update.dtype.itemsize > _MOST_TILE_BYTES or length < 16 * size:
        return None
    canonical, reducer = Canonical(group, [(), group.axes]), update.detail.combine
    lanes, shift = tiling.gpu_vector(canonical, target)
    vectors = ceil_div(length + shift.hi, lanes * tiling.THREADS)
    ctas = max(1, min(vectors, length // (8 * size), 4 * target.multiprocessors))
    mesh = Mesh.of((ctas,), (tiling.THREADS,))
    cta, thread = mesh.axes
    along = (Factor(ceil_div(vectors, ctas)), across(cta), across(thread), Factor(lanes))
    placed = canonical.placed(
        "scatters", Placement(mesh, canonical.shape, ((Factor(1),), along), shift), set()
    )
    (sweep,) = placed.steps
    assert isinstance(sweep, Sweep)
    (write,), tile = sweep.writes, Node(Kind.EMPTY, (), (size,), update.dtype)
    assert write.store
    first, spread = (
        update.detail.address.lo,
        (Factor(ceil_div(size, thread.extent)), across(thread), Factor(1)),
    )
    neutral = build.constant(REDUCERS[reducer].neutral(tile.dtype), tile.dtype, tile.shape)
    into_tile = write._replace(
        memory=tile, store=write.store._replace(address=write.address - first)
    )
    totals = build.broadcast(tile, (ctas, size))
    out = Store(ix.axis_vars(totals.shape)[1].expr + first, combine=reducer)
    steps = (
        Sweep(Placement(mesh, tile.shape, (spread,)), (Write(tile, neutral, write.location),)),
        sweep._replace(writes=(into_tile,)),
        Sweep(
            Placement(mesh, totals.shape, ((across(cta),), spread)),
            (Write(write.memory, totals, write.location, out),),
        ),
    )
    home = Home(Placement(mesh, tile.shape, ((Factor(size),),)), Storage.SMEM)
    return replace(placed, steps=steps, homes={tile: home})
