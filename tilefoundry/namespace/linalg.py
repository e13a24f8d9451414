"""The parts of `np.linalg` that factorise nothing, and cross products."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import BadValueError
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.creation import eye, full_like
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.elementwise import computed
from tilefoundry.namespace.reductions import squared_size
from tilefoundry.namespace.registry import implements, outside
from tilefoundry.tracing.scalars import pinned


def _extreme(size: Any, sign: float, axes: Any) -> Any:
    return size.max(axes, keepdims=True, initial=0) if sign > 0 else size.min(axes, keepdims=True)


def _vector_norm(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    if isinstance(ord, str):
        raise BadValueError(f"Invalid norm order '{ord}' for vectors")
    if ord in (None, 2):
        return np.sqrt(squared_size(x).sum(axes, keepdims=True))
    size = np.abs(x)
    if abs(ord) == np.inf:
        return _extreme(size, ord, axes)
    if not ord:
        return np.count_nonzero(size, axes, keepdims=True)
    return (size**ord).sum(axes, keepdims=True) ** (1 / ord)


def _matrix_norm(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    if ord in (None, "fro", "f"):
        return _vector_norm(x, 2, axes)
    if ord not in (1, -1, np.inf, -np.inf):
        raise BadValueError("Invalid norm order for matrices.")
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    return _extreme(np.abs(x).sum(summed, keepdims=True), ord, compared)


def _measured(measure: Any, x: Array, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    dtype = x.dtype if dtypes.is_inexact(x.dtype) else dtypes.F64
    result = measure(p.converted(x, dtypes.widened(dtype)), ord, axes)
    result = p.converted(result, dtypes.part_of(dtype))
    return computed(result if keepdims else result.squeeze(axes))


def _axes(x: Array, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(pinned(axis), x.ndim)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, ord = p.as_array(x), pinned(ord)
    axes = _axes(x, axis)
    if len(axes) == 1 or (ord is None and axis is None):
        return _measured(_vector_norm, x, ord, axes, keepdims)
    if len(axes) != 2:
        raise BadValueError("Improper number of dimensions to norm.")
    if ord in (2, -2, "nuc"):  # these need the singular values
        what = f"np.linalg.norm of a matrix with ord={ord!r}"
        return outside(np.linalg.norm, (x, ord, axis, keepdims), {}, what)
    return _measured(_matrix_norm, x, ord, axes, keepdims)


@derived(np.linalg.vector_norm, takes_complex=True)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = numeric(x)
    return _measured(_vector_norm, x, pinned(ord), _axes(x, axis), keepdims)


@derived(np.linalg.matrix_norm, takes_complex=True)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@derived(np.linalg.matrix_power, takes_complex=True)
def matrix_power(a: Any, n: int) -> Any:
    n = operator.index(n)
    if type(a) is not Array or a.ndim < 2 or a.shape[-1] != a.shape[-2] or n < 0:
        raise Unhandled("of anything but square matrices, or to a negative power,")
    if n == 0:
        return full_like(a, eye(a.shape[-1], dtype=a.dtype))
    if n == 3:  # NumPy's order of the factors
        return a @ a @ a
    result = None
    for bit in range(n.bit_length()):
        a = a @ a if bit else a
        if n >> bit & 1:
            result = a if result is None else result @ a
    return result


@derived(np.linalg.trace, takes_complex=True)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.trace(numeric(x), offset, -2, -1, dtype)


@derived(np.linalg.diagonal, only_moves=True)
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@derived(np.cross, takes_complex=True)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = numeric(a), numeric(b)
    if not a.ndim or not b.ndim:
        raise BadValueError("At least one array has zero dimension")
    a, b = np.moveaxis(a, axisa, 0), np.moveaxis(b, axisb, 0)
    if not {len(a), len(b)} <= {2, 3}:
        raise BadValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if len(a) == 2 or len(b) == 2:  # deprecated
        raise Unhandled("of 2-dimensional vectors")
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.stack([x.copy() for x in parts], -1), -1, axisc)


@derived(np.linalg.cross, takes_complex=True)
def cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = numeric(x1), numeric(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise BadValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)
