"""What a check found."""

from dataclasses import dataclass, field
from textwrap import indent

from tilefoundry._jit.errors import Location


@dataclass(frozen=True)
class Unit:
    """A thread of a GPU launch, with its coordinates on the mesh axes that the author named."""

    cta: int
    thread: int
    coordinates: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        named = ", ".join(f"{name}={at}" for name, at in self.coordinates.items())
        return f"CTA {self.cta}, thread {self.thread}" + f" ({named})" * bool(named)


@dataclass(frozen=True)
class Element:
    """`got` is None if it was not written, and `expected` if the program leaves it undefined."""

    index: tuple[int, ...]
    got: float | None
    expected: float | None
    unit: Unit | None
    location: Location | None

    def __str__(self) -> str:
        got = "unwritten" if self.got is None else f"got {self.got}"
        expected = "" if self.expected is None else f", expected {self.expected}"
        owner = f"; owned by {self.unit}" if self.unit else ""
        if self.expected is None:
            owner = "; the program gives it no value"
        return _located(f"first at {list(self.index)}: {got}{expected}{owner}", self.location)


@dataclass(frozen=True)
class Comparison:
    """One output of one back end. `error` is the largest absolute one, or the criterion's own."""

    output: str
    backend: str
    dtype: str
    shape: tuple[int, ...]
    wrong: int
    unwritten: int
    error: float
    first: Element | None

    @property
    def ok(self) -> bool:
        return not (self.wrong or self.unwritten)

    def __str__(self) -> str:
        verdict = "ok" if self.ok else f"{self.wrong} wrong, {self.unwritten} unwritten"
        error = f", error {self.error:.3g}" if self.error else ""
        head = f"{self.output} {self.dtype}{list(self.shape)} on {self.backend}: {verdict}{error}"
        return head + (f"\n{indent(str(self.first), '  ')}" if self.first else "")


@dataclass(frozen=True)
class Fault:
    """A fault of a run, such as a race. `element` and `unit` are those of the first of `count`."""

    backend: str
    what: str
    location: Location | None = None
    count: int = 1
    buffer: str | None = None
    element: int | None = None
    unit: Unit | None = None

    def __str__(self) -> str:
        text = f"{self.backend}: {self.what}"
        if self.buffer:
            text += f"\n  {self.count} time(s) in {self.buffer}, first at element {self.element}"
        elif self.unit:
            text += f"\n  {self.count} time(s), first"
        return _located(text + (f" by {self.unit}" if self.unit else ""), self.location)


@dataclass(frozen=True)
class CheckReport:
    """What `tf.check` returns, and what a `tf.CheckError` has as its `report`."""

    function: str
    criterion: str
    comparisons: tuple[Comparison, ...]
    faults: tuple[Fault, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.faults and all(comparison.ok for comparison in self.comparisons)

    def __str__(self) -> str:
        verdict = "passed" if self.ok else "FAILED"
        parts = (*self.faults, *self.comparisons, *self.notes)
        head = f"check of {self.function} {verdict} ({self.criterion})"
        return "\n".join([head, *(indent(str(part), "  ") for part in parts)])

    __repr__ = __str__


def _located(text: str, location: Location | None) -> str:
    return f"{text}\n{location}" if location else text
