"""Small kernels as one. They hand on through global memory, which the CTA has in its cache."""

from tilefoundry._jit.fusion.bands import Bands
from tilefoundry._jit.fusion.group import Group
from tilefoundry._jit.layouts.index import ceil_div
from tilefoundry._jit.layouts.mesh import WARP, Mesh
from tilefoundry._jit.layouts.placement import Factor, Placement, across
from tilefoundry._jit.placed.steps import Arguments, Placed
from tilefoundry._jit.schedules.canonical import Canonical
from tilefoundry._jit.schedules.tiling import power_of_two_above

_THREADS = 512


def schedule(bands: Bands) -> Placed:
    arguments = Arguments()
    parts = [_stage(group, bands.count, arguments) for group in bands.groups]
    return Placed(
        "bands",
        parts[0].mesh,
        arguments,
        tuple(step for part in parts for step in part.steps),
        {node: home for part in parts for node, home in part.homes.items()},
        fills=tuple(root for part in parts for root in part.fills),
        rereads=True,
    )


def _stage(group: Group, count: int, arguments: Arguments) -> Placed:
    """Adjacent threads take adjacent elements, and the others share the remaining dimension."""
    own, rows, columns = group.rows[: count > 1], group.rows[count > 1 :], group.columns or ()
    dims = [own, rows, columns] if columns and group.columns_are_inner else [own, columns, rows]
    canonical = Canonical(group, dims, arguments=arguments)
    _, outer, inner = canonical.shape
    wide = (
        min(power_of_two_above(inner), WARP if dims[2] is columns else 128)
        if outer > 1
        else _THREADS
    )
    mesh = Mesh.of((count,), (_THREADS // wide, wide))
    cta, down, along = mesh.axes
    factors = (
        (across(cta),),
        (Factor(ceil_div(outer, down.extent)), across(down)) if outer > 1 else (Factor(1),),
        (Factor(ceil_div(inner, wide)), across(along), Factor(1)),
    )
    return canonical.placed("bands", Placement(mesh, canonical.shape, factors), set())
