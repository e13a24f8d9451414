"""Functions that give another view of the same memory, and those that only ask about an array."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import NDArray
from tilefoundry.array import DISPATCH, Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.creation import axis_order
from tilefoundry.namespace.elementwise import computed
from tilefoundry.namespace.registry import implements
from tilefoundry.tracing.scalars import concrete, pinned


def _viewing(function: Any, writeable: bool = True) -> Callable[..., Any]:
    def viewed(a: Any, /, *args: Any, **kwargs: Any) -> Array:
        args, kwargs = pinned(args), pinned(kwargs)
        result = p.view(a, lambda ghost: function(ghost, *args, **kwargs), writeable)
        if result.shape:
            return result
        # Some functions turn a scalar into an array, and some read an array into a scalar.
        a = p.as_array(a)
        tiny = np.zeros(a.shape)
        if isinstance(function(tiny[()] if a._is_scalar else tiny, *args, **kwargs), np.generic):
            return computed(p.cast(result, result.dtype))
        result._is_scalar = False
        return result

    viewed.__name__ = function.__name__
    viewed.__doc__ = f"`np.{function.__name__}`, for arrays of any library."
    return implements(function)(viewed)


_function: Any
for _function in (
    np.transpose,
    np.matrix_transpose,
    np.swapaxes,
    np.moveaxis,
    np.rollaxis,
    np.squeeze,
    np.expand_dims,
    np.flip,
    np.fliplr,
    np.flipud,
    np.rot90,
):
    _viewing(_function)
for _function in (np.broadcast_to, np.diagonal, np.lib.stride_tricks.sliding_window_view):
    _viewing(_function, writeable=False)


def _at_least(function: Any) -> None:
    def padded(*arrays: Any) -> Any:
        views = tuple(p.view(array, function) for array in arrays)
        return views[0] if len(views) == 1 else views

    implements(function)(padded)


def _splitting(function: Any) -> None:
    def split(ary: Any, *args: Any, **kwargs: Any) -> Any:
        array = p.as_array(ary)
        pieces = function(array._geometry.ghost(), *pinned(args), **pinned(kwargs))
        return type(pieces)(p.view(array, lambda _, piece=piece: piece) for piece in pieces)  # type: ignore[misc]

    implements(function)(split)


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)
for _function in (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit):
    _splitting(_function)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(DISPATCH[np.moveaxis](x, axis, 0))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    arrays = [p.as_array(array) for array in args]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays)


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    a, shape = p.as_array(a), pinned(shape)
    order = order if order != "A" else "C" if axis_order(a, "A") == tuple(range(a.ndim)) else "F"

    def without_copy(ghost: NDArray) -> NDArray:
        return ghost.reshape(shape, order=order, copy=False)  # type: ignore[call-overload,no-any-return]

    if not copy:
        try:
            return p.view(a, without_copy)
        except ValueError:
            if copy is False:
                raise
    return p.view(p.cast(a, a.dtype, axis_order(a, order)), without_copy)


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Array:
    a = p.as_array(a)
    walk = p.view(a, lambda ghost: ghost.transpose(axis_order(a, order)))
    return reshape(walk, -1, copy=None if walk._geometry.ghost().flags.c_contiguous else True)


def _asking(function: Any) -> None:
    """For functions of shapes and dtypes alone."""

    def stand_in(value: Any) -> Any:
        if type(value) is not Array:
            return concrete(value)
        zero = value.dtype.type(0)
        return zero if value._is_scalar else np.broadcast_to(zero, value.shape)

    @wraps(function)
    def ask(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        rest = map(pinned if function is np.size else stand_in, args)
        return function(stand_in(first), *rest, **pinned(kwargs))

    DISPATCH[function] = ask


for _function in (
    np.shape,
    np.ndim,
    np.size,
    np.isscalar,
    np.result_type,
    np.iscomplexobj,
    np.isrealobj,
):
    _asking(_function)
