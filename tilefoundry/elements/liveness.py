"""Which names a piece of code assigns, and which it may read before it does."""

import ast
from collections.abc import Iterable


def assigned(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    parts = () if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node)
    return set().union(*map(assigned, parts))


def mentioned(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name)}


def has_loop(statements: Iterable[ast.AST]) -> bool:
    return any(isinstance(n, ast.For | ast.While) for s in statements for n in ast.walk(s))


def exposed(statements: Iterable[ast.stmt]) -> set[str]:
    """The names whose earlier values `statements` may read."""
    return _exposed(statements, set())


def _bind(target: ast.expr, bound: set[str]) -> set[str]:
    if isinstance(target, ast.Name):
        bound.add(target.id)
        return set()
    if isinstance(target, ast.Tuple | ast.List):
        return set().union(*(_bind(item, bound) for item in target.elts))
    return mentioned(target) - bound


def _exposed(statements: Iterable[ast.stmt], bound: set[str]) -> set[str]:
    """Adds to `bound` what is assigned on every path."""
    found = set[str]()
    for statement in statements:
        match statement:
            case ast.Assign(targets, value):
                found |= mentioned(value) - bound
                found = found.union(*(_bind(target, bound) for target in targets))
            case ast.If(test, body, orelse):
                one, other = set(bound), set(bound)
                found |= mentioned(test) - bound | _exposed(body, one) | _exposed(orelse, other)
                bound |= one & other
            case ast.For(target, head, body, orelse):
                inside = set(bound)
                found |= mentioned(head) - bound | _bind(target, inside)
                found |= _exposed(body, inside) | _exposed(orelse, set(bound))
            case ast.While(head, body, orelse):
                found |= mentioned(head) - bound
                found |= _exposed(body, set(bound)) | _exposed(orelse, set(bound))
            case _:
                found |= mentioned(statement) - bound
    return found
