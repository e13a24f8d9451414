"""The launcher of a function that runs in pieces: a tree of stages, which grows with each trace.

A stage checks its guards, then runs a piece, a library's function or a read. Where no stage fits,
the call is undone and traced. Writes to Python's state wait for the last stage.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from tilefoundry._jit.errors import TileFoundryError
from tilefoundry.tracing import trust
from tilefoundry.tracing.guards import MISS, Guards, Stage, fingerprint
from tilefoundry.tracing.undo import Undo

MOST_STAGES = 50_000
_MOST_BRANCHES = 32
_GO_ON, _FAILED = object(), object()


@dataclass(eq=False)
class _Branch:
    stage: Stage
    constants: dict[str, Any]
    run: Callable[..., Any]
    following: list["_Branch"] = field(default_factory=list)


class Tree:
    def __init__(self) -> None:
        self._first: list[_Branch] = []
        self._size = 0

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        held, undo, branches = dict[int, Any](), Undo(), self._first
        while True:
            outcome = MISS
            for branch in branches:
                if (outcome := branch.run(args, kwargs, held, undo)) is not MISS:
                    break
            if outcome is MISS or outcome is _FAILED:
                undo.restore()
                return MISS
            if outcome is not _GO_ON:
                return outcome
            branches = branch.following

    def add(self, guards: Guards, ending: Sequence[str]) -> None:
        """The path of a trace, which ends in `ending`."""
        if self._size > MOST_STAGES:
            self._first, self._size = [], 0
        branches, last = self._first, Stage(tuple(guards.lines), tuple(ending))
        for stage in (*guards.stages, last):
            constants = guards.names.used_by((*stage.checks, *stage.lines))
            known = (b for b in branches if b.stage == stage and _alike(b.constants, constants))
            if (branch := next(known, None)) is None:
                branch = _Branch(stage, constants, _compiled(guards, stage, stage is last))
                branches[:] = [branch, *branches[: _MOST_BRANCHES - 1]]
                self._size += 1
            branches = branch.following


def _alike(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Constants that each trace makes anew are compared by what they hold."""
    return all(x is theirs[name] or _form(x) == _form(theirs[name]) for name, x in ours.items())


def _form(value: Any, is_argument: bool = False) -> Any:
    if isinstance(value, tuple) or (is_argument and type(value) is list):
        return type(value), *(_form(item, is_argument) for item in value)
    if type(value) is partial:
        return partial, _form((value.func, value.args, *value.keywords.items()), True)
    if type(value) in (MethodType, BuiltinMethodType):
        return value.__name__, id(value.__self__)
    is_value = trust.is_plain(value) or isinstance(value, np.dtype)
    return fingerprint(value) if is_value else id(value)


def _compiled(guards: Guards, stage: Stage, is_last: bool) -> Callable[..., Any]:
    """After an error in an earlier stage, the trace raises it where the function can see it."""
    name = guards.names.name
    body = [*guards.checked(stage.checks), "try:", *(f"    {line}" for line in stage.lines)]
    if is_last:
        body += [f"except {name(TileFoundryError)}:", "    undo.restore()", "    raise"]
    else:
        body += ["except Exception:", f"    return {name(_FAILED)}", f"return {name(_GO_ON)}"]
    lines = [re.sub(r"\bs([0-9]+)\b", r"held[\1]", line) for line in body]
    return guards.names.function(("args", "kwargs", "held", "undo"), lines)
