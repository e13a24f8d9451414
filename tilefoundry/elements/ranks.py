"""Guesses, from the code and the ranks of its arguments, whether loops work on single elements."""

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilefoundry.elements.inputs import UNBOUND
from tilefoundry.elements.library import rule_for
from tilefoundry.elements.liveness import assigned, has_loop
from tilefoundry.elements.screening import Scope, may_translate, users_function
from tilefoundry.interop import library_of

Rank = int | None  # None if unknown
_MOST_HELPERS_DEEP = 4
_MOST_TRIPS_TO_UNROLL = 16
_FROM_SHAPE = {"zeros", "ones", "empty", "full"}
_VECTORS = {"arange", "linspace", "ravel", "flatten", "bincount", "flatnonzero", "shape", "range"}
_LIKE_FIRST = {
    *("copy", "astype", "asarray", "array", "ascontiguousarray", "zeros_like", "ones_like"),
    *("empty_like", "full_like", "sort", "argsort", "cumsum", "diff", "pad", "clip", "T"),
    *("real", "imag", "reversed"),
}
_REDUCING = {
    *("sum", "prod", "mean", "std", "var", "max", "min", "any", "all", "argmax", "argmin"),
    *("norm", "median", "ptp", "count_nonzero"),
}


def rank_of(value: Any) -> Rank:
    if library_of(value):
        return len(value.shape) if hasattr(value, "shape") else None
    if type(value) in (tuple, list):
        inner = rank_of(value[0]) if value else 0
        return None if inner is None else inner + 1
    return None if value is UNBOUND else 0


def _highest(ranks: Sequence[Rank]) -> Rank:
    highest = max((rank or 0 for rank in ranks), default=0)
    return highest or (None if None in ranks else 0)


class Survey:
    """Reads a function from top to bottom. `verdicts` gets one for each innermost loop."""

    def __init__(self, scope: Scope, ranks: dict[str, Rank], depth: int = 0) -> None:
        self._scope, self._ranks, self._depth = scope, ranks, depth
        self.verdicts: list[bool] = []
        self.uses_arrays = False  # in the latest loop
        self.uses_elements = False  # in any loop
        self.result: Rank = 0
        self._loops = 0

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            match node:
                case ast.Assign(targets, value):
                    for target in targets:
                        self._assign(target, value)
                case ast.AugAssign(target, _, value):
                    self._bind(target, _highest([self._use(target), self._use(value)]))
                case ast.For() | ast.While():
                    self._loop(node)
                case ast.Return(ast.expr() as value):
                    self.result = self._use(value)
                case ast.Raise() | ast.Assert() | ast.FunctionDef():
                    pass
                case _:
                    for part in ast.iter_child_nodes(node):
                        if isinstance(part, ast.expr):
                            self._use(part)
                        elif isinstance(part, ast.stmt):
                            self.block([part])

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            ranks = [self._use(part) for part in value.elts]
            for part, rank in zip(target.elts, ranks, strict=False):
                self._bind(part, rank)
        elif isinstance(target, ast.Tuple):
            whole = self._rank(value)
            self._bind(target, whole and whole - 1)
        else:
            self._bind(target, self._use(value))

    def _bind(self, target: ast.expr, rank: Rank) -> None:
        if isinstance(target, ast.Subscript):
            self._use(target)
        self._ranks |= dict.fromkeys(assigned(target), rank)

    def _iterate(self, target: ast.expr, source: ast.expr) -> None:
        match target, source:
            case ast.Tuple([number, item]), ast.Call(ast.Name("enumerate"), [inner, *_]):
                self._bind(number, 0)
                self._iterate(item, inner)
            case _, ast.Call(ast.Name("reversed"), [inner]):
                self._iterate(target, inner)
            case ast.Tuple(items), ast.Call(ast.Name("zip"), inners):
                for item, inner in zip(items, inners, strict=False):
                    self._iterate(item, inner)
            case _:
                rank = self._rank(source)
                self.uses_elements |= bool(rank) and not isinstance(source, ast.Call)
                self._bind(target, max((rank or 0) - 1 - isinstance(target, ast.Tuple), 0))

    def _loop(self, node: ast.For | ast.While) -> None:
        count, self.uses_arrays = len(self.verdicts), False
        if isinstance(node, ast.For):
            self._iterate(node.target, node.iter)
        else:
            self._use(node.test)
        self._loops += 1
        self.block(node.body)
        self._loops -= 1
        is_innermost = len(self.verdicts) == count and not has_loop(node.body)
        if is_innermost and (self.uses_arrays or self._loops or not _is_short(node)):
            self.verdicts.append(not self.uses_arrays and may_translate(node, self._scope))

    def _use(self, node: ast.expr) -> Rank:
        """Its rank, where it is computed with."""
        if isinstance(node, ast.Tuple):
            return (_highest([self._use(part) for part in node.elts]) or 0) + 1
        rank = self._rank(node)
        self.uses_arrays |= rank != 0
        return rank

    def _rank(self, node: ast.expr) -> Rank:
        match node:
            case ast.Name(name) if name in self._ranks:
                return self._ranks[name]
            case ast.Attribute(_, "size" | "ndim" | "pi" | "inf" | "nan"):
                return 0
            case ast.Attribute(owner, name) if name in _LIKE_FIRST | _VECTORS:
                return 1 if name in _VECTORS else self._rank(owner)
            case ast.Name() | ast.Attribute():
                return rank_of(self._scope.resolve(node))
            case ast.Subscript(owner, index):
                self.uses_elements |= self._loops > 0 and getattr(owner, "attr", "") != "shape"
                parts = index.elts if isinstance(index, ast.Tuple) else [index]
                kept = sum(isinstance(p, ast.Slice) or bool(self._rank(p)) for p in parts)
                return max((self._rank(owner) or 0) - len(parts), 0) + kept
            case ast.Tuple(parts) | ast.List(parts):
                return (_highest([self._rank(part) for part in parts]) or 0) + 1
            case ast.Call():
                return self._call(node)
            case ast.GeneratorExp(term, clauses):
                for clause in clauses:
                    self._iterate(clause.target, clause.iter)
                return self._use(term)
        inner = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return _highest([self._use(part) for part in inner])

    def _call(self, node: ast.Call) -> Rank:
        callee, args = self._scope.resolve(node.func), node.args
        if self._depth < _MOST_HELPERS_DEEP and users_function(callee):
            helper = survey(callee, (), {}, [self._rank(arg) for arg in args], self._depth + 1)
            self.verdicts += helper.verdicts
            self.uses_arrays |= helper.uses_arrays
            self.uses_elements |= helper.uses_elements or self._loops > 0
            return helper.result
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if isinstance(node.func, ast.Attribute) and self._rank(node.func.value):
            if name == "append":
                return _highest([self._use(arg) and 0 for arg in args])
            args = [node.func.value, *args]
        if name == "len" or not args:
            return 0 if args else None
        if name in _FROM_SHAPE:
            match args[0]:
                case ast.Tuple(extents):
                    return len(extents)
                case ast.Attribute(owner, "shape"):
                    return self._rank(owner)
            return 1 if self._rank(args[0]) == 0 else None
        if name in _VECTORS or name in _LIKE_FIRST:
            return 1 if name in _VECTORS else self._rank(args[0])
        highest = _highest([self._use(arg) for arg in args])
        if (
            name in _REDUCING
            and not node.keywords
            and (len(args) == 1 or callee is min or callee is max)
        ):
            return 0
        is_known = rule_for(callee) or isinstance(callee, np.ufunc)
        return highest if is_known or (highest == 0 and callee is UNBOUND) else None


def _is_short(loop: ast.stmt) -> bool:
    match loop:
        case ast.For(_, ast.Call(ast.Name("range"), [ast.Constant(int() as count)])):
            return count <= _MOST_TRIPS_TO_UNROLL
    return isinstance(loop, ast.For) and isinstance(loop.iter, ast.Tuple | ast.List)


def survey(
    callee: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    ranks: Sequence[Rank] = (),
    depth: int = 0,
) -> Survey:
    """Of a user's function. `ranks` stand for further arguments, whose values are unknown."""
    found = users_function(callee)
    assert found
    function, tree, bound = found
    scope = Scope(function, (*bound, *args), kwargs)
    names = function.__code__.co_varnames[len(bound) + len(args) :]
    result = Survey(scope, dict(zip(names, ranks, strict=False)), depth)
    result.block(tree.body)
    return result
