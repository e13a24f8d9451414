"""Constructors for nodes. Each folds what it can without changing a bit of the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import BOOL, I32, I64, DType, Shape
from tilefoundry._jit.graph.node import Kind, Node, Reduction, Reshard
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ZERO, Expr, Index
from tilefoundry._jit.layouts.placement import Placement, Storage
from tilefoundry._jit.ops.table import OPS


def constant(value: Any, dtype: DType, shape: Shape = ()) -> Node:
    return broadcast(Node(Kind.CONSTANT, (), (), dtype, np.array(value, dtype).tobytes()), shape)


def iota(expr: Expr, shape: Shape, dtype: DType = I64) -> Node:
    return Node(Kind.IOTA, (), shape, dtype, expr)


def holds(condition: Expr, shape: Shape) -> Node:
    """Where `condition`, a function of the coordinates, is not negative."""
    dtype = I32 if max(-condition.lo, condition.hi) < 2**31 else I64
    return apply("greater_equal", iota(condition, shape, dtype), constant(0, dtype, shape))


def apply(op: str, *inputs: Node) -> Node:
    dtype = BOOL if OPS[op].gives_bool else inputs[-1].dtype
    return Node(Kind.MAP, inputs, inputs[0].shape, dtype, op)


def cast(node: Node, dtype: DType) -> Node:
    if node.dtype == dtype:
        return node
    return Node(Kind.MAP, (node,), node.shape, dtype, "cast")


def copy(node: Node) -> Node:
    return Node(Kind.COPY, (node,), node.shape, node.dtype)


def view(node: Node, shape: Shape, index: Index) -> Node:
    if node.kind is Kind.VIEW:
        node, index = node.inputs[0], ix.compose(node.detail, node.shape, index)
    if node.kind is Kind.IOTA:
        return iota(ix.compose((node.detail,), node.shape, index)[0], shape, node.dtype)
    if shape == node.shape and index == ix.identity(shape):
        return node
    return Node(Kind.VIEW, (node,), shape, node.dtype, index)


def at_addresses(node: Node, shape: Shape, address: Expr) -> Node:
    """The elements of `node` at the given row-major positions."""
    return view(node, shape, ix.unravel(address, node.shape))


def reshape(node: Node, shape: Shape) -> Node:
    if shape == node.shape:
        return node
    return at_addresses(node, shape, ix.address(ix.identity(shape), shape))


def transpose(node: Node, order: Sequence[int]) -> Node:
    shape = tuple(node.shape[axis] for axis in order)
    coordinates = dict(zip(order, ix.identity(shape), strict=True))
    return view(node, shape, tuple(coordinates[axis] for axis in range(len(shape))))


def broadcast(node: Node, shape: Shape) -> Node:
    if shape == node.shape:
        return node
    trailing = ix.identity(shape)[len(shape) - len(node.shape) :]
    pairs = zip(node.shape, trailing, strict=True)
    return view(node, shape, tuple(ZERO if extent == 1 else at for extent, at in pairs))


def reduce(reducer: str, axes: Sequence[int], *inputs: Node) -> Node:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(inputs[0].shape))
    detail = Reduction(reducer, tuple(sorted(axes)))
    return Node(Kind.REDUCE, inputs, shape, inputs[-1].dtype, detail)


def dot(a: Node, b: Node) -> Node:
    return Node(Kind.DOT, (a, b), (*a.shape[:-1], b.shape[-1]), a.dtype)


def update(base: Node, value: Node, address: Expr) -> Node:
    """`base` must be a buffer, a copy, an empty or an update, and no later node may read it."""
    return Node(Kind.UPDATE, (base, value), base.shape, base.dtype, address)


def reshard(node: Node, placement: Placement, storage: Storage | None) -> Node:
    detail = Reshard(placement, storage)
    return Node(Kind.RESHARD, (node,), node.shape, node.dtype, detail)


def rebuilt(node: Node, inputs: tuple[Node, ...]) -> Node:
    """`node` over other inputs."""
    if node.kind is Kind.VIEW:
        return view(inputs[0], node.shape, node.detail)
    return node.with_inputs(inputs)
