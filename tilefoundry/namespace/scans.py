"""Running sums, products and extremes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilefoundry._jit import dtypes
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import region_of
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.elementwise import delivered_whole
from tilefoundry.namespace.scattering import REDUCER_OF, reducer_of
from tilefoundry.tracing.geometry import memory_order


def _accumulated(ufunc: np.ufunc, values: Any, axis: Any, dtype: Any, out: Any) -> Any:
    array = numeric(values)
    if region_of(p.current_trace().scope):
        raise Unhandled("in a mesh")
    if not array.ndim or axis is None or type(axis) is tuple or type(out) is tuple:
        raise Unhandled("called so")
    if out is not None and numeric(out).dtype != (array.dtype if dtype is None else dtype):
        raise Unhandled("into another dtype")
    axis = normalize_axis_index(operator.index(axis), array.ndim)
    asked = [] if dtype is None and out is None else [np.dtype(dtype) if out is None else out.dtype]
    (dtype,) = p.like_float16(
        [array.dtype, *asked], lambda ts: [ufunc.accumulate(np.zeros(1, ts[0]), 0, *ts[1:]).dtype]
    )
    reducer, order = reducer_of(ufunc, dtype), memory_order([array._geometry])
    node = build.transpose(
        p.read(p.converted(p.converted(array, dtype), dtypes.widened(dtype))), order
    )
    scanned = build.scan(reducer, order.index(axis), node) if node.size else node
    return delivered_whole(p.fresh(build.cast(scanned, dtype), order), out)


def _accumulate(ufunc: np.ufunc) -> None:
    @derived(ufunc.accumulate, only_moves=True)
    def accumulate(array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
        return _accumulated(ufunc, array, axis, dtype, out)


for _ufunc in (*REDUCER_OF, np.logical_or, np.logical_and):
    _accumulate(_ufunc)


def _running(ufunc: np.ufunc, plain: Any, skipping_nan: Any, standard: Any) -> Callable[..., Any]:
    @derived(plain, only_moves=True)
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        array = numeric(a)
        array = array.ravel() if axis is None or not array.ndim else array
        return _accumulated(ufunc, array, 0 if axis is None else axis, dtype, out)

    @derived(skipping_nan, takes_complex=True)
    def without_nan(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        array = numeric(a)
        return running(
            np.where(np.isnan(array), array.dtype.type(ufunc.identity), array), axis, dtype, out
        )

    @derived(standard, only_moves=True)
    def cumulative(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        array = np.atleast_1d(numeric(x))
        if axis is None and array.ndim > 1:
            raise Unhandled("without an axis")
        result = running(array, axis, dtype)
        if not include_initial:
            return result
        axis = normalize_axis_index(operator.index(axis or 0), result.ndim)
        first = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
        return np.concatenate([np.full(first, ufunc.identity, result.dtype), result], axis)

    return running


cumsum = _running(np.add, np.cumsum, np.nancumsum, np.cumulative_sum)
cumprod = _running(np.multiply, np.cumprod, np.nancumprod, np.cumulative_prod)
