"""Scalars that depend on mesh coordinates and loop counters alone, for all of those at once."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import NDArray
from tilefoundry._jit.graph.node import Kind, Node, ordered
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import Expr, Var
from tilefoundry._jit.ops.table import OPS

MOST_POINTS = 1 << 25
_STATIC = (Kind.CONSTANT, Kind.IOTA, Kind.MAP, Kind.VIEW, Kind.COPY)


def _is_static(node: Node) -> bool:
    return node.kind in _STATIC and node.size == 1


def static_variables(node: Node) -> frozenset[Var] | None:
    """The variables that decide `node`, or None if data has a part in it."""
    nodes = ordered([node], stop=lambda part: not _is_static(part))
    if not all(map(_is_static, nodes)):
        return None
    return ix.variables(part.detail for part in nodes if part.kind is Kind.IOTA)


def grids(variables: Iterable[Var]) -> dict[str, NDArray]:
    """Every combination of values, with an axis for each variable."""
    variables = list(variables)
    axes = np.ix_(*(np.arange(var.lo, var.hi + 1) for var in variables))
    return {var.name: axis for var, axis in zip(variables, axes, strict=True)}


def tabulated(node: Node, values: Mapping[str, Any]) -> Any:
    found: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for part in ordered([node]):
            inputs = [found[source] for source in part.inputs]
            if part.kind is Kind.MAP and part.detail != "cast":
                value = OPS[part.detail].numpy(*inputs)
            elif part.kind is Kind.IOTA:
                value = part.detail.evaluate(values)
            else:
                value = inputs[0] if inputs else part.value
            found[part] = np.asarray(value).astype(part.dtype)
    return found[node]


def holding(guard: Iterable[Expr], values: Mapping[str, Any]) -> Any:
    holds: Any = np.True_
    for condition in guard:
        holds = holds & (condition.evaluate(values) >= 0)
    return holds
