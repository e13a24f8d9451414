"""What is known of a region's nodes before anything is placed."""

from collections import defaultdict
from math import inf

from tilefoundry._jit.fusion.segments import Segment
from tilefoundry._jit.graph.node import (
    IN_MEMORY,
    VERSIONS,
    Kind,
    Node,
    enclosing,
    memory_of,
    ordered,
)
from tilefoundry._jit.layouts.placement import Storage
from tilefoundry._jit.ops.table import cost_of

# In instructions for an element, as in the op table.
_WORTH_HOLDING = 8


def storage_of(node: Node) -> Storage | None:
    """The one that the author chose."""
    storage: Storage | None = node.detail.storage if node.kind is Kind.RESHARD else None
    return storage


def moves_data(node: Node) -> bool:
    return node.kind is Kind.RESHARD and any(node.detail.factors)


def _loops(node: Node) -> int:
    return sum(scope.trips is not None for scope in enclosing(node.scope))


class Survey:
    def __init__(self, segment: Segment) -> None:
        self.nodes = ordered(segment.nodes, stop=segment.is_given)
        self.is_given = set(filter(segment.is_given, self.nodes)).__contains__
        self.exported = set(segment.exported)
        self.versions: dict[Node, list[Node]] = defaultdict(list)  # by memory
        self.overwritten: dict[Node, float] = defaultdict(lambda: inf)  # when, by serial
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for source in () if self.is_given(node) else node.inputs:
                self.users[source].append(node)
            if node.kind in VERSIONS and not self.is_given(node):
                self.versions[memory_of(node)].append(node)
                if node.kind is not Kind.RESULT:
                    self.overwritten[node.inputs[0]] = node.serial
        self.versions = dict(self.versions)
        self.held = {
            node
            for node in segment.nodes
            if node.kind in (Kind.REDUCE, Kind.DOT, Kind.EMPTY)
            or node in self.versions
            or storage_of(node)
        }
        self.reloadable = self._reloadable()
        self.worth_holding = self._worth_holding(segment)

    def _reloadable(self) -> set[Node]:
        """What any unit can compute at any time, from memory that the region leaves alone."""
        found: set[Node] = set()
        for node in self.nodes:
            is_computed = node.kind not in (Kind.REDUCE, Kind.DOT, *IN_MEMORY) and found.issuperset(
                node.inputs
            )
            if memory_of(node) not in self.versions and (self.is_given(node) or is_computed):
                found.add(node)
        return found

    def readers(self, node: Node) -> list[Node]:
        views = (user for user in self.users[node] if user.kind is Kind.VIEW)
        return [*self.users[node], *(user for view in views for user in self.users[view])]

    def _is_gathered(self, node: Node) -> bool:
        units = {split.axis for split in node.origin.splits}
        reshards = filter(moves_data, self.readers(node))
        return any(units - {split.axis for split in user.origin.splits} for user in reshards)

    def _worth_holding(self, segment: Segment) -> set[Node]:
        """Costly values that would be computed again. Adds those that are gathered to `held`."""
        cost: dict[Node, int] = {}
        for node in self.nodes:
            in_memory = node in self.held or node.kind in IN_MEMORY or self.is_given(node)
            upstream = () if in_memory else set(node.inputs)
            own = 0 if in_memory or node.kind is not Kind.MAP else cost_of(node.detail)
            cost[node] = min(own + sum(cost[source] for source in upstream), _WORTH_HOLDING)
            if cost[node] and node in segment.nodes and self._is_gathered(node):
                self.held.add(node)
                cost[node] = 0
        found, sinks = set(), defaultdict[Node, set[Node]](set)
        for node in reversed(self.nodes):
            if cost[node] >= _WORTH_HOLDING and node in segment.nodes:
                repeats = (
                    u.size > node.size or _loops(u) > _loops(node) for u in self.readers(node)
                )
                if len(sinks[node]) > 1 or any(repeats):
                    found.add(node)
            is_sink = node in self.held or node in found or node.kind is Kind.UPDATE
            passed_on = {node} if is_sink else sinks[node] | ({node} & self.exported)
            for source in () if self.is_given(node) else node.inputs:
                sinks[source] |= passed_on
        return found
