"""A matrix product, atom by atom."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

from tilefoundry._jit.graph.node import Node, memory_of, ordered
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.fragments import operand_placements
from tilefoundry._jit.layouts.index import Expr, as_expr
from tilefoundry._jit.layouts.mesh import WARPGROUP, MeshAxis
from tilefoundry._jit.layouts.placement import Placement, Point, Storage, locate
from tilefoundry._jit.lowering.values import Values
from tilefoundry._jit.ops.value import Value
from tilefoundry._jit.placed.steps import Multiply
from tilefoundry._jit.placed.windows import source_of

Operand = ir.Matrix | tuple[ir.Register, ...]
_ALONG = ix.counter("along_k", 2)


def lower_product(values: Values, step: Multiply, meanwhile: Callable[[], None]) -> None:
    builder, lowering = values.builder, _Product(values, step)
    batch = [factor.block for factors in lowering.result.factors[:-2] for factor in factors]
    builder.location, matrices = step.location, list(product(*map(range, batch)))
    with builder.phase():
        if step.mma.atom.threads < WARPGROUP:
            for leading in matrices:
                lowering.in_loops(leading)
            meanwhile()
            return
        atoms = [atom for leading in matrices for atom in lowering.written_out(leading)]
        with builder.block(ir.Batch(lowering.kept.buffer, [*atoms, ir.Commit("wgmma")])):
            meanwhile()


class _Product:
    """A tile is what all the atoms multiply at once. `at` counts tiles along m, n and k."""

    def __init__(self, values: Values, step: Multiply) -> None:
        self.values, self.builder, self.step, self.mma = values, values.builder, step, step.mma
        self.kept = values.kept[step.result]
        self.result, left = self.kept.home.placement, step.terms[0][0].shape
        self.placements = dict(
            zip("ab", operand_placements(self.mma, self.result, left), strict=True)
        )
        extents = (*self.result.shape[-2:], left[-1])
        self.tiles = [n // tile for n, tile in zip(extents, self.mma.shape, strict=True)]

    def written_out(self, leading: Sequence[int]) -> Iterator[ir.Mma]:
        for position, (a, b) in enumerate(self.step.terms):
            for k, m, n in product(*(range(self.tiles[axis]) for axis in (2, 0, 1))):
                adds = self.step.adds or position + k > 0
                yield self._atom(a, b, leading, [*map(as_expr, (m, n, k))], adds)

    def in_loops(self, leading: Sequence[int]) -> None:
        builder, (rows, columns, depth), buffer = self.builder, self.tiles, self.kept.buffer
        if not self.step.adds and not any(leading):
            with builder.loop(0, buffer.size, buffer.size) as slot:
                builder.store(buffer, slot, builder.constant(0, buffer.dtype))
        in_registers = any(self._is_in_registers(x) for term in self.step.terms for x in term)
        for a, b in self.step.terms:
            with (
                builder.loop(0, depth, depth if in_registers else 8) as k,
                builder.loop(0, rows, rows) as m,
                builder.loop(0, columns, columns) as n,
            ):
                atom = self._atom(a, b, leading, [m, n, k], adds=True)
                if self.mma.atom.threads > 1:
                    builder.body.append(atom)
                    continue
                assert isinstance(atom.a, tuple) and isinstance(atom.b, tuple)
                x, y = (
                    Value(operand[0], builder).cast(buffer.dtype) for operand in (atom.a, atom.b)
                )
                total = builder.load(buffer, atom.offset)
                builder.store(
                    buffer, atom.offset, x.fma(y, total) if x.dtype.kind == "f" else x * y + total
                )

    def _is_in_registers(self, node: Node) -> bool:
        stored = filter(self.values.is_stored, ordered([node], self.values.is_stored))
        homes = (self.values.kept.get(memory_of(source)) for source in stored)
        return any(kept and kept.home.storage is Storage.RMEM for kept in homes)

    def _atom(self, a: Node, b: Node, leading: Sequence[int], at: list[Expr], adds: bool) -> ir.Mma:
        atom, (m, n, k) = (
            self.mma.atom,
            (i * size for i, size in zip(at, self.mma.shape, strict=True)),
        )
        offsets = [
            self.kept.offset({}, self._point(self.result, leading, m + row, n + column).slots)
            for row, column in self._positions("c")
        ]
        slots = tuple((offset - offsets[0]).const for offset in offsets)
        left, right = self._operand("a", a, leading, m, k), self._operand("b", b, leading, n, k)
        return ir.Mma(
            atom, left, right, self.kept.buffer, offsets[0], slots, adds, self.step.location
        )

    def _positions(self, operand: str) -> list[tuple[int, int]]:
        """Of the first thread's values in an atom, in register order."""
        atom = self.mma.atom
        offsets = getattr(atom, operand).layout_tv.modes[1].offsets().ravel("F").tolist()
        return [divmod(offset, atom.shape[operand == "b"])[::-1] for offset in offsets]

    @staticmethod
    def _point(placement: Placement, leading: Sequence[int], row: Expr, column: Expr) -> Point:
        """The running thread's element in the slots where the first thread has this one."""
        own = [*locate(placement.factors[-2], row)[1], *locate(placement.factors[-1], column)[1]]
        outer = leading[len(leading) + len(own) - len(placement.slots) :]
        return placement.point([*map(as_expr, (*outer, *own))])

    def _operand(
        self, name: str, node: Node, leading: Sequence[int], row: Expr, k: Expr
    ) -> Operand:
        placement, order = self.placements[name], -1 if name == "b" else 1
        operand = getattr(self.mma.atom, name)
        if operand.storage is Storage.SMEM:
            return self._matrix(
                name, node, self._point(placement, leading, ix.ZERO, ix.ZERO), row, k
            )
        lanes, registers = operand.values // operand.registers, []
        for down, along in self._positions(name)[::lanes]:
            at = (row + down, k + along + ir.lane_var(lanes).expr)
            value = self.values.at(node, self._point(placement, leading, *at[::order]))
            registers.append(
                (value if value.lanes == lanes else self.builder.variable(value, lanes)).register
            )
        return tuple(registers)

    def _matrix(self, name: str, node: Node, point: Point, row: Expr, k: Expr) -> ir.Matrix:
        mma, is_b = self.mma, name == "b"
        counts = [
            MeshAxis(n, stride)
            for n, stride in zip(mma.counts, mma.thread_layout.strides[1:], strict=True)
        ]
        own = [axis.var.expr * size for axis, size in zip(counts, mma.atom.shape, strict=True)]
        self.values.uniform.update(counts)
        corner = (row + own[is_b], k + own[2] + _ALONG.expr)[:: -1 if is_b else 1]
        source = source_of(node, (*point.index[:-2], *corner), self.values.is_stored)
        assert source
        kept, index = self.values.kept[memory_of(source[0])], source[1]
        offset = kept.offset(*kept.home.placement.find(ix.substituted(index, {_ALONG: 0}), point))
        return ir.Matrix(kept.buffer, offset, kept.panel, _ALONG not in index[-1].variables)
