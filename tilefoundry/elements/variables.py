"""The variables of a loop nest, and what each may hold at the point that is being translated."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilefoundry.elements.casts import choose
from tilefoundry.elements.code import FALSE, TRUE, Code, Untranslatable
from tilefoundry.elements.values import (
    KINDS,
    Case,
    Items,
    Known,
    Scalar,
    Value,
    View,
    machine,
    size,
)


class Dead(Exception):
    """No run gets past this point."""


@dataclass(frozen=True)
class _Array:
    kind: type
    ones: tuple[bool, ...]
    is_dense: bool
    roots: frozenset[int]


# Each variable has a set of forms: kinds, `_Array`s, `Known`s, lengths of tuples, None if unbound.
State = dict[Hashable, frozenset[Any]]
_UNBOUND = frozenset([None])


def join(states: Sequence[State]) -> State:
    keys = dict.fromkeys(key for state in states for key in state)
    return {key: frozenset().union(*(s.get(key, _UNBOUND) for s in states)) for key in keys}


def tag(kind: type) -> int:
    """What a variable's tag holds at run time. It is 0 while the variable is unbound."""
    return KINDS.index(kind) + 1


class Variables:
    def __init__(self, c: Code) -> None:
        self.c = c
        self.state: State = {}
        self._numbers: dict[Hashable, int] = {}

    def _field(self, key: Hashable, field: str, kind: str = "i64") -> str:
        name = f"v{self._numbers.setdefault(key, len(self._numbers))}_{field}"
        self.c.variables[name] = kind
        return name

    def owners(self) -> list[str]:
        return [
            self.c.let(self._field(key, "owner"))
            for key, forms in self.state.items()
            if any(isinstance(form, _Array) for form in forms)
        ]

    def is_bound(self, key: Hashable) -> str:
        forms = self.state.get(key, _UNBOUND)
        if forms == _UNBOUND:
            return FALSE
        return self.c.slt(0, self._field(key, "tag")) if None in forms else TRUE

    def forget(self, key: Hashable) -> None:
        self.state.pop(key, None)
        self.c.line(f"{self._field(key, 'tag')} = 0")

    def write(self, key: Hashable, value: Value) -> None:
        c, fields = self.c, {self._field(key, "tag"): "1"}
        forms: list[Any] = [value]
        if isinstance(value, Scalar):
            forms = [case.kind for case in value.cases]
            tags = (case._replace(text=str(tag(case.kind))) for case in value.cases)
            fields = {self._field(key, "tag"): choose(c, tags)}
            for name in dict.fromkeys(map(machine, forms)):
                alike = (case for case in value.cases if machine(case.kind) == name)
                fields[self._field(key, name, name)] = choose(c, alike)
        elif isinstance(value, View):
            ones = tuple(extent == "1" for extent in value.shape)
            is_dense = value.strides[-1] == str(size(value.kind))
            forms = [_Array(value.kind, ones, is_dense, value.roots)]
            parts = (value.data, value.owner, *value.shape, *value.strides)
            fields |= zip(self._array_fields(key, len(ones)), parts, strict=True)
        elif isinstance(value, Items):
            if not value.is_tuple:
                raise Untranslatable("a new list in a variable")
            forms = [len(value.values)]
            for n, item in enumerate(value.values):
                self.write((key, n), item)
        else:
            assert isinstance(value, Known)
        for name, text in fields.items():
            c.line(f"{name} = {text}")
        self.state[key] = frozenset(forms)

    def take(self, key: Hashable) -> Value:
        """Reads a variable for the last time."""
        value = self.read(key)
        self.drop(key)
        return value

    def drop(self, scope: Hashable) -> None:
        """Ends the variable `scope`, and those whose keys are pairs that start with it."""

        def is_inside(key: Hashable) -> bool:
            return key == scope or (isinstance(key, tuple) and is_inside(key[0]))

        self.state = {key: forms for key, forms in self.state.items() if not is_inside(key)}

    def read(self, key: Hashable) -> Value:
        """A copy, which later assignments leave alone."""
        c, forms = self.c, self.state.get(key, _UNBOUND) - _UNBOUND
        c.check(self.is_bound(key))
        if not forms:
            raise Dead
        if all(isinstance(form, type) for form in forms):
            kinds = sorted(forms, key=tag)
            names = dict.fromkeys(map(machine, kinds))
            texts = {name: c.let(self._field(key, name, name)) for name in names}
            tests = [c.eq(self._field(key, "tag"), tag(k)) if kinds[1:] else TRUE for k in kinds]
            return Scalar(tuple(map(Case, kinds, (texts[machine(k)] for k in kinds), tests)))
        first = next(iter(forms))
        if all(isinstance(form, _Array) for form in forms):
            if len({(form.kind, len(form.ones)) for form in forms}) == 1:
                return self._read_array(key, list(forms))
        elif len(forms) == 1:
            if isinstance(first, Known):
                return first
            return Items(tuple(self.read((key, n)) for n in range(first)))
        raise Untranslatable("a variable whose type changes")

    def _array_fields(self, key: Hashable, rank: int) -> list[str]:
        numbers = ["owner", *(f"{part}{n}" for part in ("extent", "stride") for n in range(rank))]
        return [self._field(key, "data", "ptr"), *(self._field(key, name) for name in numbers)]

    def _read_array(self, key: Hashable, forms: list[_Array]) -> View:
        kind, rank = forms[0].kind, len(forms[0].ones)
        data, owner, *rest = map(self.c.let, self._array_fields(key, rank))
        shape = tuple("1" if all(form.ones[n] for form in forms) else rest[n] for n in range(rank))
        roots = frozenset[int]().union(*(form.roots for form in forms))
        view = View(kind, data, shape, tuple(rest[rank:]), owner, roots)
        if all(form.is_dense for form in forms):
            return replace(view, strides=(*view.strides[:-1], str(size(kind))))
        return view
