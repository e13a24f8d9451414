"""Mutable memory during a trace. This is where mutation becomes values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Kind, Node, Origin, Store, current_origin, originating
from tilefoundry.interop.library import Described, Library
from tilefoundry.tracing.geometry import Geometry

_OVERWRITABLE = (Kind.BUFFER, Kind.UPDATE, Kind.EMPTY)


@dataclass(frozen=True)
class Input:
    """A real array. Its first element is number `offset` of its memory."""

    source: str
    array: Any
    library: Library
    layout: Described
    offset: int


@dataclass(frozen=True)
class Span:
    """Real memory: where it starts in this call, and the source that says so in any call."""

    address: int
    source: str
    gpu: int | None


class _Write(NamedTuple):
    geometry: Geometry
    value: Node
    origin: Origin


def snapshot(node: Node) -> Node:
    """A node that keeps today's values even if the memory that `node` reads is updated."""
    source = node.inputs[0] if node.kind is Kind.VIEW else node
    return build.copy(node) if source.kind in _OVERWRITABLE else node


class Memory:
    """`value`, read in row-major order, is the contents apart from the one pending write.

    That write is held back, so that a chain of in-place updates of one view is stored once.
    """

    def __init__(self, value: Node) -> None:
        self.value, self.size, self.dtype = value, value.size, value.dtype
        self.pending: _Write | None = None
        self.span: Span | None = None
        self.inputs: list[Input] = []
        self.merged: tuple[Memory, int] | None = None  # now part of that memory, at that offset
        self.ever_written = False
        self.exposed = False  # NumPy holds a view of it, so writes must not wait

    def resolve(self, geometry: Geometry) -> tuple[Memory, Geometry]:
        if self.merged is None:
            return self, geometry
        return self.merged[0].resolve(geometry.shifted(self.merged[1]))

    @property
    def is_written(self) -> bool:
        return self.pending is not None or self.value.kind is Kind.UPDATE

    def read(self, geometry: Geometry) -> Node:
        if geometry.size == 0:
            return Node(Kind.EMPTY, (), geometry.shape, self.dtype)
        if self.pending is not None and self.pending.geometry == geometry:
            return self.pending.value
        return build.at_addresses(self.contents(), geometry.shape, geometry.address)

    def write(self, geometry: Geometry, value: Node) -> None:
        value = snapshot(value)
        if self.span is None and geometry.covers(self.size):
            order = sorted(range(len(geometry.shape)), key=lambda axis: -geometry.strides[axis])
            self.value, self.pending = build.transpose(value, order), None
            return
        if self.pending is not None and self.pending.geometry != geometry:
            self.contents()
        self.pending = _Write(geometry, value, current_origin())

    def contents(self) -> Node:
        if self.pending is not None:
            (geometry, value, origin), self.pending = self.pending, None
            with originating(origin):
                own = self.span is not None or self.value.kind in (Kind.UPDATE, Kind.EMPTY)
                base = self.value if own else build.copy(self.value)
                order = sorted(
                    range(len(geometry.shape)), key=lambda axis: -abs(geometry.strides[axis])
                )
                walk = geometry.viewed(lambda ghost: ghost.transpose(order))
                self.value = build.update(base, build.transpose(value, order), Store(walk.address))
        return self.value
