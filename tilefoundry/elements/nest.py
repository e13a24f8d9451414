"""One loop statement of a function: its programs, and the choice between them and Python."""

import ast
import struct
from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import TracebackType
from typing import Any

import numpy as np

from tilefoundry._jit.errors import BadIndexError, BadValueError, Location, TileFoundryError
from tilefoundry.elements.code import Status, Untranslatable
from tilefoundry.elements.inputs import Inputs
from tilefoundry.elements.liveness import assigned, exposed
from tilefoundry.elements.program import Program
from tilefoundry.elements.statements import RESULT

_MOST_PROGRAMS = 32
_MOST_SIZES = 256
# In nodes of the tree that Python runs in that time: a launch, and the loss that starts a pause.
_LAUNCH = 300
_PATIENCE = 100 * _LAUNCH
_PAUSE = 2000  # calls


class InPython:
    """The outcome that makes Python run the loop, with this as its context manager.

    It gets `restore` if the loop is known to meet bad input.
    """

    def __init__(self, restore: Callable[[], None] | None = None) -> None:
        self._restore = restore

    def __bool__(self) -> bool:
        return False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, trace: TracebackType | None) -> None:
        if self._restore is None or not isinstance(error, IndexError | ValueError):
            return
        self._restore()
        if trace and not isinstance(error, TileFoundryError):
            ours = BadIndexError if isinstance(error, IndexError) else BadValueError
            last = trace
            while last.tb_next and _package(last.tb_next) != "numpy":
                last = last.tb_next
            where = Location(last.tb_frame.f_code.co_filename, last.tb_lineno)
            raise ours(str(error).strip(), location=where).with_traceback(trace) from None


def _package(trace: TracebackType) -> str:
    return str(trace.tb_frame.f_globals.get("__name__")).partition(".")[0]


_IN_PYTHON = InPython()


class Nest:
    def __init__(
        self, loop: ast.stmt, used_later: Collection[str], shared: Collection[str], is_inner: bool
    ) -> None:
        self._is_inner = is_inner
        self.loop, self.parameters = loop, sorted(exposed([loop]))
        self._shared = assigned(loop).intersection(shared)
        self.wanted = [*sorted(assigned(loop).intersection(used_later) | self._shared), RESULT]
        self.outcome = ""  # of the latest run or translation
        self._launchers: list[Callable[[Sequence[Any]], Any]] = []
        self._loss = self._pause = 0

    def run(self, *args: Any) -> list[Any] | InPython:
        """The values of `wanted` after the loop, unless Python must run it."""
        if self._pause > 0:
            self._pause -= 1
            return _IN_PYTHON
        for launcher in self._launchers:
            if (result := launcher(args)) is not None:
                return result  # type: ignore[no-any-return]
        if len(self._launchers) >= _MOST_PROGRAMS:
            return _IN_PYTHON
        launcher = self._specialise(args)
        self._launchers = [launcher, *self._launchers]
        result = launcher(args)
        return _IN_PYTHON if result is None else result

    def _specialise(self, args: Sequence[Any]) -> Callable[[Sequence[Any]], Any]:
        inputs = Inputs()
        name = inputs.names.name
        try:
            with np.errstate(all="ignore"):
                arguments = dict(zip(self.parameters, args, strict=True))
                program = Program(inputs, self.loop, arguments, self.wanted, self._shared)
        except (Untranslatable, RecursionError) as error:
            self.outcome = f"runs in Python, because it has {error}"
            call = name(_IN_PYTHON)
        else:
            pack = name(struct.Struct("".join(inputs.formats)).pack)
            parts = [source for source, *_ in inputs.arrays], program.changed, inputs.sizes
            tuples = ", ".join(f"({''.join(f'{x}, ' for x in part)})" for part in parts)
            # Python may take over loops that prove too short only if no result can show it.
            is_exact = not any(word in program.text for word in ("libm(", "accumulate("))
            may_pause = is_exact and (self._is_inner or not program.written)
            launch = name(partial(self._launch, program, may_pause, set()))
            call = f"{launch}({pack}({', '.join(inputs.arguments)}), {tuples})"
        guards = [f"    {line}" for line in (*inputs.guards, "pass")]
        lines = ["try:", *guards, "except Exception:", "    return None", f"return {call}"]
        return inputs.names.function(["args"], lines)

    def _launch(
        self,
        program: Program,
        may_pause: bool,
        too_large: set[Any],
        packed: bytes,
        arrays: Sequence[Any],
        changed: Sequence[Any],
        sizes: Any,
    ) -> list[Any] | InPython:
        if too_large and sizes in too_large:
            return _IN_PYTHON
        status, work, values = program.run(packed, arrays, changed)
        self.outcome = _OUTCOMES[status]
        if may_pause:
            self._loss = max(self._loss + _LAUNCH - work, 0)
            if self._loss > _PATIENCE:
                self._loss, self._pause = _PATIENCE - 2 * _LAUNCH, _PAUSE
        if values:
            return values
        if status == Status.LARGE:
            if len(too_large) > _MOST_SIZES:
                too_large.clear()
            too_large.add(sizes)
        if status == Status.BAD_INPUT:
            self._loss = self._pause = 0
            return InPython(program.restorer(arrays, changed))
        return _IN_PYTHON


_OUTCOMES: dict[int, str] = {
    Status.DONE: "runs natively",
    Status.UNSURE: "ran again in Python, because it met a value that native code leaves to Python",
    Status.BAD_INPUT: "ran again in Python, because it met bad input",
    Status.LARGE: "runs in NumPy, which is faster on arrays this large",
}
