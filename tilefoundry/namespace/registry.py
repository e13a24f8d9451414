"""Connects NumPy's functions to ours, inside and outside a trace."""

import gc
import inspect
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.backends.host_memory import address_of
from tilefoundry._jit.dtypes import NDArray
from tilefoundry._jit.errors import UnsupportedError, located, user_location
from tilefoundry._jit.graph.node import Origin, originating
from tilefoundry.array import DISPATCH, TILEFOUNDRY, Array
from tilefoundry.function import Function
from tilefoundry.interop import library_of
from tilefoundry.namespace import primitives
from tilefoundry.tracing.geometry import Geometry
from tilefoundry.tracing.scalars import Scalar, pinned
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
            with originating(Origin(user_location(), trace.scope)), located():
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


def followed(value: Any) -> Any:
    """`value`, or if it is another library's real array, a traced one over the same memory."""
    is_traced = type(value) is Array and value._trace
    if is_traced or not library_of(value) or isinstance(value, np.ndarray):
        return value
    primitives.current_trace().cannot_cache("gets an array from code that is not traced")
    array = primitives.adopted(value)
    array._memory.resolve(array._geometry)[0].exposed = True
    return array


def aliasing(theirs: Any) -> Callable[[Implementation], Implementation]:
    """`implements`, for a function that may give a view. Tracing a real array would copy it."""

    def register(function: Implementation) -> Implementation:
        @wraps(function)
        def viewing(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = tuple(map(followed, args)), {k: followed(v) for k, v in kwargs.items()}
            first = (
                args[0] if args else kwargs.get(next(iter(inspect.signature(function).parameters)))
            )
            if lends_memory(first):
                return outside(theirs, args, kwargs, f"np.{theirs.__name__} of an untraced array")
            return function(*args, **kwargs)

        return implements(theirs)(cast(Implementation, viewing))

    return register


def lends_memory(value: Any) -> bool:
    """Whether NumPy could make a view of `value`, which the trace does not follow."""
    if issubclass(type(value), Array | Scalar | type | np.generic | bytes):
        return False
    try:
        with memoryview(value):
            return True
    except (TypeError, ValueError):
        return any(hasattr(value, f"__array{kind}__") for kind in ("", "_interface", "_struct"))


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
    replicas: list[_Replica] = []
    result = _on_replicas(function, args, kwargs, what, replicas)
    # A view that is still held, say by a matrix or an iterator, would miss later writes.
    held = [weakref.ref(replica.memory) for replica in replicas]
    replicas.clear()
    if any(memory() is not None for memory in held):
        gc.collect()
        if any(memory() is not None for memory in held):
            raise unsupported(f"keeping a view of a traced array through {what}")
    return result


class _Replica:
    """The known values of a traced array, with its strides, so that NumPy views it alike."""

    def __init__(self, array: Array, known: NDArray) -> None:
        self.array, self.known = array, known
        (start, size), step = array._geometry.span(), array.itemsize
        self.memory = np.empty(size, array.dtype)
        strides = [stride * step for stride in array._geometry.strides]
        self.values: NDArray = np.ndarray(
            array.shape, array.dtype, self.memory, -start * step, strides
        )
        self.values[...] = known
        self.values.flags.writeable = array._writeable

    def traced(self, view: NDArray, what: str) -> Array:
        """The same view of the traced array."""
        array, step = self.array, view.itemsize
        if view is self.values:
            return array
        distance = address_of(view) - address_of(self.values)
        geometry = Geometry.of(
            view.shape, [s // step for s in view.strides], array._geometry.offset + distance // step
        )
        start, size = geometry.span()
        if (
            view.dtype != array.dtype
            or any(n % step for n in (distance, *view.strides))
            or not 0 <= geometry.offset.const + start <= array._memory.size - size
        ):
            raise unsupported(f"a view by {what} of anything but whole elements of its array")
        return primitives.with_geometry(array, geometry, view.flags.writeable)


def _on_replicas(function: Any, args: Any, kwargs: Any, what: str, replicas: list[_Replica]) -> Any:
    lenders: list[Any] = []

    def plain(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(plain, value))
        if type(value) is not Array:
            if lends_memory(value):
                lenders.append(value)
            return pinned(value)
        values = primitives.known_values(value) if active_trace() else value._values()
        if values is None:
            raise unsupported(what)
        if value._is_scalar:
            return values[()]
        if not value._trace:
            values.flags.writeable &= value.device == "cpu"
            return values
        replicas.append(_Replica(value, values))
        return replicas[-1].values

    def traced(result: Any) -> Any:
        """New arrays are traced from the start, because the function may go on to write them."""
        if isinstance(result, tuple | list):
            items = [traced(item) for item in result]
            return result._make(items) if hasattr(result, "_make") else type(result)(items)
        if type(result) is not np.ndarray:
            return result
        for replica in replicas:
            if result is replica.values or np.may_share_memory(result, replica.memory):
                return replica.traced(result, what)
        if result.dtype not in dtypes.SHORT_NAME or any(
            not isinstance(x, np.ndarray) or np.may_share_memory(x, result) for x in lenders
        ):
            return result
        array = primitives.as_array(result)
        array._writeable = result.flags.writeable
        return array

    try:
        with located():
            result = function(*plain(tuple(args)), **{k: plain(v) for k, v in kwargs.items()})
        # The read-only flag would not do: `ufunc.at` ignores it, and others copy because of it.
        if any(replica.values.tobytes() != replica.known.tobytes() for replica in replicas):
            raise unsupported(f"writing a traced array with {what}")
        return traced(result) if active_trace() else result
    finally:
        lenders.clear()  # the recursive closures are cycles, which would keep these alive


DISPATCH["function"] = call
