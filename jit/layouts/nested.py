"""Nested tuples of integers: the shapes and strides of layouts."""

import operator
from collections.abc import Iterable
from math import prod
from typing import Any, TypeAlias

from tilefoundry._jit.errors import BadTypeError, BadValueError

Nested: TypeAlias = "int | tuple[Nested, ...]"


def integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise BadTypeError(f"{what} must be an integer, not {value!r}") from None


def parse_modes(modes: Any, what: str) -> tuple[Nested, ...]:
    """One spelling for each layout: a tuple outside, and no tuple of one entry inside."""
    if not _is_collection(modes):
        return (integer(modes, what),)
    parsed = tuple(unwrapped(parse_modes(mode, what)) for mode in modes)
    if () in parsed:
        raise BadValueError(f"a mode of a layout cannot be empty, as in {parsed}")
    return parsed


def _is_collection(value: Any) -> bool:
    is_scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar


def unwrapped(tree: Any) -> Any:
    while isinstance(tree, tuple) and len(tree) == 1:
        tree = tree[0]
    return tree


def leaves(tree: Nested) -> tuple[int, ...]:
    if isinstance(tree, int):
        return (tree,)
    return tuple(leaf for branch in tree for leaf in leaves(branch))


def product(tree: Nested) -> int:
    return prod(leaves(tree))


def depth(tree: Nested) -> int:
    return 0 if isinstance(tree, int) else 1 + max(map(depth, tree), default=0)


def nested_like(pattern: Nested, values: Iterable[Any]) -> Any:
    """`pattern` with `values` in place of its leaves."""
    remaining = iter(values)
    if isinstance(pattern, int):
        return next(remaining)
    return tuple(nested_like(branch, remaining) for branch in pattern)


def congruent(a: Nested, b: Nested) -> bool:
    if isinstance(a, int) or isinstance(b, int):
        return isinstance(a, int) and isinstance(b, int)
    return len(a) == len(b) and all(map(congruent, a, b))
