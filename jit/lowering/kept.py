"""Values that stay on chip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from tilefoundry._jit.graph.node import Node
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.kernel.builder import Builder
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ZERO, Expr, ceil_div
from tilefoundry._jit.layouts.mesh import MeshAxis
from tilefoundry._jit.layouts.placement import Storage
from tilefoundry._jit.placed.steps import Home

Digit = MeshAxis | int  # of an offset: a mesh axis, or the number of a slot


def _digits(home: Home) -> list[list[Digit]]:
    """Those of each tensor axis. Shared memory has a slice for each thread that splits it."""
    placement, slots = home.placement, iter(range(len(home.placement.slots)))
    digits: list[list[Digit]] = []
    for factors in placement.factors:
        digits.append([])
        for factor in factors:
            if home.storage is Storage.SMEM:
                digits[-1] += [axis for axis in factor.over if placement.mesh.within_cta(axis)]
            digits[-1].append(next(slots))
    return digits


def _extent(home: Home, digit: Digit) -> int:
    return home.placement.slots[digit] if isinstance(digit, int) else digit.extent


def _shape(home: Home) -> list[int]:
    shape = [prod(_extent(home, digit) for digit in digits) for digits in _digits(home)]
    return [*shape[:-1], *(extent + home.padding for extent in shape[-1:])]


@dataclass(frozen=True)
class Kept:
    """`start` is where the present stage of a ring begins."""

    buffer: ir.Buffer
    home: Home
    start: Expr = ZERO

    @classmethod
    def allocate(
        cls, builder: Builder, node: Node, home: Home, stages: int = 1, trip: Expr = ZERO
    ) -> "Kept":
        size, aligned = prod(_shape(home)), 16 // node.dtype.itemsize
        size = size if stages == 1 else ceil_div(size, aligned) * aligned
        stem = "tile" if home.storage is Storage.SMEM else "held"
        buffer = builder.allocate(stem, node.dtype, size * stages, home.storage, home.swizzle)
        return cls(buffer, home, trip % stages * size)

    def offset(self, foreign: Mapping[MeshAxis, Expr], slots: Sequence[Expr]) -> Expr:
        """Where these slots are. On the axes not in `foreign` they are the running unit's."""
        coordinates = [
            ix.address(
                [slots[d] if isinstance(d, int) else foreign.get(d, d.var.expr) for d in digits],
                [_extent(self.home, digit) for digit in digits],
            )
            for digits in _digits(self.home)
        ]
        shape = _shape(self.home)
        if width := self.home.swizzle // self.buffer.dtype.itemsize:
            coordinates[-2:] = coordinates[-1] // width, coordinates[-2], coordinates[-1] % width
            shape[-2:] = shape[-1] // width, shape[-2], width
        return self.start + ix.address(coordinates, shape)

    @property
    def panel(self) -> int:
        """The elements in a panel of a swizzled tile."""
        return _shape(self.home)[-2] * self.home.swizzle // self.buffer.dtype.itemsize
