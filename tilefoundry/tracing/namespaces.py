"""A traced function's view of its globals, of modules and of the builtins."""

from __future__ import annotations

import builtins
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tilefoundry.array import Array
from tilefoundry.interop.of_numpy import NUMPY
from tilefoundry.tracing import trust
from tilefoundry.tracing.objects import SuperView

if TYPE_CHECKING:
    from tilefoundry.tracing.watcher import Watcher


def _apparent_type(value: Any) -> type:
    """The type that the undecorated function would see."""
    if type(value) is not Array or value._trace is None:
        return value.__class__  # type: ignore[no-any-return]
    library, _ = value._trace.home()
    if library is NUMPY:
        return value.dtype.type if value._is_scalar else np.ndarray  # type: ignore[no-any-return]
    return next(
        (type(item.array) for item in value._trace.inputs if item.library is library), Array
    )


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(value, kinds) or (
        type(value) is Array and issubclass(_apparent_type(value), kinds)
    )


class _TypeMeta(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)


class GlobalsView(dict[str, Any]):
    """Filled as names are looked up. Python stores a global straight into the dict."""

    def __init__(self, watcher: Watcher, real: dict[str, Any]) -> None:
        own = {name: real[name] for name in ("__name__", "__package__", "__spec__") if name in real}
        super().__init__(own, __builtins__={**vars(builtins), "__import__": self._import})
        self.watcher, self.real, self.read = watcher, real, dict(own)
        self.source = watcher.guards.names.name(real)
        watcher.effects.watch_globals(self)

    def __missing__(self, name: str) -> Any:
        watcher, guards = self.watcher, self.watcher.guards
        if name in self.real:
            self[name] = self.read[name] = watcher.view(
                self.real[name], f"{self.source}[{guards.names.name(name)}]"
            )
            return self[name]
        guards.require(f"{guards.names.name(name)} not in {self.source}")
        value = vars(builtins)[name]
        if name == "type":
            return _TypeMeta("type", (), {"__new__": lambda _, *args: self._type(*args)})
        if name == "super":
            return partial(SuperView.of, watcher)
        if name == "isinstance":
            return _isinstance
        return watcher.foreign(value) if name in trust.IMPURE_NAMES else value

    def __contains__(self, name: Any) -> bool:
        self.watcher.guards.require(
            f"({self.watcher.guards.names.name(name)} in {self.source}) is {name in self.real}"
        )
        return super().__contains__(name) or name in self.real

    def get(self, name: str, default: Any = None) -> Any:
        if name == "__name__":  # asked by tools that walk the stack
            return self.real.get(name, default)
        return self[name] if name in self else default

    def _type(self, *args: Any) -> Any:
        if len(args) != 1:
            return type(*args)
        kind = _apparent_type(args[0])
        return self.watcher.foreign(kind) if trust.is_users(kind) else kind

    def _import(self, name: str, _: Any = None, *rest: Any) -> Any:
        module = builtins.__import__(name, self.real, *rest)
        # C code that imports lazily also comes here, with an empty list of names.
        return module if rest[1:2] == ([],) else ModuleView(self.watcher, module)


class ModuleView:
    def __init__(self, watcher: Watcher, module: ModuleType) -> None:
        object.__setattr__(self, "_tf_parts", (watcher, module))

    def __getattribute__(self, name: str) -> Any:
        watcher, module = object.__getattribute__(self, "_tf_parts")
        if name.startswith("__"):
            return getattr(module, name)
        if trust.is_users(module) and name in (namespace := watcher.globals_view(vars(module))):
            return namespace[name]
        value, names = getattr(module, name), watcher.guards.names
        if not trust.is_pure(module):
            return watcher.part(module, names.name(module), name)
        if type(value) is float:
            watcher.trace.literals.add(value)
        if name in trust.IMPURE_NAMES:
            watcher.trace.cannot_cache(
                f"uses {module.__name__}.{name}, whose state cannot be guarded"
            )
        return watcher.library_member(value)

    def __setattr__(self, name: str, value: Any) -> None:
        watcher, module = object.__getattribute__(self, "_tf_parts")
        watcher.globals_view(vars(module))[name] = value
