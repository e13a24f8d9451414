"""Accesses to global memory, and whether two of them could be different CTAs' to one element."""

from dataclasses import dataclass

from tilefoundry._jit.graph.node import Node, Store, loaded_variable, memory_of
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr, Index
from tilefoundry._jit.layouts.mesh import MeshAxis
from tilefoundry._jit.layouts.placement import Point


@dataclass(frozen=True, eq=False)
class Access:
    """`store` is None for a read. Of CTAs that would do the same, only the first does if `once`."""

    version: Node
    index: Index
    point: Point
    once: bool
    store: Store | None = None
    is_plain: bool = False  # a store of every point of its placement

    @property
    def address(self) -> Expr:
        return ix.address(self.index, self.version.shape)

    def ctas(self, axes: tuple[MeshAxis, ...]) -> set[MeshAxis]:
        return {axis for axis in axes if not self.point.placement.mesh.within_cta(axis)}

    @property
    def splitting(self) -> set[MeshAxis]:
        return self.ctas(self.point.placement.splitting(range(len(self.point.index))))

    @property
    def is_repeated(self) -> bool:
        return not self.once and bool(self.ctas(self.point.placement.replicas))


def conflict(a: Access, b: Access) -> bool:
    write, other = (a, b) if a.store else (b, a)
    if not write.store or memory_of(a.version) is not memory_of(b.version):
        return False
    if all(s and s.contended and s.exclusive for s in (write.store, other.store)):
        return False  # flags, whose order does not matter
    ours, theirs = write.address, other.address
    if ours.hi < theirs.lo or theirs.hi < ours.lo:
        return False
    if other.is_repeated or write.splitting != other.splitting:
        return True
    alike = write.point.placement == other.point.placement and ours == theirs
    one_writer = write.store.exclusive and not write.store.contended and not loaded_variable([ours])
    if alike and one_writer and (write.is_plain or write.point is other.point):
        return False
    if write.is_plain and write.index == write.point.index:
        foreign, _ = write.point.placement.find(other.index, other.point)
        return bool(write.ctas(tuple(foreign)))
    return not all(_tells(axis, ours, theirs) for axis in write.splitting)


def _tells(axis: MeshAxis, ours: Expr, theirs: Expr) -> bool:
    """Whether one function of the address gives the coordinate on `axis`, for both accesses."""
    stride, start = ours.stride(axis.var), min(ours.lo, theirs.lo)
    return bool(stride and stride > 0) and all(
        (address - start) // abs(stride or 1) % axis.extent == axis.var.expr
        for address in (ours, theirs)
    )
