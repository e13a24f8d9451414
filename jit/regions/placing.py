"""From who must hold which element to a placement. Idle threads and CTAs share what is left."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from math import lcm, prod
from typing import NamedTuple

from tilefoundry._jit.dtypes import Shape
from tilefoundry._jit.graph.node import Node, Split, enclosing
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Division, Expr, Var, as_expr, ceil_div
from tilefoundry._jit.layouts.mesh import MAX_THREADS, Mesh, MeshAxis, UnplaceableError
from tilefoundry._jit.layouts.placement import Factor, Factors, Placement, locate


def launch_of(nodes: Collection[Node]) -> Mesh:
    """The least that holds every mesh of a region."""
    scopes = {scope for node in nodes for scope in enclosing(node.scope) if scope.threads}
    # A store can keep the splits of an inner mesh of which nothing else is left.
    axes = [a for s in scopes for a in s.axes] + [s.axis for n in nodes for s in n.origin.splits]
    spans = {axis.span for axis in axes if axis.span}
    named = [scope.threads for scope in scopes if scope.spans_threads]
    threads = lcm(
        *(named or [max(scope.threads for scope in scopes)]),
        *(span.outer_threads * span.threads for span in spans),
    )
    if threads > MAX_THREADS:
        raise UnplaceableError(f"the meshes in it need {threads} threads in a CTA to divide evenly")
    return Mesh.of([lcm(*(span.outer_ctas * span.ctas for span in spans))], [threads])


def digits_of(launch: Mesh, axes: Iterable[MeshAxis]) -> tuple[MeshAxis, ...]:
    return tuple(d for axis in axes if axis.extent > 1 for d in launch.digits(axis) if d.extent > 1)


def in_digits(launch: Mesh, splits: Iterable[Split]) -> list[Split]:
    """An author's splits, over the axes of the launch."""
    found = []
    for axis, owner, factors in splits:
        digits = digits_of(launch, [axis])
        hint = tuple(replace(factor, over=digits_of(launch, factor.over)) for factor in factors)
        owners = ix.unravel(owner, [digit.extent for digit in digits])
        found += [Split(digit, at, hint) for digit, at in zip(digits, owners, strict=True)]
    return found


def splits_of(placement: Placement) -> list[Split]:
    return [
        Split(axis, as_expr(owner), factors)
        for factors, var in zip(placement.factors, ix.axis_vars(placement.shape), strict=True)
        for axis, owner in locate(factors, var.expr)[0].items()
    ]


class Spread(NamedTuple):
    """The idle axes that `admits` take turns along `axes`, in that order of preference."""

    admits: Callable[[MeshAxis], bool]
    axes: Sequence[int]
    lanes: int


def place(
    launch: Mesh, shape: Shape, splits: Iterable[Split], spread: Spread | None = None
) -> Placement:
    """Follows as many of `splits` as it can, the earlier ones first."""
    chosen: dict[MeshAxis, Split] = {}
    hints: list[Factors] = []
    for split in splits:
        hints.append(split.factors)
        is_simple = len(split.owner.variables) == 1 and split.owner.variables <= set(
            ix.axis_vars(shape)
        )
        is_free = not any(split.axis.overlaps(axis) for axis in chosen)
        if is_simple and is_free and launch.around([*chosen, split.axis]):
            chosen[split.axis] = split
    factors = [
        _factors(var, {a: s.owner for a, s in chosen.items() if var in s.owner.variables}, hints)
        for var in ix.axis_vars(shape)
    ]

    def mesh() -> Mesh:
        found = launch.around(axis for along in factors for f in along for axis in f.over)
        assert found
        return found

    for axis in spread.axes if spread else ():
        assert spread
        idle = list(filter(spread.admits, Placement(mesh(), shape, tuple(factors)).replicas))
        lanes = spread.lanes if axis == len(shape) - 1 else 1
        factors[axis] = _shared(factors[axis], idle[::-1], lanes)
    return Placement(mesh(), shape, tuple(factors))


def _factors(var: Var, owners: dict[MeshAxis, Expr], hints: Iterable[Factors]) -> Factors:
    """Factors of one tensor axis that give it these owners, or some of them."""
    for hint in hints if owners else ():
        covers = prod(factor.extent for factor in hint) >= var.extent
        if covers and locate(hint, var.expr)[0] == owners:
            return hint
    factors, below = list[Factor](), 1
    blocks = ((_block(var, owner, axis.extent), axis) for axis, owner in owners.items())
    for block, axis in sorted((pair for pair in blocks if pair[0]), key=lambda pair: pair[0]):
        if block % below == 0:
            factors.insert(0, Factor(block // below * axis.extent, (axis,)))
            below = block * axis.extent
    rest = ceil_div(var.extent, below)
    return (Factor(rest), *factors) if rest > 1 or not factors else tuple(factors)


def _block(var: Var, owner: Expr, units: int) -> int:
    """How many adjacent elements have one owner, if the units take such blocks in turn; else 0."""
    atom = owner.as_atom()
    if isinstance(atom, Division) and atom.symbol == "%":
        atom = atom.operand.as_atom()
    block = atom.divisor if isinstance(atom, Division) else 1
    return block if var.expr // block % units == owner else 0


def _shared(factors: Factors, idle: Sequence[MeshAxis], lanes: int) -> Factors:
    """`idle`, fastest first, take turns within a unit's largest block of the axis."""
    position = max(range(len(factors)), key=lambda i: (factors[i].block, i))
    factor, block = factors[position], factors[position].block
    if factor.run or (position and factor.block * factor.units != factor.extent):
        return factors
    run = min(lanes, block & -block) if position == len(factors) - 1 else 1
    taken: list[MeshAxis] = []
    for axis in idle:
        wanted = 1 << (ceil_div(block, run * prod(a.extent for a in taken)) - 1).bit_length()
        extent = axis.extent if axis.extent <= wanted else _largest_divisor(axis.extent, wanted)
        taken[:0] = [MeshAxis(extent, axis.stride)] * (extent > 1)
    if not taken:
        return factors
    outer = [replace(factor, extent=factor.units)] if factor.over else []
    return (
        *factors[:position],
        *outer,
        Factor(block, tuple(taken), run=run),
        *factors[position + 1 :],
    )


def _largest_divisor(n: int, most: int) -> int:
    return next(d for d in range(min(most, 1 << 16), 0, -1) if n % d == 0)
