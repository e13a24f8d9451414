"""The `tf.*` array functions: NumPy's, for arrays of any library, inside and outside `tf.jit`."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import BadValueError
from tilefoundry._jit.ops.table import OPS
from tilefoundry.array import DISPATCH, Array
from tilefoundry.interop import library_of
from tilefoundry.interop.of_numpy import NUMPY, is_addressable, refuse_special
from tilefoundry.interop.owned import Owned
from tilefoundry.namespace import creation
from tilefoundry.namespace.elementwise import ufunc_function
from tilefoundry.namespace.registry import operation
from tilefoundry.tracing.trace import active_trace

_ALIASES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "neg": "negative",
    "abs": "absolute",
    "pow": "power",
    "concat": "concatenate",
    "permute_dims": "transpose",
}


def _with_short_dtypes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets `dtype` be a name such as "f32", which NumPy lacks or reads otherwise."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(function).bind(*args, **kwargs)
        if isinstance(given.arguments.get("dtype"), str):
            given.arguments["dtype"] = dtypes.parse(given.arguments["dtype"])
        return function(*given.args, **given.kwargs)

    code = getattr(inspect.unwrap(function), "__code__", None)
    return wrapper if code and "dtype" in code.co_varnames else function


def functions() -> dict[str, Callable[..., Any]]:
    table = {
        name: ufunc_function(op.numpy)
        for name, op in OPS.items()
        if isinstance(op.numpy, np.ufunc) and op.numpy.__name__ == name
    }
    table |= {
        name: _with_short_dtypes(DISPATCH[theirs])
        for theirs in DISPATCH
        if getattr(np, name := getattr(theirs, "__name__", ""), None) is theirs
    }
    return table | {alias: table[name] for alias, name in _ALIASES.items()}


@operation
def cast(x: Any, dtype: Any) -> Any:
    """`x` converted to `dtype`, which may be a short name such as "bf16"."""
    return creation.astype(x, dtypes.parse(dtype))


def asarray(
    values: Any, /, dtype: Any = None, *, device: str | None = None, copy: bool | None = None
) -> Array:
    """A `tf.Array` of `values`, which shares their memory if it can.

    `device` is "cpu", "cuda" or "cuda:N"; by default the values stay where they are.
    """
    dtype = None if dtype is None else dtypes.parse(dtype)
    if active_trace():
        return creation.asarray(values, dtype, copy=copy)  # type: ignore[no-any-return]
    library = library_of(values)
    if library is NUMPY:
        refuse_special(values)
    copied = library is None or (library is NUMPY and not is_addressable(values))
    if copied:
        values = np.array(values, dtype)
        values, library = values.astype(dtypes.supported(values.dtype), copy=False), NUMPY
    assert library is not None
    layout = library.describe(values)
    owned, gpu = Owned(layout, values), layout.gpu if device is None else _gpu_named(device)
    converts = dtype not in (None, layout.dtype)
    if copy is False and (copied or converts or gpu != layout.gpu):
        raise BadValueError("the values cannot be used without a copy")
    if layout.gpu is not None:
        from tilefoundry._jit.backends.cuda.backend import device as gpu_device

        gpu_device(layout.gpu).order(library.current_stream(layout.gpu), 0)
    array = Array._over(owned if gpu == layout.gpu else Owned.copy_of(owned.on_host(), gpu))
    return array.astype(dtype or layout.dtype) if converts or copy else array  # type: ignore[no-any-return]


def _gpu_named(device: str) -> int | None:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]+))?", str(device))
    if not match:
        raise BadValueError(f"unknown device {device!r}", 'Use "cpu", "cuda" or "cuda:N".')
    return None if match[0] == "cpu" else int(match[1] or 0)
