"""A group rewritten over a few flat dimensions, with every view pushed down to a load."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tilefoundry._jit.fusion.group import Axes, Group, extent, store_address, stored_value
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Kind, Node, ordered, originating
from tilefoundry._jit.graph.placed import Arguments, Placed
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr, Index, Var
from tilefoundry._jit.layouts.placement import Placement, Storage
from tilefoundry._jit.ops.reducers import REDUCERS
from tilefoundry._jit.ops.table import OPS


def is_load(node: Node) -> bool:
    source = node.inputs[0] if node.kind is Kind.VIEW else node
    return source.kind is Kind.BUFFER


class Canonical:
    """Every value has one extent for each of `dims`, which is 1 where the value does not vary."""

    def __init__(self, group: Group, dims: Sequence[Axes]) -> None:
        self.shape = tuple(extent(axes) for axes in dims)
        self.reduced = [i for i, axes in enumerate(dims) if group.columns and axes == group.columns]
        self.arguments = Arguments()
        self._group = group
        self._flat: dict[Var, Expr] = {}
        for axes, position in zip(dims, ix.identity(self.shape), strict=True):
            self._flat.update(
                zip(axes, ix.unravel(position, [a.extent for a in axes]), strict=True)
            )

        values: dict[tuple[Node, Index], Node] = {}
        for node, indices in group.loaded.items():
            for at in indices:
                address, shape = self._flattened(ix.address(at, node.shape))
                values[node, at] = build.view(self.arguments.of(node), shape, (address,))
        for node, indices in reversed(group.computed.items()):
            with originating(node.origin):
                for at in indices:
                    operands = [values[operand] for operand in group.operands(node, at)]
                    values[node, at] = self._compute(node, at, operands)
        self.stores: list[tuple[Node, Node, Expr]] = []
        for root, at in group.roots.items():
            address, shape = self._flattened(store_address(root, at))
            value = build.broadcast(values[stored_value(root), at], shape)
            self.stores.append((root, value, address))
        self.nodes = ordered(value for _, value, _ in self.stores)

    def _flattened(self, expr: Expr) -> tuple[Expr, tuple[int, ...]]:
        expr = expr.substitute(self._flat)
        return expr, tuple(v.extent if v in expr.variables else 1 for v in ix.axis_vars(self.shape))

    def _compute(self, node: Node, at: Index, operands: list[Node]) -> Node:
        if node.kind in (Kind.VIEW, Kind.COPY):
            return operands[0]
        if node.kind is Kind.IOTA:
            expr, shape = self._flattened(ix.compose((node.detail,), node.shape, at)[0])
            return build.iota(expr, shape, node.dtype)
        if not operands:
            scalar = self.arguments.of(node) if node.kind is Kind.SCALAR else node
            return build.broadcast(scalar, (1,) * len(self.shape))
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        if node.kind is Kind.REDUCE and node not in self._group.unrolled:
            operands = [build.broadcast(operand, self.shape) for operand in operands]
            return build.reduce(node.detail.reducer, self.reduced, *operands)
        operands = [build.broadcast(operand, shape) for operand in operands]
        if node.kind is Kind.MAP:
            return Node(Kind.MAP, tuple(operands), shape, node.dtype, node.detail)
        while len(operands) > 1:
            step = REDUCERS[node.detail.reducer].step
            operands = [*operands[2:], build.apply(step, *operands[:2])]
        return operands[0]

    def is_streamed(self, node: Node) -> bool:
        """Whether `node` loads a different element at each point of the domain."""
        if not is_load(node) or node.shape != self.shape or node.size == 1:
            return False
        return len(self.address_of(node).variables) == sum(n > 1 for n in self.shape)

    def address_of(self, load: Node) -> Expr:
        address: Expr = load.detail[0] if load.kind is Kind.VIEW else ix.identity(load.shape)[0]
        return address

    def streams(self) -> list[tuple[Node, Expr]]:
        """The buffers written, then those read, at every point, with their addresses."""
        full = [
            (self.arguments.of(r), at) for r, value, at in self.stores if value.shape == self.shape
        ]
        loads = filter(self.is_streamed, self.nodes)
        return full + [
            (load.inputs[0] if load.inputs else load, self.address_of(load)) for load in loads
        ]

    def widest_item(self) -> int:
        streamed = [buffer.dtype.itemsize for buffer, _ in self.streams()]
        return max(streamed or [node.dtype.itemsize for node in self.nodes])

    def reused(self, least_cost: int) -> set[Node]:
        """Values worth `least_cost` or more that several passes over the domain would compute."""
        cost: dict[Node, int] = {}
        for node in self.nodes:
            own = OPS[node.detail].cost if node.kind is Kind.MAP and node.detail != "cast" else 0
            behind = node.inputs if node.kind is Kind.MAP else ()
            cost[node] = own + sum(cost[source] for source in set(behind)) + (not behind)
        passes: dict[Node, set[Node | None]] = defaultdict(set)
        for _, value, _ in self.stores:
            passes[value].add(None)
        kept = set()
        for node in reversed(self.nodes):
            full = node.kind is Kind.MAP and node.shape == self.shape
            if full and len(passes[node]) > 1 and cost[node] >= least_cost:
                kept.add(node)
            for source in node.inputs:
                passes[source] |= (
                    {node} if node in kept or node.kind is Kind.REDUCE else passes[node]
                )
        return kept

    def placed(
        self, schedule: str, placement: Placement, keep: Callable[[Node], Node] | set[Node]
    ) -> Placed:
        """Adds the reshards. `keep` holds the values for registers, or reshards any it likes."""

        def fitted(node: Node, storage: Storage | None) -> Node:
            flat = [axis for axis, n in enumerate(node.shape) if n != self.shape[axis]]
            return build.reshard(node, placement.collapsed(flat), storage)

        # What follows from a reduction is computed once for a row, not once for each element.
        broadcast = {node.inputs[0] for node in self.nodes if node.kind is Kind.VIEW}
        new: dict[Node, Node] = {}
        for node in self.nodes:
            with originating(node.origin):
                inputs = tuple(new[source] for source in node.inputs)
                if node.kind is Kind.REDUCE:
                    inputs = (fitted(inputs[0], None), *inputs[1:])
                value = node.with_inputs(inputs) if inputs else node
                by_row = self.reduced and all(node.shape[i : i + 1] == (1,) for i in self.reduced)
                if (
                    by_row
                    and node.kind is Kind.MAP
                    and node in broadcast
                    and self._after_reduction(node)
                ):
                    value = fitted(value, Storage.RMEM)
                elif not isinstance(keep, set):
                    value = keep(value) if self.is_streamed(node) else value
                elif node in keep:
                    value = fitted(value, Storage.RMEM)
                new[node] = value
        stores = []
        for root, value, address in self.stores:
            with originating(root.origin):
                stored = fitted(new[value], Storage.GMEM)
                stores.append(build.update(self.arguments.of(root), stored, address))
        fills = tuple(self.arguments.of(r) for r, _, _ in self.stores if r.kind is not Kind.UPDATE)
        return Placed(schedule, placement.mesh, self.arguments, tuple(stores), fills)

    @staticmethod
    def _after_reduction(node: Node) -> bool:
        return any(source.kind is Kind.REDUCE for source in ordered([node]))


def contiguous_suffix(group: Group, axes: Axes, least: int) -> int:
    """Where the inner dimension starts: it spans the last `axes` that every access walks as one."""
    addresses = [address for _, address in group.traffic()]
    start = len(axes)
    while start > 0:
        inner = axes[start:]
        if inner and prod(axis.extent for axis in inner) >= least:
            steps = [(a.stride(axes[start - 1]), a.stride(inner[0])) for a in addresses]
            if any(step is None or outer != step * inner[0].extent for outer, step in steps):
                break
        start -= 1
    return start
