"""Rewrites a function so that each loop first tries to run natively. All else stays as it is."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from tilefoundry.elements.inputs import UNBOUND
from tilefoundry.elements.liveness import exposed, mentioned
from tilefoundry.elements.nest import Nest
from tilefoundry.elements.screening import Scope, may_translate, users_function
from tilefoundry.elements.source import compile_like
from tilefoundry.elements.statements import RESULT

# These see the function's variables, or make floating-point errors count.
_INTROSPECTIVE = {"locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe"}
_TRAPS = ("raise", "call", "log")
_MOST_FUNCTIONS = 1024

_READ = "try:\n    ARGUMENT = NAME\nexcept NAME_ERROR:\n    ARGUMENT = UNBOUND"
_RUN = "OUT = RUN(ARGUMENTS)\ndel [ARGUMENTS]\nif OUT: pass\nelse:\n    with OUT: pass"
_WRITE = "if OUT[N] is not UNBOUND:\n    NAME = OUT[N]"
_RETURN = "if OUT[N] is not UNBOUND:\n    return OUT[N]"

_rewrites: dict[tuple[CodeType, str], "Rewrite | None"] = {}


class Rewrite:
    """The new code of a function. Its closure also holds the nests."""

    def __init__(self, function: FunctionType, tree: ast.FunctionDef, scope: Scope) -> None:
        old, self._scope, self._depth = function.__code__, scope, 0
        self.nests: list[Nest] = []
        self.helpers: list[Rewrite] = []
        self._cells = {".UNBOUND": UNBOUND, ".NAME_ERROR": NameError, ".LIFT": lifted}
        declared = (n for n in ast.walk(tree) if isinstance(n, ast.Global))
        self._shared = {*old.co_cellvars, *old.co_freevars, *(x for n in declared for x in n.names)}
        self._everything = mentioned(tree)
        tree = deepcopy(tree)
        tree.body = self._block(tree.body, set(), is_guarded=False)
        del self._scope  # it holds the arguments of a call
        self.code = compile_like(old, tree, self._cells)
        self._closure = [
            CellType(self._cells[name]) if name in self._cells else old.co_freevars.index(name)
            for name in self.code.co_freevars
        ]

    def of(self, function: FunctionType) -> FunctionType:
        """With the globals, closure and defaults that `function` has now."""
        theirs = function.__closure__ or ()
        closure = tuple([theirs[x] if isinstance(x, int) else x for x in self._closure])
        made = FunctionType(self.code, function.__globals__, None, function.__defaults__, closure)
        made.__kwdefaults__ = function.__kwdefaults__
        return made

    def describe(self) -> Iterator[str]:
        natively = 0
        for nest in sorted(self.nests, key=lambda nest: nest.loop.lineno):
            first, last = nest.loop.lineno, nest.loop.end_lineno or 0
            if nest.outcome or last > natively:
                outcome = nest.outcome or "runs natively if its types allow"
                yield f"The loop in lines {first} to {last} of {self.code.co_name} {outcome}."
            natively = max(natively, last)
        for helper in dict.fromkeys(self.helpers):
            yield from helper.describe()

    def _block(self, block: list[ast.stmt], later: set[str], is_guarded: bool) -> list[ast.stmt]:
        """`later` is what may be read after it. In a `try` or a `with`, errors may be caught."""
        afterwards = [later | exposed(block[n + 1 :]) for n in range(len(block))]
        pairs = zip(block, afterwards, strict=True)
        return [new for old, after in pairs for new in self._statement(old, after, is_guarded)]

    def _statement(self, node: ast.stmt, later: set[str], is_guarded: bool) -> list[ast.stmt]:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return [node]
        nest, inside, depth = None, later, self._depth
        if isinstance(node, ast.For | ast.While):
            if may_translate(node, self._scope):
                nest = Nest(deepcopy(node), later, self._shared, self._depth > 0)
            inside, self._depth = later | exposed([node]), depth + 1
        elif not isinstance(node, ast.If):
            inside, is_guarded = self._everything, True
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if block := getattr(holder, field, None):
                    setattr(holder, field, self._block(block, inside, is_guarded))
        self._depth = depth
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr):
            self._lift_calls(node)
        return self._try_first(nest, node, is_guarded) if nest else [node]

    def _lift_calls(self, statement: ast.stmt) -> None:
        for node in list(ast.walk(statement)):
            if isinstance(node, ast.Call):
                callee = self._scope.resolve(node.func)
                if helper := rewrite_of(callee, (), {}):
                    self.helpers.append(helper)
                    lift = ast.copy_location(ast.Name(".LIFT", ast.Load()), node)
                    node.func = ast.copy_location(ast.Call(lift, [node.func], []), node)

    def _try_first(self, nest: Nest, loop: ast.stmt, is_guarded: bool) -> list[ast.stmt]:
        run = f".nest{len(self.nests)}"
        self.nests.append(nest)
        self._cells[run] = nest.run
        arguments = [f"ARGUMENT{n}" for n in range(len(nest.parameters))]
        lines = [
            line
            for argument, name in zip(arguments, nest.parameters, strict=True)
            for line in _filled(_READ, loop, ARGUMENT=f".{argument}", NAME=name)
        ]
        listed = ", ".join(arguments)  # deleted, so that they keep no array alive
        *call, choice = _filled(_RUN.replace("ARGUMENTS", listed), loop, RUN=run)
        assert isinstance(choice, ast.If) and isinstance(choice.orelse[0], ast.With)
        choice.orelse[0].body = [loop]
        if is_guarded:
            choice.orelse = [loop]
        choice.body = [
            line
            for n, name in enumerate(nest.wanted)
            for line in _filled(
                (_RETURN if name == RESULT else _WRITE).replace("[N]", f"[{n}]"), loop, NAME=name
            )
        ]
        return [*lines, *call, choice]


def _filled(template: str, place: ast.stmt, **names: str) -> list[ast.stmt]:
    """Every name that is not given gets a dot, so that it cannot be the user's."""
    tree = ast.parse(template)
    for node in ast.walk(tree):
        ast.copy_location(node, place)
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, f".{node.id}")
    return tree.body


def rewrite_of(callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Rewrite | None:
    """None if neither `callee` nor its helpers have a loop that may translate."""
    if not (found := users_function(callee)):
        return None
    function, tree, bound = found
    code = function.__code__
    if (key := (code, code.co_filename)) not in _rewrites:
        if len(_rewrites) > _MOST_FUNCTIONS:
            _rewrites.clear()
        _rewrites[key] = None  # what a recursive call finds
        if not _is_opaque(code):
            scope = Scope(function, (*bound, *args), kwargs)
            with suppress(SyntaxError, RecursionError):
                rewrite = Rewrite(function, tree, scope)
                _rewrites[key] = rewrite if rewrite.nests or rewrite.helpers else None
    return _rewrites.get(key)


def _is_opaque(code: CodeType) -> bool:
    has_traps = any(type(c) is str and c in _TRAPS for c in code.co_consts)
    sets_errors = not {"errstate", "seterr"}.isdisjoint((*code.co_names, *code.co_freevars))
    return (has_traps and sets_errors) or not _INTROSPECTIVE.isdisjoint(code.co_names)


def lifted(callee: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in place of `callee`, with the same meaning."""
    if type(callee) is MethodType:
        return MethodType(lifted(callee.__func__), callee.__self__)
    if type(callee) is not FunctionType:
        return callee
    key = callee.__code__, callee.__code__.co_filename
    rewrite = _rewrites.get(key) or rewrite_of(callee, (), {})
    return rewrite.of(callee) if rewrite else callee
