"""State that a traced function has a copy of, while code that is not traced uses the original.

Neither sees what the other changes, so a change is refused. It may be undone before the call ends,
which is why the two are compared whenever such code starts or returns.
"""

import gc
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import CellType, FrameType
from typing import Any

from tilefoundry._jit.errors import UnsupportedError
from tilefoundry.tracing import trust

Changed = Callable[[], bool]


def changed_by_traced_code() -> UnsupportedError:
    return UnsupportedError(
        "the function changes state that it shares with code that is not traced",
        "Pass the value to that code as an argument, or change it outside the function.",
    )


def _changed_by_untraced_code() -> UnsupportedError:
    return UnsupportedError(
        "code that is not traced changes a container or a variable that the function also uses",
        "Change it in a plain function, which is traced, or outside the decorated one.",
    )


def _contents(container: Any) -> tuple[Any, ...]:
    if type(container) is CellType:
        return tuple(gc.get_referents(container))
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _change_in(container: Any) -> Changed:
    before = _contents(container)

    def changed() -> bool:
        now = _contents(container)
        return len(now) != len(before) or any(map(operator.is_not, now, before))

    return changed


def _is_untraced(frame: FrameType) -> bool:
    space, is_generated = frame.f_globals, not frame.f_builtins  # as by `namedtuple`
    return type(space) is dict and not is_generated and trust.is_users_module(space.get("__name__"))


class SharedState:
    """A key is the id of an object, or the id of a module's globals with a name."""

    def __init__(self) -> None:
        self.reached: dict[Hashable, Any] = {}  # by code that is not traced
        self.copies: dict[Hashable, tuple[Changed, Changed]] = {}  # the original, and the copy
        self._shared: set[Hashable] = set()
        self._is_running = False

    def reach(self, objects: Iterable[Any]) -> None:
        for value in objects:
            self.reached[id(value)] = value
            self._note(id(value))

    def reach_global(self, namespace: dict[str, Any], name: str) -> None:
        self.reached[id(namespace), name] = None
        self._note((id(namespace), name))

    def copied(self, original: Any, copy: Any) -> None:
        self.copies[id(original)] = _change_in(original), _change_in(copy)
        self._note(id(original))

    def may_assign(self, namespace: dict[str, Any], name: str, is_assigned: Changed) -> None:
        """The original of a global needs no watching: each read looks at it."""
        self.copies[id(namespace), name] = bool, is_assigned
        self._note((id(namespace), name))

    def _note(self, key: Hashable) -> None:
        if key in self.reached and key in self.copies:
            self._shared.add(key)
            self._start_watching()

    def _start_watching(self) -> None:
        # Under a profiler, which could not be put back, only the end of the call is checked.
        if self._shared and self._is_running and sys.getprofile() is None:
            sys.setprofile(self._on_event)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._is_running = True
        try:
            self._start_watching()
            yield
        finally:
            self._is_running = False
            if sys.getprofile() == self._on_event:
                sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        if event.startswith("c_") or not _is_untraced(frame):
            return
        if event == "return":
            self.check_originals()
        elif any(self.copies[key][1]() for key in self._shared):
            raise changed_by_traced_code()

    def check_originals(self) -> None:
        if any(self.copies[key][0]() for key in self._shared):
            raise _changed_by_untraced_code()
