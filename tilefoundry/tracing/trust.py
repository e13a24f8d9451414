"""Which code is the user's, and which library code gives the same answer every time."""

import enum
import sys
from inspect import isroutine
from types import FunctionType, ModuleType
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
        "copy",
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
_PURE_IN_SCIPY = tuple(
    f"scipy.{name}."
    for name in ("fft", "linalg", "ndimage", "signal", "spatial.distance", "special")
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
        "get_printoptions",
        "array2string",
        "array_repr",
        "array_str",
        "datetime64",
        "print",
        "input",
        "open",
        "breakpoint",
        "cache",
        "interpolative",
        "_sketches",
        "_backend",
    ]
)


def package_of(thing: Any) -> str:
    module = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    package = str(module).partition(".")[0]
    return package.removeprefix("_") if package in sys.stdlib_module_names else package


def is_library(module: Any) -> bool:
    """For the name of a module."""
    return str(module).partition(".")[0] in _LIBRARIES


def scipy_name(thing: Any) -> str | None:
    """The full name of a function of `scipy.special`, whose ufuncs do not know their module."""
    name = thing.__name__ if type(thing) in (np.ufunc, FunctionType) else ""
    is_theirs = name and getattr(sys.modules.get("scipy.special"), name, None) is thing
    return f"scipy.special.{name}" if is_theirs else None


def is_users(thing: Any) -> bool:
    """For a module, a class or a function. A function is judged by the globals that it runs in."""
    name = thing.__globals__.get("__name__") if isinstance(thing, FunctionType) else None
    if name == "contextlib" and hasattr(thing, "__wrapped__"):
        return is_users(thing.__wrapped__)
    module = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return is_users_module(name or module)


def is_users_module(name: Any) -> bool:
    package = str(name).partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def is_jitted(value: Any) -> bool:
    return package_of(type(value)) == "tilefoundry" and hasattr(type(value), "inlined")


def is_jitted_method(value: Any) -> bool:
    return package_of(type(value)) == "tilefoundry" and hasattr(type(value), "__func__")


def is_pure(thing: Any) -> bool:
    """For a library's module, class or function."""
    if isinstance(thing, np.ufunc):  # `np.frompyfunc` hides Python code in one, over objects only
        return not thing.types or any(set(loop) != set("O->") for loop in thing.types)
    if not isinstance(thing, type | ModuleType):
        if getattr(thing, "__self__", None) is not None:
            if isinstance(thing.__self__, np.ufunc):
                return is_pure(thing.__self__)
            if isinstance(thing.__self__, type):  # such as `dict.fromkeys`
                return package_of(thing.__self__) == "builtins"
            if not isinstance(thing.__self__, ModuleType):
                return False
        # A callable object, such as a partial or a polynomial, has state of its own.
        if not isroutine(thing) and package_of(type(thing)) not in ("operator", "typing"):
            return False
    path = f"{getattr(thing, '__module__', '')}.{getattr(thing, '__name__', '')}"
    package = package_of(thing)
    if package == "scipy" and isroutine(thing):
        return path.startswith(_PURE_IN_SCIPY) and IMPURE_NAMES.isdisjoint(path.split("."))
    return package in _PURE_PACKAGES and (
        IMPURE_NAMES.isdisjoint(path.split("."))
        or (package == "tilefoundry" and isinstance(thing, ModuleType))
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
    if is_jitted(value) or is_jitted_method(value):
        return False
    ours = package_of(type(value)) in ("tilefoundry", "typing") and type(value).__hash__ is not None
    return ours or type(value).__module__.startswith("numpy.lib._index_tricks")
