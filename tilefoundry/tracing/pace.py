"""Decides whether a function that is traced on every call is better left to NumPy.

It goes by the counts of one call, so that neither a clock nor earlier calls change a result's bits.
"""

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


class RunsUndecorated(BaseException):
    """Abandons a trace that has had no effect yet. Its argument says why."""


class Pace:
    """The counts of one call."""

    def __init__(self) -> None:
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
        return "its arrays are too small to repay tracing" if typical < OPERATION else ""

    def review(self) -> None:
        """Leaves the rest of a call that has had effects to NumPy, if tracing is far behind."""
        if self.may_leave and (self._loss() > _PATIENCE or len(self.programs) > _MOST_PROGRAMS):
            self.has_left = True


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
