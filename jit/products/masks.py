"""Masks that index arithmetic can express, however they are spelled."""

from typing import Any, NamedTuple

import numpy as np

from tilefoundry._jit.graph.node import Kind, Node, ordered
from tilefoundry._jit.layouts.index import Expr, Guard, as_expr
from tilefoundry._jit.ops.linear import comparison, linear_form
from tilefoundry._jit.ops.table import OPS


class TwoValued(NamedTuple):
    guard: Guard
    inside: Any
    outside: Any

    def turned(self, wanted: Any) -> Guard | None:
        """Where its value is `wanted`."""
        if self.inside == wanted and (self.outside != wanted or not self.guard):
            return self.guard
        is_outside = self.outside == wanted and self.inside != wanted and len(self.guard) == 1
        return (-1 - self.guard[0],) if is_outside else None


def two_valued(root: Node) -> TwoValued | None:
    """For a node whose only views are broadcast scalars."""
    forms: dict[Node, Expr] = {}
    found: dict[Node, TwoValued] = {}
    for node in ordered([root], lambda node: node.kind is not Kind.MAP):
        source = node.inputs[0] if node.kind is Kind.VIEW else node
        if source.kind is Kind.CONSTANT:
            found[node] = TwoValued((), source.value, source.value)
            forms |= {node: as_expr(source.value)} if node.dtype.kind == "i" else {}
        elif node.kind is Kind.IOTA:
            forms[node] = node.detail
        elif node.kind is Kind.MAP and all(x in found for x in node.inputs):
            if combined := _combined(node, [found[x] for x in node.inputs]):
                found[node] = combined
        elif node.kind is Kind.MAP and all(x in forms for x in node.inputs):
            operands = [forms[x] for x in node.inputs]
            if guard := comparison(node.detail, *operands):
                found[node] = TwoValued(guard, np.True_, np.False_)
            elif (form := linear_form(node.detail, *operands)) is not None and _fits(form, node):
                forms[node] = form
    return found.get(root)


def _fits(form: Expr, node: Node) -> bool:
    """Whether `node` has that value, without rounding or wrapping around."""
    bits = 8 * node.dtype.itemsize - 1
    return node.dtype.kind == "i" and -(2**bits) <= form.lo and form.hi < 2**bits


def _combined(node: Node, operands: list[TwoValued]) -> TwoValued | None:
    guards = {operand.guard for operand in operands} - {()}
    if len(guards) > 1:
        holds = {"bitwise_and": True, "logical_and": True, "bitwise_or": False, "logical_or": False}
        if node.detail not in holds or any(x.dtype.kind != "b" for x in node.inputs):
            return None
        a, b = (operand.turned(holds[node.detail]) for operand in operands)
        inside = np.bool_(holds[node.detail])
        return None if a is None or b is None else TwoValued(a + b, inside, ~inside)
    values = [
        np.array([x.inside, x.outside], source.dtype)
        for x, source in zip(operands, node.inputs, strict=True)
    ]
    with np.errstate(all="ignore"):
        result = values[0] if node.detail == "cast" else OPS[node.detail].numpy(*values)
        return TwoValued(next(iter(guards), ()), *result.astype(node.dtype))
