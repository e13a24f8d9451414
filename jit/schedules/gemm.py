"""A matrix product: CTAs take tiles of the result in turn, and step along the summed axis."""

from tilefoundry._jit.dtypes import F32
from tilefoundry._jit.fusion.group import Group
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Kind, originating
from tilefoundry._jit.graph.placed import Multiply, Placed, Step
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.fragments import fragments
from tilefoundry._jit.layouts.index import as_expr, ceil_div
from tilefoundry._jit.layouts.mesh import Mesh
from tilefoundry._jit.ops.table import cost_of
from tilefoundry._jit.products import tilings
from tilefoundry._jit.products.gemm import Gemm
from tilefoundry._jit.schedules.tiled import Tiler
from tilefoundry._jit.target import Target

# Rows of tiles that run together, so that what they read stays in the L2 cache.
_BAND_ELEMENTS = 2048


def schedule(group: Group, way: Gemm, target: Target) -> Placed:
    assert group.product
    epilogue = sum(cost_of(node.detail) for node in group.computed if node.kind is Kind.MAP)
    problem = way.problem._replace(
        batch=way.problem.batch * way.splits, k=ceil_div(way.problem.k, way.splits)
    )
    tiling, _ = tilings.best_tiling(problem, target, epilogue)
    (m, n, k), (down, across, steps), mma = tiling.tile, tiling.tiles(problem), tiling.mma

    # A cluster takes tiles that lie one below the other. With a producer, it stays for several.
    down, cluster = down // tiling.cluster, tiling.cluster
    count = problem.batch * down * across
    clusters = (
        min(count, target.multiprocessors * tiling.residents // cluster)
        if problem.fetches
        else count
    )
    launch = Mesh.of([clusters * cluster], [mma.threads])
    turn, step = ix.counter("turn", ceil_div(count, clusters)), ix.counter("step", steps)
    number = turn.expr * clusters + launch.cta.expr // cluster
    band = max(rows for rows in range(1, _BAND_ELEMENTS // (m * cluster) + 1) if down % rows == 0)
    *outer, bands, column, row = ix.unravel(
        number % count, (*group.product.shape[:-2], down // band, across, band)
    )
    top, left = ((bands * band + row) * cluster + launch.cta.expr % cluster) * m, column * n
    part, *batch = outer if way.splits > 1 else (as_expr(0), *outer)
    depth = (part * steps + step.expr) * k

    tiler = Tiler(group, way, launch, problem.fetches, target)
    with originating(group.product.origin):
        lefts, rights = ({term[side]: None for term in way.terms} for side in (0, 1))
        a_down, b_down = way.runs_down
        loads = {
            (0, a): tiler.load(
                a, (*batch, top, depth), (m, k), a_down, tiling.stages, a_down * mma.atom.shape[0]
            )
            for a in lefts
        } | {
            (1, b): tiler.load(
                b,
                (*batch, depth, left),
                (k, n),
                b_down,
                tiling.stages,
                (not b_down) * mma.atom.shape[1],
            )
            for b in rights
        }
        terms = tuple(
            (
                build.cast(loads[0, a][0], mma.atom.a.dtype),
                build.cast(loads[1, b][0], mma.atom.b.dtype),
            )
            for a, b in way.terms
        )
        placement, location = fragments(tiler.cta, mma, "c", (m, n)), group.product.location
        total = tiler.registers(placement, mma.atom.c.dtype)
        trip: list[Step] = [Multiply(total, terms, mma, True, location)]
        if problem.terms > 1 or problem.dtype == total.dtype == F32:
            # Short sums are added up apart: one long one would lose what float32 must keep.
            short = tiler.registers(placement, total.dtype)
            trip = [
                Multiply(short, terms, mma, False, location),
                tiler.assigning((total, build.apply("add", total, short))),
            ]
        body = [
            tiler.assigning((total, build.constant(0, total.dtype, (m, n)))),
            tiler.loop(step, (), [load for _, load in loads.values()], tiling.stages, trip),
            *tiler.epilogue(total, placement, (*outer, top, left), tiling.residents),
        ]
    name = f"product in {m}x{n}x{k} tiles, {tiling.stages} stages, by {mma.atom.mnemonic}"
    return tiler.placed(
        name, tiler.loop(turn, (count - 1 - number,), (), 1, body), cluster, tiling.residents
    )
