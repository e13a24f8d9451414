"""One attempt at a region: a step for each value that is stored, and a home for each memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf, prod
from typing import NamedTuple

from tilefoundry._jit.errors import LimitError
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import (
    IN_MEMORY,
    Kind,
    Node,
    Split,
    Store,
    enclosing,
    loaded_variable,
    memory_of,
    open_axes,
    originating,
    region_of,
    starts_empty,
)
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr, Index
from tilefoundry._jit.layouts.mesh import Mesh, MeshAxis
from tilefoundry._jit.layouts.placement import Factor, Factors, Placement, Point, Storage
from tilefoundry._jit.ops.reducers import REDUCERS
from tilefoundry._jit.placed.steps import Home, Reduce, Reserve, Step, Sweep, Write, bank_padding
from tilefoundry._jit.regions.placing import Spread, digits_of, in_digits, place, splits_of
from tilefoundry._jit.regions.survey import Survey, moves_data, storage_of
from tilefoundry._jit.regions.traffic import Access
from tilefoundry._jit.target import Target
from tilefoundry._jit.units.states import moved
from tilefoundry._jit.units.writers import never_repeats

MOST_PRIVATE_BYTES = 16 << 10  # of one value in one thread
_MOST_HELD_BY_CHOICE = 64  # elements in one thread
_BANK_BYTES = 128
_REACH = (Storage.RMEM, Storage.SMEM, Storage.GMEM)


@dataclass
class Needs:
    """What earlier attempts found out. It only grows."""

    held: set[Node] = field(default_factory=set)
    dropped: set[Node] = field(default_factory=set)  # not worth holding after all
    padded: set[Node] = field(default_factory=set)
    promoted: set[tuple[Node, Storage]] = field(default_factory=set)
    copies: set[tuple[Node, Storage]] = field(default_factory=set)
    swizzles: dict[Node, int] = field(default_factory=dict)
    preferred: dict[Node, list[Split]] = field(default_factory=dict)  # for registers
    # Nodes that the planner made for one of the graph's, which must be the same in each attempt.
    helpers: dict[tuple[Node, int], tuple[Node, ...]] = field(default_factory=dict)

    @property
    def count(self) -> int:
        found = self.held, self.dropped, self.padded, self.promoted, self.copies
        return sum(len(list(part)) for part in (*found, self.swizzles, self.preferred))

    def promote(self, memory: Node, storage: Storage) -> None:
        self.promoted.add((memory, storage))

    def copy(self, version: Node, storage: Storage) -> None:
        """Memory that is written in parts moves instead: a copy would read what is not there."""
        memory = memory_of(version)
        if starts_empty(memory):
            self.promote(memory, storage)
        else:
            self.copies.add((version, storage))


class Planned(NamedTuple):
    step: Step
    traffic: list[Access]
    reads: list[Node]  # versions on chip
    fetches: list[Node]  # those of them that another CTA may hold


class _Pull(NamedTuple):
    """How the values that a node is computed from would have it placed."""

    splits: Sequence[Split] = ()
    in_registers: Sequence[Expr] = ()  # coordinates that choose a register
    itemsize: int = 16  # the narrowest
    deadline: float = inf  # the serial of the first store over what it reads


class Stepper:
    def __init__(self, survey: Survey, launch: Mesh, needs: Needs, target: Target) -> None:
        self.survey, self.launch, self.needs, self.target = survey, launch, needs, target
        self.homes: dict[Node, Home] = {}
        self._stored: set[Node] = set()
        self._by_choice: set[Node] = set()
        self._pulls: dict[Node, _Pull] = {}
        self.fragments: set[Factors] = set()  # of accumulators, whose values are best left there

    def steps_of(self, node: Node) -> Iterator[Planned]:
        survey, needs = self.survey, self.needs
        if node.kind is Kind.LOOP or not node.size:
            return
        if node.kind is Kind.UPDATE:
            yield self._update(node)
        elif node.kind is Kind.REDUCE:
            yield from self._reduction(node)
        elif node.kind not in (Kind.CARRY, Kind.RESULT):
            is_late = any(u.serial > self._pull(node).deadline for u in survey.readers(node))
            if node in survey.held or node in needs.held or is_late:
                yield from self._hold(node, node)
            elif self._is_worth_holding(node):
                self._by_choice.add(node)
                yield from self._hold(node, node)
            if node in survey.exported and node not in self._stored:
                yield self._export(node, self._placement(node, self._for_global(node)))
        yield from self._copies(node)

    def _copies(self, node: Node) -> Iterator[Planned]:
        """For the units that cannot reach this version where it lies."""
        survey, needs = self.survey, self.needs
        if home := self.homes.get(memory_of(node)):
            if (node, Storage.SMEM) in needs.copies and home.storage is Storage.RMEM:
                write = Write(node, node, node.location, copy=Home(home.placement, Storage.SMEM))
                yield self._sweep(home.placement, write)
            if (node, Storage.GMEM) in needs.copies or node in survey.exported:
                self._pulls.pop(node, None)
                splits = splits_of(home.placement)
                yield self._export(node, self._placement(node, self._for_global(node), splits))

    def _is_worth_holding(self, node: Node) -> bool:
        if node not in self.survey.worth_holding or node in self.needs.dropped:
            return False
        return self._placement(node, self.launch.within_cta).held <= _MOST_HELD_BY_CHOICE

    def _export(self, node: Node, placement: Placement) -> Planned:
        return self._sweep(
            placement, Write(node, node, node.location, copy=Home(placement, Storage.GMEM))
        )

    def _is_stored(self, node: Node) -> bool:
        return node.kind in IN_MEMORY or node in self._stored or self.survey.is_given(node)

    def _pull(self, node: Node) -> _Pull:
        """Nodes that are not in the segment, such as views, are met through their users."""
        stack = [node]
        while stack:
            top = stack[-1]
            sources = () if self._is_stored(top) else top.inputs
            if missing := [source for source in sources if source not in self._pulls]:
                stack += missing
            elif stack.pop() not in self._pulls:
                self._pulls[top] = self._pulled(top, [self._pulls[source] for source in sources])
        return self._pulls[node]

    def _pulled(self, node: Node, pulls: list[_Pull]) -> _Pull:
        if self._is_stored(node):
            home, pull = (
                self.homes.get(memory_of(node)),
                _Pull(deadline=self.survey.overwritten[node]),
            )
            if home and home.storage is Storage.RMEM:
                return pull._replace(
                    splits=splits_of(home.placement), in_registers=ix.identity(node.shape)
                )
            return pull._replace(itemsize=node.dtype.itemsize if node.size > 1 else 16)
        if node.kind in (Kind.VIEW, Kind.GATHER):
            (splits, in_registers, *_), shape = pulls[0], node.inputs[0].shape
            pulls[0] = pulls[0]._replace(
                splits=moved(splits, shape, node.detail),
                in_registers=ix.compose(tuple(in_registers), shape, node.detail),
            )
        passed_on = () if moves_data(node) else pulls
        return _Pull(
            tuple(dict.fromkeys(split for pull in passed_on for split in pull.splits)),
            tuple(dict.fromkeys(expr for pull in passed_on for expr in pull.in_registers)),
            min((pull.itemsize for pull in pulls), default=16),
            min((pull.deadline for pull in pulls), default=inf),
        )

    def _placement(
        self,
        node: Node,
        admits: Callable[[MeshAxis], bool],
        first: Iterable[Split] = (),
        operands: Sequence[Node] = (),
    ) -> Placement:
        """Of the points at which `operands` are computed for `node`, or else `node` itself.

        After the `first` splits come the author's, and then those of the registers that it reads.
        Apart from the first, only axes that `admits` take part.
        """
        pulls, shape = [self._pull(x) for x in operands or [node]], (operands or [node])[0].shape
        asked = in_digits(self.launch, node.origin.splits)
        pulled = (split for pull in pulls for split in pull.splits)
        follows = [*asked, *sorted(pulled, key=lambda split: split.factors not in self.fragments)]
        fixed = ix.variables(expr for pull in pulls for expr in pull.in_registers)
        summed = node.detail.axes if node.kind is Kind.REDUCE and operands else ()
        axes = [axis for axis, var in enumerate(ix.axis_vars(shape)) if var not in fixed]
        axes.sort(key=lambda axis: (axis != len(shape) - 1, axis in summed, -axis))
        itemsize = min(node.dtype.itemsize, *(pull.itemsize for pull in pulls))
        spread = Spread(admits, axes, min(8, self.target.vector_bytes // itemsize))
        return place(self.launch, shape, [*first, *follows], spread)

    def _for_global(self, node: Node) -> Callable[[MeshAxis], bool]:
        """In a loop, CTAs that shared a store would soon have to wait for each other."""
        in_loop = any(scope.trips and region_of(scope) for scope in enclosing(node.scope))
        return self.launch.within_cta if in_loop else lambda _: True

    def _storage(self, node: Node) -> Storage:
        asked, least = storage_of(node), [s for s in _REACH if (node, s) in self.needs.promoted]
        versions = self.survey.versions.get(node, [])
        updates = [version for version in versions if version.kind is Kind.UPDATE]
        is_exported = not self.survey.exported.isdisjoint([node, *versions])
        if is_exported and starts_empty(node):
            least.append(Storage.GMEM)
        if asked is None:
            own = {split.axis for split in node.origin.splits}
            others = digits_of(
                self.launch, {s.axis for u in updates for s in u.origin.splits} - own
            )
            least += (Storage.SMEM if self.launch.within_cta(a) else Storage.GMEM for a in others)
            is_carried = any(version.kind is Kind.CARRY for version in versions)
            in_parts = any(update.inputs[1].size < node.size for update in updates)
            if is_exported and versions and (in_parts or not is_carried):
                least.append(Storage.GMEM)
        return max([asked or Storage.RMEM, *least], key=_REACH.index)

    def _hold(self, node: Node, value: Node) -> Iterator[Planned]:
        launch, storage, operands = self.launch, self._storage(node), [value] * (value is not node)
        named = (
            digits_of(launch, open_axes(node.scope))
            if storage_of(node) is storage is Storage.RMEM
            else ()
        )

        def is_idle(axis: MeshAxis) -> bool:
            return launch.within_cta(axis) and not any(map(axis.overlaps, named))

        admits = self._for_global(node) if storage is Storage.GMEM else is_idle
        preferred = self.needs.preferred.get(node, []) if storage is Storage.RMEM else []
        first = [*in_digits(launch, node.origin.splits), *preferred] if preferred else []
        placement = self._placement(node, (lambda _: False) if first else admits, first, operands)
        if storage is Storage.RMEM and self._fits_registers(node, placement):
            self.homes[node] = Home(placement, storage)
        elif storage is Storage.SMEM:
            asked = in_digits(launch, node.origin.splits)
            ctas = [split for split in splits_of(placement) if not launch.within_cta(split.axis)]
            home = place(launch, node.shape, [*asked, *ctas])
            swizzle = self.needs.swizzles.get(node, 0)
            padding = bank_padding(node) * (node in self.needs.padded and not swizzle)
            self.homes[node] = Home(home, storage, padding, swizzle)
        if not starts_empty(node):
            yield self._sweep(placement, Write(node, value, node.location))
        elif node in self.homes:
            yield Planned(Reserve(node), [], [], [])
        self._note_stored(node)

    def _note_stored(self, node: Node) -> None:
        self._stored.add(node)
        self._pulls.pop(node, None)

    @staticmethod
    def _fits_registers(node: Node, placement: Placement) -> bool:
        nbytes = placement.held * node.dtype.itemsize
        if nbytes > MOST_PRIVATE_BYTES and storage_of(node):
            raise LimitError(
                f"a thread would hold {nbytes} bytes of this value; "
                f"the limit is {MOST_PRIVATE_BYTES}",
                "Split it over more units, or loop over tiles of it.",
                node.location,
            )
        return nbytes <= MOST_PRIVATE_BYTES

    def _update(self, node: Node) -> Planned:
        launch, (_, value, *loaded) = self.launch, node.inputs
        write = Write(node, value, node.location, node.detail, next(iter(loaded), None))
        if (home := self.homes.get(memory_of(node))) is None:
            placement = self._placement(node, self._for_global(node), operands=write.operands)
            return self._sweep(placement, write)
        # Every unit that holds an element must store it.
        holders = moved(splits_of(home.placement), node.shape, write.destination)
        placement = place(launch, value.shape, holders)
        if value.shape == node.shape and write.destination == ix.identity(node.shape):
            placement, memory = home.placement, memory_of(node)
            strong = [s for s in self._pull(value).splits if s.factors in self.fragments]
            if strong and not moves_data(memory):
                self.needs.preferred.setdefault(memory, strong)
        if home.storage is Storage.SMEM:
            ctas = [split for split in holders if not launch.within_cta(split.axis)]
            placement = self._placement(node, launch.within_cta, ctas, write.operands)
        return self._sweep(placement, write)

    def _reduction(self, node: Node) -> Iterator[Planned]:
        axes, launch = node.detail.axes, self.launch
        operand = node.inputs[0]
        # Its splits are those of its operand, in the operand's coordinates.
        placement = self._placement(node, launch.within_cta, operands=node.inputs)
        ctas = tuple(axis for axis in placement.splitting(axes) if not launch.within_cta(axis))
        if not ctas:
            result = placement.collapsed(axes)
            if (node, Storage.GMEM) not in self.needs.promoted and self._fits_registers(
                node, result
            ):
                self.homes[node] = Home(result, Storage.RMEM)
            yield self._reduce(node, placement)
            return
        # Each CTA reduces its share into global memory, and all of them then reduce the shares.
        count = prod(axis.extent for axis in ctas)
        if (node, count) not in self.needs.helpers:
            self.needs.helpers[node, count] = _in_shares(node, count)
        *shares, total = self.needs.helpers[node, count]
        factors = ((Factor(count, ctas),), *placement.factors)
        for share in shares:
            yield self._reduce(share, Placement(placement.mesh, (count, *operand.shape), factors))
        yield from self._reduction(total)
        yield from self._copies(total)
        yield from self._hold(node, total)

    def _reduce(self, node: Node, placement: Placement) -> Planned:
        planned = Planned(Reduce(node, placement), [], [], [])
        self._note_reads(planned, node.inputs, placement.point(), once=False)
        if node not in self.homes:
            own = placement.collapsed(node.detail.axes).point()
            planned.traffic.append(Access(node, own.index, own, True, Store(ix.ZERO), True))
        self._note_stored(node)
        return planned

    def _sweep(self, placement: Placement, write: Write) -> Planned:
        planned, point = Planned(Sweep(placement, (write,)), [], [], []), placement.point()
        memory = memory_of(write.memory)
        home = write.copy or self.homes.get(memory)
        is_global = home is None or home.storage is Storage.GMEM
        index = ix.compose(write.destination, placement.shape, point.index)
        address = ix.address(index, write.memory.shape)
        # A unit that a loaded condition masks still reads, perhaps where another one stores.
        is_alone = not write.loaded or never_repeats(write.address, ix.axis_vars(placement.shape))
        for operand in write.operands:
            for version, at in self._note_reads(planned, [operand], point, is_global):
                read = ix.address(at, version.shape)
                apart = read.hi < address.lo or read.lo > address.hi
                in_place = is_alone and read == address and loaded_variable([read]) is None
                if write.store and memory_of(version) is memory and not (apart or in_place):
                    self.needs.held.add(operand.inputs[0] if operand.kind is Kind.VIEW else operand)
        if is_global:
            is_plain = not (write.loaded or (write.store and write.store.guard))
            store = write.store or Store(address)
            planned.traffic.append(Access(write.memory, index, point, True, store, is_plain))
        elif home:
            self._note_crossing(memory, home, index, point)
            used = placement.splitting(range(len(placement.shape)))
            absent = [a for a in home.placement.replicas if any(map(a.overlaps, used))]
            storage = self._reaching([*home.placement.find(index, point)[0], *absent])
            if _REACH.index(storage) > _REACH.index(home.storage):
                self.needs.promote(memory, storage)
        return planned

    def _reaching(self, foreign: Iterable[MeshAxis]) -> Storage:
        """The least storage in which units reach each other along these axes."""
        needed = (Storage.SMEM if self.launch.within_cta(a) else Storage.GMEM for a in foreign)
        return max(needed, key=_REACH.index, default=Storage.RMEM)

    def _note_reads(
        self, planned: Planned, nodes: Iterable[Node], point: Point, once: bool
    ) -> list[tuple[Node, Index]]:
        found = self._loads([(node, point.index) for node in nodes])
        for version, index in found:
            if (home := self.homes.get(memory_of(version))) is None:
                planned.traffic.append(Access(version, index, point, once))
                continue
            self._note_crossing(version, home, index, point)
            storage = self._reaching(home.placement.find(index, point)[0])
            (planned.fetches if storage is Storage.GMEM else planned.reads).append(version)
            if storage is Storage.GMEM and version in self._by_choice:
                self.needs.dropped.add(version)
            elif storage is Storage.SMEM and home.storage is Storage.RMEM:
                self.needs.copy(version, storage)
        return found

    def _loads(self, stack: list[tuple[Node, Index]]) -> list[tuple[Node, Index]]:
        """What computing these elements reads from memory."""
        seen, found = set(stack), []
        while stack:
            node, at = stack.pop()
            if self._is_stored(node):
                found.append((node, at))
                continue
            operands = node.operands(at)
            if node.kind is Kind.GATHER:
                operands.append((node.inputs[0], ix.compose(node.detail, node.shape, at)))
            stack += (
                fresh := [operand for operand in dict.fromkeys(operands) if operand not in seen]
            )
            seen.update(fresh)
        return found

    def _note_crossing(self, version: Node, home: Home, index: Index, point: Point) -> None:
        """Adjacent threads in different rows of a common tile would meet in one bank."""
        memory, placement = memory_of(version), home.placement
        threads = filter(self.launch.within_cta, placement.splitting(range(len(index))))
        if home.storage is not Storage.SMEM or len(index) < 2 or any(threads):
            return
        fastest = point.placement.mesh.axes[-1].var
        row = placement.slots[-1] * memory.dtype.itemsize
        is_small = 4 * placement.held * memory.dtype.itemsize <= self.target.shared_bytes
        crosses = fastest in ix.variables(index[:-1]) and fastest not in index[-1].variables
        if crosses and is_small and row % _BANK_BYTES == 0:
            self.needs.padded.add(memory)


def _in_shares(reduction: Node, count: int) -> tuple[Node, ...]:
    """Reductions with a leading axis for `count` CTAs, and then the one that combines them."""
    (name, axes), shape = reduction.detail, reduction.inputs[0].shape
    with originating(reduction.origin._replace(splits=())):
        operands = [build.broadcast(x, (count, *shape)) for x in reduction.inputs]
        moved_axes = [axis + 1 for axis in axes]
        shares = [build.reduce(name, moved_axes, *operands)]
        if REDUCERS[name].by_position:
            shares.insert(0, build.reduce(name.removeprefix("arg"), moved_axes, operands[0]))
        wide = tuple(count if axis == axes[0] else n for axis, n in enumerate(reduction.shape))
        at = ix.identity(wide)
        index = (at[axes[0]], *(ix.ZERO if axis == axes[0] else i for axis, i in enumerate(at)))
        views = [build.view(share, wide, index) for share in shares]
    kept = [
        s
        for s in reduction.origin.splits
        if s.owner.variables <= set(ix.axis_vars(reduction.shape))
    ]
    with originating(reduction.origin._replace(splits=tuple(kept))):
        return (*shares, build.reduce(name, axes[:1], *views))
