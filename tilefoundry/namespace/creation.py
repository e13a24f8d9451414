"""New arrays: filled, counted, copied and converted."""

import operator
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import F64, I64, DType, Shape
from tilefoundry._jit.errors import BadValueError, UnsupportedError
from tilefoundry._jit.graph import build
from tilefoundry._jit.layouts import index as ix
from tilefoundry.array import Array
from tilefoundry.interop import library_of
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.elementwise import check_cast, delivered, select
from tilefoundry.namespace.registry import aliasing, implements, outside
from tilefoundry.namespace.repeating import leaves
from tilefoundry.tracing.geometry import memory_order
from tilefoundry.tracing.scalars import Scalar, concrete, pinned

_MOST_SPELLED = 16


def shape_of(spelling: Any) -> Shape:
    spelling = pinned(spelling)
    sized = isinstance(spelling, tuple | list) or getattr(spelling, "ndim", 0) > 0
    shape = tuple(map(operator.index, spelling if sized else [spelling]))
    if any(extent < 0 for extent in shape):
        raise BadValueError("negative dimensions are not allowed")
    return shape


def _dtype(spelling: Any, default: DType) -> DType:
    return default if spelling is None else dtypes.supported(np.dtype(spelling))


def axis_order(array: Array, order: str | None, rank: int | None = None) -> tuple[int, ...]:
    """The axes from slowest to fastest that one of NumPy's order letters stands for."""
    if order not in (None, "C", "F", "A", "K"):
        raise BadValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    axes = tuple(range(array.ndim if rank is None else rank))
    if order in ("K", None) and len(axes) == array.ndim:
        return memory_order([array._geometry])
    return (
        axes[::-1] if order == "F" or (order == "A" and array._geometry.ghost().flags.fnc) else axes
    )


def _filled(shape: Shape, dtype: DType, order: tuple[int, ...], value: Any) -> Array:
    array = p.empty(shape, dtype, order)
    if value is not None:
        p.write(array, p.converted(value, dtype))
    return array


def _fresh_order(shape: Shape, order: str) -> tuple[int, ...]:
    if order not in ("C", "F"):
        raise BadValueError("only 'C' or 'F' order is permitted")
    return tuple(range(len(shape)))[:: -1 if order == "F" else 1]


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    shape = shape_of(shape)
    dtype = p.as_array(fill_value).dtype if dtype is None else _dtype(dtype, F64)
    return _filled(shape, dtype, _fresh_order(shape, order), fill_value)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Array:
    a = p.as_array(a)
    shape = a.shape if shape is None else shape_of(shape)
    return _filled(shape, _dtype(dtype, a.dtype), axis_order(a, order, len(shape)), fill_value)


def _filling(
    plain: Any, like: Any, value: int | None
) -> tuple[Callable[..., Array], Callable[..., Array]]:
    def new(shape: Any, dtype: Any = None, order: str = "C") -> Array:
        return full(shape, value, _dtype(dtype, F64), order)

    def new_like(
        a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
    ) -> Array:
        return full_like(a, value, dtype, order, subok, shape)

    new.__name__, new_like.__name__ = plain.__name__, like.__name__
    return implements(plain)(new), implements(like)(new_like)


empty, empty_like = _filling(np.empty, np.empty_like, None)
zeros, zeros_like = _filling(np.zeros, np.zeros_like, 0)
ones, ones_like = _filling(np.ones, np.ones_like, 1)


def counting(length: int) -> Array:
    return p.fresh(build.iota(ix.identity((length,))[0], (length,)))


@implements(np.arange)
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    whole = all(p.is_weak(bound) and p.dtype_of(bound) is int for bound in bounds)
    if not whole or _dtype(dtype, I64) not in (I64, dtypes.I32, F64):
        return outside(np.arange, bounds, {"dtype": dtype}, "np.arange with traced bounds")
    first, _, step = bounds
    length = len(range(0, pinned(bounds[1] - first), pinned(step)))
    # A start that is known now goes into the index, where its range spares checks.
    if type(first) is int and abs(first) + length * abs(pinned(step)) < 2**31:
        is_literal = first in p.current_trace().literals or -first in p.current_trace().literals
        known = first if is_literal else 0
        values = p.fresh(build.iota(ix.identity((length,))[0] * pinned(step) + known, (length,)))
        return p.converted(values if is_literal else values + first, _dtype(dtype, I64))
    return p.converted(counting(length) * step + first, _dtype(dtype, I64))


def _diagonal_distance(rows: int, columns: int) -> Any:
    return counting(columns) - counting(rows)[:, None]


@implements(np.eye)
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    return p.cast(
        _diagonal_distance(*shape_of((N, N if M is None else M))) == k, _dtype(dtype, F64)
    )


@implements(np.identity)
def identity(n: int, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    return p.cast(
        _diagonal_distance(*shape_of((N, N if M is None else M))) <= k, _dtype(dtype, F64)
    )


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Array:
    m = p.as_array(m)
    return select(tri(*m.shape[-2:], k=k, dtype=bool), m, m.dtype.type(0))  # type: ignore[misc]


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Array:
    m = p.as_array(m)
    return select(tri(*m.shape[-2:], k=k - 1, dtype=bool), m.dtype.type(0), m)  # type: ignore[misc]


def _is_small_formula(items: Any) -> bool:
    """Such as `[[1, dt], [0, 1]]`, which as a constant would need a trace for each `dt`."""
    numbers = list(islice(leaves(items), _MOST_SPELLED + 1)) if type(items) in (list, tuple) else []
    kinds = {type(concrete(x)) for x in numbers}
    is_small = len(numbers) <= _MOST_SPELLED and kinds <= {int, float, np.float64}
    return is_small and any(map(_is_run_time_float, numbers))


def _is_run_time_float(value: Any) -> bool:
    return type(value) is Scalar and isinstance(value, float)


def _with_traced_floats(items: Any) -> Any:
    if type(items) in (list, tuple):
        return list(map(_with_traced_floats, items))
    return p.as_array(items) if _is_run_time_float(items) else items


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    is_traced = type(object) is Array and object._trace is not None
    if _is_small_formula(object) and (dtype is None or np.dtype(dtype).kind == "f"):
        object = _with_traced_floats(object)
    if not is_traced and not copy and library_of(object):
        return np.array(object, dtype, copy=copy, order=order, subok=subok, ndmin=ndmin)
    if not is_traced and not p.is_host_scalar(object) and not p.holds_traced(object):
        options = {"copy": copy, "order": order, "ndmin": ndmin}
        return outside(np.array, (object, dtype), options, "np.array")
    source = p.as_array(object, None if dtype is None else _dtype(dtype, F64))
    dtype, flags = _dtype(dtype, source.dtype), source._geometry.ghost().flags
    fits = dtype == source.dtype and {"C": flags.c_contiguous, "F": flags.f_contiguous}.get(
        order or "K", True
    )
    if copy is False and not fits:
        raise BadValueError("Unable to avoid copy while creating an array as requested.")
    result = (
        source
        if fits and not copy and not source._is_scalar
        else p.cast(source, dtype, axis_order(source, order))
    )
    result._is_scalar = False
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    flags = {flag.upper() for flag in requirements or ()}
    if type(a) is Array and flags < {"C", "F"}:
        return asarray(a, dtype, min(flags, default="A"))
    if type(a) is Array and flags & {"O", "OWNDATA"}:
        # The trace does not know who owns memory, and so neither would a fallback.
        raise UnsupportedError("np.require with 'OWNDATA' is not supported", "Use np.copy.")
    return outside(np.require, (a, dtype, requirements), {}, "np.require")


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return array(a, order=order)


@aliasing(np.astype)
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    x, dtype = p.as_array(x), _dtype(dtype, F64)
    check_cast(x.dtype, dtype, casting)
    return p.cast(x, dtype) if x._is_scalar else array(x, dtype, copy=copy or None, order=order)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    src = p.operand(src)
    delivered(
        p.converted(src, p.result_type(p.as_array(dst), src)) if p.is_weak(src) else src,
        dst,
        casting,
        where,
    )
