"""The steps of `tf.mma`."""

from collections.abc import Generator, Iterator
from math import gcd

from tilefoundry._jit.dtypes import widened
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Kind, Node, memory_of, originating
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.fragments import fragments, operand_placements
from tilefoundry._jit.layouts.mesh import WARPGROUP, MeshAxis, UnplaceableError
from tilefoundry._jit.layouts.placement import Placement, Storage, across
from tilefoundry._jit.layouts.tiled_mma import TiledMma
from tilefoundry._jit.placed.steps import Home, Multiply, Write
from tilefoundry._jit.placed.windows import source_of, swizzle_for
from tilefoundry._jit.products.operands import swapped
from tilefoundry._jit.regions.placing import in_digits, place
from tilefoundry._jit.regions.steps import Planned, Stepper


class ProductStepper(Stepper):
    def steps_of(self, node: Node) -> Iterator[Planned]:
        if node.kind is Kind.DOT and self._accumulator(node) is None:
            yield from self._product(node, node, None)
        elif (
            node.inputs
            and node.inputs[-1].kind is Kind.DOT
            and self._accumulator(node.inputs[-1]) is node
        ):
            yield from self._product(node, node.inputs[-1], node.inputs[0])
        elif node.kind is not Kind.DOT:
            yield from super().steps_of(node)

    def _accumulator(self, dot: Node) -> Node | None:
        """The sum that alone uses `dot`, straight after it, and so can take it in place."""
        user, *others = self.survey.users[dot] or [dot]
        is_alone = not others and dot not in self.survey.exported and not self.survey.is_given(dot)
        is_sum = (user.kind, user.detail) == (Kind.MAP, "add") and user.inputs[1] is dot
        is_next = (user.scope, user.location) == (dot.scope, dot.location)
        return user if is_alone and is_sum and is_next and dot.detail.counts[2] == 1 else None

    def _product(self, node: Node, dot: Node, addend: Node | None) -> Iterator[Planned]:
        mma, launch, atom = dot.detail, self.launch, dot.detail.atom
        if self.target.capability < atom.min_capability or atom.only_target not in (
            None,
            self.target.name,
        ):
            raise UnplaceableError(f"{self.target.name} does not have the atom {atom}")
        leading = place(launch, dot.shape, in_digits(launch, dot.origin.splits)).factors[:-2]
        result, sharers = node, MeshAxis(mma.counts[2], mma.thread_layout.strides[3])
        if sharers.extent > 1:  # C is Partial over the K threads, until it is reduced
            if (dot, 0) not in self.needs.helpers:
                self.needs.helpers[dot, 0] = _in_parts(dot, sharers.extent)
            result, leading = self.needs.helpers[dot, 0][0], ((across(sharers),), *leading)
        placement = fragments(launch, mma, "c", result.shape, leading)
        self.homes[result] = Home(placement, Storage.RMEM)
        self.fragments.update(placement.factors[-2:])
        planned, operands = Planned(Multiply(result, (), mma, False, None), [], [], []), []
        for side, held in enumerate(operand_placements(mma, placement, dot.inputs[0].shape)):
            operand = dot.inputs[side]
            # A swizzle also keeps the rows that a warp reads together in different banks.
            is_described = atom.threads > 1 and self._is_described(operand, held, mma, side)
            if (atom.a, atom.b)[side].storage is Storage.SMEM and not is_described:
                operand = yield from self._tile_of(dot, side)
            self._note_reads(planned, [operand], held.point(), once=False)
            operands.append(operand)
        if addend:
            yield self._sweep(placement, Write(result, addend, node.location))
        terms = ((operands[0], operands[1]),)
        yield planned._replace(step=Multiply(result, terms, mma, bool(addend), dot.location))
        self._note_stored(result)
        if result is not node:
            _, total, value = self.needs.helpers[dot, 0]
            yield from self._reduction(total)
            yield from self._copies(total)
            yield from self._hold(node, value)
        yield from self._copies(node)

    def _is_described(self, operand: Node, held: Placement, mma: TiledMma, side: int) -> bool:
        """Whether the tensor cores can read it where it lies, once that tile is swizzled."""
        row, k = (
            ix.counter("row", operand.shape[-2 + side]),
            ix.counter("k", operand.shape[-1 - side]),
        )
        at = (*held.point().index[:-2], *(row.expr, k.expr)[:: -1 if side else 1])
        source = source_of(operand, at, self._is_stored)
        home = source and self.homes.get(memory_of(source[0]))
        if not source or not home or home.storage is not Storage.SMEM or len(source[1]) < 2:
            return False
        (*outer, down, along), size = source[1], operand.dtype.itemsize
        slow, fast = (k, row) if row in along.variables else (row, k)
        width = swizzle_for(
            source[0].shape[-1]
            if fast is k
            else gcd(source[0].shape[-1], mma.atom.shape[side] * (mma.atom.threads == WARPGROUP)),
            size,
        )
        if (
            not width
            or (fast is row and size != 2)
            or home.placement.factors[-2:]
            != place(self.launch, home.placement.shape, ()).factors[-2:]
        ):
            return False
        first_row, first_column = down - slow.expr, along - fast.expr
        unit = mma.atom.shape[2] if fast is k else width // size
        is_plain = {row, k}.isdisjoint(ix.variables((*outer, first_row, first_column)))
        is_aligned = (
            first_row % 8 == 0 and first_column % unit == 0 and source[0].shape[-2] % 8 == 0
        )
        return (
            is_plain
            and is_aligned
            and self.needs.swizzles.setdefault(memory_of(source[0]), width) == width
        )

    def _tile_of(self, dot: Node, side: int) -> Generator[Planned, None, Node]:
        """A copy of an operand in shared memory, with k along its rows."""
        if (dot, side + 1) not in self.needs.helpers:
            with originating(dot.origin):
                tile = build.copy(swapped(dot.inputs[1]) if side else dot.inputs[0])
            self.needs.helpers[dot, side + 1] = (tile,)
            self.needs.swizzles[tile] = swizzle_for(tile.shape[-1], tile.dtype.itemsize)
            self.needs.promote(tile, Storage.SMEM)
        (tile,) = self.needs.helpers[dot, side + 1]
        if self._storage(tile) is not Storage.SMEM:
            raise UnplaceableError("an operand of tf.mma cannot be brought into shared memory")
        yield from self._hold(tile, tile)
        return swapped(tile) if side else tile


def _in_parts(dot: Node, count: int) -> tuple[Node, ...]:
    """The shares of `count` threads, their sum, and that in the shape of `dot`."""
    with originating(dot.origin._replace(splits=())):
        parts = Node(Kind.EMPTY, (), (count, *dot.shape), dot.dtype)
        total = build.reduce("sum", [0], build.cast(parts, widened(dot.dtype)))
        return parts, total, build.cast(build.reshape(total, dot.shape), dot.dtype)
