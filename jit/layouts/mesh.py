"""Meshes: named axes over the CTAs and threads of a launch."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tilefoundry._jit.errors import BadValueError, LimitError
from tilefoundry._jit.layouts.index import Expr, Var, counter
from tilefoundry._jit.layouts.layout import Layout, is_dense

LEVELS = ("cta", "warpgroup", "warp", "thread")
WARP = 32
MAX_THREADS = 1024
MAX_CTAS = 2**31 - 1


@dataclass(frozen=True)
class Topology:
    """`size` units at one level of the machine, for example `Topology("thread", 256)`."""

    name: str
    size: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", operator.index(self.size))
        if self.name not in LEVELS:
            raise BadValueError(f"unknown level {self.name!r}", f"Use one of {LEVELS}.")
        if self.size < 1:
            raise BadValueError(f"level {self.name!r} needs at least one unit, not {self.size}")


@dataclass(frozen=True)
class MeshAxis:
    """One digit of a unit's number, which is `cta * threads + thread`."""

    position: int
    extent: int
    stride: int

    @property
    def var(self) -> Var:
        return counter(f"m{self.position}", self.extent)


@dataclass(frozen=True)
class Mesh:
    topologies: tuple[Topology, ...]
    layout: Layout

    def __post_init__(self) -> None:
        names = [topology.name for topology in self.topologies]
        if names != [level for level in LEVELS if level in names] or not names:
            raise BadValueError(f"a mesh needs distinct levels in the order {LEVELS}, not {names}")
        if self.layout.depth > 1:
            raise BadValueError(
                f"a mesh needs a flat layout, not {self.layout}", "Use tf.layout.flatten."
            )
        if self.layout.size != self.ctas * self.threads:
            sizes = " x ".join(f"{t.size} {t.name}" for t in self.topologies)
            raise BadValueError(
                f"the layout {self.layout.shape} has {self.layout.size} points, "
                f"but the mesh has {sizes} = {self.ctas * self.threads} units"
            )
        if not is_dense(self.layout.shape, self.layout.strides):
            raise BadValueError(f"{self.layout} does not reach every unit exactly once")
        for count, limit, what in (
            (self.threads, MAX_THREADS, "threads in a CTA"),
            (self.ctas, MAX_CTAS, "CTAs"),
        ):
            if count > limit:
                raise LimitError(f"the mesh has {count} {what}; the limit is {limit}")

    @classmethod
    def of(cls, ctas: Sequence[int], threads: Sequence[int]) -> Mesh:
        """A row-major mesh with the given CTA axes, then the given thread axes."""
        levels = (Topology("cta", prod(ctas)), Topology("thread", prod(threads)))
        return cls(levels, Layout((*ctas, *threads)))

    @property
    def ctas(self) -> int:
        return prod(t.size for t in self.topologies if t.name == "cta")

    @property
    def threads(self) -> int:
        return prod(t.size for t in self.topologies if t.name != "cta")

    @property
    def axes(self) -> tuple[MeshAxis, ...]:
        pairs = zip(self.layout.shape, self.layout.strides, strict=True)
        return tuple(MeshAxis(i, n, stride if n > 1 else 1) for i, (n, stride) in enumerate(pairs))

    @property
    def cta(self) -> Var:
        return counter("cta", self.ctas)

    @property
    def thread(self) -> Var:
        return counter("thread", self.threads)

    def coordinate(self, axis: MeshAxis) -> Expr:
        """A unit's coordinate on `axis`, from its position at every level."""
        return (self.cta.expr * self.threads + self.thread.expr) // axis.stride % axis.extent

    def within_cta(self, axis: MeshAxis) -> bool:
        """Whether moving along `axis` never leaves the CTA."""
        return self.ctas == 1 or self.threads % (axis.stride * axis.extent) == 0

    def __str__(self) -> str:
        levels = " x ".join(f"{t.name} {t.size}" for t in self.topologies)
        return f"{levels}, as {self.layout.shape}:{self.layout.strides}"
