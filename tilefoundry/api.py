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
from tilefoundry.mesh.resharding import with_placement
from tilefoundry.namespace import creation
from tilefoundry.namespace.elementwise import ufunc_function
from tilefoundry.namespace.registry import operation
from tilefoundry.tracing.trace import active_trace

_ALIASES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "neg": "negative",
}


def _with_short_dtypes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets `dtype` be a name such as "f32", which NumPy lacks or reads otherwise."""

    def parsed(value: Any) -> Any:
        return dtypes.parse(value) if isinstance(value, str) else value

    code = getattr(inspect.unwrap(function), "__code__", None)
    positional = code.co_varnames[: code.co_argcount] if code else ()
    position = positional.index("dtype") if "dtype" in positional else None

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if "dtype" in kwargs:
            kwargs["dtype"] = parsed(kwargs["dtype"])
        return function(*(parsed(x) if i == position else x for i, x in enumerate(args)), **kwargs)

    return wrapper


def functions() -> dict[str, Callable[..., Any]]:
    """Under each name that NumPy has for them, which includes those of the Array API."""
    ours = {
        op.numpy: ufunc_function(op.numpy)
        for name, op in OPS.items()
        if isinstance(op.numpy, np.ufunc) and op.numpy.__name__ == name
    }
    ours = {theirs: _with_short_dtypes(function) for theirs, function in (ours | DISPATCH).items()}
    table = {name: ours[x] for name, x in vars(np).items() if callable(x) and x in ours}
    table |= {name: with_placement(table[name]) for name in ("empty", "zeros", "ones", "full")}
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
    converts = dtype is not None and dtype != layout.dtype
    if copy is False and (copied or converts or gpu != layout.gpu):
        raise BadValueError("the values cannot be used without a copy")
    if layout.gpu is not None:
        from tilefoundry._cuda_runtime.device import device as gpu_device

        gpu_device(layout.gpu).order(library.current_stream(layout.gpu), 0)
    array = Array._over(owned if gpu == layout.gpu else Owned.copy_of(owned.on_host(), gpu))
    return array.astype(dtype if converts else layout.dtype) if converts or copy else array


def _gpu_named(device: str) -> int | None:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]+))?", str(device))
    if not match:
        raise BadValueError(f"unknown device {device!r}", 'Use "cpu", "cuda" or "cuda:N".')
    return None if match[0] == "cpu" else int(match[1] or 0)
