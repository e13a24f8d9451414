"""Gives a traced function stand-ins for everything that it reads, and guards each read.

Arrays become inputs and numbers become run-time values. Containers and functions are copied with
stand-ins inside. Objects and modules are wrapped, so that only what is read is guarded. Writes land
in the stand-ins, and the launcher replays them.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from inspect import CO_OPTIMIZED
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tilefoundry.array import DISPATCH, Array
from tilefoundry.interop import library_of
from tilefoundry.interop.library import Library
from tilefoundry.interop.of_numpy import NUMPY, is_addressable, refuse_special
from tilefoundry.tracing import trust
from tilefoundry.tracing.effects import Effects
from tilefoundry.tracing.namespaces import GlobalsView, ModuleView
from tilefoundry.tracing.objects import is_viewable, view_object
from tilefoundry.tracing.scalars import Scalar, is_number, on_host
from tilefoundry.tracing.trace import Trace
from tilefoundry.tracing.untraced import UntracedCode, nested_code

_MOST_NUMBERS = 64
_MOST_ITEMS = 2048
_CONTAINERS = (tuple, list, dict, frozenset, set)


class Watcher:
    def __init__(self, trace: Trace, symbolic: bool) -> None:
        self.trace, self.guards, self.symbolic = trace, trace.guards, symbolic
        self.effects = Effects(trace)
        self.untraced = UntracedCode(trace)
        self.has_scalars = False
        trace.view = lambda value: self.view(value, self.guards.names.name(value))
        self._seen: dict[int, tuple[str, Any, Any]] = {}
        trace.held += self._seen, self.effects.originals
        self._globals: dict[int, GlobalsView] = {}
        self._cells: dict[int, tuple[str, CellType]] = {}

    def view(self, value: Any, expression: str) -> Any:
        """The stand-in for `value`, which the launcher gets by evaluating `expression`."""
        source = self.guards.bind(expression, value)
        if self.symbolic and is_number(value) and type(value) is not np.bool_:
            self.has_scalars = True
            return Scalar(self.guards, source, value)
        if trust.is_plain(value) or (
            trust.is_immutable(value) and not hasattr(type(value), "inlined")
        ):
            self.guards.require_equal(source, value)
            return value
        if type(value) is tuple:
            return self._sequence(value, source)
        if id(value) in self._seen:
            self.guards.require(f"{source} is {self._seen[id(value)][0]}")
            return self._seen[id(value)][2]
        return self.remember(value, source, self._stand_in(value, source))

    def remember(self, value: Any, source: str, stand_in: Any) -> Any:
        self._seen[id(value)] = source, value, stand_in
        self.effects.originals[id(stand_in)] = source, stand_in
        return stand_in

    def _stand_in(self, value: Any, source: str) -> Any:
        kind, guards = type(value), self.guards
        if library := library_of(value):
            return self._array(value, source, library)
        if kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
            return self._sequence(value, source)
        if kind in (dict, OrderedDict) and trust.is_plain(tuple(value), (tuple,)):
            return self._mapping(value, source)
        if kind is frozenset and trust.is_plain(value, (frozenset, tuple)):
            guards.require_same(source, value)
            return value
        if kind is FunctionType and trust.is_users(value):
            return self._function(value, source)
        guards.require_type(source, value)
        if kind is MethodType and trust.is_users(type(value.__self__)):
            return MethodType(
                *(self.part(value, source, name) for name in ("__func__", "__self__"))
            )
        if kind is partial:
            function, args, keywords = (
                self.part(value, source, n) for n in ("func", "args", "keywords")
            )
            return partial(function, *args, **keywords)
        if hasattr(kind, "inlined"):
            guards.require_same(source, value)
            return partial(value.inlined, self.part(value, source, "__wrapped__"))
        if is_viewable(value):
            return view_object(self, value, source)
        if isinstance(value, ModuleType | type) or callable(value):
            guards.require(f"{source} == {guards.names.name(value)}")
        return self.foreign(value)

    def part(self, value: Any, source: str, name: str) -> Any:
        return self.view(
            getattr(value, name), self.guards.call(getattr, source, self.guards.names.name(name))
        )

    def library_member(self, value: Any) -> Any:
        """The stand-in for something in a library that is taken never to change."""
        if trust.is_plain(value, _CONTAINERS) or (
            trust.is_immutable(value) and not callable(value)
        ):
            return value
        if id(value) not in self._seen:
            self.remember(value, self.guards.names.name(value), self.foreign(value))
        return self._seen[id(value)][2]

    def foreign(self, value: Any) -> Any:
        """The stand-in for a module, a class or a library's object whose identity is guarded."""
        if isinstance(value, ModuleType):
            return ModuleView(self, value)
        if isinstance(value, type) and trust.is_users(value):
            self.untraced.guard_class(value)
            return value
        pure = callable(value) and trust.is_pure(value)
        if not pure:
            self.trace.cannot_cache(
                f"uses {getattr(value, '__name__', type(value).__name__)}, whose state cannot be guarded"
            )
        if isinstance(value, type | np.ufunc) or not callable(value):
            return value
        package = trust.package_of(value if pure else getattr(value, "__self__", None) or value)
        if package == "math":
            return lambda *args, **kwargs: on_host(
                partial(value, **kwargs) if kwargs else value, *args
            )
        return partial(DISPATCH["function"], value) if package == "numpy" else value

    def _array(self, value: Any, source: str, library: Library) -> Array:
        guards, original = self.guards, None
        if library is NUMPY and not is_addressable(value):
            refuse_special(value)
            guards.require(NUMPY.guard(source, value, guards.names))
            original, value = (source, value), _addressable(value)
            source = guards.bind(guards.call(_addressable, source), value)
        memory, geometry = self.trace.adopt(source, value, library)
        if original:
            self.effects.copied(*original, source, memory)
        self.untraced.note_input(value)
        return Array._traced(self.trace, memory, geometry, library.describe(value).writeable)

    def _items(self, container: Any, source: str, keys: Any) -> list[Any]:
        if (
            len(container) > _MOST_NUMBERS
            and trust.is_plain(container, _CONTAINERS)
            and _is_flat(container)
        ):
            self.guards.require_equal(source, container)
        elif len(container) > _MOST_ITEMS:
            self.trace.cannot_cache(f"reads a container of more than {_MOST_ITEMS} items")
        else:
            return [
                self.view(container[key], f"{source}[{self.guards.names.name(key)}]")
                for key in keys
            ]
        return [container[key] for key in keys]

    def _sequence(self, value: Any, source: str) -> Any:
        kind = type(value)
        self.guards.require(
            f"type({source}) is {self.guards.names.name(kind)} and len({source}) == {len(value)}"
        )
        if kind is not list:
            if kind is not tuple:
                self.untraced.guard_class(kind)
            return tuple.__new__(kind, self._items(value, source, range(len(value))))
        shadow: list[Any] = self.remember(value, source, [])
        shadow += self._items(value, source, range(len(value)))
        self.effects.watch_list(source, shadow)
        return shadow

    def _mapping(self, value: Any, source: str) -> Any:
        self.guards.require_type(source, value)
        self.guards.require_equal(f"tuple({source})", tuple(value))
        shadow = self.remember(value, source, type(value)())
        shadow.update(zip(value, self._items(value, source, list(value)), strict=True))
        self.effects.watch_dict(source, shadow)
        return shadow

    def globals_view(self, real: dict[str, Any]) -> GlobalsView:
        if id(real) not in self._globals:
            self._globals[id(real)] = GlobalsView(self, real)
        return self._globals[id(real)]

    def _function(self, function: FunctionType, source: str) -> Callable[..., Any]:
        """The same code over a view of its globals. Guarding the code lets a fresh lambda hit."""
        guards, code = self.guards, function.__code__
        guards.require_same(f"{source}.__code__", code)
        guards.require_same(f"{source}.__globals__", function.__globals__)
        namespace = self.globals_view(function.__globals__)
        self._prepare(code, namespace)
        cells, unseen = function.__closure__ or (), []
        for position, cell in enumerate(cells):
            cell_source = guards.bind(f"{source}.__closure__[{position}]", cell)
            if id(cell) in self._cells:
                guards.require(f"{cell_source} is {self._cells[id(cell)][0]}")
            else:
                self._cells[id(cell)] = cell_source, CellType()
                unseen.append((cell, code.co_freevars[position]))
        closure = tuple(self._cells[id(cell)][1] for cell in cells)
        shadow = FunctionType(code, namespace, function.__name__, None, closure)
        self.remember(function, source, shadow)
        for cell, name in unseen:
            self._fill_cell(cell, name)
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            if getattr(function, name):
                setattr(shadow, name, self.part(function, source, name))
        if not function.__dict__:
            self.effects.watch_dict(f"{source}.__dict__", shadow.__dict__)
        shadow.__annotations__ = function.__annotations__
        return shadow

    def _fill_cell(self, cell: CellType, name: str) -> None:
        source, shadow = self._cells[id(cell)]
        if cell != CellType():
            # `super()` needs the real class, which the guards on the object itself cover.
            real = cell.cell_contents
            shadow.cell_contents = (
                real if name == "__class__" else self.view(real, f"{source}.cell_contents")
            )
        self.effects.watch_cell(source, shadow)

    def _prepare(self, code: CodeType, namespace: GlobalsView) -> None:
        for inner in nested_code(code):
            self.trace.literals.update(c for c in inner.co_consts if type(c) in (int, float))
            if not inner.co_flags & CO_OPTIMIZED:  # a class body looks in the dict itself
                for name in inner.co_names:
                    namespace.get(name)


def _is_flat(container: Any) -> bool:
    items = container.values() if isinstance(container, dict) else container
    return all(trust.is_plain(item, (tuple,)) for item in items)


def _addressable(array: Any) -> Any:
    copy = array.astype(array.dtype.newbyteorder("="), order="K")
    copy.flags.writeable = array.flags.writeable
    return copy
