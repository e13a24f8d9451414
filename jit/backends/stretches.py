"""A stretch is a run of kernels and loops over them, which a back end starts as it sees fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from tilefoundry._jit.codegen import Namespace
from tilefoundry._jit.layouts.index import Var


class Call(NamedTuple):
    """Each argument is a variable of the generated function, plus a number of bytes."""

    callee: Any
    arguments: tuple[tuple[str, int], ...]

    @property
    def text(self) -> str:
        return ", ".join(name + f" + {offset}" * bool(offset) for name, offset in self.arguments)


class Repeat(NamedTuple):
    trips: Var
    body: Stretch


Stretch: TypeAlias = tuple[Call | Repeat, ...]


def calls_of(stretch: Stretch, times: int = 1) -> Iterator[tuple[Call, int]]:
    """Each call, and how often it is made."""
    for step in stretch:
        if isinstance(step, Repeat):
            yield from calls_of(step.body, times * step.trips.extent)
        else:
            yield step, times


def inputs_of(stretch: Stretch) -> dict[str, str]:
    """The variables that its kernels read and that it does not set, with their `struct` codes."""
    found: dict[str, str] = {}
    for step in stretch:
        if isinstance(step, Repeat):
            found |= inputs_of(step.body)
            found.pop(step.trips.name, None)
        else:
            codes = zip(step.arguments, step.callee.argument_format, strict=True)
            found |= {name: code for (name, _), code in codes}
    return found


def loop(trips: Var, body: Iterable[str]) -> list[str]:
    head = f"for {trips.name} in range({trips.lo}, {trips.hi + 1}):"
    return [head, *(f"    {line}" for line in [*body] or ["pass"])]


def one_by_one(
    stretch: Stretch, names: Namespace, function: Callable[[Any], Any] = lambda callee: callee
) -> list[str]:
    """`function(callee)` takes the stream and the call's arguments."""
    lines = []
    for step in stretch:
        if isinstance(step, Repeat):
            lines += loop(step.trips, one_by_one(step.body, names, function))
        else:
            lines.append(f"{names.name(function(step.callee))}(stream, {step.text})")
    return lines
