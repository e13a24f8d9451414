"""Sorts and partitions."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilefoundry._jit.dtypes import I64
from tilefoundry._jit.errors import BadValueError
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Kind, Node, Sort, region_of
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.derived import Unhandled, derived, numeric, without
from tilefoundry.tracing.geometry import memory_order
from tilefoundry.tracing.scalars import pinned


def outside_meshes() -> None:
    if region_of(p.current_trace().scope):
        raise Unhandled("in a mesh")


def constant_values(value: Any) -> Any:
    """An argument that shapes the program, such as a rank."""
    if type(value) is not Array and not p.holds_traced(value):
        return pinned(value)
    if (known := p.known_values(value)) is None:
        raise Unhandled("with options that depend on an array")
    return known


def sorted_rows(array: Any, how: Sort) -> Any:
    outside_meshes()
    node = p.read(array)
    if node.size and node.shape[-1] > 1:
        node = Node(Kind.SORT, (node,), node.shape, I64 if how.positions else node.dtype, how)
    elif how.positions:
        node = build.constant(0, I64, node.shape)
    return p.fresh(node)


def _along(a: Any, axis: Any, how: Sort, kth: Any = None) -> Any:
    array = numeric(a).ravel() if axis is None else numeric(a)
    if not array.ndim:
        raise Unhandled("of a scalar")
    axis = normalize_axis_index(-1 if axis is None else operator.index(axis), array.ndim)
    if kth is not None:
        how = how._replace(kth=_places(kth, array.shape[axis]))
    result = np.moveaxis(sorted_rows(np.moveaxis(array, axis, -1), how), -1, axis)
    order = range(array.ndim) if how.positions else memory_order([array._geometry])
    return p.cast(p.as_array(result), result.dtype, order)


def _places(kth: Any, length: int) -> tuple[int, ...]:
    places = np.asarray(constant_values(kth))
    if places.dtype.kind not in "iu" or places.ndim > 1 or not places.size or not length:
        raise Unhandled("called so")
    for place in places.ravel().tolist():
        if not -length <= place < length:
            raise BadValueError(f"kth(={place}) out of bounds ({length})")
    return tuple(place % length for place in places.ravel().tolist())


def _is_stable(kind: Any, order: Any, stable: Any) -> bool:
    without(order=order)
    np.empty(0).sort(kind=kind, stable=stable)  # for NumPy's errors
    if kind not in (None, "quicksort", "stable", "mergesort"):
        raise Unhandled(f"with kind={kind!r}")
    return bool(stable) or kind in ("stable", "mergesort")


@derived(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    return _along(a, axis, Sort(stable=_is_stable(kind, order, stable)))


@derived(np.argsort)
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    return _along(a, axis, Sort(positions=True, stable=_is_stable(kind, order, stable)))


def _partitioned(a: Any, kth: Any, axis: Any, how: Sort) -> Any:
    if kth is None:
        raise Unhandled("called so")
    return _along(a, axis, how, kth)


@derived(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _partitioned(a, kth, axis, Sort())


@derived(np.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _partitioned(a, kth, axis, Sort(positions=True))


@derived("numpy.ndarray.sort")
def sort_in_place(
    a: Any, /, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    p.write(a, _along(a, operator.index(axis), Sort(stable=_is_stable(kind, order, stable))))


@derived("numpy.ndarray.partition")
def partition_in_place(a: Any, kth: Any, /, axis: Any = -1) -> None:
    p.write(a, _partitioned(a, kth, operator.index(axis), Sort()))


@derived(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    columns = [numeric(key) for key in keys] if np.iterable(keys) else []
    if not columns or not columns[0].ndim or not columns[0].size:
        raise Unhandled("called so")
    if any(column.shape != columns[0].shape for column in columns):
        raise BadValueError("all keys need to be the same shape")
    axis = operator.index(axis)
    order = argsort(columns[0], axis, stable=True)
    for column in columns[1:]:
        within = argsort(np.take_along_axis(column, order, axis), axis, stable=True)
        order = np.take_along_axis(order, within, axis)
    return order
