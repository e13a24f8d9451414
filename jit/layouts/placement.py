"""Which unit holds which element."""

from __future__ import annotations

import enum
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from tilefoundry._jit.dtypes import Shape
from tilefoundry._jit.layouts.index import (
    ZERO,
    Expr,
    as_expr,
    ceil_div,
    compose,
    ravel,
    unravel,
)
from tilefoundry._jit.layouts.mesh import Mesh, MeshAxis


class Storage(enum.Enum):
    GMEM = "gmem"
    SMEM = "smem"
    RMEM = "rmem"

    def __repr__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Factor:
    """One digit of a tensor axis, cut into contiguous blocks for the units along `over`."""

    extent: int
    over: tuple[MeshAxis, ...] = ()

    @property
    def block(self) -> int:
        return max(1, ceil_div(self.extent, prod(axis.extent for axis in self.over)))

    def __repr__(self) -> str:
        return " @ ".join([str(self.extent), *(axis.var.name for axis in self.over)])


def across(axis: MeshAxis) -> Factor:
    """One step for each unit along `axis`."""
    return Factor(axis.extent, (axis,))


@dataclass(frozen=True)
class Placement:
    """One map from (unit, local slots) to a logical coordinate.

    Each tensor axis is a row-major number whose digits are its factors. They may cover more than
    the axis: the excess is masked. A mesh axis that no factor names holds replicas. `shift`, a
    function of the other coordinates, starts the last axis early so that its vectors are aligned.
    """

    mesh: Mesh
    shape: Shape
    factors: tuple[tuple[Factor, ...], ...]
    shift: Expr = ZERO

    @property
    def slots(self) -> tuple[int, ...]:
        """The extents of one unit's part, a number for each factor."""
        return tuple(factor.block for axis in self.factors for factor in axis)

    @property
    def slot_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, factors in enumerate(self.factors) for _ in factors)

    def splitting(self, axes: Collection[int]) -> tuple[MeshAxis, ...]:
        """The mesh axes that split any of the tensor's `axes`."""
        return tuple(over for axis in axes for f in self.factors[axis] for over in f.over)

    @property
    def replicas(self) -> tuple[MeshAxis, ...]:
        used = self.splitting(range(len(self.shape)))
        return tuple(axis for axis in self.mesh.axes if axis not in used)

    def coordinates(
        self, unit: Mapping[MeshAxis, Any], slots: Sequence[Any]
    ) -> tuple[tuple[Any, ...], list[Any]]:
        """The element in a unit's slots, and terms that are all non-negative if it exists."""
        coordinates, conditions, remaining = [], [], iter(slots)
        for factors in self.factors:
            digits = [
                ravel([unit[a] for a in f.over], [a.extent for a in f.over]) * f.block
                + next(remaining)
                for f in factors
            ]
            conditions += [f.extent - 1 - d for f, d in zip(factors[1:], digits[1:], strict=True)]
            coordinates.append(ravel(digits, [f.extent for f in factors]))
        if self.shift != ZERO:
            coordinates[-1] = coordinates[-1] - self._shift_at(coordinates)
            conditions.append(coordinates[-1])
        conditions += [extent - 1 - c for extent, c in zip(self.shape, coordinates, strict=True)]
        return tuple(coordinates), conditions

    def locate(self, coordinates: Sequence[Any]) -> tuple[dict[MeshAxis, Any], list[Any]]:
        """The inverse of `coordinates`: the owner on each splitting axis, and its slots."""
        if self.shift != ZERO:
            coordinates = (*coordinates[:-1], coordinates[-1] + self._shift_at(coordinates))
        owner: dict[MeshAxis, Any] = {}
        slots = []
        for factors, coordinate in zip(self.factors, coordinates, strict=True):
            digits = unravel(coordinate, [f.extent for f in factors])
            for factor, digit in zip(factors, digits, strict=True):
                *units, slot = unravel(digit, [*(a.extent for a in factor.over), factor.block])
                owner.update(zip(factor.over, units, strict=True))
                slots.append(slot)
        return owner, slots

    def _shift_at(self, coordinates: Sequence[Any]) -> Expr:
        return compose((self.shift,), self.shape, tuple(map(as_expr, coordinates)))[0]

    def collapsed(self, axes: Collection[int]) -> Placement:
        """The placement after `axes` shrink to one element, which all their units then share."""
        return replace(
            self,
            shape=tuple(1 if i in axes else n for i, n in enumerate(self.shape)),
            factors=tuple((Factor(1),) if i in axes else f for i, f in enumerate(self.factors)),
            shift=ZERO if axes else self.shift,
        )

    def __repr__(self) -> str:
        axes = ", ".join(repr(f[0] if len(f) == 1 else f) for f in self.factors)
        return f"({axes})" + ("" if self.shift == ZERO else f" shifted by {self.shift}")
