"""NumPy's random generators, which know only real arrays and may shuffle or fill them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from tilefoundry._jit.errors import Location, UnsupportedError
from tilefoundry.array import DISPATCH, Array
from tilefoundry.tracing.trace import Trace, active_trace

if TYPE_CHECKING:
    from tilefoundry.tracing.watcher import Watcher


def is_generator_class(value: Any) -> bool:
    random = sys.modules.get("numpy.random")  # NumPy loads it on first use
    return random is not None and (value is random.Generator or value is random.RandomState)


def is_generator(value: Any) -> bool:
    return is_generator_class(type(value))


def generator_class_view(watcher: Watcher, real: type) -> type:
    """Makes generators whose methods know traced arrays, and passes for `real` in type checks."""

    class Meta(type):
        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            return draw(watcher, real, *args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real)

        def __subclasscheck__(cls, kind: type) -> bool:
            return kind is cls or issubclass(kind, real)

    return Meta(real.__name__, (), {})


def refuse_blind_shuffle(array: Array, asker: FrameType) -> None:
    """A generator that untraced code made would swap views of rows, and so lose rows.

    The one sign that it gives first is to ask whether the array is a `Sequence`.
    """
    if array.ndim > 1 and asker.f_globals.get("__name__") == "abc" and asker.f_back:
        names = asker.f_back.f_code.co_names
        if asker.f_locals.get("cls") is Sequence and "shuffle" in names and "Sequence" not in names:
            raise UnsupportedError(
                "a random generator that untraced code holds cannot shuffle a traced array",
                "Make the generator in the decorated function, or pass it as an argument.",
                Location(asker.f_back.f_code.co_filename, asker.f_back.f_lineno),
            )


def draw(watcher: Watcher, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` on copies of the traced arrays, and writes back those that it changes."""
    copies: list[tuple[Array, Any, bytes]] = []

    def real(value: Any) -> Any:
        if type(value) is GeneratorView:
            return value._tf_real
        if type(value) is not Array:
            return value
        copy = np.array(value)
        copies.append((value, copy, copy.tobytes()))
        return copy[()] if value._is_scalar else copy

    result = DISPATCH["function"](
        function, *map(real, args), **{name: real(value) for name, value in kwargs.items()}
    )
    for array, copy, before in copies:
        if copy.tobytes() != before:
            array[...] = copy
        if result is copy:
            result = array
    if type(result) is list and all(map(is_generator, result)):  # from `spawn`
        return [watcher.library_member(child) for child in result]
    return watcher.library_member(result) if is_generator(result) else result


def draw_from(watcher: Watcher, method: Any, source: str, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a bound method of the generator that the launcher finds in `source`."""
    trace, generator = watcher.trace, method.__self__
    if active_trace() is trace:
        result = DISPATCH["draw"](trace, generator, source, method.__name__, args, kwargs)
        if result is not NotImplemented:
            return result
        _expose(trace, generator)
    return draw(watcher, method, *args, **kwargs)


def _expose(trace: Trace, generator: Any) -> None:
    trace.cannot_cache(f"uses {type(generator).__name__}, whose state cannot be guarded")


class GeneratorView:
    __slots__ = ("_tf_generator", "_tf_source", "_tf_watcher")

    def __init__(self, watcher: Watcher, real: Any, source: str) -> None:
        self._tf_watcher, self._tf_generator, self._tf_source = watcher, real, source

    @property
    def _tf_real(self) -> Any:
        """For a use that the launcher cannot repeat."""
        if active_trace() is self._tf_watcher.trace:
            _expose(self._tf_watcher.trace, self._tf_generator)
        return self._tf_generator

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tf_generator)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._tf_real.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._tf_watcher.library_member(deepcopy(self._tf_real, memo))

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._tf_generator, name)
        if callable(member) and not name.startswith("_"):
            return partial(draw_from, self._tf_watcher, member, self._tf_source)
        return getattr(self._tf_real, name)
