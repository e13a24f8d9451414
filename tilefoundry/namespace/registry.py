"""Connects NumPy's functions to ours, inside and outside a trace."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import NDArray
from tilefoundry._jit.errors import UnsupportedError, located, user_location
from tilefoundry._jit.graph.node import Origin, current_origin, originating
from tilefoundry.array import DISPATCH, TILEFOUNDRY, Array
from tilefoundry.function import Function
from tilefoundry.namespace import primitives
from tilefoundry.tracing.scalars import pinned
from tilefoundry.tracing.trace import Options, active_trace

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

_inside_operation = ContextVar("inside_operation", default=False)


def operation(function: Implementation) -> Implementation:
    """Records `function` at the user's line; outside a trace, compiles and runs it."""
    eager = cache(lambda: Function(wrapper, Options(library=TILEFOUNDRY)))

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        trace = active_trace()
        if trace is None:
            return eager()(*args, **kwargs)
        if _inside_operation.get():
            return function(*args, **kwargs)
        trace.count_operation()
        token = _inside_operation.set(True)
        try:
            with originating(Origin(user_location(), current_origin().scope)), located():
                result = function(*args, **kwargs)
        finally:
            _inside_operation.reset(token)
        if trace.runs_each_operation:
            trace.flush("shares an array with code that is not traced")
        return result

    return cast(Implementation, wrapper)


def implements(*theirs: Any) -> Callable[[Implementation], Implementation]:
    def register(function: Implementation) -> Implementation:
        ours = operation(function)
        DISPATCH.update(dict.fromkeys(theirs, ours))
        return ours

    return register


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} is not supported", "Move that step out of the decorated function."
    )


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Any function of NumPy's. One that we lack still works on values that no input affects."""
    if function in DISPATCH:
        known = inspect.signature(DISPATCH[function]).parameters if kwargs else {}
        lacking = [name for name in kwargs if name not in known]
        if not lacking or any(p.kind is p.VAR_KEYWORD for p in known.values()):
            return DISPATCH[function](*args, **kwargs)
        return outside(
            function, args, kwargs, f"the argument {lacking[0]!r} of np.{function.__name__}"
        )
    module = str(getattr(function, "__module__", None) or "").replace("numpy", "np")
    return outside(function, args, kwargs, f"{module}.{function.__name__}".lstrip("."))


def outside(function: Any, args: Any, kwargs: Any, what: str) -> Any:
    """Calls the library's own `function`."""

    def plain(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(plain, value))
        if type(value) is not Array:
            return pinned(value)
        values = primitives.known_values(value) if active_trace() else value._values()
        if values is None:
            raise unsupported(what)
        values = values.view()
        values.flags.writeable &= value.device == "cpu" and not value._trace
        return values[()] if value._is_scalar else values

    args, kwargs = plain(tuple(args)), {name: plain(value) for name, value in kwargs.items()}
    with located():
        result = function(*args, **kwargs)
    return (
        _traced(result, [a for a in (*args, *kwargs.values()) if isinstance(a, np.ndarray)])
        if active_trace()
        else result
    )


def _traced(result: Any, arguments: list[NDArray]) -> Any:
    """New arrays are traced from the start, because the function may go on to write them."""
    if isinstance(result, tuple | list):
        items = [_traced(item, arguments) for item in result]
        return result._make(items) if hasattr(result, "_make") else type(result)(items)
    if type(result) is not np.ndarray or result.dtype not in dtypes.SHORT_NAME:
        return result
    if any(
        argument.flags.writeable and np.may_share_memory(argument, result) for argument in arguments
    ):
        return result
    array = primitives.as_array(result)
    array._writeable = result.flags.writeable
    return array


DISPATCH["function"] = call
