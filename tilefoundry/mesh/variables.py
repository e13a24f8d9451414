"""What a frame's variables hold, by paths such as `state['m']`, at one moment of a trace."""

import dis
import enum
import gc
import weakref
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tilefoundry._jit.dtypes import DType
from tilefoundry._jit.errors import UnsupportedError
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.registry import operation
from tilefoundry.tracing import trust
from tilefoundry.tracing.conditions import Condition
from tilefoundry.tracing.geometry import Geometry
from tilefoundry.tracing.guards import fingerprint
from tilefoundry.tracing.memory import Memory, snapshot
from tilefoundry.tracing.namespaces import GlobalsView, ModuleView
from tilefoundry.tracing.objects import JittedView, is_viewable
from tilefoundry.tracing.scalars import Scalar
from tilefoundry.tracing.trace import Trace
from tilefoundry.tracing.untraced import nested_code

Parts = Iterable[tuple[str, Any]]


class Held(NamedTuple):
    """An array. Its memory is named by number, so that this keeps nothing alive."""

    memory: int
    geometry: Geometry
    dtype: DType
    is_scalar: bool
    is_weak: bool


class Variables:
    """Follows `names`, or else all the locals, into containers, objects and functions."""

    def __init__(self, trace: Trace, frame: FrameType, names: Collection[str] | None) -> None:
        self.plain: dict[str, Hashable] = {}
        self.numbers: dict[str, Any] = {}
        self.arrays: dict[str, Held] = {}
        self.objects: dict[str, weakref.ref[Array]] = {}
        self._trace, self._attributes = trace, set(names or ())
        local = dict(frame.f_locals)
        shared = _globals(frame.f_globals, {*(names or frame.f_code.co_names)} - local.keys())
        pending = deque((n, x) for n, x in (*local.items(), *shared) if names is None or n in names)
        seen: dict[int, tuple[str, Any]] = {}
        while pending:
            path, value = pending.popleft()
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
        if kind is Array and value._trace is self._trace and not value._memory.refusal:
            memory, geometry = value._memory.resolve(value._geometry)
            place = replace(geometry, loaded=None)
            self.arrays[path] = Held(
                memory.number, place, value.dtype, value._is_scalar, value._is_weak
            )
            self.objects[path] = weakref.ref(value)
            if start := geometry.loaded:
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
        if hasattr(kind, "_tf_viewed"):
            viewed = kind._tf_viewed
            methods = (x for base in type(viewed.real).__mro__ for x in vars(base).values())
            self._attributes.update(
                n for x in methods if type(x) is FunctionType for n in _names(x)
            )
            return id(value), _dotted({**viewed.read, **viewed.assigned}.items())
        if kind is ModuleView:
            watcher, module = object.__getattribute__(value, "_tf_parts")
            space = watcher.globals_view(vars(module)) if trust.is_users(module) else {}
            return id(module), _dotted(_globals(space, self._attributes))
        if kind is JittedView:
            watcher, real, *_ = value._tf_parts
            return id(real), [("", watcher.inner(real.__wrapped__))]
        if issubclass(kind, dict):
            return (kind, tuple(map(repr, value))), ((f"[{k!r}]", x) for k, x in dict.items(value))
        if issubclass(kind, tuple | list | deque | set | frozenset):
            return (kind, len(value)), ((f"[{i}]", x) for i, x in enumerate(value))
        if kind is FunctionType and trust.is_users(value):
            self._attributes |= (names := _names(value))
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            own = ("defaults", value.__defaults__), *vars(value).items()
            return value.__code__, _dotted((*cells, *own, *_globals(value.__globals__, names)))
        if kind is np.ndarray:
            return (value.shape, value.dtype, hash(value.tobytes())), ()
        if issubclass(kind, type):
            members = vars(value).items() if trust.is_users(value) else ()
            return value, _dotted(item for item in members if not item[0].startswith("_"))
        if is_viewable(value) or kind in (slice, CellType, MethodType, partial):
            named = getattr(value, "__dict__", {}).items() if is_viewable(value) else ()
            hidden = () if named else (x for x in gc.get_referents(value) if x is not kind)
            return kind, [*_dotted(named), *((f"<{i}>", x) for i, x in enumerate(hidden))]
        if trust.is_immutable(value) and not issubclass(kind, Iterator):
            return (value if issubclass(kind, enum.Enum | np.dtype) else repr(value)), ()
        if issubclass(kind, ModuleType) or (callable(value) and trust.is_pure(value)):
            return None, ()
        return object(), ()  # it may have changed, for all that can be seen


def _dotted(parts: Parts) -> Parts:
    return [(f".{name}", part) for name, part in parts]


def _names(function: FunctionType) -> set[str]:
    return {name for code in nested_code(function.__code__) for name in code.co_names}


def _globals(space: dict[str, Any], names: Collection[str]) -> Parts:
    """Those that have been read or assigned. Asking a view for others would guard them."""
    is_users = type(space) is GlobalsView or trust.is_users_module(space.get("__name__"))
    return sorted((n, x) for n, x in dict.items(space) if is_users and n in names)


def names_in(steps: Iterable[dis.Instruction]) -> set[str]:
    found: set[str] = set()
    for step in steps:
        if step.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree):
            found.update(step.argval if type(step.argval) is tuple else [step.argval])
        elif hasattr(step.argval, "co_names"):
            found.update(name for code in nested_code(step.argval) for name in code.co_names)
    return found


@operation
def snapshots(trace: Trace) -> dict[int, Node]:
    return {number: snapshot(value) for number, value in trace.contents().items()}


def spoil(array: Array, path: str, block: str) -> None:
    """Any later use of `array` is an error."""
    array._memory = Memory(array._memory.value)
    array._memory.refusal = UnsupportedError(
        f"{path!r} was assigned in {block}, and cannot keep its old value for the other units",
        "Give it a new array of the same shape and dtype, or store into it with x[...] = values.",
    )


@operation
def keep_where_skipped(
    condition: Condition, before: Variables, values: dict[int, Node], after: Variables, block: str
) -> None:
    """A variable that a block assigned keeps its old value for the units that skipped the block."""
    live, kept = p.current_trace().memories(), dict[int, Hashable]()
    for path, reference in after.objects.items():
        new, old, array = after.arrays[path], before.arrays.get(path), reference()
        start = f"{path}'s start"
        same = new == old and before.arrays.get(start) == after.arrays.get(start)
        if array is None or same or (old is None and path not in before.numbers):
            continue
        memory, shape = live[new.memory], new.geometry.shape
        is_own = new.memory not in values and new.geometry.covers(memory.size)
        fits = old is None or (old.dtype == new.dtype and old.geometry.shape == shape)
        was = old or before.plain[path]
        is_scalar = condition.rest is None or condition.rest.shape in ((), shape)
        if (
            not (is_own and fits and is_scalar)
            or start in before.arrays
            or kept.get(new.memory, was) != was
        ):
            spoil(array, path, block)
        elif new.memory not in kept:
            kept[new.memory] = was
            previous = (
                build.at_addresses(values[old.memory], shape, old.geometry.address)
                if old
                else build.broadcast(p.read(p.converted(before.numbers[path], new.dtype)), shape)
            )
            chosen = build.where(
                build.all_of(condition.nodes(shape)), memory.read(new.geometry), previous
            )
            order = sorted(range(len(shape)), key=lambda axis: -new.geometry.strides[axis])
            memory.value = build.transpose(chosen, order)
