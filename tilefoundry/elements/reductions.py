"""Reductions and products of small arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilefoundry.elements.arithmetic import apply, asked
from tilefoundry.elements.arrays import MOST_STRIDED, Arrays
from tilefoundry.elements.casts import cast, constant
from tilefoundry.elements.code import Status, Untranslatable
from tilefoundry.elements.values import Case, Lazy, Scalar, Value, family, machine, size

# Sums go block by block, which keeps their error near that of NumPy's pairwise sums.
_BLOCK = 256
# The sizes past which NumPy's vector instructions or BLAS win.
_MOST_SEARCHED, _MOST_IN_DOT, _MOST_BY_ROWS, _MOST_BY_COLUMNS = 1 << 10, 1 << 13, 1 << 17, 1 << 11
_FOLDS: dict[Callable[..., Any], np.ufunc] = {
    np.max: np.maximum,
    np.min: np.minimum,
    np.prod: np.multiply,
    np.any: np.logical_or,
    np.all: np.logical_and,
}
REDUCTIONS = (*_FOLDS, np.sum, np.mean, np.argmax, np.argmin, np.count_nonzero)


def reduce(arrays: Arrays, function: Callable[..., Any], value: Value, axis: int | None) -> Value:
    source = arrays.lazy(value)
    rank = len(source.shape)
    if family(source.kind) == "c" or not -rank <= (axis or 0) < rank:
        raise Untranslatable("this reduction")
    is_sum = function in (np.sum, np.mean, np.count_nonzero)
    arrays.memory.limit(source.shape, min(source.limit, source.limit if is_sum else _MOST_SEARCHED))
    if axis is None or rank == 1:
        kind = asked(lambda x: function(np.array([x]), axis=axis), source.kind)
        return Scalar((_whole(arrays, function, source, kind),))
    n, kind = axis % rank, asked(lambda x: function(np.array([[x]]), axis=0)[0], source.kind)

    def element(at: Sequence[str]) -> Case:
        line = Lazy(source.kind, source.shape[n : n + 1], lambda i: source.element(_put(at, n, i)))
        return _whole(arrays, function, line, kind)

    if n < rank - 1:
        arrays.memory.limit(source.shape, MOST_STRIDED)
    arrays.c.check(arrays.c.slt(0, source.shape[n]))
    return arrays.copy(Lazy(kind, source.shape[:n] + source.shape[n + 1 :], element))


def _put(index: Sequence[str], axis: int, part: Sequence[str]) -> list[str]:
    return [*index[:axis], *part, *index[axis:]]


def _whole(arrays: Arrays, function: Callable[..., Any], source: Lazy, kind: type) -> Case:
    c, count = arrays.c, "1"
    for extent in source.shape:
        count = c.mul(count, extent)
    if function is np.count_nonzero:
        flags = replace(source, element=lambda i: Case(bool, cast(c, source.element(i), bool)))
        return _sum(arrays, flags, kind)
    if function is np.sum:
        return _sum(arrays, source, kind)
    if function is np.mean:
        c.check(c.slt(0, count))
        return Case(kind, c.fdiv(_sum(arrays, source, kind).text, cast(c, Case(int, count), kind)))
    if function in (np.prod, np.any, np.all):
        first = constant(c, kind, function is not np.any)
    else:
        c.check(c.slt(0, count), Status.BAD_INPUT)
        first = source.element(["0"] * len(source.shape)).text
    if function in (np.argmax, np.argmin):
        return Case(kind, _search(arrays, source, first, function is np.argmax))
    result = c.variable(machine(kind), first)
    with arrays.memory.each(source.shape) as index:
        x = Case(kind, cast(c, source.element(index), kind))
        c.line(f"{result} = {apply(c, _FOLDS[function], Case(kind, result), x).text}")
    return Case(kind, c.let(result))


def _search(arrays: Arrays, source: Lazy, first: str, for_largest: bool) -> str:
    """The first of equals wins, and so does the first NaN."""
    c, kind = arrays.c, source.kind
    best, where, seen = map(c.variable, (machine(kind), "i64", "i64"), (first, "0", "0"))
    with c.label() as leave, arrays.memory.each(source.shape) as index:
        x = source.element(index)
        loses = apply(c, np.less_equal if for_largest else np.greater_equal, x, Case(kind, best))
        with c.block(f"if rarely({c.no(loses.text)})"):
            c.line(f"{best} = {x.text}")
            c.line(f"{where} = {seen}")
            c.do_if(apply(c, np.not_equal, x, x).text, leave)
        c.line(f"{seen} = add({seen}, 1)")
    return c.let(where)


def _sum(arrays: Arrays, source: Lazy, kind: type) -> Case:
    c, wide = arrays.c, np.float64 if family(kind) == "f" else kind
    add = {"f": "accumulate", "b": "or_"}.get(family(kind), "add")
    zero, (*outer, last) = constant(c, wide, 0), source.shape
    total = c.variable(machine(wide), zero)
    with arrays.memory.each(outer) as index, c.counting(last, step=_BLOCK) as start:
        part = c.variable(machine(wide), zero)
        with c.counting(c.smaller(c.add(start, _BLOCK), last), start) as i:
            c.line(f"{part} = {add}({part}, {cast(c, source.element([*index, i]), wide)})")
        c.line(f"{total} = {'fadd' if add == 'accumulate' else add}({total}, {part})")
    return Case(kind, cast(c, Case(wide, c.let(total)), kind))


def product(arrays: Arrays, left: Value, right: Value) -> Value:
    """`@` of vectors and matrices."""
    c, ranks = arrays.c, [len(arrays.lazy(x).shape) for x in (left, right)]
    if max(ranks) > 2:
        raise Untranslatable("a product of stacks of matrices")
    most = _MOST_IN_DOT
    if ranks != [1, 1]:
        left, right = arrays.view(left), arrays.view(right)
        by_rows = ranks == [2, 1] and all(x.strides[-1] == str(size(x.kind)) for x in (left, right))
        most = _MOST_BY_ROWS if by_rows and size(left.kind) == 8 else _MOST_BY_COLUMNS
    a, b = arrays.lazy(left), arrays.lazy(right)
    arrays.match(a.shape[-1], b.shape[0], broadcasts=False)
    arrays.memory.limit((*a.shape, *b.shape[1:]), min(most, a.limit, b.limit))
    kind, rows = asked(np.multiply, a.kind, b.kind), len(a.shape) - 1

    def element(at: Sequence[str]) -> Case:
        def term(k: Sequence[str]) -> Case:
            return apply(c, np.multiply, a.element([*at[:rows], *k]), b.element([*k, *at[rows:]]))

        return _sum(arrays, Lazy(kind, b.shape[:1], term), kind)

    shape = (*a.shape[:-1], *b.shape[1:])
    return arrays.copy(Lazy(kind, shape, element)) if shape else Scalar((element([]),))
