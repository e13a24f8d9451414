"""Which code is the user's, and which library code gives the same answer every time."""

import enum
import sys
from types import ModuleType
from typing import Any

import numpy as np

_LIBRARIES = frozenset(
    {"numpy", "tilefoundry", "ml_dtypes", "scipy", "torch", "cupy", "jax", "jaxlib", "numba"}
)
_PURE_PACKAGES = frozenset(
    [
        "abc",
        "builtins",
        "cmath",
        "collections",
        "contextlib",
        "dataclasses",
        "enum",
        "functools",
        "itertools",
        "math",
        "ml_dtypes",
        "numbers",
        "numpy",
        "operator",
        "tilefoundry",
        "types",
        "typing",
    ]
)
# Names in those packages whose answers, or effects, lie outside the function.
IMPURE_NAMES = frozenset(
    [
        "random",
        "load",
        "loadtxt",
        "genfromtxt",
        "fromfile",
        "fromregex",
        "memmap",
        "open_memmap",
        "save",
        "savez",
        "savez_compressed",
        "savetxt",
        "seterr",
        "geterr",
        "set_printoptions",
        "datetime64",
        "print",
        "input",
        "open",
        "breakpoint",
        "cache",
    ]
)


def package_of(thing: Any) -> str:
    module = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return str(module).partition(".")[0].lstrip("_") if module != "__main__" else "__main__"


def is_users(thing: Any) -> bool:
    """For a module, a class or a function. A function is judged by the globals that it runs in."""
    name = thing.__globals__.get("__name__") if hasattr(thing, "__globals__") else None
    package = package_of(thing) if name is None else name.partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def is_pure(thing: Any) -> bool:
    """For a library's module, class or function."""
    if isinstance(thing, np.ufunc):
        return True
    owner = getattr(thing, "__self__", None)
    if not isinstance(thing, type) and not (
        owner is None or isinstance(owner, ModuleType | np.ufunc)
    ):
        return False
    path = f"{getattr(thing, '__module__', '')}.{getattr(thing, '__name__', '')}"
    is_module = isinstance(thing, ModuleType)
    return package_of(thing) in _PURE_PACKAGES and (
        is_module or IMPURE_NAMES.isdisjoint(path.split("."))
    )


def is_plain(value: Any, containers: tuple[type, ...] = ()) -> bool:
    """Whether `fingerprint` describes `value` fully."""
    kind = type(value)
    if kind is slice:
        return all(map(is_plain, (value.start, value.stop, value.step)))
    if kind in containers:
        return all(
            is_plain(item, containers) for item in (value.items() if kind is dict else value)
        )
    if issubclass(kind, np.generic):
        return kind is not np.void
    return kind in (bool, int, float, complex, str, bytes, range) or value is None or value is ...


def is_immutable(value: Any) -> bool:
    """Objects that mean the same for as long as they are equal."""
    if isinstance(value, enum.Enum | np.dtype) or type(value) is object:
        return True
    ours = package_of(type(value)) in ("tilefoundry", "typing") and type(value).__hash__ is not None
    return ours or type(value).__module__.startswith("numpy.lib._index_tricks")
