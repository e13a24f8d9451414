"""One kernel's graph, in which every store and reduction has a placement."""

from dataclasses import dataclass, field

from tilefoundry._jit.graph.node import Kind, Node, Parameter, listing, memory_of
from tilefoundry._jit.layouts.mesh import Mesh


@dataclass
class Arguments:
    """A kernel's own parameters, by the node of the whole graph whose memory or value each is."""

    by_source: dict[Node, Node] = field(default_factory=dict)

    def of(self, node: Node) -> Node:
        source = memory_of(node)
        if source not in self.by_source:
            skew = source.detail.skew if source.kind is Kind.BUFFER else 0
            detail = Parameter(len(self.by_source), skew)
            kind, shape = (
                (Kind.SCALAR, ()) if source.kind is Kind.SCALAR else (Kind.BUFFER, (source.size,))
            )
            self.by_source[source] = Node(kind, (), shape, source.dtype, detail)
        return self.by_source[source]


@dataclass(frozen=True)
class Placed:
    """Each of `stores` is an update of an argument with a resharded value."""

    schedule: str
    mesh: Mesh
    arguments: Arguments
    stores: tuple[Node, ...]
    fills: tuple[Node, ...]  # the arguments that are wholly written

    def __str__(self) -> str:
        return f"{self.schedule} on {self.mesh}\n{listing(self.stores)}"
