"""Operations outside `tf.jit`: one lookup, then a generated launcher.

Each operation keeps a jitted function for each key. A key only has to tell most calls apart,
because the launcher still checks its guards. What is not compiled falls back inside that function,
so writes, views and devices are as under `tf.jit`.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache, partial, wraps
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import located
from tilefoundry.array import (
    BINARY_OPERATORS,
    DISPATCH,
    LACKING,
    METHODS,
    TILEFOUNDRY,
    Array,
    Tilefoundry,
    placed,
    wrap_methods,
)
from tilefoundry.function import Function
from tilefoundry.interop.forms import Form
from tilefoundry.interop.of_numpy import is_addressable
from tilefoundry.namespace import primitives as p
from tilefoundry.tracing.scalars import concrete
from tilefoundry.tracing.trace import Options, active_trace
from tilefoundry.tracing.trust import IMPURE_NAMES

Operation = Callable[..., Any]

_MOST_KEYS = 1024  # for each operation
_MOST_AXES = 8
_NUMBERS = frozenset({int, float, bool})
# These need only shapes and dtypes.
QUERIES = (
    *(np.shape, np.ndim, np.size, np.broadcast_shapes),
    *(np.result_type, np.iscomplexobj, np.isrealobj),
)


class _Table(dict[Hashable, Any]):
    """Forgets its oldest entries."""

    def keep(self, key: Hashable, value: Any) -> Any:
        if len(self) >= _MOST_KEYS:
            with suppress(KeyError, RuntimeError):  # another thread got there first
                del self[next(iter(self))]
        self[key] = value
        return value


def _jitted(operation: Operation) -> Operation:
    def run(*args: Any, **kwargs: Any) -> Any:
        result, trace = _with_arrays(operation(*args, **kwargs)), p.current_trace()
        library, gpu = trace.home()
        # A fallback leaves as it is what the trace cannot follow, such as a view in another dtype.
        is_left = type(result) is np.ndarray and trace.uncached_because and _is_held(result)
        held = library.holding(result, gpu) if is_left and is_addressable(result) else None
        return result if held is None or library is not TILEFOUNDRY else held

    run.__name__ = operation.__name__.strip("_")  # it names the kernels
    return Function(run, Options(library=TILEFOUNDRY)).__call__


def _is_held(values: Any) -> bool:
    return values.dtype in dtypes.SHORT_NAME


def _is_numpy_scalar(value: Any) -> bool:
    return issubclass(type(concrete(value)), np.generic)


def _with_arrays(result: Any) -> Any:
    """A fallback gives NumPy's scalars, where we give arrays with no axes."""
    if isinstance(result, tuple) and any(map(_is_numpy_scalar, result)):
        return getattr(result, "_make", tuple)(map(_with_arrays, result))
    is_scalar = _is_numpy_scalar(result) and _is_held(result)
    is_ours = is_scalar and isinstance(p.current_trace().home()[0], Tilefoundry)
    return p.as_array(result) if is_ours else result


def _key_of(value: Any) -> Any:
    kind = type(value)
    if kind is Array:
        return value._form
    if kind is int:  # a small one may be an axis, and the others may be countless
        return value if -_MOST_AXES <= value <= _MOST_AXES else kind
    if kind is tuple or kind is list:
        return tuple(map(_key_of, value[:_MOST_AXES]))
    if kind is bool or kind is str or kind is type or isinstance(value, np.dtype):
        return value
    return kind


def flat(operation: Operation) -> Operation:
    """`operation`, with a short way to its kernels outside a trace."""
    table = _Table()

    @wraps(operation)
    def call(*args: Any, **kwargs: Any) -> Any:
        if active_trace() is not None:
            return _with_arrays(operation(*args, **kwargs))
        key: tuple[Any, ...] = ()
        for x in args:
            key += (x._form if type(x) is Array else _key_of(x),)
        if kwargs:
            key += (*kwargs, *map(_key_of, kwargs.values()))
        return (table.get(key) or table.keep(key, _jitted(operation)))(*args, **kwargs)

    return call


def _flat_operator(usual: Operation) -> Operation:
    table = _Table()

    @wraps(usual)
    def method(self: Array, other: Any) -> Any:
        kind = type(other)
        if active_trace() is not None:
            return usual(self, other)
        if kind is Array:
            key: Any = self._form, other is self or other._form
        elif kind in _NUMBERS:
            key = self._form, kind
        else:  # it may want the operator for itself
            return usual(self, other)
        return (table.get(key) or table.keep(key, _jitted(usual)))(self, other)

    return method


def _basic(key: Any) -> Hashable:
    """A hashable copy of an index that gives a view, or else None."""
    kind = type(key)
    if kind is slice:
        bounds = key.start, key.stop, key.step
        for bound in bounds:
            if bound is not None and type(bound) is not int:
                return None
        return bounds
    if kind is tuple:
        parts = (kind, *map(_basic, key))
        return None if None in parts or tuple in map(type, key) else parts
    return (key,) if kind is int or key is None or key is ... else None


_views = _Table()


def _indexed(array: Array, key: Any) -> tuple[Array, bool] | None:
    """The view for a basic index, and whether it is one element. No trace depends on the index."""
    if active_trace() is not None or array._trace or (index := _basic(key)) is None:
        return None
    found: tuple[Form, int, bool] | None = _views.get((array._form, index))
    if found is None:
        parts = key if type(key) is tuple else (key,)
        with located():
            at = array._geometry.viewed(lambda x: x[parts if ... in parts else (*parts, ...)])
        view = TILEFOUNDRY.view(array, at.shape, at.strides, at.offset.const, array._writeable)
        found = view._form, view._address - array._address, not (at.shape or ... in parts)
        _views.keep((array._form, index), found)
    form, distance, is_element = found
    return placed(form, array._address + distance, array._owner), is_element


def _flat_getitem(usual: Operation) -> Operation:
    otherwise = flat(usual)

    def getitem(self: Array, key: Any) -> Any:
        if (found := _indexed(self, key)) is None:
            return otherwise(self, key)
        return found[0].copy() if found[1] else found[0]

    return getitem


def _flat_transposed(usual: Operation) -> Operation:
    forms = _Table()

    def transposed(self: Array) -> Any:
        if active_trace() is not None or self._trace:
            return usual(self)
        if (form := forms.get(self._form)) is None:
            at = self._geometry
            view = TILEFOUNDRY.view(self, at.shape[::-1], at.strides[::-1], 0, self._writeable)
            form = forms.keep(self._form, view._form)
        return placed(form, self._address, self._owner)

    return transposed


def _flat_setitem(usual: Operation) -> Operation:
    assign = flat(usual)

    def setitem(self: Array, key: Any, value: Any) -> None:
        if (found := _indexed(self, key)) is not None:
            self, key = found[0], ...
        assign(self, key, value)

    return setitem


@lru_cache(maxsize=_MOST_KEYS)
def _flat_call(route: str, *target: Any) -> Operation:
    """For a function or a ufunc that NumPy hands to us."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return DISPATCH[route](*target, *args, **kwargs)

    call.__name__ = target[0].__name__
    return call if target[0] in QUERIES or call.__name__ in IMPURE_NAMES else flat(call)


def _flat_ufuncs(usual: Operation) -> Operation:
    def method(self: Array, ufunc: np.ufunc, name: str, *inputs: Any, **options: Any) -> Any:
        if active_trace() is not None:
            return usual(self, ufunc, name, *inputs, **options)
        return _flat_call("ufunc", ufunc, name)(*inputs, **options)

    return method


def _flat_functions(usual: Operation) -> Operation:
    def method(self: Array, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if active_trace() is not None:
            return usual(self, function, types, args, kwargs)
        return _flat_call("function", function)(*args, **kwargs)

    return method


def _flat_lacking(name: str, usual: Operation) -> Operation:
    """For the getter of a method that only `np.ndarray` has."""

    def method(self: Array, /, *args: Any, **kwargs: Any) -> Any:
        return usual(self)(*args, **kwargs)

    method.__name__ = name
    call = flat(method)

    def getter(self: Array) -> Any:
        return usual(self) if self._trace else partial(call, self)

    return getter


def install() -> None:
    """Gives `Array` these paths, around the methods that say what each operation means."""
    wrap_methods(BINARY_OPERATORS, _flat_operator)
    wrap_methods(METHODS, flat)
    wrap_methods(["T"], _flat_transposed)
    wrap_methods(["__getitem__"], _flat_getitem)
    wrap_methods(["__setitem__"], _flat_setitem)
    wrap_methods(["__array_ufunc__"], _flat_ufuncs)
    wrap_methods(["__array_function__"], _flat_functions)
    for name in LACKING:
        if callable(getattr(np.ndarray, name)):
            wrap_methods([name], partial(_flat_lacking, name))
