"""What a loop reads from Python. Numbers and arrays are arguments, and all else is guarded."""

import inspect
from collections.abc import Hashable
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tilefoundry._jit.codegen import Namespace
from tilefoundry.elements.casts import cast
from tilefoundry.elements.code import Code, Untranslatable
from tilefoundry.elements.values import (
    KINDS,
    NONE,
    Case,
    Items,
    Known,
    Value,
    View,
    family,
    scalar,
    size,
)
from tilefoundry.tracing import trust

UNBOUND = object()
_MOST_ITEMS = 32
_FIELD = type(vars(Case)["kind"])
_PLAIN_DESCRIPTORS = (FunctionType, staticmethod, MemberDescriptorType, _FIELD)
# Where an ndarray keeps its pointers, as NumPy's C API fixes them.
_DATA, _SHAPE, _STRIDES = (object.__basicsize__ + offset for offset in (0, 16, 24))


class Inputs:
    """A source is the name of a local variable of the launcher."""

    def __init__(self) -> None:
        self.names, self.code = Namespace(), Code("a")
        self.guards: list[str] = []
        self.formats: list[str] = []
        self.arguments: list[str] = []
        self.arrays: list[tuple[str, View, bool]] = []  # with its source, and if it is writable
        self.sizes: list[str] = []  # what the lengths of slices are likely to follow from
        self.lists_read: set[str] = set()
        self.stored: dict[tuple[Known, str], None] = {}  # attributes that the nest assigns
        self._objects: dict[int, Known] = {}
        self._found: dict[Hashable, Any] = {}

    def require(self, condition: str) -> None:
        if (line := f"if not ({condition}): return None") not in self.guards:
            self.guards.append(line)

    def same(self, known: Known) -> Any:
        """Its value, which later calls must share."""
        is_text = type(known.value) in (str, int)
        self.require(f"{known.source} {'==' if is_text else 'is'} {self.names.name(known.value)}")
        return known.value

    def constant(self, value: Any) -> Known:
        return Known(value, self.names.name(value))

    def fetch(self, expression: str, value: Any) -> Value:
        """What stands for `value`, which the launcher gets by evaluating `expression`."""
        if expression not in self._found:
            source = f"s{len(self.guards)}"
            self.guards.append(f"{source} = {expression}")
            self.require(f"type({source}) is {self.names.name(type(value))}")
            self._found[expression] = self._stand_in(source, value)
        found: Value = self._found[expression]
        return found

    def attribute(self, known: Known, name: str) -> Value:
        """One whose look-up runs no code, so that reading it once is like reading it each trip."""
        owner = known.value
        found = inspect.getattr_static(owner, name, UNBOUND)
        is_plain = type(found) in _PLAIN_DESCRIPTORS or not hasattr(type(found), "__get__")
        is_module = type(owner) is ModuleType
        if found is UNBOUND or not (is_module or is_plain):
            raise Untranslatable(f"the computed attribute {name}")
        if isinstance(type(owner).__getattribute__, FunctionType) or not hasattr(owner, name):
            raise Untranslatable(f"the computed attribute {name}")
        return self.part(known, name)

    def part(self, known: Known, name: str) -> Value:
        return self.fetch(
            f"getattr({known.source}, {self._text(name)})", getattr(known.value, name)
        )

    def entry(self, known: Known, key: str) -> Value:
        if type(known.value) is not dict or key not in known.value:
            raise Untranslatable("a subscript of this object")
        return self.fetch(f"{known.source}[{self._text(key)}]", known.value[key])

    def outer(self, function: Known, name: str) -> Value:
        """A name that a helper finds in its closure, its module or the builtins."""
        real, source, text = function.value, function.source, self._text(name)
        if name in real.__code__.co_freevars:
            n = real.__code__.co_freevars.index(name)
            try:
                value = real.__closure__[n].cell_contents
            except ValueError:
                raise Untranslatable(f"the unbound name {name}") from None
            return self.fetch(f"{source}.__closure__[{n}].cell_contents", value)
        scope = "__globals__" if name in real.__globals__ else "__builtins__"
        if scope == "__builtins__":
            self.require(f"{text} not in {source}.__globals__")
        return self.entry(Known(getattr(real, scope), f"{source}.{scope}"), name)

    def items(self, known: Known) -> Items:
        source, value = known.source, known.value
        if not _is_record(value) and type(value) is not list:
            raise Untranslatable(f"an object of type {type(value).__name__}")
        if len(value) > _MOST_ITEMS:
            self.require(f"len({source}) > {_MOST_ITEMS}")
            raise Untranslatable("a long list or tuple")
        self.require(f"len({source}) == {len(value)}")
        self.lists_read.add(source)
        return Items(tuple(self.fetch(f"{source}[{i}]", item) for i, item in enumerate(value)))

    def _text(self, text: str) -> str:
        return self.names.name(self._found.setdefault((text,), text))

    def _word(self, letter: str, argument: str, machine: str) -> str:
        self.formats.append(letter)
        self.arguments.append(argument)
        return self.code.load(self.code.at("inputs", 8 * len(self.formats) - 8), machine)

    def _stand_in(self, source: str, value: Any) -> Value:
        kind, c = type(value), self.code
        if value is None:
            return NONE
        if kind is int:
            fits = -(2**63) <= value < 2**63
            self.require(f"(-2**63 <= {source} < 2**63) is {fits}")
            if not fits:
                return Known(value, source)
            self.sizes.append(source)
        if kind in KINDS:
            if family(kind) == "c":
                parts = (self._word("d", f"{source}.{part}", "f64") for part in ("real", "imag"))
                return scalar(kind, c.pair(*parts))
            if family(kind) == "f":
                return scalar(kind, cast(c, Case(float, self._word("d", source, "f64")), kind))
            word = self._word("Q" if family(kind) == "u" else "q", f"int({source})", "i64")
            return scalar(kind, cast(c, Case(int, word), kind))
        if kind is np.ndarray:
            self.require(f"{source}.dtype == {self.names.name(value.dtype)}")
            self.require(f"{source}.ndim == {value.ndim}")
            if value.ndim and value.dtype.isnative and value.dtype.type in KINDS:
                return self._array(source, value)
        if kind is tuple and len(value) <= _MOST_ITEMS:
            return self.items(Known(value, source))
        if kind in (str, object) or (callable(value) and not trust.is_users(kind)):
            return Known(value, source)
        known = self._objects.setdefault(id(value), Known(value, source))
        if known.source != source:  # one name for each, so that all see a store to an attribute
            self.require(f"{source} is {known.source}")
        return known

    def require_unaliased(self, source: str) -> None:
        alike = next(type(x.value) for x in self._objects.values() if x.source == source)
        for other in self._objects.values():
            if other.source != source and type(other.value) is alike:
                self.require(f"{source} is not {other.source}")

    def note_store(self, known: Known, name: str) -> None:
        kind = type(known.value)
        is_slot = type(getattr(kind, name, None)) is MemberDescriptorType
        is_plain = trust.is_users(kind) or kind is SimpleNamespace
        if not is_plain or isinstance(known.value, type | ModuleType | tuple):
            raise Untranslatable("an assignment to an attribute of this object")
        has_it = is_slot or name in getattr(known.value, "__dict__", ())
        if not has_it or isinstance(kind.__setattr__, FunctionType):
            raise Untranslatable("an assignment to a new or computed attribute")
        self.stored[known, name] = None

    def _array(self, source: str, value: Any) -> View:
        c, kind, axes = self.code, value.dtype.type, range(value.ndim)
        header = self._word("Q", f"id({source})", "ptr")
        data, *tables = (c.load(c.at(header, field), "ptr") for field in (_DATA, _SHAPE, _STRIDES))
        shape, strides = ([c.load(c.at(table, 8 * n), "i64") for n in axes] for table in tables)
        is_dense = value.strides[-1] == size(kind)
        self.require(f"({source}.strides[-1] == {size(kind)}) is {is_dense}")
        self.require(f"{source}.flags.writeable is {value.flags.writeable}")
        if is_dense:
            strides[-1] = str(size(kind))
        for n in axes:
            if value.ndim > 1 and value.shape[n] == 1:
                self.require(f"{source}.shape[{n}] == 1")
                shape[n] = "1"
            else:
                c.line(f"assume(sle(0, {shape[n]}))")
        root = len(self.arrays)
        view = View(kind, data, tuple(shape), tuple(strides), str(~root), frozenset([root]))
        self.arrays.append((source, view, value.flags.writeable))
        self.sizes.append(f"{source}.shape")
        return view


def _is_record(value: Any) -> bool:
    """Whether it is a tuple whose class leaves the reading of items alone."""
    return isinstance(value, tuple) and all(
        getattr(type(value), name) is getattr(tuple, name)
        for name in ("__getitem__", "__iter__", "__len__")
    )
