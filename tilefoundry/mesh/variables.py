"""What a frame's variables hold, by paths such as `state['m']`, at one moment of a trace."""

import enum
import gc
import weakref
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tilefoundry._jit.dtypes import DType
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.ragged import ragged_of
from tilefoundry.tracing import trust
from tilefoundry.tracing.bytecode import nested_code
from tilefoundry.tracing.geometry import Geometry
from tilefoundry.tracing.guards import fingerprint
from tilefoundry.tracing.namespaces import GlobalsView, ModuleView
from tilefoundry.tracing.objects import JittedView, is_viewable, slots_of
from tilefoundry.tracing.scalars import Scalar
from tilefoundry.tracing.trace import Trace
from tilefoundry.tracing.untraced import is_field, is_generated

Parts = Iterable[tuple[str, Any]]
_WRAPPERS = (property, cached_property, classmethod, staticmethod)


class Held(NamedTuple):
    """An array. Its memory is named by number, so that this keeps nothing alive."""

    memory: int
    geometry: Geometry
    dtype: DType
    is_scalar: bool
    is_weak: bool


class _Assigned(NamedTuple):
    value: Any


class Variables:
    """Follows `names` into containers, objects, classes and functions."""

    def __init__(self, trace: Trace, frame: FrameType, names: Collection[str]) -> None:
        self.plain: dict[str, Hashable] = {}
        self.numbers: dict[str, Any] = {}
        self.arrays: dict[str, Held] = {}
        self.objects: dict[str, weakref.ref[Array]] = {}
        self.written: set[str] = set()  # state from outside the call, which appears as it is used
        self._trace, self._attributes = trace, set(names)
        local = {name: x for name, x in frame.f_locals.items() if name in names}
        own = {*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars}
        pending = deque([*local.items(), *_globals(frame.f_globals, {*names} - own)])
        seen: dict[int, tuple[str, Any]] = {}
        while pending:
            path, value = pending.popleft()
            if type(value) is _Assigned or trace.is_changed(value):
                self.written.add(path)
                value = value.value if type(value) is _Assigned else value
            if self._is_leaf(path, value):
                continue
            if id(value) in seen:
                self.plain[path] = "the same as", seen[id(value)][0]
                continue
            seen[id(value)] = path, value
            form, parts = self._opened(value)
            self.plain[path] = form
            pending += ((path + step, part) for step, part in parts)

    def _is_leaf(self, path: str, value: Any) -> bool:
        kind = type(value)
        if ragged_of(value):
            return False
        if kind is Array and value._trace is self._trace and not value._memory.refusal:
            memory, geometry = value._memory.resolve(value._geometry)
            place = replace(geometry, loaded=None)
            self.arrays[path] = Held(
                memory.number, place, value.dtype, value._is_scalar, value._is_weak
            )
            self.objects[path] = weakref.ref(value)
            if geometry.loaded:
                start, _ = geometry.loaded.resolve(Geometry.dense(()))
                self.arrays[f"{path}'s start"] = Held(
                    start.number, Geometry.dense(()), start.dtype, True, False
                )
        elif kind is Scalar or trust.is_plain(value):
            self.plain[path] = value._source if kind is Scalar else fingerprint(value)
            if p.is_host_scalar(value):
                self.numbers[path] = value
        elif kind is Array and value._trace:
            self.plain[path] = "refused"
        else:
            return False
        return True

    def _opened(self, value: Any) -> tuple[Any, Parts]:
        """What can be compared of `value` itself, and what it holds."""
        kind = type(value)
        if ragged := ragged_of(value):
            return ragged.parts()
        if hasattr(kind, "_tf_viewed"):
            viewed = kind._tf_viewed
            assigned = {name: _Assigned(x) for name, x in viewed.assigned.items()}
            assigned = viewed.assigned if viewed.is_whole else assigned
            methods = {name: viewed.watcher.known(x) for name, x in _members(type(viewed.real))}
            used = {name: x for name, x in methods.items() if type(x) is FunctionType}
            return id(value), _dotted((used | viewed.read | assigned).items())
        if kind is ModuleView:
            watcher, module = object.__getattribute__(value, "_tf_parts")
            space = watcher.globals_view(vars(module)) if trust.is_users(module) else {}
            return id(module), _dotted(_globals(space, self._attributes))
        if kind is JittedView:
            watcher, real, *_ = value._tf_parts
            return id(real), [("", watcher.inner(real.__wrapped__))]
        if issubclass(kind, dict):
            items = ((f"[{k!r}]", x) for k, x in dict.items(value))
            return (kind, tuple(map(repr, value))), [*items, *_attributes(value)]
        if issubclass(kind, tuple | list | deque | set | frozenset):
            items = ((f"[{i}]", x) for i, x in enumerate(value))
            return (kind, len(value)), [*items, *_attributes(value)]
        if kind is FunctionType and trust.is_users(value):
            self._attributes |= (names := _names(value))
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            defaults = ("defaults", (value.__defaults__, value.__kwdefaults__))
            own = defaults, *vars(value).items()
            return value.__code__, _dotted((*cells, *own, *_globals(value.__globals__, names)))
        if kind is np.ndarray:
            return (value.shape, value.dtype, hash(value.tobytes())), ()
        if issubclass(kind, type):
            return value, _dotted(_members(value))
        if kind is CellType:
            return kind, ((".cell_contents", x) for x in gc.get_referents(value))
        if is_viewable(value):
            return kind, _attributes(value)
        if kind in (slice, MethodType, partial):
            hidden = (x for x in gc.get_referents(value) if x is not kind)
            return kind, ((f"<{i}>", x) for i, x in enumerate(hidden))
        if trust.is_immutable(value) and not issubclass(kind, Iterator):
            return (value if issubclass(kind, enum.Enum | np.dtype) else repr(value)), ()
        if issubclass(kind, ModuleType) or (callable(value) and trust.is_pure(value)):
            return None, ()
        return object(), ()  # it may have changed, for all that can be seen


def _dotted(parts: Parts) -> Parts:
    return [(f".{name}", part) for name, part in parts]


def _attributes(value: Any) -> Parts:
    kind = type(value)
    slots = [(name, getattr(value, name, None)) for name in slots_of(kind)]
    owner = [("__class__", kind)] if trust.is_users(kind) else []
    return _dotted([*getattr(value, "__dict__", {}).items(), *slots, *owner])


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    """The methods and the data that the user wrote in a class and in its bases."""
    for depth, base in enumerate(filter(trust.is_users, kind.__mro__)):
        for name, member in vars(base).items():
            is_wrapper = isinstance(member, _WRAPPERS)
            codes = (
                [getattr(member, n, None) for n in ("fget", "fset", "func", "__func__")]
                if is_wrapper
                else [member]
            )
            for position, part in enumerate(codes):
                if type(part) is FunctionType:
                    is_own = trust.is_users(part) and not is_generated(part)
                else:
                    is_own = not (is_wrapper or name.startswith(("__", "_abc_")) or is_field(part))
                if is_own:
                    yield "__base__." * depth + name + "'" * position, part


def _names(function: FunctionType) -> set[str]:
    return {name for code in nested_code(function.__code__) for name in code.co_names}


def _globals(space: dict[str, Any], names: Collection[str]) -> Parts:
    """Those that have been read or assigned. Asking a view for others would guard them."""
    is_users = type(space) is GlobalsView or trust.is_users_module(space.get("__name__"))
    return [
        (n, _Assigned(x) if type(space) is GlobalsView and space.is_assigned(n) else x)
        for n, x in sorted(item for item in dict.items(space) if is_users and item[0] in names)
    ]
