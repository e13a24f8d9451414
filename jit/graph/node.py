"""The one node type, and graphs of it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tilefoundry._jit.dtypes import SHORT_NAME, DType, Shape
from tilefoundry._jit.errors import Location
from tilefoundry._jit.layouts.index import Var
from tilefoundry._jit.layouts.mesh import Mesh
from tilefoundry._jit.layouts.placement import Placement, Storage


class Kind(enum.Enum):
    """Each kind's `detail` is named beside it."""

    BUFFER = "buffer"  # flat memory from the caller: Parameter
    SCALAR = "scalar"  # a 64-bit number from the caller: Parameter
    CONSTANT = "constant"  # a scalar: its bytes
    EMPTY = "empty"  # fresh memory
    IOTA = "iota"  # a function of the coordinates: Expr
    MAP = "map"  # elementwise over inputs of one shape: a name in the op table, or "cast"
    VIEW = "view"  # the input at other coordinates: Index. Out of range, the value is arbitrary
    COPY = "copy"  # the same values in memory of their own
    REDUCE = "reduce"  # keeps the reduced axes, with extent 1: Reduction
    DOT = "dot"  # (..., m, k) by (..., k, n), with equal batch shapes
    UPDATE = "update"  # the first input, with the second stored into it: the flat address, an Expr
    RESHARD = "reshard"  # the same values on other units: Reshard


class Parameter(NamedTuple):
    position: int
    skew: int = 0  # elements past a 16-byte boundary


class Reduction(NamedTuple):
    reducer: str
    axes: tuple[int, ...]


class Reshard(NamedTuple):
    """Without a storage the value is not kept: its consumer computes it in this placement."""

    placement: Placement
    storage: Storage | None


@dataclass(frozen=True, eq=False)
class Scope:
    """The inside of one `with` block over a mesh, or of one loop."""

    parent: Scope | None
    mesh: Mesh | None = None
    trips: Var | None = None


class Origin(NamedTuple):
    location: Location | None = None
    scope: Scope | None = None


_origin = ContextVar("origin", default=Origin())  # noqa: B039
current_origin = _origin.get
_serials = count()


@contextmanager
def originating(origin: Origin) -> Iterator[None]:
    """Nodes built in this block come from `origin`."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """`serial` gives program order, which is also a topological order."""

    kind: Kind
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: DType
    detail: Any = None
    origin: Origin = field(default_factory=_origin.get)
    serial: int = field(default_factory=_serials.__next__)

    @property
    def location(self) -> Location | None:
        return self.origin.location

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def value(self) -> Any:
        """A constant's value."""
        return np.frombuffer(self.detail, self.dtype)[0]

    def with_inputs(self, inputs: tuple[Node, ...]) -> Node:
        return Node(self.kind, inputs, self.shape, self.dtype, self.detail, self.origin)

    def __repr__(self) -> str:
        detail = self.value if self.kind is Kind.CONSTANT else self.detail
        text = (
            "" if detail is None else f" {tuple(detail) if isinstance(detail, tuple) else detail}"
        )
        return f"{SHORT_NAME[self.dtype]}{list(self.shape)} {self.kind.value}{text}"


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """`roots` and all that they need, in program order. Does not look behind a `stop` node."""
    stack = list(roots)
    seen = set(stack)
    while stack:
        node = stack.pop()
        if stop is None or not stop(node):
            fresh = [source for source in node.inputs if source not in seen]
            seen.update(fresh)
            stack += fresh
    return sorted(seen, key=lambda node: node.serial)


def memory_of(node: Node) -> Node:
    """The node whose memory a chain of updates writes."""
    while node.kind is Kind.UPDATE:
        node = node.inputs[0]
    return node


def listing(roots: Iterable[Node]) -> str:
    roots = list(roots)
    names = {node: f"%{number}" for number, node in enumerate(ordered(roots))}
    lines = [
        f"{name} = {node} {' '.join(names[source] for source in node.inputs)}".rstrip()
        for node, name in names.items()
    ]
    return "\n".join([*lines, "return " + " ".join(names[root] for root in roots)])


@dataclass(frozen=True)
class Graph:
    """Runs as `run(*parameters, *results)`, with an address for each buffer and each result.

    `results` fill fresh row-major memory. `writes` are the last updates of buffer parameters.
    """

    name: str
    parameters: tuple[Node, ...]
    results: tuple[Node, ...]
    writes: tuple[Node, ...]

    @property
    def roots(self) -> tuple[Node, ...]:
        return self.results + self.writes

    def rewritten(self, rule: Callable[[Node, tuple[Node, ...]], Node]) -> Graph:
        """Builds each node anew, in order, as `rule(node, its new inputs)`."""
        new: dict[Node, Node] = {parameter: parameter for parameter in self.parameters}
        for node in ordered(self.roots):
            if node not in new:
                with originating(node.origin):
                    new[node] = rule(node, tuple(new[source] for source in node.inputs))
        results, writes = (tuple(new[n] for n in nodes) for nodes in (self.results, self.writes))
        return Graph(self.name, self.parameters, results, writes)

    def fingerprint(self) -> Hashable:
        """Equal for graphs that are the same program."""
        nodes = ordered((*self.parameters, *self.roots))
        numbers: dict[object, int] = {node: number for number, node in enumerate(nodes)}

        def describe(scope: Scope | None) -> Hashable:
            if scope is None:
                return None
            number = numbers.setdefault(scope, len(numbers))
            return number, scope.mesh, scope.trips, describe(scope.parent)

        described = tuple(
            (
                *(n.kind, n.shape, n.dtype, n.detail, n.location, describe(n.origin.scope)),
                *(numbers[source] for source in n.inputs),
            )
            for n in nodes
        )
        ends = (self.parameters, self.results, self.writes)
        return self.name, described, *(tuple(numbers[node] for node in end) for end in ends)

    def __str__(self) -> str:
        return listing(self.roots)
