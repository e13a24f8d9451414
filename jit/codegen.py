"""Generated Python. Only our own text becomes source: every other value is bound to a name."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any


@lru_cache(maxsize=256)
def _compiled(source: str) -> tuple[CodeType, set[str]]:
    """With the names of the values that it may use."""
    return compile(source, "<tilefoundry>", "exec"), set(re.findall(r"\b[a-z][0-9]+\b", source))


class Namespace:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def name(self, value: Any) -> str:
        """An expression for `value`."""
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self._names)}"
            self.values[self._names[id(value)]] = value
        return self._names[id(value)]

    def used_by(self, lines: Iterable[str]) -> dict[str, Any]:
        return {name: self.values[name] for name in re.findall(r"\bc[0-9]+\b", "\n".join(lines))}

    def clear(self) -> None:
        """Lets go of the values. Functions that were made keep theirs."""
        self.values.clear()
        self._names.clear()

    def function(
        self,
        parameters: Iterable[str],
        lines: Iterable[str],
        extra: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        body = "".join(f"    {line}\n" for line in lines) or "    pass\n"
        code, used = _compiled(f"def generated({', '.join(parameters)}):\n{body}")
        scope: dict[str, Any] = {"__name__": "tilefoundry.generated"}
        for values in (self.values, extra or {}):
            scope |= {name: values[name] for name in used if name in values}
        exec(code, scope)
        # Popped, because a cycle would keep the caller's arrays alive until a collection.
        function: Callable[..., Any] = scope.pop("generated")
        return function
