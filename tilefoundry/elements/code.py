"""The generated Python: each line calls one machine operation, so every cast is explicit.

`compiler.py` defines the operations. A name that starts with `v` is a variable, and any other is
assigned once. A bare integer has 64 bits.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import reduce
from itertools import count

_MOST_LINES = 6000
_MOST_LEVELS = 90
TRUE, FALSE = "True", "False"


class Untranslatable(Exception):
    """The loop must stay in Python. The argument names what it contains."""


class Status(IntEnum):
    """How a native run ended. Unless it is done, its writes are undone."""

    DONE = 0
    UNSURE = 1  # Python might do otherwise
    BAD_INPUT = 2  # NumPy would raise
    LARGE = 3  # NumPy would be faster


def literal(text: str) -> int | None:
    return int(text) if text.lstrip("-").isdigit() else None


class Code:
    def __init__(self, prefix: str = "t") -> None:
        self.lines: list[str] = []
        self.variables: dict[str, str] = {}  # with the machine type of each
        self.when = TRUE  # checks apply only if this holds
        self._prefix, self._numbers, self._depth = prefix, count(1), 0
        self._computed: dict[str, str] = {}

    def __getattr__(self, operation: str) -> Callable[..., str]:
        """Emits an operation that has no effect, and gives the name of its result."""

        def emit(*operands: object) -> str:
            text = f"{operation}({', '.join(map(str, operands))})"
            if text not in self._computed:
                self._computed[text] = self.let(text)
            return self._computed[text]

        return emit

    def _add(self, text: str) -> None:
        if len(self.lines) > _MOST_LINES or self._depth > _MOST_LEVELS:
            raise Untranslatable("too much code")
        self.lines.append(" " * self._depth + text)

    def number(self) -> int:
        return next(self._numbers)

    def let(self, text: str) -> str:
        name = f"{self._prefix}{self.number()}"
        self._add(f"{name} = {text}")
        return name

    def line(self, text: str) -> None:
        self._computed.clear()
        self._add(text)

    def variable(self, machine: str, first: str) -> str:
        name = f"v{self.number()}"
        self.variables[name] = machine
        self.line(f"{name} = {first}")
        return name

    def check(self, holds: str, otherwise: Status = Status.UNSURE) -> None:
        if (holds := self.any(self.no(self.when), holds)) != TRUE:
            self._add(f"check({holds}, {otherwise.value})")

    def all(self, *conditions: str) -> str:
        rest = [c for c in dict.fromkeys(conditions) if c != TRUE]
        return FALSE if FALSE in rest else reduce(self.and_, rest or [TRUE])

    def any(self, *conditions: str) -> str:
        rest = [c for c in dict.fromkeys(conditions) if c != FALSE]
        return TRUE if TRUE in rest else reduce(self.or_, rest or [FALSE])

    def no(self, condition: str) -> str:
        return {TRUE: FALSE, FALSE: TRUE}.get(condition) or self.not_(condition)

    def same(self, a: str, b: str) -> str:
        return TRUE if a == b else self.eq(a, b)

    def pick(self, condition: str, a: str, b: str) -> str:
        return a if a == b or condition == TRUE else self.select(condition, a, b)

    def larger(self, a: str, b: str) -> str:
        return self.pick(self.slt(a, b), b, a)

    def smaller(self, a: str, b: str) -> str:
        return self.pick(self.slt(b, a), b, a)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        try:
            yield
        finally:
            self.line("pass")
            self._depth -= 1

    @contextmanager
    def label(self) -> Iterator[str]:
        """A block, and the line that leaves it from any depth."""
        number = self.number()
        with self.block(f"with label({number})"):
            yield f"leave({number})"

    def do_if(self, condition: str, line: str) -> None:
        with self.block(f"if {condition}"):
            self.line(line)

    @contextmanager
    def counting(self, stop: str, start: str = "0", step: int = 1) -> Iterator[str]:
        counter = self.variable("i64", start)
        with self.label() as leave, self.block("while True"):
            index = self.let(counter)
            self.do_if(self.sle(stop, index), leave)
            self.line(f"{counter} = advance({index}, {step})")
            yield index
