"""Translates statements. The user's helpers are translated where they are called."""

import ast
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from tilefoundry.elements import library
from tilefoundry.elements.arrays import Index
from tilefoundry.elements.code import FALSE, Untranslatable
from tilefoundry.elements.expressions import Expressions, Frame
from tilefoundry.elements.flow import Exit, Flow
from tilefoundry.elements.inputs import Inputs
from tilefoundry.elements.iteration import Trips, trips_of
from tilefoundry.elements.liveness import assigned, has_loop
from tilefoundry.elements.results import Results
from tilefoundry.elements.source import definition
from tilefoundry.elements.values import NONE, Items, Known, Scalar, Value, View, scalar
from tilefoundry.elements.variables import Dead
from tilefoundry.tracing import trust

RESULT = "return"  # the variable for a function's result, which no user can name
_MOST_HELPERS_DEEP = 6
# Python's time for a slice, as a number of other nodes of the tree.
_WORK_OF_A_SLICE = 30


class Statements(Expressions):
    def __init__(self, inputs: Inputs, flow: Flow, shared: Collection[str]) -> None:
        super().__init__(inputs, flow, shared)
        self.results = Results(self.memory)
        self._depth = 0

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            pending = self.arrays.pending
            self._statement(statement)
            self.arrays.pending = pending

    def _statement(self, node: ast.stmt) -> None:
        frame, flow = self.frame, self.flow
        match node:
            case ast.Assign([target], source) | ast.AnnAssign(target, _, ast.expr() as source):
                is_item = isinstance(target, ast.Subscript)
                self._bind(target, self.value(source) if is_item else self.settled(source))
            case ast.Assign(targets, source):
                value = self.settled(source)
                for target in targets:
                    self._bind(target, value)
            case ast.AugAssign():
                self._update(node)
            case ast.If(test, body, orelse):
                flow.fork(self.test(test), partial(self.run, body), partial(self.run, orelse))
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Break() | ast.Continue() if frame.loops:
                flow.leave(frame.loops[-1][isinstance(node, ast.Continue)])
            case ast.Return(result) if frame.returning:
                self.variables.write((frame.key, RESULT), self.settled(result) if result else NONE)
                flow.leave(frame.returning)
            case ast.Assert(test):
                if not sys.flags.optimize:
                    self.c.check(self.test(test))
            case ast.Raise():
                self.c.check(FALSE)
                raise Dead
            case ast.Expr(ast.Call(ast.Attribute(owner, "append"), [item], [])):
                self.results.append(self.value(owner), self.value(item))
            case ast.Expr(source):
                self.settled(source)
            case ast.Pass():
                pass
            case _:
                raise Untranslatable(f"a statement of the form {type(node).__name__}")

    def _bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name) if name in self.frame.locals:
                self.variables.write((self.frame.key, name), value)
            case ast.Subscript(owner, index):
                self._store(self.value(owner), self.indices(index), value)
            case ast.Tuple(parts) | ast.List(parts):
                for part, item in zip(parts, self._unpacked(value, len(parts)), strict=True):
                    self._bind(part, item)
            case ast.Attribute(owner, name):
                self._set(self.value(owner), name, value)
            case _:
                raise Untranslatable("an assignment to a global in a helper, or with a star")

    def _set(self, owner: Value, name: str, value: Value) -> None:
        """From the next pass on, the attribute is a variable of the nest."""
        if not isinstance(owner, Known):
            raise Untranslatable("an assignment to an attribute of an array")
        self.inputs.note_store(owner, name)
        self.variables.write((owner, name), value)

    def _unpacked(self, value: Value, count: int) -> Sequence[Value]:
        if isinstance(value, View):
            self.arrays.match(value.shape[0], str(count), broadcasts=False)
            return [self.item(value, [scalar(int, str(n))]) for n in range(count)]
        if len(values := library.items(self.arrays, value)) != count:
            raise Untranslatable("a tuple of the wrong length")
        return values

    def _store(self, owner: Value, indices: list[Index], value: Value) -> None:
        if not isinstance(owner, View):
            raise Untranslatable("a store into something that is not an array")
        if isinstance(value, Items):
            value = self.arrays.from_items(value, owner.kind)
        if rows := self.listed_rows(owner, indices):
            self.arrays.scatter(owner, rows, value)
        else:
            self.arrays.assign(self.arrays.select(owner, indices), value)

    def _update(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            owner, indices = self.value(target.value), self.indices(target.slice)
            if not isinstance(owner, View):
                raise Untranslatable("a store into something that is not an array")
            place = self.arrays.select(owner, indices)
            old = self.arrays.value(place)
        elif isinstance(target, ast.Attribute):
            owner = self.value(target.value)
            old = self.attribute(owner, target.attr)
        else:
            old = self.value(target)
        new = self.operate(node.op, old, self.value(node.value))
        if isinstance(old, View):
            if isinstance(node.op, ast.MatMult):
                raise Untranslatable("`@=`")
            new = library.write_out(self.arrays, old, new)
        if isinstance(target, ast.Subscript):
            if new is not place:
                self.arrays.assign(place, new)
        elif isinstance(target, ast.Attribute):
            self._set(owner, target.attr, self.arrays.settled(new))
        else:
            self._bind(target, self.arrays.settled(new))

    def _loop(self, node: ast.For | ast.While) -> None:
        frame, flow = self.frame, self.flow
        key = frame.key, node

        def body(again: Exit) -> None:
            frame.loops.append((broken, again))
            try:
                self.run(node.body)
            finally:
                frame.loops.pop()

        with flow.block() as broken:
            if isinstance(node, ast.For):
                trips = trips_of(self, node.iter, key)
                self._each(node, trips, partial(self._bind, node.target), body)
            else:
                with flow.block() as ended:

                    def trip(again: Exit) -> None:
                        flow.when(self.c.no(self.test(node.test)), partial(flow.leave, ended))
                        body(again)

                    flow.loop(key, trip, _work(node), polls=True)
            self.run(node.orelse)
        self.variables.drop(key)

    def _each(
        self,
        node: ast.AST,
        trips: Trips,
        bind: Callable[[Value], None],
        body: Callable[[Exit], None] = lambda again: None,
    ) -> None:
        c, flow = self.c, self.flow
        counter = c.variable("i64", "0")

        def trip(again: Exit) -> None:
            n = c.let(counter)
            flow.when(c.sle(trips.length, n), partial(flow.leave, ended))
            c.line(f"{counter} = advance({n}, 1)")
            bind(trips.item(n))
            body(again)

        with flow.block() as ended:
            polls = has_loop(ast.iter_child_nodes(node))
            flow.loop((self.frame.key, node), trip, _work(node), polls)

    @contextmanager
    def _inside(self, frame: Frame) -> Iterator[None]:
        """No lazy array of the caller's may wait across a store, which it would wrongly see."""
        caller, waiting, stores = self.frame, self.arrays.pending, self.memory.stores
        if self._depth == _MOST_HELPERS_DEEP:
            raise Untranslatable("recursion")
        self.frame, self._depth = frame, self._depth + 1
        for name in sorted(frame.locals):
            self.variables.forget((frame.key, name))
        try:
            yield
        finally:
            self.frame, self._depth = caller, self._depth - 1
            if waiting and self.memory.stores > stores:
                raise Untranslatable("a helper that writes in the middle of an array expression")
        self.variables.drop(frame.key)

    def fold(self, function: Any, node: ast.expr) -> Value:
        source, target, tests, term = node, None, [], None
        if isinstance(node, ast.GeneratorExp) and len(node.generators) == 1:
            (clause,), term = node.generators, node.elt
            source, target, tests = clause.iter, clause.target, clause.ifs
        key = self.frame.key, node
        names = {RESULT, *(assigned(target) if target else ())}
        trips, total = trips_of(self, source, key), (key, RESULT)

        def start(x: Value) -> None:
            self.variables.write(total, x)

        def include(x: Value) -> None:
            if function is not sum:
                return start(library.extreme(function, self.arrays, self.variables.read(total), x))
            # From 3.12 on, Python sums its own floats with compensation.
            if not isinstance(x, Scalar) or any(case.kind in (float, complex) for case in x.cases):
                raise Untranslatable("a sum of this type")
            start(self.operate(ast.Add(), self.variables.read(total), x))

        def visit(item: Value) -> None:
            with self.flow.block() as skipped:
                if target:
                    self._bind(target, item)
                for test in tests:
                    self.flow.when(self.c.no(self.test(test)), partial(self.flow.leave, skipped))
                x = self.settled(term) if term else item
                self.flow.fork(self.variables.is_bound(total), lambda: include(x), lambda: start(x))

        with self._inside(Frame(key, names, partial(self.name, self.frame))):
            if function is sum:
                start(scalar(int, "0"))
            self._each(node, trips, visit)
            return self.variables.read(total)

    def inline(
        self, node: ast.Call, helper: Known, args: list[Value], kwargs: dict[str, Value]
    ) -> Value:
        inputs, function = self.inputs, helper.value
        if type(function) is MethodType or trust.is_jitted_method(function):
            inner, args = inputs.part(helper, "__func__"), [inputs.part(helper, "__self__"), *args]
        elif is_plainly_jitted(function):
            inputs.same(helper)
            inner = inputs.part(helper, "__wrapped__")
        else:
            return self._function(node, helper, args, kwargs)
        if not isinstance(inner, Known):
            raise Untranslatable("this call")
        return self.inline(node, inner, args, kwargs)

    def _function(
        self, node: ast.Call, helper: Known, args: list[Value], kwargs: dict[str, Value]
    ) -> Value:
        function, inputs = helper.value, self.inputs
        is_users = type(function) is FunctionType and trust.is_users(function)
        if not is_users or (tree := definition(function)) is None:
            raise Untranslatable(f"a call of {getattr(function, '__name__', 'an object')}")
        inputs.same(Known(function.__code__, f"{helper.source}.__code__"))
        code, given = function.__code__, self._arguments(helper, tree.args, args, kwargs)
        names = {RESULT, *code.co_varnames, *code.co_cellvars}

        def outer(name: str) -> Value:
            if name in self.shared:
                raise Untranslatable("a helper that reads a variable of the loop")
            return inputs.outer(helper, name)

        frame = Frame((self.frame.key, node), names, outer)
        values = {name: self.arrays.settled(value) for name, value in given.items()}
        with self._inside(frame):
            with self.flow.block() as frame.returning:
                for name, value in values.items():
                    self.variables.write((frame.key, name), value)
                self.run([*tree.body, ast.Return(None)])
            return self.variables.read((frame.key, RESULT))

    def _arguments(
        self, helper: Known, form: ast.arguments, args: list[Value], kwargs: dict[str, Value]
    ) -> dict[str, Value]:
        positional = [a.arg for a in (*form.posonlyargs, *form.args)]
        given = dict(zip(positional, args, strict=False))
        by_name = {a.arg for a in (*form.args, *form.kwonlyargs)} - given.keys()
        if form.vararg or form.kwarg or len(args) > len(positional) or kwargs.keys() - by_name:
            raise Untranslatable("these arguments of a helper")
        given |= kwargs
        for n, name in enumerate(positional, -len(positional)):
            if name not in given:
                defaults = library.items(self.arrays, self.inputs.part(helper, "__defaults__"))
                if -n > len(defaults):
                    raise Untranslatable("a missing argument")
                given[name] = defaults[n]
        for name in (a.arg for a in form.kwonlyargs if a.arg not in kwargs):
            table = Known(helper.value.__kwdefaults__, f"{helper.source}.__kwdefaults__")
            given[name] = self.inputs.entry(table, name)
        return given


def is_plainly_jitted(function: Any) -> bool:
    """Whether it is decorated, and means just what the function inside does."""
    if not trust.is_jitted(function) or function.options != type(function.options)():
        return False
    return "Tensor" not in repr(getattr(function.__wrapped__, "__annotations__", None))


def _work(loop: ast.AST) -> int:
    return sum(_WORK_OF_A_SLICE if isinstance(n, ast.Slice) else 1 for n in ast.walk(loop))
