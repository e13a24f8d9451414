"""What a `for` loop runs over: a number of trips, and the item for each."""

import ast
from collections.abc import Callable, Hashable
from typing import NamedTuple

from tilefoundry.elements import library
from tilefoundry.elements.arrays import trips
from tilefoundry.elements.casts import integer
from tilefoundry.elements.code import Untranslatable
from tilefoundry.elements.expressions import Expressions
from tilefoundry.elements.values import Items, Known, Value, View, scalar

ITERATORS = (range, enumerate, zip, reversed)


class Trips(NamedTuple):
    length: str
    item: Callable[[str], Value]
    is_sequence: bool = True


def trips_of(e: Expressions, node: ast.expr, scope: Hashable) -> Trips:
    """Arrays are held in variables of `scope`, so that their buffers outlive the loop."""
    c = e.c
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        callee = e.value(node.func)
        if isinstance(callee, Known) and any(callee.value is f for f in ITERATORS):
            return _built_in(e, e.inputs.same(callee), node, scope)
    source = e.settled(node)
    if isinstance(source, Known) and type(source.value) is range:
        return _range(e, *(e.inputs.part(source, name) for name in ("start", "stop", "step")))
    if isinstance(source, View):
        e.variables.write((scope, node), source)
        return Trips(source.shape[0], lambda n: e.item(source, [scalar(int, n)]))
    values = library.items(e.arrays, source)
    e.variables.write((scope, node), Items(values))
    return Trips(str(len(values)), lambda n: e.nth(values, scalar(int, c.let(n))))


def _range(e: Expressions, *values: Value) -> Trips:
    c, bounds = e.c, [integer(e.c, value) for value in values]
    start, stop, step = (*(bounds if bounds[1:] else ("0", *bounds)), "1")[:3]
    return Trips(trips(c, start, stop, step), lambda n: scalar(int, c.add(start, c.mul(n, step))))


def _built_in(e: Expressions, function: type, node: ast.Call, scope: Hashable) -> Trips:
    c = e.c
    match function.__name__, node.args, node.keywords:
        case "range", [_, *rest], [] if len(rest) < 3:
            return _range(e, *map(e.value, node.args))
        case "reversed", [source], []:
            inner = trips_of(e, source, scope)
            if inner.is_sequence:
                last = c.sub(inner.length, 1)
                return Trips(inner.length, lambda n: inner.item(c.sub(last, n)), False)
        case ("enumerate", [source, *rest], []) | ("enumerate", [source], [*rest]) if not rest[1:]:
            inner, first = trips_of(e, source, scope), "0"
            match rest:
                case [ast.keyword("start", given)] | [ast.expr() as given]:
                    first = integer(c, e.value(given))
                    c.check(c.sle(first, c.add(first, inner.length)))
                case [_]:
                    raise Untranslatable("these arguments of enumerate")
            return Trips(
                inner.length, lambda n: Items((scalar(int, c.add(first, n)), inner.item(n))), False
            )
        case "zip", [_, *_], [] | [ast.keyword("strict", ast.Constant())] as keywords:
            parts = [trips_of(e, source, scope) for source in node.args]
            length = parts[0].length
            for part in parts:
                if keywords and ast.literal_eval(keywords[0].value):
                    e.arrays.match(length, part.length, broadcasts=False)
                length = c.smaller(length, part.length)
            return Trips(length, lambda n: Items(tuple(part.item(n) for part in parts)), False)
    raise Untranslatable(f"these arguments of {function.__name__}")
