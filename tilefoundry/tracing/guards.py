"""The first half of a launcher: fetch what the function read, and check that it still holds."""

import re
import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tilefoundry._jit.codegen import Namespace

MISS = object()
_SOURCE = re.compile(r"\bs[0-9]+\b")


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
    if type(value) in (set, frozenset):  # a loop sees the order
        return type(value), *map(fingerprint, value)
    if type(value) in (float, complex):
        return type(value), struct.pack("dd", value.real, value.imag)
    return type(value), value


class Stage(NamedTuple):
    checks: tuple[str, ...]
    lines: tuple[str, ...]


class Guards:
    """A source is the name of a local variable of the launcher, or of a constant."""

    def __init__(self) -> None:
        self.names = Namespace()
        self.stages: list[Stage] = []  # that have run
        self.lines: list[str] = []  # since then
        self._spent: list[str] = []
        self.from_data: set[str] = set()  # numbers that were read from arrays
        self.values: dict[str, Any] = {}  # of each source, in the call being traced
        self.required: dict[str, None] = {}
        self._derived: dict[Any, str] = {}

    def bind(self, expression: str, value: Any) -> str:
        """A source for `expression`, which now gives `value`."""
        source = f"s{len(self.values)}"
        if self.from_data and self.is_from_data(expression):
            self.from_data.add(source)
        self.values[source] = value
        self.lines.append(f"{source} = {expression}")
        return source

    def is_from_data(self, expression: str) -> bool:
        return not self.from_data.isdisjoint(_SOURCE.findall(expression))

    def step(self, lines: Sequence[str], expression: str, value: Any) -> str:
        """As `bind`, for what may run only once all the guards so far hold."""
        checks, source = tuple(self.lines), self.bind(expression, value)
        spent = [f"{name} = None" for name in self._spent]
        self.stages.append(Stage(checks, (*spent, *lines, self.lines[-1])))
        self.lines, self._spent = [], []
        return source

    def drop_stages(self) -> None:
        """For a call that needs nothing that they made, unless a guard looks at that."""
        made = {stage.lines[-1].partition(" ")[0] for stage in self.stages}
        kept = []
        for line in (*(line for stage in self.stages for line in stage.checks), *self.lines):
            if made.isdisjoint(_SOURCE.findall(line)):
                kept.append(line)
            elif line.startswith("if "):
                return
            else:
                made.add(line.partition(" ")[0])
        self.stages, self.lines = [], kept

    def forget(self, sources: Iterable[str]) -> None:
        """Lets go of their arrays, in the trace and as the next stage starts."""
        sources = sorted(sources)
        self.values |= dict.fromkeys(sources)
        self._spent += sources

    def derive(self, expression: str, value: Any) -> str:
        """As `bind`, for a pure expression, whose source is the same each time it is asked for."""
        if expression not in self._derived:
            self._derived[expression] = self.bind(expression, value)
        return self._derived[expression]

    def number(self, value: Any) -> str:
        """A source for a constant number."""
        return self.derive(
            self._derived.setdefault(fingerprint(value), self.names.name(value)), value
        )

    def call(self, function: Callable[..., Any], *sources: str) -> str:
        return f"{self.names.name(function)}({', '.join(sources)})"

    def require(self, condition: str) -> None:
        if condition not in self.required:
            self.required[condition] = None
            self.lines.append(f"if not ({condition}): return {self.names.name(MISS)}")

    def require_type(self, source: str, value: Any) -> None:
        self.require(f"type({source}) is {self.names.name(type(value))}")

    def require_same(self, source: str, value: Any) -> None:
        self.require(f"{source} is {self.names.name(value)}")

    def require_equal(self, source: str, value: Any) -> None:
        same = f"{self.call(fingerprint, source)} == {self.names.name(fingerprint(value))}"
        if not isinstance(value, tuple | list | dict | set):
            same = f"{source} is {self.names.name(value)} or {same}"
        self.require(same)

    def require_distinct(self, sources: Sequence[str]) -> None:
        if len(sources) > 4:
            self.require(f"len({{{', '.join(f'id({s})' for s in sources)}}}) == {len(sources)}")
        elif len(sources) > 1:
            self.require(" and ".join(f"{a} is not {b}" for a, b in combinations(sources, 2)))

    def before(self, lines: list[str]) -> Callable[..., Any]:
        """A function of `(args, kwargs)` that runs `lines`, or gives MISS if a guard fails."""
        return self.names.function(("args", "kwargs"), self.checked(self.lines) + lines)

    def checked(self, lines: Sequence[str]) -> list[str]:
        body = [f"    {line}" for line in lines or ["pass"]]
        return ["try:", *body, "except Exception:", f"    return {self.names.name(MISS)}"]

    def hold(self, conditions: Sequence[str]) -> bool:
        """Whether `conditions`, which are about constants, are true now."""
        check = self.names.function((), [f"if not ({c}): return True" for c in conditions])
        try:
            return not check()
        except LookupError:
            return False
