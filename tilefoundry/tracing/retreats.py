"""The ways out of a trace that turns out badly: another attempt, or no trace at all."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

from tilefoundry.interop import library_of
from tilefoundry.interop.of_numpy import NUMPY
from tilefoundry.tracing import pace, trust
from tilefoundry.tracing.pace import RunsUndecorated, StartsAgain, needs_tracing

if TYPE_CHECKING:
    from tilefoundry.tracing.trace import Trace


class Retreats:
    """Until the trace cannot be kept, all that it has done can be undone."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.call: list[Any] = []  # the function and its arguments, if it may run undecorated
        self.reachable: Any = None  # gives what they can reach; set by the watcher
        self.state_has_changed: Any = bool  # likewise
        self.is_open = False  # whether the function is running
        self.has_scalars = self.loops_over_elements = False
        self.left_because = ""  # in a rehearsal, which goes on
        self.rolling: list[Any] = []  # the open loops that nobody asked to roll
        self._tests_identity = False
        self._with_booleans: Any = None  # such a loop that has made a stand-in for a `bool`
        self._abandoned: BaseException | None = None
        self._arrays: list[Any] | None = None

    @property
    def may_start_again(self) -> bool:
        return self.is_open and not (self._trace.uncached_because or self.state_has_changed())

    @property
    def is_abandoned(self) -> bool:
        return self._abandoned is not None

    def _abandon(self, signal: BaseException) -> None:
        self._abandoned = self._abandoned or signal
        self._trace.undo.restore()
        self.insist()

    def insist(self) -> None:
        """In case the function has caught the signal."""
        if self._abandoned:
            raise type(self._abandoned)(*self._abandoned.args)  # a new one, which holds no frames

    def start_again(self, **tactics: Any) -> None:
        """Returns if it is too late for that."""
        self.insist()
        if self.may_start_again:
            vars(self._trace.tactics).update(tactics)
            self._abandon(StartsAgain())

    def unroll(self, because: str, loop: Any = None) -> None:
        """Gives up on one of those loops: by default the innermost, if there is one."""
        if loop or self.rolling:
            site, location = loop or self.rolling[-1]
            note = f"This loop is unrolled, because {because}:\n{location}"
            self.start_again(unrolled=self._trace.tactics.unrolled | {site: note})

    def note_identity_test(self) -> None:
        self._tests_identity = True
        self._keep_booleans_real()

    def note_boolean(self) -> None:
        self._with_booleans = self.rolling[-1] if self.rolling else self._with_booleans
        self._keep_booleans_real()

    def _keep_booleans_real(self) -> None:
        if self._tests_identity and self._with_booleans:
            self.unroll("`is` may be used on one of its comparisons", self._with_booleans)

    def want_plain_numbers(self) -> None:
        """Stand-ins for numbers gain nothing in a trace that is not kept, and could get out."""
        self.insist()
        if self.has_scalars and not self._trace.tactics.plain_numbers:
            self.start_again(plain_numbers=True)

    def before_fallback(self, reason: str) -> None:
        trace = self._trace
        if not trace.uncached_because:
            self.unroll(f"it {reason}")
            self._leave_if_small(pace.OPERATION)
            self.want_plain_numbers()
        trace.may_have_written |= any(memory.ever_written for memory in trace.real)

    def before_piece(self, is_varied: bool = False) -> None:
        """A new path costs a new trace, and loops and integers make for many paths."""
        if self._trace.pace.judged_by < pace.LEAST_WITH_MANY_PATHS:
            is_varied = is_varied or pace.in_a_loop()
            self._leave_if_small(pace.LEAST_WITH_MANY_PATHS if is_varied else pace.LEAST_IN_PIECES)

    def before_random_path(self) -> None:
        if pace.in_a_loop():
            self._leave_if_small(pace.LEAST_WITH_RANDOM_PATHS)

    def before_cuts(self) -> None:
        trace = self._trace
        if trace.pace.has_short_loops and trace.tactics.least_rolled > 3:
            self.start_again(least_rolled=3)
        self._leave_if_small(pace.LEAST_IN_PIECES)
        self.start_again(cuts=True)
        trace.tactics.cuts = True

    def _leave_if_small(self, least: int) -> None:
        trace = self._trace
        if self.is_open and least > trace.pace.judged_by:
            trace.pace.judged_by = least
            largest = max((prod(item.layout.shape) for item in trace.inputs), default=0)
            if self.runs_in_numpy() and trace.pace.typical_size(largest) < least:
                self.leave("its arrays are too small to repay tracing")

    def _other_arrays(self) -> list[Any] | None:
        """Those of other libraries than NumPy, or None if the function needs its decorator."""
        if self._arrays is None and self.call:
            parts = list(self.reachable(self.call, methods=True))
            if any(map(needs_tracing, parts)):
                self.call.clear()
            self._arrays = [part for part in parts if library_of(part) not in (None, NUMPY)]
            self._trace.held.append(self._arrays)
        return self._arrays if self.call else None

    def runs_in_numpy(self) -> bool:
        on_numpy = all(item.library is NUMPY for item in self._trace.inputs)
        self._trace.pace.may_leave = on_numpy and self._other_arrays() == []
        return self._trace.pace.may_leave

    def _runs_on_copies(self) -> bool:
        """Whether each such array is an argument, beside nothing but plain values."""
        if not (arrays := self._other_arrays()):
            return False
        given = [*self.call[1], *self.call[2].values()]
        is_plain = all(library_of(x) or trust.is_plain(x, (tuple, list)) for x in given)
        captured = (library_of(x) for x in self.reachable(self.call[0], methods=True))
        return is_plain and bool(arrays) and {None, NUMPY}.issuperset(captured)

    def leave(self, why: str, even_rehearsing: bool = False) -> None:
        """Returns if NumPy cannot run the function."""
        trace = self._trace
        if self.may_start_again and (self.runs_in_numpy() or self._runs_on_copies()):
            self.left_because = self.left_because or why
            if trace.may_run or even_rehearsing:
                trace.tactics.on_host = not trace.pace.may_leave
                self._abandon(RunsUndecorated(why))
