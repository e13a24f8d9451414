"""The first half of a launcher: fetch what the function read, and check that it still holds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilefoundry._jit.codegen import Namespace

MISS = object()


def fingerprint(value: Any) -> Any:
    """Equal only for values that behave alike, which 1 and 1.0, or 0.0 and -0.0, do not."""
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    if isinstance(value, slice | range):
        return type(value), *map(fingerprint, (value.start, value.stop, value.step))
    if type(value) in (tuple, list):
        return type(value), *map(fingerprint, value)
    if type(value) is dict:
        return dict, *map(fingerprint, value.items())
    return type(value), value.hex() if type(value) is float else repr(value) if type(
        value
    ) is complex else value


class Guards:
    """A source is the name of a local variable of the launcher, or of a constant."""

    def __init__(self) -> None:
        self.names = Namespace()
        self.lines: list[str] = []
        self.values: dict[str, Any] = {}  # of each source, in the call being traced
        self._required: set[str] = set()

    def bind(self, expression: str, value: Any) -> str:
        """A source for `expression`, which now gives `value`."""
        source = f"s{len(self.values)}"
        self.values[source] = value
        self.lines.append(f"{source} = {expression}")
        return source

    def call(self, function: Callable[..., Any], *sources: str) -> str:
        return f"{self.names.name(function)}({', '.join(sources)})"

    def require(self, condition: str) -> None:
        if condition not in self._required:
            self._required.add(condition)
            self.lines.append(f"if not ({condition}): return {self.names.name(MISS)}")

    def require_type(self, source: str, value: Any) -> None:
        self.require(f"type({source}) is {self.names.name(type(value))}")

    def require_same(self, source: str, value: Any) -> None:
        self.require(f"{source} is {self.names.name(value)}")

    def require_equal(self, source: str, value: Any) -> None:
        name = self.names.name(value)
        same = f"{self.call(fingerprint, source)} == {self.names.name(fingerprint(value))}"
        self.require(
            same if isinstance(value, tuple | list | dict) else f"{source} is {name} or {same}"
        )
