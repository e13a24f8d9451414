"""Decides whether a function that is traced on every call is better left to NumPy.

It counts, and reads no clock, so that the load on the machine cannot change a result's last bits.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from tilefoundry.interop import library_of
from tilefoundry.interop.of_numpy import NUMPY
from tilefoundry.tracing import trust

# Costs, as the number of elements for which fusing one operation saves as much time.
OPERATION = 250_000
_PIECE = 4 * OPERATION
_PATIENCE = 200 * OPERATION
_MOST_PROGRAMS = 24
_MOST_COMPILING_CALLS = 2
_MOST_ABANDONED = 4


class RunsUndecorated(BaseException):
    """Abandons a trace that has had no effect yet. Its argument says why."""


@dataclass
class History:
    """What the calls with one set of shapes have shown."""

    programs: set[Any] = field(default_factory=set)
    compiling_calls: int = 0
    verdict: str = ""  # why NumPy is faster, if it is
    abandoned: int = 0

    def has_given_up(self, reached: Iterable[Any]) -> bool:
        """Whether not even to start a trace: its guards keep failing, say on a growing list."""
        if self.abandoned < _MOST_ABANDONED:
            return False
        for part in islice(reached, 64):
            is_large = library_of(part) is NUMPY and part.size >= OPERATION and not self.verdict
            if is_large or needs_tracing(part):
                return False
        return True


class Pace:
    """The counts of one call."""

    def __init__(self, history: History | None = None) -> None:
        self.history = history or History()
        self.may_leave = False  # whether NumPy could run the function
        self.operations = self.work = self.pieces = 0
        self.programs: set[Any] = set()
        self.has_left = self.in_callback = False

    @property
    def in_numpy(self) -> bool:
        """Whether each operation now runs at once, in NumPy."""
        return self.has_left or self.in_callback

    def count_work(self, elements: int) -> None:
        self.operations += 1
        self.work += elements

    def _loss(self) -> int:
        return self.operations * OPERATION + self.pieces * _PIECE - self.work

    def foresee(self, largest_input: int) -> str:
        """Why NumPy should run the whole call, judged when the trace first cannot be kept."""
        typical = self.work // self.operations if self.operations else largest_input
        if typical < OPERATION:
            return "its arrays are too small to repay tracing"
        return self.history.verdict

    def review(self) -> None:
        """Leaves the rest of a call that has had effects to NumPy, if tracing is far behind."""
        if self.may_leave and (self._loss() > _PATIENCE or len(self.programs) > _MOST_PROGRAMS):
            self.has_left = True

    def verdict(self) -> str:
        """Why later calls should run undecorated, going by this one alone."""
        loses = self.may_leave and (self.has_left or self._loss() > 0)
        return "its pieces are too small to repay tracing" if loses else ""

    def conclude(self) -> bool:
        """Adds this call to the history. Gives whether later calls should run undecorated."""
        history = self.history
        if self.may_leave and not history.verdict:
            history.compiling_calls += not self.programs <= history.programs
            history.programs |= self.programs
            history.verdict = self.verdict()
            if history.compiling_calls > _MOST_COMPILING_CALLS:
                history.verdict = "its pieces keep needing new kernels"
        return bool(history.verdict)


def needs_tracing(part: Any) -> bool:
    """Whether a function that can reach `part` might mean something else without the decorator."""
    if type(part) is FunctionType and any("tilefoundry" in n for n in part.__code__.co_names):
        return True
    if (library := library_of(part)) is not None:
        return library is not NUMPY
    if trust.is_jitted(part) or trust.is_jitted_method(part):
        return False
    named = isinstance(part, ModuleType | FunctionType | type)
    return trust.package_of(part if named else type(part)) == "tilefoundry"
