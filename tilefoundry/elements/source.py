"""A function's syntax tree, trusted only if it compiles to the code that the function has."""

import __future__

import ast
import inspect
import linecache
import symtable
import warnings
from collections.abc import Iterable, Sequence
from copy import copy
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SIGNATURE = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_FIELDS = (
    *("co_code", "co_exceptiontable", "co_names", "co_varnames", "co_freevars", "co_cellvars"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
)


def definition(function: FunctionType) -> ast.FunctionDef | None:
    """The tree is shared, and must not be changed. A lambda comes as a `def`."""
    code = function.__code__
    linecache.lazycache(code.co_filename, function.__globals__)
    return None if code.co_flags & _SUSPENDS else _definition(code, code.co_filename)


def compile_like(
    code: CodeType,
    node: ast.FunctionDef | ast.Lambda,
    free: Iterable[str] = (),
    imported: Sequence[str] = (),
) -> CodeType:
    """Compiles `node` with the free variables of `code`, and those in `free`. Nothing is run."""
    node = copy(node)
    node.args = copy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list = ".inner", []
    module = ast.parse("def outer(): pass")
    outer = module.body[0]
    assert isinstance(outer, ast.FunctionDef)
    outer.args.args = [ast.arg(name) for name in (*code.co_freevars, *free)]
    outer.body = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
    module.body += [ast.Import([ast.alias(name)]) for name in imported]
    flags = code.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        tree = ast.fix_missing_locations(module)
        made: CodeType = compile(tree, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2):
        made = [c for c in made.co_consts if isinstance(c, CodeType)][-1]
    return made.replace(co_name=code.co_name, co_qualname=code.co_qualname)


@lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[list[ast.FunctionDef | ast.Lambda], list[str]]:
    with warnings.catch_warnings(action="ignore"):
        nodes = [
            n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.FunctionDef | ast.Lambda)
        ]
        symbols = symtable.symtable(text, "", "exec").get_symbols()
    return nodes, [symbol.get_name() for symbol in symbols if symbol.is_imported()]


@lru_cache(maxsize=1024)
def _definition(code: CodeType, file: str) -> ast.FunctionDef | None:
    try:
        nodes, imported = _parsed("".join(linecache.getlines(file)))
        for node in nodes:
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            # Calls on imported names compile differently, except in a notebook's cells.
            if first == code.co_firstlineno and any(
                _essence(compile_like(code, node, (), names)) == _essence(code)
                for names in (imported, ())
            ):
                return _as_def(node)
    except (SyntaxError, ValueError, RecursionError):
        pass
    return None


def _as_def(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    if isinstance(node, ast.FunctionDef):
        return node
    made = ast.parse("def f(): pass").body[0]
    assert isinstance(made, ast.FunctionDef)
    made.args, made.body = node.args, [ast.copy_location(ast.Return(node.body), node)]
    return made


def _essence(value: Any) -> Any:
    if isinstance(value, CodeType):
        fields = [getattr(value, field) for field in _FIELDS]
        return fields, value.co_flags & _SIGNATURE, [*map(_essence, value.co_consts)]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
