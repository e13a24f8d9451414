"""Gives every Varying value a leading axis for each mesh axis along which it varies.

The graph then means the same with or without its placements, and has no mesh coordinates left.
"""

from collections import defaultdict
from dataclasses import replace

from tilefoundry._jit.dtypes import BOOL, I32, I64, Shape
from tilefoundry._jit.errors import BadValueError
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import (
    VERSIONS,
    Fault,
    Graph,
    Kind,
    Node,
    Origin,
    Scope,
    Split,
    Store,
    enclosing,
    loaded_variable,
    memory_of,
    ordered,
    originating,
    starts_empty,
)
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ZERO, Expr, Index, Var
from tilefoundry._jit.layouts.mesh import MeshAxis
from tilefoundry._jit.layouts.placement import Storage, across
from tilefoundry._jit.units.states import State, States, leaves_mesh, scalar_of
from tilefoundry._jit.units.writers import collide

_ONE_WRITER = (
    "Store to a slice that depends on the coordinate, choose one unit with tf.when, "
    "or combine the values with tf.partial."
)


def reveal_units(graph: Graph) -> Graph:
    nodes = ordered(graph.roots)
    if not graph.checks and not any(node.scope for node in nodes):
        return graph
    revealer = _Revealer(nodes)
    for result in graph.results:
        for axis in revealer.states.of[result].varying:
            raise leaves_mesh(f"the mesh axis {axis}", result.location)
    graph = graph.mapped(revealer.new)
    checks = tuple(revealer.checks[None])
    flag = revealer.flag if revealer.faults else None
    return replace(graph, checks=checks, flag=flag, faults=tuple(revealer.faults))


class _Frame:
    """The coordinates of a value in `state`, once its units are axes."""

    def __init__(self, state: State, shape: Shape) -> None:
        self.shape = (*(axis.extent for axis in state.varying), *shape)
        at = ix.identity(self.shape)
        self.hidden, self.visible = at[: len(state.varying)], at[len(state.varying) :]
        self.values: dict[Var, Expr] = dict(zip(ix.axis_vars(shape), self.visible, strict=True))
        self.splits = tuple(
            Split(axis, expr, (across(axis),))
            for axis, expr in zip(state.varying, self.hidden, strict=True)
        ) + tuple(s._replace(owner=s.owner.substitute(self.values)) for s in state.splits)
        self.values |= {split.axis.var: split.owner for split in self.splits}

    def units(self, axes: tuple[MeshAxis, ...]) -> Index:
        return tuple(self.values[axis.var] for axis in axes)

    def origin(self, node: Node) -> Origin:
        return node.origin._replace(splits=self.splits)


class _Revealer:
    def __init__(self, nodes: list[Node]) -> None:
        self.states = States(nodes)
        self.flag = build.copy(build.constant(0, I32, (1,)))
        self.faults: dict[Fault, None] = {}
        self.checks: dict[Scope | None, list[Node]] = defaultdict(list)  # by innermost loop
        self.new: dict[Node, Node] = {}
        self.cleared = {_blank_of(node) for node in nodes if self._copies_parts(node)}
        for node in nodes:
            self.states.verify(node)
            frame = _Frame(self.states.of[node], node.shape)
            with originating(frame.origin(node)):
                self.new[node] = self._revealed(node, frame)

    def _copies_parts(self, node: Node) -> bool:
        """Whether each unit gets a copy of memory that may be only partly written."""
        if node.kind not in VERSIONS or (base := node.inputs[0]).kind not in VERSIONS:
            return False
        widens = self.states.of[node].varying != self.states.of[base].varying
        return widens and starts_empty(memory_of(base)) and not _overwrites_all(base)

    def _operand(self, source: Node, frame: _Frame, index: Index | None = None) -> Node:
        units = frame.units(self.states.of[source].varying)
        at = units + (frame.visible if index is None else index)
        return build.view(self.new[source], frame.shape, at)

    def _revealed(self, node: Node, frame: _Frame) -> Node:
        match node.kind:
            case Kind.BUFFER | Kind.SCALAR:
                return node
            case Kind.EMPTY if node in self.cleared:
                return build.copy(build.constant(0, node.dtype, node.shape))
            case Kind.DOT:
                frames = (_Frame(self.states.of[node], source.shape) for source in node.inputs)
                matrices = tuple(map(self._operand, node.inputs, frames))
                return Node(Kind.DOT, matrices, frame.shape, node.dtype, node.detail)
            case Kind.IOTA:
                return build.iota(node.detail.substitute(frame.values), frame.shape, node.dtype)
            case Kind.VIEW:
                return self._operand(
                    node.inputs[0], frame, ix.substituted(node.detail, frame.values)
                )
            case Kind.GATHER:
                source, loaded = node.inputs
                at = frame.units(self.states.of[source].varying)
                at += ix.substituted(node.detail, frame.values)
                return build.gather(self.new[source], frame.shape, at, self._operand(loaded, frame))
            case Kind.REDUCE:
                state = State.joining([self.states.seen_from(node, x) for x in node.inputs])
                inner = _Frame(state, node.inputs[0].shape)
                axes = [axis + len(inner.hidden) for axis in node.detail.axes]
                with originating(inner.origin(node)):
                    operands = [self._operand(source, inner) for source in node.inputs]
                    return build.reduce(node.detail.reducer, axes, *operands)
            case Kind.UPDATE:
                return self._update(node)
            case Kind.CARRY:
                assert node.scope
                return build.version(Kind.CARRY, self._memory(node, node.scope.parent))
            case Kind.RESULT:
                return build.version(Kind.RESULT, *(self.new[source] for source in node.inputs))
            case Kind.LOOP:
                return self._loop(node)
            case Kind.CHECK:
                return self._check(self.new[node.inputs[0]], node.detail)
        inputs = tuple(self._operand(source, frame) for source in node.inputs)
        return Node(node.kind, inputs, frame.shape, node.dtype, node.detail)

    def _loop(self, node: Node) -> Node:
        assert node.scope
        added = self.checks.pop(node.scope, [])
        inputs = dict.fromkeys([*(self.new[source] for source in node.inputs), *added])
        loop = Node(Kind.LOOP, tuple(inputs), (), BOOL, node.detail)
        if added:
            self.checks[_innermost_loop(node.scope.parent)].append(loop)
        return loop

    def _memory(self, version: Node, scope: Scope | None) -> Node:
        """The memory that `version` continues, or a copy with a slice for each further unit."""
        base, state = version.inputs[0], self.states.of[version]
        adopts_splits = (
            version.kind is Kind.CARRY and base.kind in (Kind.COPY, Kind.EMPTY) and state.splits
        )
        if state.varying == self.states.of[base].varying and not (adopts_splits and scope):
            return self.new[base]
        root, frame = memory_of(base), _Frame(state, base.shape)
        source = base.inputs[0] if base.kind in (Kind.RESHARD, Kind.COPY) else base
        if _overwrites_all(base):
            source = base.inputs[1]
        with originating(Origin(root.location, scope, frame.splits)):
            if source.kind is Kind.EMPTY and source not in self.cleared:
                value = Node(Kind.EMPTY, (), frame.shape, base.dtype)
            else:
                value = self._operand(source, frame)
            storage = root.detail.storage if root.kind is Kind.RESHARD else None
            return build.reshard(value, (), storage)

    def _update(self, node: Node) -> Node:
        base, state = self._memory(node, node.scope), self.states.domain(node)
        private = self.states.of[node].varying
        value, *loaded = node.inputs[1:]
        frame = _Frame(state, value.shape)
        address, *guard = ix.substituted(node.expressions, frame.values)
        address += ix.address(frame.units(private), [a.extent for a in private]) * node.size
        store = Store(
            address, ix.unproven(guard), repeats=node.detail.repeats, combine=node.detail.combine
        )
        scalar = scalar_of(loaded[0] if loaded else None)
        shared = [axis for axis in state.varying if axis not in private]
        writers = ix.axis_vars(frame.shape)
        clash = bool(shared) and collide(address, store.guard, scalar, frame.values, writers)
        trips = [scope.trips for scope in enclosing(node.scope) if scope.trips]
        if trips and (loaded or ix.variables(node.expressions) & set(trips)):
            again = collide(address, store.guard, scalar, frame.values, [*writers, *trips])
            store = store._replace(exclusive=again is False)
        with originating(frame.origin(node)):
            operands = [self._operand(source, frame) for source in (value, *loaded)]
            deciding = [value, *loaded] if loaded_variable([address]) else [value]
            alike = [
                position
                for position, axis in enumerate(state.varying)
                if not any(axis in self.states.of[source].varying for source in deciding)
                and address.stride(writers[position]) == 0
            ]
            if clash is not False and alike:
                store, operands = _stored_once(store, operands, alike)
                writers = ix.axis_vars(operands[0].shape)
                clash = None if collide(address, (), None, {}, writers) is not False else False
            cause = f"units along {', '.join(map(str, shared))} store to the same element"
            if clash:
                raise BadValueError(cause, _ONE_WRITER, node.location)
            if clash is None:
                fault = Fault(BadValueError, cause, node.location)
                self._check(_has_rivals(base, store, operands), fault)
                store = store._replace(contended=True, exclusive=False)
            # The copy has the store's splits, and can be held if the store would overtake it.
            return build.update(base, build.copy(operands[0]), store, *operands[1:])

    def _check(self, wrong: Node, fault: Fault) -> Node:
        self.faults[fault] = None
        number = build.constant(list(self.faults).index(fault) + 1, I32, wrong.shape)
        store = Store(ZERO, contended=True)
        check = build.update(self.flag, build.copy(number), store, build.where(wrong, 0, -1))
        self.checks[_innermost_loop(check.scope)].append(check)
        return check


def _innermost_loop(scope: Scope | None) -> Scope | None:
    return next((outer for outer in reversed(enclosing(scope)) if outer.trips), None)


def _blank_of(version: Node) -> Node:
    memory = memory_of(version)
    return memory.inputs[0] if memory.kind is Kind.RESHARD else memory


def _overwrites_all(node: Node) -> bool:
    if node.kind is not Kind.UPDATE or len(node.inputs) > 2 or node.inputs[1].shape != node.shape:
        return False
    return node.expressions == (ix.address(ix.identity(node.shape), node.shape),)


def _is_stored(store: Store, operands: list[Node]) -> Node:
    shape = operands[0].shape
    return build.all_of(
        [build.holds(condition, shape) for condition in store.guard or (ZERO,)]
        + [build.compared("greater_equal", loaded, 0) for loaded in operands[1:]]
    )


def _stored_once(store: Store, operands: list[Node], axes: list[int]) -> tuple[Store, list[Node]]:
    """Along `axes` units store the same values to the same places, so one store does for all."""
    wanted = build.reduce("max", axes, _is_stored(store, operands))
    value, *loaded = (build.view(x, wanted.shape, ix.identity(wanted.shape)) for x in operands)
    place = loaded[0] if loaded_variable([store.address]) else 0
    return store._replace(guard=()), [value, build.where(wanted, place, -1)]


def _has_rivals(base: Node, store: Store, operands: list[Node]) -> Node:
    """Each writer signs the element that it stores, and then looks whose signature stayed."""
    shape, loaded = operands[0].shape, operands[1:]
    writer = build.iota(ix.address(ix.identity(shape), shape), shape, I64)
    blank = build.reshard(Node(Kind.EMPTY, (), (base.size,), I64), (), Storage.GMEM)
    signed = build.update(blank, build.copy(writer), store._replace(contended=True), *loaded)
    if loaded:
        inside = build.apply("maximum", loaded[0], build.constant(0, I64, shape))
        found = build.gather(signed, shape, (store.address,), inside)
    else:
        found = build.view(signed, shape, (store.address,))
    return build.all_of([_is_stored(store, operands), build.apply("not_equal", found, writer)])
