"""Names for the arrays in a call's arguments and result."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from tilefoundry.function import Function
from tilefoundry.interop import library_of
from tilefoundry.tracing import trust
from tilefoundry.tracing.objects import slots_of

Path = tuple[str, ...]
_MOST_DEPTH = 6


def _parts(value: Any) -> Mapping[Any, Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return dict(value)
    if issubclass(kind, tuple | list):
        return dict(zip(getattr(kind, "_fields", range(len(value))), value, strict=True))
    if not trust.is_users(kind) and kind.__name__ != "SimpleNamespace":
        return {}
    slots = {name: getattr(value, name, None) for name in slots_of(kind)}
    return {**getattr(value, "__dict__", {}), **slots}


def arrays_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if library_of(value):
        yield path, value
    elif len(path) < _MOST_DEPTH:
        for key, part in _parts(value).items():
            yield from arrays_in(part, (*path, str(key)))


def results_in(result: Any) -> Iterator[tuple[str, frozenset[str], Any]]:
    """Each array, with its name and all that select it: a key or a field, or a position."""
    positions = {str(key): str(i) for i, key in enumerate(_parts(result))}
    for path, array in arrays_in(result):
        aliases = {*prefixes(path), positions[path[0]] if path else "0"}
        yield ".".join(("result", *path)), prefixes(("result", *path)) | aliases, array


def prefixes(path: Path) -> frozenset[str]:
    return frozenset(".".join(path[: end + 1]) for end in range(len(path)))


def inputs_of(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, Path]:
    """By the id of each array that the function is given, or names itself."""
    inner, named = function.__wrapped__, dict[str, Any]()
    with suppress(TypeError, ValueError):
        scope = inspect.getclosurevars(inner)
        named |= {**scope.globals, **scope.nonlocals}
    given = {"args": args, **kwargs}
    with suppress(TypeError, ValueError):  # the call itself will say what is wrong
        given = inspect.signature(inner).bind(*args, **kwargs).arguments
    given = {"self": getattr(inner, "__self__", inner), **given}
    found = (*arrays_in(named), *reversed(list(arrays_in(given))))
    return {id(array): path for path, array in found}
