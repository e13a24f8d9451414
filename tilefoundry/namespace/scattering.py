"""Writing and accumulating through arrays of integers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import BOOL, F32, I32, DType
from tilefoundry._jit.errors import BadValueError
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Kind, Node, Store
from tilefoundry._jit.layouts import index as ix
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.elementwise import loop_types
from tilefoundry.namespace.gathering import Places, along_axis, places
from tilefoundry.tracing.scalars import pinned

REDUCER_OF: dict[Any, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
}
_OF_BOOLEANS: dict[Any, str] = {np.add: "max", np.logical_or: "max", np.bitwise_or: "max"}
_OF_BOOLEANS |= dict.fromkeys((np.multiply, np.logical_and, np.bitwise_and), "min")


def reducer_of(ufunc: np.ufunc, dtype: DType) -> str:
    reducer = (REDUCER_OF | _OF_BOOLEANS if dtype == BOOL else REDUCER_OF).get(ufunc)
    if reducer is None or dtypes.is_float8(dtype) or (dtype.kind == "c" and reducer != "sum"):
        raise Unhandled(f"in {dtype}")
    return reducer


def _is_distinct(found: Places) -> bool:
    """Whether, along each axis of the result, some index counts its way up or down."""
    counts = [p.read(part) for part in found.key if type(part) is Array]
    shape = np.broadcast_shapes(*(node.shape for node in counts))
    counted = set()
    for node in (build.broadcast(node, shape) for node in map(_without_copies, counts)):
        if node.kind is Kind.IOTA and node.detail.lo >= 0 and len(node.detail.terms) == 1:
            counted |= node.detail.terms.keys()
    return counted >= ix.variables(ix.identity(shape))


def _without_copies(node: Node) -> Node:
    return _without_copies(node.inputs[0]) if node.kind is Kind.COPY else node


def scatter(
    array: Array,
    parts: Sequence[Any],
    value: Array,
    combine: str | None = None,
    wanted: Array | None = None,
    is_distinct: bool = False,
) -> None:
    """`array[parts] = value` where `wanted`, or with `combine`, that reducer's `ufunc.at`."""
    if array._is_scalar or array._geometry.loaded or array._geometry.may_repeat():
        raise Unhandled("into such a view")
    if array._geometry.part is not None:
        raise Unhandled("into the parts of complex numbers")
    if not array._writeable:
        raise BadValueError("assignment destination is read-only")
    if combine and array.dtype.itemsize < 4:  # which has no atomic instructions
        wide = p.cast(array, F32 if dtypes.is_half(array.dtype) else I32)
        scatter(wide, parts, p.cast(value, wide.dtype), combine, wanted)
        return p.write(array, p.cast(wide, array.dtype))
    found = places(array, parts)
    loaded = found.loaded
    while value.ndim > len(loaded.shape) and value.shape[0] == 1 and not combine:
        value = p.view(value, lambda ghost: ghost[0, ...])
    padded = (1,) * (len(loaded.shape) - value.ndim) + value.shape
    if len(padded) > len(loaded.shape) or any(
        n not in (1, m) for n, m in zip(padded, loaded.shape, strict=True)
    ):
        raise BadValueError(
            f"shape mismatch: value array of shape {value.shape} could not be broadcast "
            f"to indexing result of shape {loaded.shape}"
        )
    if wanted is not None:
        loaded = build.where(build.broadcast(p.read(wanted), loaded.shape), loaded, -1)
    repeats = bool(combine) or not (is_distinct or _is_distinct(found))
    geometry = found.source._geometry
    (address,) = ix.compose((geometry.address - geometry.offset,), geometry.shape, found.at)
    p.current_trace().scatter(
        array._memory,
        geometry,
        build.broadcast(p.read(value), loaded.shape),
        Store(address, repeats=repeats, combine=combine),
        loaded,
    )


def _destination(array: Any) -> Array:
    if type(array) is not Array:
        raise Unhandled("into an untraced array")
    return array


def accumulate_at(
    ufunc: np.ufunc, a: Any, indices: Any, b: Any, wanted: Array | None = None
) -> None:
    array, parts = _destination(a), pinned(indices if type(indices) is tuple else (indices,))
    if not any(type(part) in (Array, np.ndarray, list) for part in parts):
        raise Unhandled("without an array of indices")
    # Python's numbers are not weak here, and NumPy rounds each step to the array's dtype.
    value = numeric(b)
    looped = loop_types(ufunc, [array, value], None, "same_kind")[-1]
    is_exact = looped.kind in "iu" and array.dtype.kind in "iu" and ufunc in (np.add, np.subtract)
    if looped != array.dtype and not is_exact and not looped.kind == array.dtype.kind == "f":
        raise Unhandled(f"of {value.dtype} values into {array.dtype}")
    value = p.converted(value, array.dtype)
    if ufunc is np.subtract:
        ufunc, value = np.add, p.as_array(-value)
    scatter(array, parts, value, reducer_of(ufunc, array.dtype), wanted)


AT = (*REDUCER_OF, np.subtract, np.logical_or, np.logical_and, np.bitwise_or, np.bitwise_and)


def _at(ufunc: np.ufunc) -> None:
    @derived(ufunc.at, only_moves=True)
    def at(a: Any, indices: Any, b: Any, /) -> None:
        accumulate_at(ufunc, a, indices, b)


for _ufunc in AT:
    _at(_ufunc)


@derived(np.put_along_axis, only_moves=True)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    array = _destination(arr)
    scatter(array, along_axis(array, indices, axis), p.converted(values, array.dtype))


@derived(np.put, only_moves=True)
def put(a: Any, ind: Any, v: Any) -> None:
    array, index = _destination(a), numeric(ind).ravel()
    values = p.converted(v, array.dtype).ravel()
    if values.size not in (1, index.size) or not array._geometry.ghost().flags.c_contiguous:
        raise Unhandled("called so")
    scatter(p.view(array, np.ravel), [index], values)
