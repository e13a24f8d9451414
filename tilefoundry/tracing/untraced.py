"""Guards for the methods of classes that a traced function uses directly.

Those run on their real globals, so all that they could read is guarded in advance.
"""

import dataclasses
import enum
from collections.abc import Iterator
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any

from tilefoundry.tracing import trust
from tilefoundry.tracing.trace import Trace

_IGNORED_MEMBERS = ("__repr__", "__str__", "_abc_impl")


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


class UntracedCode:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.guards = trace, trace.guards
        self.globals_read: set[tuple[int, str]] = set()
        self.objects: dict[int, Any] = {}  # the mutable ones that such code can reach
        self._visited: set[Any] = set()

    def guard_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if base in self._visited or not trust.is_users(base) or issubclass(base, enum.Enum):
                continue
            self._visited.add(base)
            members = f"{self.guards.names.name(base)}.__dict__"
            self.guards.require(f"len({members}) == {len(vars(base))}")
            for name, member in list(vars(base).items()):
                is_code = isinstance(member, FunctionType | classmethod | staticmethod)
                if name not in _IGNORED_MEMBERS and (is_code or not name.startswith("__")):
                    self._guard(member, f"{members}[{self.guards.names.name(name)}]", frozenset())
            for field in dataclasses.fields(base) if dataclasses.is_dataclass(base) else ():
                if field.default_factory is not dataclasses.MISSING:
                    self._guard(
                        field.default_factory,
                        self.guards.names.name(field.default_factory),
                        frozenset(),
                    )

    def _guard(self, value: Any, expression: str, names: frozenset[str]) -> None:
        """`names` are those that the code in question mentions."""
        guards = self.guards
        if trust.is_plain(value, (tuple, list, dict)):
            guards.require_equal(expression, value)
            if isinstance(value, list | dict):
                self.objects[id(value)] = value
            return
        guards.require_same(expression, value)
        if hasattr(type(value), "inlined"):
            return  # traced when it is called
        if isinstance(value, property | classmethod | staticmethod):
            for part in ("fget", "fset", "__func__"):
                self._guard_constant(getattr(value, part, None), names)
        elif isinstance(value, tuple):
            for item in value:
                self._guard_constant(item, names)
        elif isinstance(value, ModuleType):
            self._guard_module(value, names)
        elif isinstance(value, type) and trust.is_users(value):
            self.guard_class(value)
        elif isinstance(value, FunctionType) and trust.is_users(value):
            self._guard_function(value)
        elif not (
            trust.is_immutable(value)
            or _is_field(value)
            or (callable(value) and trust.is_pure(value))
        ):
            self.objects[id(value)] = value
            self.trace.cannot_cache(f"uses a class whose code can reach a {type(value).__name__}")
            self.trace.runs_each_operation |= any(item.array is value for item in self.trace.inputs)

    def note_input(self, array: Any) -> None:
        """Untraced code could change an array that it shares, so reads of it must not wait."""
        self.trace.runs_each_operation |= id(array) in self.objects

    def _guard_constant(self, value: Any, names: frozenset[str]) -> None:
        self._guard(value, self.guards.names.name(value), names)

    def _guard_module(self, module: ModuleType, names: frozenset[str]) -> None:
        if (module, names) in self._visited:
            return
        self._visited.add((module, names))
        if not trust.is_pure(module):
            self._guard_globals(vars(module), names)
        elif impure := sorted(names & trust.IMPURE_NAMES & set(dir(module))):
            self.trace.cannot_cache(f"uses a class whose code uses {module.__name__}.{impure[0]}")

    def _guard_globals(self, namespace: dict[str, Any], names: frozenset[str]) -> None:
        for name in sorted(names & namespace.keys()):
            self.globals_read.add((id(namespace), name))
            self._guard(
                namespace[name],
                f"{self.guards.names.name(namespace)}[{self.guards.names.name(name)}]",
                names,
            )

    def _guard_function(self, function: FunctionType) -> None:
        generated = function.__code__.co_qualname.startswith("__create_fn__")  # by dataclasses
        if function in self._visited or generated:
            return
        self._visited.add(function)
        source, code = self.guards.names.name(function), function.__code__
        self.guards.require_same(f"{source}.__code__", code)
        names = frozenset(name for inner in nested_code(code) for name in inner.co_names)
        self._guard_globals(function.__globals__, names)
        for name in ("__defaults__", "__kwdefaults__"):
            self._guard(getattr(function, name), f"{source}.{name}", names)
        for position, cell in enumerate(function.__closure__ or ()):
            if cell != CellType():
                self._guard(
                    cell.cell_contents, f"{source}.__closure__[{position}].cell_contents", names
                )
        if impure := sorted(names & {"print", "input", "open"}):
            self.trace.cannot_cache(f"uses a class whose code calls {impure[0]}")


def _is_field(value: Any) -> bool:
    return (
        isinstance(value, MemberDescriptorType | GetSetDescriptorType)
        or type(value).__name__ == "_tuplegetter"
    )
