"""The meaning of a graph, in NumPy. Independent of fusion, schedules and lowering."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import NDArray, Shape
from tilefoundry._jit.graph.node import Graph, Kind, Node, ordered
from tilefoundry._jit.layouts.index import Expr, axis_vars
from tilefoundry._jit.ops.reducers import REDUCERS
from tilefoundry._jit.ops.table import OPS


def evaluate(graph: Graph, arguments: Sequence[Any]) -> list[NDArray]:
    """The value of each root. Leaves `arguments` as they are."""
    values = {p: np.asarray(a, p.dtype) for p, a in zip(graph.parameters, arguments, strict=True)}
    nodes = ordered(graph.roots)
    uses = Counter([*graph.roots, *(source for node in nodes for source in node.inputs)])
    with np.errstate(all="ignore"):
        for node in nodes:
            if node not in values:
                value = _value(node, [values[source] for source in node.inputs])
                values[node] = np.broadcast_to(np.asarray(value, node.dtype), node.shape)
            for source in node.inputs:
                uses[source] -= 1
                if not uses[source]:
                    del values[source]
    return [values[root] for root in graph.roots]


def over(expr: Expr, shape: Shape) -> Any:
    """`expr` at every coordinate of `shape`, in a form that broadcasts to it."""
    grids = np.indices(shape, sparse=True)
    return expr.evaluate({v.name: grid for v, grid in zip(axis_vars(shape), grids, strict=True)})


def touched(update: Node) -> NDArray:
    """The elements that a chain of updates writes."""
    mask = np.zeros(update.size, bool)
    while update.kind is Kind.UPDATE:
        mask[over(update.detail, update.inputs[1].shape)] = True
        update = update.inputs[0]
    return mask


def _value(node: Node, inputs: list[NDArray]) -> Any:
    if node.size == 0 or node.kind is Kind.EMPTY:
        return np.zeros(node.shape, node.dtype)
    match node.kind:
        case Kind.CONSTANT:
            return node.value
        case Kind.IOTA:
            return over(node.detail, node.shape)
        case Kind.MAP if node.detail == "cast":
            return inputs[0].astype(node.dtype)
        case Kind.MAP:
            return _map(node, inputs)
        case Kind.VIEW:
            pairs = zip(node.detail, inputs[0].shape, strict=True)
            return inputs[0][tuple(np.clip(over(e, node.shape), 0, n - 1) for e, n in pairs)]
        case Kind.COPY | Kind.RESHARD:
            return inputs[0].copy()
        case Kind.REDUCE:
            return _reduce(node, *inputs)
        case Kind.DOT:
            return np.matmul(*(x.astype(dtypes.widened(node.dtype)) for x in inputs))
        case Kind.UPDATE:
            updated, value = np.array(inputs[0], order="C"), inputs[1]
            updated.reshape(-1)[np.broadcast_to(over(node.detail, value.shape), value.shape)] = (
                value
            )
            return updated
    raise AssertionError(f"{node} has no value")


def _map(node: Node, inputs: list[NDArray]) -> Any:
    if node.detail == "clip":  # NumPy tells scalar bounds by their shape
        inputs[1:] = [bound.flat[0] for bound in inputs[1:]]
    return OPS[node.detail].numpy(*inputs)


def _reduce(node: Node, values: NDArray, positions: NDArray | None = None) -> Any:
    reducer, axes = REDUCERS[node.detail.reducer], node.detail.axes
    # Wider than any kernel accumulates, so that the order of a sum does not matter.
    dtype = np.longdouble if dtypes.kind(values.dtype) == "f" else values.dtype
    best = reducer.ufunc.reduce(values, axes, dtype, keepdims=True)
    if positions is None:
        return best
    winners = (values == best) | (values != values)
    return np.where(winners, positions, np.iinfo(np.int64).max).min(axes, keepdims=True)
