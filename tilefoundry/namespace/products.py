"""Matrix products."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import BadValueError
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
    if result.size and a.shape[-1] == 1 and dtypes.kind(common) == "f":
        result = result + 0  # NumPy's sum starts from 0, which turns -0.0 into 0.0
    result = result.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))
    return delivered(computed(result), out, casting)


@implements(np.tensordot)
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
    return matmul(left, right).reshape(rows + columns)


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
    return dot(p.as_array(a).ravel(), p.as_array(b).ravel())


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return delivered(p.as_array(a).ravel()[:, None] * p.as_array(b).ravel(), out)
