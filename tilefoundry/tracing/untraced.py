"""Guards for the methods of classes that a traced function uses directly.

Those run on their real globals, so all that they could read is guarded in advance.
"""

import dataclasses
import dis
import enum
import gc
import inspect
import sys
from collections import deque
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any

import numpy as np

from tilefoundry.array import Array
from tilefoundry.interop import library_of
from tilefoundry.tracing import trust
from tilefoundry.tracing.bytecode import nested_code
from tilefoundry.tracing.objects import slots_of
from tilefoundry.tracing.scalars import Scalar
from tilefoundry.tracing.sharing import SharedState
from tilefoundry.tracing.trace import Trace

_IGNORED_MEMBERS = ("__repr__", "__str__", "_abc_impl")
MOST_REACHED = 1000
# Builtins whose effect lies outside the function, or that reach state by a computed name.
_UNGUARDABLE = frozenset({"print", "input", "open", "globals", "eval", "exec", "__import__"})


def _names(code: CodeType) -> frozenset[str]:
    return frozenset(name for inner in nested_code(code) for name in inner.co_names)


@lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> frozenset[str]:
    """Leaves out attributes, so that `self.w` does not count as a use of a global `w`."""
    steps = (step for inner in nested_code(code) for step in dis.get_instructions(inner))
    return frozenset(
        step.argval for step in steps if step.opname.endswith(("_GLOBAL", "_GLOBALS", "_NAME"))
    )


def _named_globals(function: FunctionType) -> Iterator[tuple[dict[str, Any], str]]:
    """The globals that it may use: its own, and those of the user's modules that it names."""
    if not trust.is_users(function) or type(function.__globals__) is not dict:
        return
    code, namespaces = function.__code__, [function.__globals__]
    for position, namespace in enumerate(namespaces):
        names = _names(code) if position else _global_names(code)
        yield from ((namespace, name) for name in names)
        for name in names:
            module = namespace.get(name, sys.modules.get(name))  # or imported on the spot
            is_users = type(module) is ModuleType and trust.is_users(module)
            if is_users and not any(vars(module) is known for known in namespaces[1:]):
                namespaces.append(vars(module))


def reachable(root: Any, methods: bool = False) -> Iterator[Any]:
    """The nearest objects that `root` holds, or that its code names.

    Classes end the search, unless it is to go through the `methods` of the user's.
    """
    queue, seen = deque([root]), {id(root)}
    while queue:
        value = queue.popleft()
        yield value
        kind = type(value)
        if kind is FunctionType:
            parts = [*(value.__closure__ or ()), value.__defaults__]
            parts += [space[name] for space, name in _named_globals(value) if name in space]
        elif methods and issubclass(kind, type) and trust.is_users(value):
            parts = [*vars(value).values(), *value.__bases__]
        elif kind is np.vectorize:
            parts = [value.pyfunc]
        elif issubclass(kind, tuple):  # NumPy returns arrays in named ones
            parts = gc.get_referents(value)
        elif issubclass(kind, type | ModuleType | FrameType) or trust.is_library(kind.__module__):
            continue
        else:
            parts = gc.get_referents(value)
        for part in parts[:MOST_REACHED]:
            if id(part) not in seen and len(seen) < MOST_REACHED:
                seen.add(id(part))
                queue.append(part)


class UntracedCode:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.guards = trace, trace.guards
        self._arrays: list[Any] = []
        self._shares_input = False
        self._visited: set[Any] = set()
        self._conditions: list[str] = []
        self.shared = SharedState()
        trace.held += self.shared.reached, self.shared.copies, self._arrays

    def guard_class(self, kind: type) -> None:
        if kind not in self._visited:
            first = len(self.guards.required)
            self._guard_class(kind)
            self._conditions += list(self.guards.required)[first:]
            self._catch_up()

    def has_changed(self) -> bool:
        """What such code changes, it changes for real, so a launcher could not replay it."""
        return bool(self._conditions) and not self.guards.hold(self._conditions)

    def _guard_class(self, kind: type) -> None:
        name_of = self.guards.names.name
        for base in (*kind.__mro__, *inspect.getmro(type(kind))):
            if base in self._visited or not trust.is_users(base):
                continue
            self._visited.add(base)
            slots_of(base)  # its first use adds a member
            members, is_enum = f"{name_of(base)}.__dict__", issubclass(base, enum.Enum)
            self.guards.require(f"len({members}) == {len(vars(base))}")
            for name, member in list(vars(base).items()):
                is_code = isinstance(member, FunctionType | classmethod | staticmethod | property)
                is_data = not (is_enum or name.startswith("__"))
                if is_enum and is_code and not trust.is_users(getattr(member, "__func__", member)):
                    is_code = isinstance(member, property)
                if name not in _IGNORED_MEMBERS and (is_code or is_data):
                    self._guard(member, f"{members}[{name_of(name)}]", frozenset())
            for member in base if issubclass(base, enum.Enum) else ():
                self._guard(member.value, f"{name_of(member)}._value_", frozenset())
            for field in dataclasses.fields(base) if dataclasses.is_dataclass(base) else ():
                if field.default_factory is not dataclasses.MISSING:
                    self._guard_constant(field.default_factory, frozenset())

    def _guard(self, value: Any, expression: str, names: frozenset[str]) -> None:
        """`names` are those that the code in question mentions."""
        guards = self.guards
        if trust.is_plain(value, (tuple, list, dict, set, frozenset)):
            guards.require_equal(expression, value)
            if isinstance(value, tuple | list | dict | set):
                self.shared.reach(p for p in reachable(value) if type(p) in (list, dict, set))
            return
        guards.require_same(expression, value)
        if trust.is_jitted(value):
            return  # traced when it is called
        if type(value) in (Scalar, Array) and self.trace.guards is _guards_of(value):
            return  # of a class that the function itself defines
        if isinstance(value, property | cached_property | classmethod | staticmethod):
            for part in ("fget", "fset", "func", "__func__"):
                self._guard_constant(getattr(value, part, None), names)
        elif type(value) is partial:
            self._guard_constant((value.func, value.args), names)
            self._guard(value.keywords, f"{expression}.keywords", names)
        elif isinstance(value, enum.Enum):
            self._guard_class(type(value))
        elif isinstance(value, tuple):
            self._guard_class(type(value))
            for item in value:
                self._guard_constant(item, names)
        elif isinstance(value, ModuleType):
            self._guard_module(value, names)
        elif isinstance(value, type) and trust.is_users(value):
            self._guard_class(value)
        elif isinstance(value, FunctionType) and trust.is_users(value):
            self._guard_function(value)
        elif not (
            (trust.is_immutable(value) and type(value) is not Scalar)
            or is_field(value)
            or (callable(value) and trust.is_pure(value))
        ):
            self.trace.cannot_cache(f"uses a class whose code can reach a {type(value).__name__}")
            self._reach(value)

    def note_foreign(self, value: Any) -> None:
        self._reach(value)
        self._catch_up()

    def _reach(self, value: Any) -> None:
        for part in reachable(value, methods=True):
            self.shared.reach([part])
            if type(part) is FunctionType:
                for namespace, name in _named_globals(part):
                    self.shared.reach_global(namespace, name)
            elif library_of(part) and (type(part) is not Array or part._trace is None):
                self._arrays.append(part)
                self._shares_input |= any(_may_share(part, i.array) for i in self.trace.inputs)

    def _catch_up(self) -> None:
        """Untraced code could read or change an array that it shares, so nothing may wait."""
        if self._shares_input and not self.trace.runs_each_operation:
            self.trace.runs_each_operation = True
            if self.trace.operations:
                self.trace.flush("shares an array with code that is not traced")

    def note_input(self, array: Any) -> None:
        self.trace.runs_each_operation |= any(_may_share(array, other) for other in self._arrays)

    def _guard_constant(self, value: Any, names: frozenset[str]) -> None:
        self._guard(value, self.guards.names.name(value), names)

    def _guard_module(self, module: ModuleType, names: frozenset[str]) -> None:
        if (module, names) in self._visited:
            return
        self._visited.add((module, names))
        if not trust.is_pure(module):
            if dynamic := sorted(names & {"getattr", "hasattr", "vars", "__dict__"}):
                self.trace.cannot_cache(f"uses a class whose code uses a module and {dynamic[0]}")
            self._guard_globals(vars(module), names, names)
        elif impure := sorted(names & trust.IMPURE_NAMES & set(dir(module))):
            self.trace.cannot_cache(f"uses a class whose code uses {module.__name__}.{impure[0]}")

    def _guard_globals(
        self, namespace: dict[str, Any], used: frozenset[str], names: frozenset[str]
    ) -> None:
        for name in sorted(used & namespace.keys()):
            self.shared.reach_global(namespace, name)
            self._guard(
                namespace[name],
                f"{self.guards.names.name(namespace)}[{self.guards.names.name(name)}]",
                names,
            )

    def _guard_function(self, function: FunctionType) -> None:
        generated = is_generated(function)
        # One that the function itself defines already runs on views.
        if function in self._visited or generated or type(function.__globals__) is not dict:
            return
        self._visited.add(function)
        source, code = self.guards.names.name(function), function.__code__
        self.guards.require_same(f"{source}.__code__", code)
        names = _names(code)
        self._guard_globals(function.__globals__, _global_names(code), names)
        for name in ("__defaults__", "__kwdefaults__"):
            self._guard_named(getattr(function, name), f"{source}.{name}", names)
        self._guard_named(function.__dict__, f"{source}.__dict__", names)
        self._guard_imports(code, names)
        self.shared.reach(function.__closure__ or ())
        for position, cell in enumerate(function.__closure__ or ()):
            if cell != CellType():
                self._guard(
                    cell.cell_contents, f"{source}.__closure__[{position}].cell_contents", names
                )
        if impure := sorted(names & _UNGUARDABLE):
            self.trace.cannot_cache(f"uses a class whose code calls {impure[0]}")

    def _guard_named(self, value: Any, expression: str, names: frozenset[str]) -> None:
        if type(value) is not dict:
            self._guard(value, expression, names)
            return
        self.guards.require_equal(f"tuple({expression})", tuple(value))
        for key, item in value.items():
            self._guard(item, f"{expression}[{self.guards.names.name(key)}]", names)

    def _guard_imports(self, code: CodeType, names: frozenset[str]) -> None:
        for inner in nested_code(code):
            if dis.opmap["IMPORT_NAME"] not in inner.co_code[::2]:
                continue
            for step in dis.get_instructions(inner):
                if step.opname == "IMPORT_NAME":
                    module = sys.modules.get(step.argval)
                    if module is not None and trust.is_pure(module):
                        self._guard_module(module, names)
                    else:
                        self.trace.cannot_cache(f"uses a class whose code imports {step.argval!r}")


def _guards_of(value: Any) -> Any:
    return value._guards if type(value) is Scalar else value._trace and value._trace.guards


def _may_share(a: Any, b: Any) -> bool:
    if type(a) is type(b) is np.ndarray:
        return bool(np.may_share_memory(a, b))
    return a is b


def is_generated(function: FunctionType) -> bool:
    """By `dataclasses`."""
    return function.__code__.co_qualname.startswith("__create_fn__")


def is_field(value: Any) -> bool:
    return (
        isinstance(value, MemberDescriptorType | GetSetDescriptorType)
        or type(value).__name__ == "_tuplegetter"
    )
