"""What an expression stands for. A kind is the type that Python or NumPy would give a number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilefoundry.elements.code import TRUE, Untranslatable

PYTHON = (bool, int, float, complex)
KINDS: tuple[type, ...] = (*PYTHON, *(np.dtype(code).type for code in "?bBhHiIlLqQfdD"))
# On larger arrays NumPy's overhead no longer counts, and its own loops are as fast.
MOST_ELEMENTS = 1 << 18


class Case(NamedTuple):
    kind: type
    text: str
    when: str = TRUE


@dataclass(frozen=True)
class Scalar:
    """A number. Its type may depend on the path taken: exactly one case holds at run time."""

    cases: tuple[Case, ...]


@dataclass(frozen=True)
class View:
    kind: type
    data: str
    shape: tuple[str, ...]  # only an extent that is the literal 1 broadcasts
    strides: tuple[str, ...]
    owner: str  # the place of a buffer, or ~n for the nth input array
    roots: frozenset[int] = frozenset()  # the input arrays that it may lie in


@dataclass(frozen=True)
class Lazy:
    """An elementwise expression, which is computed where it is used."""

    kind: type
    shape: tuple[str, ...]
    element: Callable[[Sequence[str]], Case]
    reads: tuple[View, ...] = ()
    limit: int = MOST_ELEMENTS  # the size past which NumPy computes it faster


@dataclass(frozen=True)
class Items:
    """A tuple, or a list that is only read."""

    values: tuple[Value, ...]
    is_tuple: bool = True


@dataclass(frozen=True)
class Known:
    """Any other object, and the launcher's name for it."""

    value: Any = field(compare=False)
    source: str


Array = View | Lazy
Value = Scalar | View | Lazy | Items | Known
NONE = Known(None, "None")


def scalar(kind: type, text: str) -> Scalar:
    return Scalar((Case(kind, text),))


def family(kind: type) -> str:
    return np.dtype(kind).kind


def size(kind: type) -> int:
    return np.dtype(kind).itemsize


def machine(kind: type) -> str:
    if kind not in KINDS:
        raise Untranslatable(f"a value of type {kind.__name__}")
    return "i1" if family(kind) == "b" else f"{family(kind).replace('u', 'i')}{8 * size(kind)}"
