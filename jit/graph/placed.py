"""One kernel's graph, with a placement for each step and a home for each value that is kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tilefoundry._jit.errors import Location
from tilefoundry._jit.graph.node import Kind, Node, Parameter, Store, listing, memory_of
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Guard, Index, Var
from tilefoundry._jit.layouts.mesh import Mesh
from tilefoundry._jit.layouts.placement import Placement, Storage


@dataclass
class Arguments:
    """A kernel's own parameters, by the node of the whole graph whose memory or value each is."""

    by_source: dict[Node, Node] = field(default_factory=dict)
    _own: set[Node] = field(default_factory=set)

    def of(self, node: Node) -> Node:
        source = memory_of(node)
        if source not in self.by_source and source not in self._own:
            skew = source.detail.skew if source.kind is Kind.BUFFER else 0
            detail = Parameter(len(self.by_source), skew)
            kind, shape = (
                (Kind.SCALAR, ()) if source.kind is Kind.SCALAR else (Kind.BUFFER, (source.size,))
            )
            self.by_source[source] = Node(kind, (), shape, source.dtype, detail)
            self._own.add(self.by_source[source])
        return self.by_source.get(source, source)


class Home(NamedTuple):
    """Where a memory lies. In shared memory each row has `padding` further elements."""

    placement: Placement
    storage: Storage
    padding: int = 0


def bank_padding(tile: Node) -> int:
    """A tile that is read across its rows gets a word more in each, to spread over the banks."""
    return max(1, 4 // tile.dtype.itemsize)


class Write(NamedTuple):
    """Stores `value` into `memory`: all of it, unless there is a `store`.

    With a `copy`, it goes to a second home instead, where other units can read that version.
    """

    memory: Node
    value: Node
    location: Location | None
    store: Store | None = None
    loaded: Node | None = None
    copy: Home | None = None

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.value, self.loaded) if self.loaded else (self.value,)

    @property
    def address(self) -> ix.Expr:
        return self.store.address if self.store else ix.address(self.destination, self.value.shape)

    @property
    def destination(self) -> Index:
        """Where in `memory` each element of `value` goes."""
        if self.store is None:
            return ix.identity(self.value.shape)
        return tuple(map(ix.as_expr, ix.unravel(self.store.address, self.memory.shape)))


class Sweep(NamedTuple):
    """One loop nest. It computes every value of a point before it stores any."""

    placement: Placement
    writes: tuple[Write, ...]


class Reduce(NamedTuple):
    """`placement` is that of the operands. Each CTA reduces what it holds."""

    node: Node
    placement: Placement


class Reserve(NamedTuple):
    """Memory whose life starts before its first store."""

    memory: Node


class Repeat(NamedTuple):
    """A CTA stops at the first trip that fails `guard`. `staged` copies run `stages` - 1 ahead."""

    trips: Var
    guard: Guard
    steps: tuple[Step, ...]
    staged: tuple[Sweep, ...] = ()
    stages: int = 1


Step: TypeAlias = Sweep | Reduce | Reserve | Repeat


def flattened(steps: Sequence[Step]) -> Iterator[Sweep | Reduce | Reserve]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from flattened(step.staged + step.steps)
        else:
            yield step


@dataclass(frozen=True)
class Placed:
    """Memory without a home is global. `is_stored` holds for what earlier kernels put there."""

    schedule: str
    mesh: Mesh
    arguments: Arguments
    steps: tuple[Step, ...]
    homes: dict[Node, Home]
    is_stored: Callable[[Node], bool] = lambda node: False
    fills: tuple[Node, ...] = ()  # memory that is global and wholly written
    asked: frozenset[Node] = frozenset()  # memory whose storage the author chose
    by_hand: bool = False  # fusion has not already ruled out races in global memory

    @property
    def written(self) -> set[Node]:
        """The memories that it stores to in global memory."""
        found = set()
        for step in flattened(self.steps):
            if isinstance(step, Sweep):
                found |= {memory_of(w.memory) for w in step.writes if self.home_of(w) is None}
            elif isinstance(step, Reduce) and step.node not in self.homes:
                found.add(step.node)
        return found

    def home_of(self, write: Write) -> Home | None:
        home = write.copy or self.homes.get(memory_of(write.memory))
        return home if home and home.storage is not Storage.GMEM else None

    @property
    def placements(self) -> list[Placement]:
        steps = (step for step in flattened(self.steps) if not isinstance(step, Reserve))
        placements = [step.placement for step in steps]
        return list(dict.fromkeys(placements + [home.placement for home in self.homes.values()]))

    def __str__(self) -> str:
        lines, values = [f"{self.schedule} on {self.mesh}"], []
        for step in flattened(self.steps):
            if isinstance(step, Sweep):
                values += [write.value for write in step.writes]
                homes = map(self.home_of, step.writes)
                targets = ", ".join(home.storage.value if home else "gmem" for home in homes)
                lines.append(f"sweep {step.placement} into {targets}")
            elif isinstance(step, Reduce):
                lines.append(f"reduce {step.placement} over {step.node.detail.axes}")
        return "\n".join([*lines, listing(values)])
