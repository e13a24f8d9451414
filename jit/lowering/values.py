"""Computes a node at given coordinates, from memory and from the values kept on chip."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod

from tilefoundry._jit.graph.node import Kind, Node
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.kernel.builder import Builder
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr, Index, as_expr, unproven
from tilefoundry._jit.layouts.mesh import MeshAxis
from tilefoundry._jit.layouts.placement import Placement, Storage
from tilefoundry._jit.lowering.loops import lane_free
from tilefoundry._jit.ops.value import Value


class HeldElsewhereError(Exception):
    """A unit needs an element of `node` that it may not hold; `storage` would bring it in reach."""

    def __init__(self, node: Node, storage: Storage) -> None:
        self.node, self.storage = node, storage


def only_first(axes: Sequence[MeshAxis]) -> ir.Guard:
    return unproven(axis.var.expr * -1 for axis in axes)


@dataclass(frozen=True)
class Kept:
    """A value in registers, or in shared memory with a slice for each thread that splits it."""

    buffer: ir.Buffer
    placement: Placement
    padding: int

    @staticmethod
    def extents(placement: Placement, storage: Storage) -> list[list[MeshAxis | int]]:
        """For each tensor axis, the digits of an offset: mesh axes, and slot numbers."""
        digits: list[list[MeshAxis | int]] = []
        slots = iter(range(len(placement.slots)))
        for factors in placement.factors:
            digits.append([])
            for factor in factors:
                if storage is Storage.SMEM:
                    digits[-1] += [a for a in factor.over if placement.mesh.within_cta(a)]
                digits[-1].append(next(slots))
        return digits

    @classmethod
    def allocate(
        cls, builder: Builder, node: Node, placement: Placement, storage: Storage, padding: int = 0
    ) -> "Kept":
        *outer, last = cls._shape(placement, storage) or [1]
        stem = "tile" if storage is Storage.SMEM else "held"
        buffer = builder.allocate(stem, node.dtype, prod(outer) * (last + padding), storage)
        return cls(buffer, placement, padding)

    @classmethod
    def _shape(cls, placement: Placement, storage: Storage) -> list[int]:
        return [
            prod(placement.slots[d] if isinstance(d, int) else d.extent for d in digits)
            for digits in cls.extents(placement, storage)
        ]

    def offset(self, slots: Sequence[Expr], owner: dict[MeshAxis, Expr] | None = None) -> Expr:
        """Where the given slots of `owner` are, or by default of the running unit."""
        storage, sizes = self.buffer.storage, self.placement.slots
        coordinates = [
            ix.address(
                [
                    slots[d] if isinstance(d, int) else owner[d] if owner else d.var.expr
                    for d in digits
                ],
                [sizes[d] if isinstance(d, int) else d.extent for d in digits],
            )
            for digits in self.extents(self.placement, storage)
        ]
        shape = self._shape(self.placement, storage)
        return ix.address(coordinates, [*shape[:-1], *(n + self.padding for n in shape[-1:])])

    def store(self, builder: Builder, slots: Index, value: Value, guard: ir.Guard) -> None:
        if self.buffer.storage is Storage.RMEM:
            guard = ()  # a masked slot holds a harmless value, which nothing uses
        else:
            guard += only_first(
                list(filter(self.placement.mesh.within_cta, self.placement.replicas))
            )
        builder.store(self.buffer, self.offset(slots), value, guard)


class Values:
    def __init__(
        self,
        builder: Builder,
        arguments: dict[Node, ir.Buffer | ir.Register],
        written: Collection[Node],
    ) -> None:
        self.builder, self.arguments, self.written = builder, arguments, written
        self.kept: dict[Node, Kept] = {}

    def at(self, node: Node, index: Index, guard: ir.Guard) -> Value:
        """Where `guard` fails, the value is arbitrary."""
        known, stack = self.builder.known, [(node, index)]
        while stack:
            top = stack.pop()
            if top in known:
                continue
            operands = self._operands(*top)
            missing = [operand for operand in operands if operand not in known]
            if missing:
                stack += [top, *reversed(missing)]
            else:
                self.builder.location = top[0].location or self.builder.location
                known[top] = self._compute(*top, [known[operand] for operand in operands], guard)
        return known[node, index]

    def _operands(self, node: Node, index: Index) -> list[tuple[Node, Index]]:
        if node in self.kept:
            return []
        if node.kind is Kind.VIEW:
            index = ix.compose(node.detail, node.shape, index)
        return [(source, index) for source in node.inputs]

    def _compute(self, node: Node, index: Index, operands: list[Value], guard: ir.Guard) -> Value:
        builder = self.builder
        if node in self.kept:
            return self._read_kept(node, index, guard)
        match node.kind:
            case Kind.BUFFER | Kind.SCALAR:
                argument = self.arguments[node]
                if isinstance(argument, ir.Register):
                    return Value(argument, builder)
                return self._load(argument, index[0], guard, exact=node in self.written)
            case Kind.CONSTANT:
                return builder.constant_bits(node.detail, node.dtype)
            case Kind.IOTA:
                return builder.index(ix.compose((node.detail,), node.shape, index)[0], node.dtype)
            case Kind.MAP if node.detail == "cast":
                return operands[0].cast(node.dtype)
            case Kind.MAP:
                return builder.apply(node.detail, *operands)
            case Kind.VIEW | Kind.COPY | Kind.RESHARD:
                return operands[0]
        raise AssertionError(f"{node} cannot be computed in place")

    def _load(self, buffer: ir.Buffer, offset: Expr, guard: ir.Guard, exact: bool) -> Value:
        """Unless `exact`, masked lanes may read any element, which keeps an edge vector whole."""
        inside = lane_free(unproven((offset, buffer.size - 1 - offset)))
        if not exact:
            guard = tuple(c for c in guard if ir.lanes_of(c) == 1) if inside else ()
        return self.builder.load(buffer, offset, guard + inside)

    def _read_kept(self, node: Node, index: Index, guard: ir.Guard) -> Value:
        kept = self.kept[node]
        owner, slots = kept.placement.locate(index)
        owner = {axis: as_expr(coordinate) for axis, coordinate in owner.items()}
        foreign = [axis for axis in owner if axis.extent > 1 and owner[axis] != axis.var.expr]
        if not all(map(kept.placement.mesh.within_cta, foreign)):
            raise HeldElsewhereError(node, Storage.GMEM)
        offset = kept.offset([as_expr(slot) for slot in slots], owner)
        if kept.buffer.storage is Storage.SMEM:
            return self._load(kept.buffer, offset, guard, exact=True)
        if foreign:
            raise HeldElsewhereError(node, Storage.SMEM)
        return self._load(kept.buffer, offset, (), exact=False)
