"""NumPy's random generators, which know only real arrays and may shuffle or fill them."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilefoundry.array import DISPATCH, Array

if TYPE_CHECKING:
    from tilefoundry.tracing.watcher import Watcher


def is_generator(value: Any) -> bool:
    random = sys.modules.get("numpy.random")  # NumPy loads it on first use
    return random is not None and type(value) in (random.Generator, random.RandomState)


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
    return watcher.library_member(result) if is_generator(result) else result


class GeneratorView:
    __slots__ = ("_tf_real", "_tf_watcher")

    def __init__(self, watcher: Watcher, real: Any) -> None:
        self._tf_watcher, self._tf_real = watcher, real

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tf_real)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._tf_real.__reduce_ex__(protocol)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._tf_real, name)
        is_method = callable(member) and not name.startswith("_")
        return partial(draw, self._tf_watcher, member) if is_method else member
