"""Translates expressions, in Python's order of evaluation."""

import ast
import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tilefoundry.elements import library
from tilefoundry.elements.arrays import Arrays, Index, Slice
from tilefoundry.elements.casts import constant, integer, truth
from tilefoundry.elements.code import Untranslatable, literal
from tilefoundry.elements.flow import Exit, Flow
from tilefoundry.elements.inputs import Inputs
from tilefoundry.elements.memory import Memory
from tilefoundry.elements.values import (
    NONE,
    PYTHON,
    Array,
    Items,
    Known,
    Scalar,
    Value,
    View,
    scalar,
)

OPERATORS: dict[type, Callable[..., Any]] = {
    getattr(ast, node): getattr(operator, name)
    for node, _, name in (
        pair.partition(":")
        for pair in (
            *("Add:add", "Sub:sub", "Mult:mul", "Div:truediv", "FloorDiv:floordiv", "Mod:mod"),
            *("Pow:pow", "LShift:lshift", "RShift:rshift", "BitAnd:and_", "BitOr:or_"),
            *("BitXor:xor", "MatMult:matmul", "USub:neg", "UAdd:pos", "Invert:invert"),
            *("Eq:eq", "NotEq:ne", "Lt:lt", "LtE:le", "Gt:gt", "GtE:ge"),
        )
    )
}


@dataclass
class Frame:
    """The nest itself, a helper that it calls, or a generator expression."""

    key: Hashable
    locals: set[str]
    outer: Callable[[str], Value]  # looks up any other name
    returning: Exit | None = None
    loops: list[tuple[Exit, Exit]] = field(default_factory=list)  # for `break` and `continue`


class Expressions(ABC):
    frame: Frame

    def __init__(self, inputs: Inputs, flow: Flow, shared: Collection[str]) -> None:
        self.shared = shared  # what the nest assigns that other code could see
        self.inputs, self.flow, self.c, self.variables = inputs, flow, flow.c, flow.variables
        self.memory = Memory(self.c, inputs, self.variables.owners)
        self.arrays = Arrays(self.c, self.memory)

    @abstractmethod
    def inline(
        self, node: ast.Call, helper: Known, args: list[Value], kwargs: dict[str, Value]
    ) -> Value:
        """A call of the user's own function."""

    @abstractmethod
    def fold(self, function: Any, node: ast.expr) -> Value:
        """`sum`, `min` or `max` of what `node` yields."""

    def name(self, frame: Frame, name: str) -> Value:
        return self.variables.read((frame.key, name)) if name in frame.locals else frame.outer(name)

    def settled(self, node: ast.expr) -> Value:
        return self.arrays.settled(self.value(node))

    def test(self, node: ast.expr) -> str:
        """Its truth, whatever the types of the operands of `and` and `or`."""
        if isinstance(node, ast.BoolOp):
            parts = [partial(self._flag, part) for part in node.values]
            return truth(self.c, self._first(parts, isinstance(node.op, ast.Or)))
        return truth(self.c, self.value(node))

    def _flag(self, node: ast.expr) -> Value:
        return scalar(bool, self.test(node))

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(number):
                return self._constant(number)
            case ast.Name(name):
                return self.name(self.frame, name)
            case ast.Tuple(parts) | ast.List(parts):
                return Items(tuple(map(self.settled, parts)), isinstance(node, ast.Tuple))
            case ast.UnaryOp(ast.Not(), operand):
                return scalar(bool, self.c.no(self.test(operand)))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as number)):
                return self._constant(-number)
            case ast.UnaryOp(op, operand):
                return self.operate(op, self.value(operand))
            case ast.BinOp(left, op, right):
                return self.operate(op, self.value(left), self.value(right))
            case ast.BoolOp(op, parts):
                thunks = [partial(self.value, part) for part in parts]
                return self._first(thunks, isinstance(op, ast.Or))
            case ast.Compare(left, ops, rights):
                return self._chain(self.value(left), ops, rights)
            case ast.IfExp(test, a, b):
                sides = (lambda: self.settled(a)), (lambda: self.settled(b))
                return self.flow.choice(self.test(test), *sides)
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner), name)
            case ast.Subscript(owner, index):
                return self.item(self.settled(owner), self.indices(index))
            case ast.Call():
                return self._call(node)
        raise Untranslatable(f"an expression of the form {type(node).__name__}")

    def _constant(self, value: Any) -> Value:
        if type(value) in PYTHON and (type(value) is not int or -(2**63) <= value < 2**63):
            return scalar(type(value), constant(self.c, type(value), value))
        return NONE if value is None else self.inputs.constant(value)

    def _first(self, parts: Sequence[Callable[[], Value]], wanted: bool) -> Value:
        """The first whose truth is `wanted`, or else the last."""
        first = parts[0]()
        if not parts[1:]:
            return first
        is_true = truth(self.c, first)
        stops = is_true if wanted else self.c.no(is_true)
        return self.flow.choice(stops, lambda: first, lambda: self._first(parts[1:], wanted))

    def _chain(self, left: Value, ops: list[ast.cmpop], rights: list[ast.expr]) -> Value:
        right = self.value(rights[0])
        parts = [lambda: self.operate(ops[0], left, right)]
        if ops[1:]:
            parts.append(lambda: self._chain(right, ops[1:], rights[1:]))
        return self._first(parts, False)

    def operate(self, op: ast.AST, *operands: Value) -> Value:
        function = OPERATORS.get(type(op))
        if isinstance(op, ast.Is | ast.IsNot) and NONE in operands:
            return self._constant((operands[0] == operands[1]) is isinstance(op, ast.Is))
        if function is None:
            raise Untranslatable("`is` or `in`")
        texts = [x for x in operands if isinstance(x, Known) and type(x.value) is str]
        if len(texts) == 2 and isinstance(op, ast.cmpop):
            return self._constant(function(*map(self.inputs.same, texts)))
        return library.operator_on(self.arrays, function, *operands)

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Known):
            if (owner, name) in self.inputs.stored:
                return self.variables.read((owner, name))
            if name in self.shared and inspect.ismodule(owner.value):
                raise Untranslatable("a global of the loop that is read through its module")
            return self.inputs.attribute(owner, name)
        return library.attribute(self.arrays, owner, name)

    def indices(self, node: ast.expr) -> list[Index]:
        if isinstance(node, ast.Tuple):
            return [self._index(part) for part in node.elts]
        index = self._index(node)
        return list(index.values) if isinstance(index, Items) and index.is_tuple else [index]

    def _index(self, node: ast.expr) -> Index:
        if not isinstance(node, ast.Slice):
            return self.settled(node)
        values = [
            self.value(part) if part else NONE for part in (node.lower, node.upper, node.step)
        ]
        start, stop, step = (None if x == NONE else integer(self.c, x) for x in values)
        return Slice(start, stop, step or "1")

    def listed_rows(self, array: View, indices: Sequence[Index]) -> View | None:
        """The rows that `a[rows]` or `a[rows, :]` picks, if the index has that form."""
        if not 0 < len(indices) <= len(array.shape) or any(i != Slice() for i in indices[1:]):
            return None
        if isinstance(rows := indices[0], Items):
            numbers = tuple(scalar(int, integer(self.c, row)) for row in rows.values)
            return self.arrays.from_items(Items(numbers), np.intp)
        return rows if isinstance(rows, View) else None

    def item(self, owner: Value, indices: Sequence[Index]) -> Value:
        if isinstance(owner, View):
            if rows := self.listed_rows(owner, indices):
                return self.arrays.gather(owner, rows)
            return self.arrays.value(self.arrays.select(owner, indices))
        match owner, indices:
            case Known(), [Known(str()) as key]:
                return self.inputs.entry(owner, self.inputs.same(key))
            case _, [Scalar() as index]:
                return self.nth(library.items(self.arrays, owner), index)
        raise Untranslatable("this form of index")

    def nth(self, values: Sequence[Value], index: Scalar) -> Value:
        n = literal(integer(self.c, index))
        if n is not None and -len(values) <= n < len(values):
            return values[n]
        if not values:
            raise Untranslatable("an empty tuple")
        at = self.arrays.position(index, str(len(values)))

        def among(low: int, high: int) -> Value:
            if (middle := (low + high) // 2) == low:
                return values[low]
            sides = (lambda: among(low, middle)), (lambda: among(middle, high))
            return self.flow.choice(self.c.slt(at, middle), *sides)

        return among(0, len(values))

    def _call(self, node: ast.Call) -> Value:
        args: list[Value] = []
        if isinstance(node.func, ast.Attribute):
            owner, name = self.value(node.func.value), node.func.attr
            if isinstance(owner, Array) and name in library.METHODS:
                callee: Value = self.inputs.constant(library.METHODS[name])
                args.append(owner)
            else:
                callee = self.attribute(owner, name)
        else:
            callee = self.value(node.func)
        if not isinstance(callee, Known) or any(k.arg is None for k in node.keywords):
            raise Untranslatable("this call")
        if any(callee.value is f for f in (sum, min, max)) and len(node.args) == 1:
            if node.keywords:
                raise Untranslatable("this call")
            return self.fold(self.inputs.same(callee), node.args[0])
        args += map(self.value, node.args)
        kwargs = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        if (rule := library.rule_for(callee.value)) is None:
            return self.inline(node, callee, args, kwargs)
        self.inputs.same(callee)
        try:
            inspect.signature(rule).bind(self.arrays, *args, **kwargs)
        except TypeError:
            raise Untranslatable(f"these arguments of {callee.value.__name__}") from None
        return rule(self.arrays, *args, **kwargs)
