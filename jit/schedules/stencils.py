"""A chain of kernels over one tile. Each covers its halo, and hands on in shared memory."""

from tilefoundry._jit.fusion.chains import Chain, Reach, shift_of
from tilefoundry._jit.fusion.group import Group
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Kind, Node
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Index, ceil_div
from tilefoundry._jit.layouts.mesh import Mesh
from tilefoundry._jit.layouts.placement import Factor, Placement, Storage, across
from tilefoundry._jit.placed.steps import Arguments, Home, Placed, Step, Sweep, Write
from tilefoundry._jit.schedules import tiling
from tilefoundry._jit.schedules.canonical import Canonical, Tile
from tilefoundry._jit.target import Target


def schedule(chain: Chain, target: Target) -> Placed:
    stages = _Stages(chain, target)
    for group, reach in zip(chain.groups, chain.reaches, strict=True):
        stages.add(group, reach)
    fills = tuple(
        root
        for root in stages.arguments.by_source
        if root in chain.stored and root.kind is not Kind.UPDATE
    )
    return Placed(
        "stencil", stages.mesh, stages.arguments, tuple(stages.steps), stages.homes, fills=fills
    )


class _Stages:
    """Rows shrink with the halo. Every stage has whole rows, whose ends hold what nobody uses."""

    def __init__(self, chain: Chain, target: Target) -> None:
        self.chain, self.is_gpu, frame = chain, target.is_gpu, chain.frame
        extents = (max(g.axes[i].extent for g in chain.groups) for i in range(len(frame)))
        self.grid = tuple(map(ceil_div, extents, chain.tile))
        # A GPU's lane goes down a column, so it meets no bank conflict and rereads no row.
        wide = min(frame[-1], tiling.THREADS) if self.is_gpu else 1
        deep = tiling.THREADS // wide if self.is_gpu and len(frame) > 1 else 1
        widest = max(4, *(root.dtype.itemsize for group in chain.groups for root in group.roots))
        self.lanes = 1 if self.is_gpu else 2 * target.vector_bytes // widest
        self.mesh = Mesh.of(self.grid, (deep, wide))
        self.arguments, self.steps, self.homes = Arguments(), list[Step](), dict[Node, Home]()
        self.tiles: dict[
            Node, tuple[Node, Group, tuple[int, ...]]
        ] = {}  # with its writer and start

    def add(self, group: Group, reach: Reach) -> None:
        chain, rank = self.chain, len(self.grid)
        reach = (*reach[:-1], chain.reach[-1])
        own = tuple(
            n + before + after for n, (before, after) in zip(chain.tile, reach, strict=True)
        )
        shape, starts = (*self.grid, *own), tuple(-before for before, _ in reach)
        at = ix.identity(shape)
        local = [x + start for x, start in zip(at[rank:], starts, strict=True)]
        positions = {
            axis: t * n + x
            for axis, t, n, x in zip(group.axes, at, chain.tile, local, strict=False)
        }

        def staged(node: Node, index: Index) -> Node | None:
            if node not in self.tiles:
                return None
            tile, writer, first = self.tiles[node]
            shift = shift_of(group, node, index, writer)
            assert shift is not None
            inner = (x + s - start for x, s, start in zip(local, shift, first, strict=True))
            return build.view(tile, shape, (*at[:rank], *inner))

        tile = Tile(
            Node(Kind.EMPTY, (), shape, next(iter(group.roots)).dtype), positions, self.arguments
        )
        canonical = Canonical(group, [], tile._replace(staged=staged, stored=chain.stored))
        placement = self._placement(shape)
        inside = ix.unproven(
            condition
            for axis, x, n in zip(group.axes, local, chain.tile, strict=True)
            for condition in (x, n - 1 - x, axis.hi - positions[axis])
        )
        values = [build.broadcast(write.value, shape) for write in canonical.writes]
        if self.is_gpu:  # with no store between them, equal loads become one
            values = [build.copy(value) for value in values]
            self.homes |= dict.fromkeys(values, Home(placement, Storage.RMEM))
            self.steps.append(Sweep(placement, tuple(Write(x, x, x.location) for x in values)))
        writes = []
        for root, write, value in zip(group.roots, canonical.writes, values, strict=True):
            if root in chain.staged:
                kept = Node(Kind.EMPTY, (), shape, root.dtype)
                whole = tuple((across(axis),) for axis in self.mesh.axes[:rank]) + tuple(
                    (Factor(n),) for n in own
                )
                self.homes[kept] = Home(Placement(self.mesh, shape, whole), Storage.SMEM)
                self.tiles[root] = kept, group, starts
                writes.append(Write(kept, value, root.location))
            if root in chain.stored:
                assert write.store
                store = write.store._replace(guard=write.store.guard + inside)
                writes.append(write._replace(value=value, store=store))
        self.steps.append(Sweep(placement, tuple(writes)))

    def _placement(self, shape: tuple[int, ...]) -> Placement:
        *tiles, deep, wide = self.mesh.axes
        *outer, length = shape[len(tiles) :]
        down = [(Factor(n, (deep,) * (axis == len(outer) - 1)),) for axis, n in enumerate(outer)]
        along = (
            Factor(ceil_div(length, wide.extent * self.lanes)),
            across(wide),
            Factor(self.lanes),
        )
        return Placement(self.mesh, shape, (*((across(axis),) for axis in tiles), *down, along))
