"""Coordinates and diagonals."""

import operator
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import BadValueError
from tilefoundry.array import DISPATCH, Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.creation import counting, eye, shape_of
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.elementwise import select
from tilefoundry.namespace.registry import implements, outside
from tilefoundry.tracing.scalars import Scalar


def _on_axis(vector: Any, axis: int, rank: int) -> Any:
    return vector.reshape([vector.size if i == axis else 1 for i in range(rank)])


@derived(np.meshgrid, only_moves=True)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise BadValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    if not copy:
        raise Unhandled("with copy=False")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [_on_axis(numeric(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    return tuple(x.copy() for x in (lines if sparse else np.broadcast_arrays(*lines)))


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = shape_of(tuple(dimensions))
    if not shape or dtype is None or np.dtype(dtype) not in (dtypes.I32, dtypes.I64, dtypes.F64):
        return outside(np.indices, (shape, dtype, sparse), {}, "np.indices")
    lines = [p.converted(counting(n), np.dtype(dtype)) for n in shape]
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


@derived(np.linspace, of_numbers=True, takes_complex=True)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if not p.holds_traced((start, stop)) and Scalar not in (type(start), type(stop)):
        raise Unhandled("between untraced values")
    num, ends = operator.index(num), [x if p.is_weak(x) else numeric(x) for x in (start, stop)]
    if num < 0:
        raise BadValueError(f"Number of samples, {num}, must be non-negative.")
    inexact = p.result_type(*ends, 1.0)
    dtype = inexact if dtype is None else np.dtype(dtype)
    if dtype not in dtypes.SHORT_NAME:
        raise Unhandled(f"in {dtype}")
    start, stop = (p.converted(x, inexact) for x in ends)
    span, parts = stop - start, num - bool(endpoint)
    at = _on_axis(counting(num), 0, span.ndim + 1)
    count: Any = p.converted(at, inexact)
    if parts > 0:
        step = span / parts
        y: Any = select((step == 0).any(), count / parts * span, count * step)  # if it underflows
    else:
        step, y = np.nan, count * span
    y = select(at == num - 1, stop, y + start) if endpoint and num > 1 else y + start
    y = p.converted(np.moveaxis(np.floor(y) if dtype.kind in "iu" else y, 0, axis), dtype)
    return (y, step) if retstep else y


@derived(np.diag, only_moves=True)
def diag(v: Any, k: int = 0) -> Any:
    if type(v) is not Array and not p.holds_traced(v):
        raise Unhandled("of untraced values")
    v, k = numeric(v), operator.index(k)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise BadValueError("Input must be 1- or 2-d.")
    line = np.pad(v, (0, abs(k))) if k else v
    chosen = eye(len(line), k=k, dtype=bool)
    return select(chosen, line[:, None] if k >= 0 else line, v.dtype.type(0))


@derived(np.fill_diagonal, only_moves=True)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if type(a) is not Array:
        raise Unhandled("of an untraced array")
    if a.ndim < 2:
        raise BadValueError("array must be at least 2-d")
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise BadValueError("All dimensions of input must be of equal length")
    if wrap and a.shape[0] > a.shape[1]:
        raise Unhandled("with wrap=True")
    values, n = p.converted(val, a.dtype).ravel(), min(a.shape)
    if values.size > 1 and DISPATCH[np.may_share_memory](a, val):  # NumPy reads as it writes
        raise Unhandled("from a view of the same array")
    if 1 < values.size < n:
        values = np.tile(values, -(-n // values.size))
    if values.size:
        square = a[(slice(n),) * a.ndim]
        p.write(p.view(square, lambda ghost: np.einsum("i" * a.ndim + "->i", ghost)), values[:n])


class _Grid:
    """`np.mgrid` or `np.ogrid`, whose own code takes no stand-ins and gives untraced arrays."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getitem__(self, key: Any) -> Any:
        return outside(self._real.__getitem__, (key,), {}, "np.mgrid or np.ogrid")


DISPATCH["grid"] = _Grid
