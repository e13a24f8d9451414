"""Matrix products."""

from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import BadValueError
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.elementwise import (
    as_destination,
    computed,
    delivered,
    delivered_whole,
    loop_types,
)
from tilefoundry.namespace.registry import implements
from tilefoundry.tracing.scalars import pinned


@implements(np.matmul, np.linalg.matmul)
def matmul(
    a: Any, b: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    a, b = p.as_array(a), p.as_array(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(-2, -b.ndim)]:
        raise BadValueError(f"matmul: shapes {a.shape} and {b.shape} have no common core dimension")
    common = loop_types(np.matmul, [a, b], dtype, casting)[0]
    left, right = p.converted(a, common), p.converted(b, common)
    result = p.product(left if a.ndim > 1 else left[None], right if b.ndim > 1 else right[:, None])
    if result.size and a.shape[-1] == 1 and dtypes.is_inexact(common):
        result = result + 0  # NumPy's sum starts from 0, which turns -0.0 into 0.0
    result = result.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))
    return delivered(computed(result), out, casting)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(
    a: Any,
    b: Any,
    /,
    out: Any = None,
    *,
    axis: int = -1,
    keepdims: bool = False,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    a, b, axis = p.as_array(a), p.as_array(b), pinned(axis)
    _require_axes("vecdot", (a, 1), (b, 1))
    a, b = (np.moveaxis(x, normalize_axis_index(axis, x.ndim), -1) for x in (a, b))
    result = matmul(a.conj()[..., None, :], b[..., None], dtype=dtype, casting=casting).squeeze(-1)
    result = np.moveaxis(result, -1, axis) if keepdims else result.squeeze(-1)
    return delivered(computed(result), out, casting)


def matvec(
    a: Any, b: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    a, b = p.as_array(a), p.as_array(b)
    _require_axes("matvec", (a, 2), (b, 1))
    return delivered(matmul(a, b[..., None], dtype=dtype, casting=casting)[..., 0], out, casting)


def vecmat(
    a: Any, b: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    a, b = p.as_array(a), p.as_array(b)
    _require_axes("vecmat", (a, 1), (b, 2))
    result = matmul(a.conj()[..., None, :], b, dtype=dtype, casting=casting)
    return delivered(result[..., 0, :], out, casting)


for _function in (matvec, vecmat):
    if hasattr(np, _function.__name__):  # from NumPy 2.2 on
        implements(getattr(np, _function.__name__))(_function)


def _require_axes(name: str, *needs: tuple[Array, int]) -> None:
    for position, (array, least) in enumerate(needs):
        if array.ndim < least:
            raise BadValueError(f"{name}: operand {position} has {array.ndim} of {least} core axes")


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = p.as_array(a), p.as_array(b), pinned(axes)
    pair = axes if isinstance(axes, tuple | list) else (range(-axes, 0), range(axes))
    summed_a, summed_b = (
        normalize_axis_tuple(chosen, x.ndim) for chosen, x in zip(pair, (a, b), strict=True)
    )
    if [a.shape[axis] for axis in summed_a] != [b.shape[axis] for axis in summed_b]:
        raise BadValueError(f"shapes {a.shape} and {b.shape} not aligned on the summed axes")
    free_a, free_b = (
        [i for i in range(x.ndim) if i not in s] for x, s in ((a, summed_a), (b, summed_b))
    )
    rows, columns = [a.shape[i] for i in free_a], [b.shape[i] for i in free_b]
    depth = prod(a.shape[axis] for axis in summed_a)
    left = a.transpose([*free_a, *summed_a]).reshape(prod(rows), depth)
    right = b.transpose([*summed_b, *free_b]).reshape(depth, prod(columns))
    # `np.dot` of 8-bit floats rounds to them, while `np.matmul` gives float32.
    return p.converted(matmul(left, right), p.result_type(left, right)).reshape(rows + columns)


def _contraction(a: Any, b: Any, axis_of_b: int) -> Any:
    a, b = p.as_array(a), p.as_array(b)
    if not a.ndim or not b.ndim:
        return a * b
    result = tensordot(a, b, (-1, max(axis_of_b, -b.ndim)))
    return result if result.shape else result[()]


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    result = _contraction(a, b, -2)
    if out is not None and (dtype := as_destination(out).dtype) != result.dtype:
        raise BadValueError(f"the output has dtype {dtype}, but the result has {result.dtype}")
    return delivered_whole(result, out)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    return _contraction(a, b, -1)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return dot(p.as_array(a).ravel().conj(), p.as_array(b).ravel())


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return delivered(p.as_array(a).ravel()[:, None] * p.as_array(b).ravel(), out)


@implements(np.linalg.outer)
def vector_outer(a: Any, b: Any, /) -> Any:
    a, b = p.as_array(a), p.as_array(b)
    if a.ndim != 1 or b.ndim != 1:
        raise BadValueError(f"both arrays must have one axis, but they have {a.ndim} and {b.ndim}")
    return outer(a, b)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = p.as_array(a), p.as_array(b)
    if not a.ndim or not b.ndim:
        return a * b
    rank = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    chain = list(map(p.as_array, arrays))
    if len(chain) < 2:
        raise BadValueError("Expecting at least two arrays.")
    if len(chain) == 2:
        return dot(chain[0], chain[1], out)
    is_row, is_column = chain[0].ndim == 1, chain[-1].ndim == 1
    chain[0] = chain[0][None] if is_row else chain[0]
    chain[-1] = chain[-1][:, None] if is_column else chain[-1]
    if wrong := [x.ndim for x in chain if x.ndim != 2]:
        raise BadValueError(f"{wrong[0]}-dimensional array given. Array must be two-dimensional")
    sizes = [*(x.shape[0] for x in chain), chain[-1].shape[1]]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that these matrices take, and where their last product parts them."""
        ends = sizes[start] * sizes[stop]
        ways = (
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + ends * sizes[cut], cut)
            for cut in range(start + 1, stop)
        )
        return min(ways, default=(0, start))

    def multiplied(start: int, stop: int, out: Any = None) -> Any:
        cut = cheapest(start, stop)[1]
        if cut == start:
            return chain[start]
        return dot(multiplied(start, cut), multiplied(cut, stop), out)

    result = multiplied(0, len(chain), out)
    if is_row and is_column:
        return result[0, 0]
    return result.ravel() if is_row or is_column else result
