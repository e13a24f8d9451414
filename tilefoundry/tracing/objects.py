"""A traced function's view of an instance of one of the user's classes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from tilefoundry._jit.errors import UnsupportedError
from tilefoundry.tracing import trust

if TYPE_CHECKING:
    from tilefoundry.tracing.watcher import Watcher

_ABSENT = object()
_NOT_FORWARDED = frozenset(
    [
        "__init__",
        "__new__",
        "__del__",
        "__getattribute__",
        "__getattr__",
        "__init_subclass__",
        "__class_getitem__",
        "__post_init__",
    ]
)


def is_viewable(value: Any) -> bool:
    """Whether all of the object's state is in its attributes."""
    kind = type(value)
    if kind in (SimpleNamespace, argparse.Namespace):
        return True
    bases_are_plain = all(
        trust.is_users(base) or base.__module__ in ("abc", "typing") for base in kind.__mro__[:-1]
    )
    in_python = kind.__new__ is object.__new__ or isinstance(kind.__new__, FunctionType)
    return (
        bases_are_plain
        and in_python
        and kind.__getattribute__ is object.__getattribute__
        and not isinstance(value, type)
    )


def class_attribute(classes: tuple[type, ...], name: str) -> Any:
    for kind in classes:
        if name in kind.__dict__:
            return kind.__dict__[name]
    return _ABSENT


class _Viewed:
    """The reads and calls behind one view. Assignments land in the view's own `__dict__`."""

    def __init__(self, watcher: Watcher, real: Any, source: str) -> None:
        self.watcher, self.real, self.source = watcher, real, source
        self.read: dict[str, Any] = {}
        self.assigned: dict[str, Any] = {}

    def member(self, view: Any, classes: tuple[type, ...], name: str) -> Any:
        """What the classes define under `name`, bound to the view, if that is Python code."""
        watcher, guards, found = self.watcher, self.watcher.guards, class_attribute(classes, name)
        if not isinstance(
            found, FunctionType | property | classmethod | staticmethod
        ) and not hasattr(type(found), "inlined"):
            return _ABSENT
        expression = guards.call(
            class_attribute, guards.names.name(classes), guards.names.name(name)
        )
        if isinstance(found, property):
            return watcher.part(found, expression, "fget")(view)
        if isinstance(found, staticmethod):
            return watcher.part(found, expression, "__func__")
        if isinstance(found, classmethod):
            return MethodType(
                watcher.part(found, expression, "__func__"), watcher.foreign(type(self.real))
            )
        return MethodType(watcher.view(found, expression), view)

    def get(self, view: Any, name: str) -> Any:
        watcher, real, names = self.watcher, self.real, self.watcher.guards.names
        classes = type(real).__mro__
        if name == "__class__":
            return type(real)
        if name == "__dict__" and self.assigned:
            raise UnsupportedError(
                "an object's __dict__ cannot be read after its attributes are assigned"
            )
        if name in self.assigned or name in self.read:
            return self.assigned[name] if name in self.assigned else self.read[name]
        if name not in getattr(real, "__dict__", ()):
            if hasattr(real, "__dict__"):
                watcher.guards.require(f"{names.name(name)} not in {self.source}.__dict__")
            if (member := self.member(view, classes, name)) is not _ABSENT:
                return member
            if class_attribute(classes, name) is _ABSENT:
                watcher.guards.require(f"not hasattr({names.name(type(real))}, {names.name(name)})")
                if (fallback := self.member(view, classes, "__getattr__")) is not _ABSENT:
                    return fallback(name)
            elif name.startswith("__dataclass_"):
                return getattr(watcher.foreign(type(real)), name)
        self.read[name] = watcher.part(real, self.source, name)
        return self.read[name]

    def set(self, view: Any, name: str, value: Any) -> None:
        classes, guards = type(self.real).__mro__, self.watcher.guards
        found = class_attribute(classes, name)
        if (custom := self.member(view, classes, "__setattr__")) is not _ABSENT:
            custom(name, value)
        elif isinstance(found, property):
            if found.fset is None:
                raise AttributeError(f"property {name!r} has no setter")
            self.watcher.part(found, guards.names.name(found), "fset")(view, value)
        else:
            self.assigned[name] = value


def _refuse_deletion(view: Any, name: str) -> None:
    raise UnsupportedError(
        f"deleting the attribute {name!r} is not supported", "Assign None to it instead."
    )


def view_object(watcher: Watcher, real: Any, source: str) -> Any:
    viewed, kind = _Viewed(watcher, real, source), type(real)

    def special(name: str) -> Callable[..., Any]:
        return lambda view, /, *args, **kwargs: viewed.member(view, kind.__mro__, name)(
            *args, **kwargs
        )

    # Python looks special methods up on the type, so each view has a type of its own.
    members: dict[str, Any] = {
        name: special(name)
        for base in kind.__mro__
        for name, member in vars(base).items()
        if name.startswith("__")
        and name not in _NOT_FORWARDED
        and (isinstance(member, FunctionType) or hasattr(type(member), "inlined"))
    }
    members |= {
        name: getattr(kind, name) for name in ("__dataclass_fields__",) if hasattr(kind, name)
    }
    members |= {
        "__getattribute__": lambda view, name: viewed.get(view, name),
        "__setattr__": lambda view, name, value: viewed.set(view, name, value),
        "__delattr__": _refuse_deletion,
        "_tf_viewed": viewed,
    }
    view = type(kind.__name__, (), members)()
    viewed.assigned = object.__getattribute__(view, "__dict__")
    watcher.effects.watch_attributes(source, viewed.assigned)
    return view


class SuperView:
    """`super()` whose methods are traced like the object's own."""

    def __init__(self, viewed: _Viewed, view: Any, after: type) -> None:
        classes = type(viewed.real).__mro__
        object.__setattr__(self, "_tf_parts", (viewed, view, classes[classes.index(after) + 1 :]))

    @classmethod
    def of(cls, watcher: Watcher, *args: Any) -> Any:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        viewed = getattr(type(args[-1]), "_tf_viewed", None)
        return super(*args) if viewed is None else cls(viewed, args[1], args[0])

    def __getattribute__(self, name: str) -> Any:
        viewed, view, classes = object.__getattribute__(self, "_tf_parts")
        if (member := viewed.member(view, classes, name)) is not _ABSENT:
            return member
        if name == "__setattr__":
            return partial(object.__setattr__, view)
        owner = next((kind for kind in classes if name in vars(kind)), object)
        return viewed.watcher.part(owner, viewed.watcher.guards.names.name(owner), name)
