"""Single values that Python needs from arrays. Later calls read them again, with no trace."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from tilefoundry._jit.backends.host_memory import address_of
from tilefoundry._jit.dtypes import BOOL, DType, NDArray
from tilefoundry.array import DISPATCH, Array
from tilefoundry.namespace import primitives as p
from tilefoundry.tracing.scalars import on_host


def _element(dtype: DType, gpu: int | None, address: int, stream: int) -> Any:
    if gpu is None:
        return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0]
    from tilefoundry._cuda_runtime import staging
    from tilefoundry._cuda_runtime.device import device
    from tilefoundry._jit.backends.cuda.backend import device_errors

    value = np.empty(1, dtype)
    with device_errors():
        staging.download(device(gpu), address_of(value), address, dtype.itemsize, stream)
    return value[0]


def _fetched(array: Array) -> tuple[str, Any]:
    """The source of its one element, and that element."""
    trace = p.current_trace()
    if array._geometry.offset.variables:
        array = p.fresh(p.read(array))
    p.read(array)
    trace.pause("reads the value of an array")
    memory, geometry = array._memory.resolve(array._geometry)
    assert memory.span
    gpu, names, distance = (
        memory.span.gpu,
        trace.guards.names,
        geometry.offset.const * array.itemsize,
    )
    library, fetch = trace.home()[0], partial(_element, array.dtype, gpu)
    value = fetch(memory.span.address + distance, 0 if gpu is None else library.current_stream(gpu))
    stream = "0" if gpu is None else library.stream(gpu, names)
    expression = trace.guards.call(fetch, f"{memory.span.source} + {distance}", stream)
    return trace.guards.step((), expression, value), value


def number(array: Array) -> Any:
    """A NumPy scalar, which stays a run-time value if it can. Other arrays stay as they are."""
    trace = p.current_trace()
    if array.shape or array._trace is not trace or trace.scope or trace.conditions:
        return array
    if (known := p.known_values(array)) is not None:
        value = known[()]
    else:
        value = trace.number(*_fetched(array))
    return on_host(_item, value) if array._is_weak else value


def _item(value: Any) -> Any:
    return value.item()


def item(array: Array) -> Any:
    value = number(array.reshape(()))
    return _item(value._values()) if type(value) is Array else on_host(_item, value)


def values(array: Array, aliased: bool) -> NDArray:
    trace = p.current_trace()
    is_discrete = array.size == 1 and array.dtype.kind in "biu"
    if aliased or not is_discrete or trace.uncached_because or p.known_values(array) is not None:
        return p.values(array, aliased)
    source, value = _fetched(array)
    trace.depend_on(value)
    trace.guards.require(f"{source} == {int(value)}")
    return np.full(array.shape, value)


def truth(array: Array) -> bool:
    is_number = array.size == 1 and array.dtype != BOOL
    return bool((p.cast(array, BOOL) if is_number else array)._values())


DISPATCH.update({"values": values, "number": number, "item": item, "truth": truth})
