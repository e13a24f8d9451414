"""The functions of Python, `math` and NumPy that a loop may call. Each takes `Arrays` first."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from tilefoundry.elements import arithmetic, reductions
from tilefoundry.elements.arithmetic import LIBM, UFUNC_OF, apply, asked, finite, operate
from tilefoundry.elements.arrays import Arrays
from tilefoundry.elements.casts import (
    cast,
    constant,
    converted,
    either,
    exact,
    integer,
    numeric,
    spread,
    static,
    truth,
)
from tilefoundry.elements.code import Status, Untranslatable
from tilefoundry.elements.values import (
    KINDS,
    MOST_ELEMENTS,
    NONE,
    PYTHON,
    Array,
    Case,
    Items,
    Known,
    Lazy,
    Scalar,
    Value,
    View,
    family,
    machine,
    scalar,
)

# NumPy computes `exp` and its kin several elements at a time, and the C library does not.
_MOST_FOR_LIBM = 128
_RULES: dict[Any, Callable[..., Value]] = {}
METHODS: dict[str, Any] = {
    name: getattr(np, name)
    for name in ("sum", "prod", "mean", "max", "min", "any", "all", "argmax", "argmin", "dot")
} | {"clip": np.clip, "copy": np.copy, "astype": np.astype}


def rule_for(function: Any) -> Callable[..., Value] | None:
    if isinstance(function, np.ufunc) and function is not np.matmul:
        return partial(_ufunc, function) if arithmetic.knows(function) else None
    return next((rule for key, rule in _RULES.items() if key is function), None)


def _rule(*functions: Any) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Of several functions, the rule is first told which was called."""

    def register(rule: Callable[..., Value]) -> Callable[..., Value]:
        _RULES.update({f: partial(rule, f) if functions[1:] else rule for f in functions})
        return rule

    return register


def operator_on(a: Arrays, function: Callable[..., Any], *operands: Value) -> Value:
    if function is operator.matmul:
        return reductions.product(a, *operands)
    if not any(isinstance(x, Array) for x in operands):
        return spread(a.c, partial(operate, a.c, function), *operands)
    if function is operator.pow and isinstance(base := operands[0], Array):
        if family(base.kind) == "b":  # its type depends on the exponent's value
            raise Untranslatable("a power of bools")
        if operands[1] == scalar(int, "2"):
            return _ufunc(np.square, a, base)
    return _ufunc(UFUNC_OF[function], a, *operands)


def _ufunc(ufunc: np.ufunc, a: Arrays, /, *operands: Value, out: Value = NONE) -> Value:
    limit = _MOST_FOR_LIBM if ufunc.__name__ in LIBM else MOST_ELEMENTS
    result = a.map(partial(apply, a.c, ufunc), *operands, limit=limit)
    return result if out == NONE else write_out(a, out, result)


def write_out(a: Arrays, out: Value, result: Value) -> View:
    """As a ufunc writes to its `out`."""
    if not isinstance(out, View) or not isinstance(result, Array):
        raise Untranslatable("this update in place")
    if not np.can_cast(result.kind, out.kind, "same_kind"):
        raise Untranslatable("an update in place that changes the dtype")
    a.assign(out, result)
    return out


def attribute(a: Arrays, value: Value, name: str) -> Value:
    c = a.c
    if isinstance(value, Scalar) and name in ("real", "imag"):

        def part(x: Case) -> Case:
            kind = asked(operator.attrgetter(name), x.kind)
            if family(x.kind) == "c":
                return Case(kind, getattr(c, name)(x.text))
            return Case(kind, cast(c, x, kind) if name == "real" else constant(c, kind, 0))

        return spread(c, part, value)
    match value, name:
        case View() | Lazy(), "shape":
            return Items(tuple(scalar(int, extent) for extent in a.view(value).shape))
        case View(shape=shape), "size":
            return scalar(int, reduce(c.mul, shape))
        case View(shape=shape), "ndim":
            return scalar(int, str(len(shape)))
        case View(kind), "dtype":
            return a.memory.inputs.constant(np.dtype(kind))
        case View() | Lazy(), "T":
            view = a.view(value)
            return replace(view, shape=view.shape[::-1], strides=view.strides[::-1])
    raise Untranslatable(f"the attribute {name}")


def items(a: Arrays, value: Value) -> tuple[Value, ...]:
    if isinstance(value, Known):
        value = a.memory.inputs.items(value)
    if not isinstance(value, Items):
        raise Untranslatable("something else where a tuple is needed")
    return value.values


@_rule(len)
def _len(a: Arrays, x: Value, /) -> Value:
    x = a.settled(x)
    return scalar(int, x.shape[0] if isinstance(x, View) else str(len(items(a, x))))


@_rule(abs, pow)
def _builtin_operator(function: Any, a: Arrays, /, *operands: Value) -> Value:
    if len(operands) != 1 + (function is pow):
        raise Untranslatable(f"this use of {function.__name__}")
    return operator_on(a, getattr(operator, function.__name__), *operands)


@_rule(divmod)
def _divmod(a: Arrays, x: Value, y: Value, /) -> Value:
    pair = numeric(x), numeric(y)
    return Items(tuple(operator_on(a, f, *pair) for f in (operator.floordiv, operator.mod)))


@_rule(min, max)
def extreme(function: Any, a: Arrays, first: Value, /, *rest: Value) -> Value:
    beats = operator.lt if function is min else operator.gt

    def better(best: Value, x: Value) -> Value:
        return either(a.c, truth(a.c, operator_on(a, beats, x, best)), x, best)

    if not (candidates := (first, *rest) if rest else items(a, first)):
        raise Untranslatable("an empty tuple")
    return numeric(reduce(better, candidates))


@_rule(*(kind for kind in KINDS if family(kind) != "c"))
def _convert(kind: type, a: Arrays, x: Value, /) -> Value:
    if isinstance(x, Known) and type(x.value) is int and kind is np.uint64:
        if not 0 <= a.memory.inputs.same(x) < 2**64:
            raise Untranslatable("an integer past 64 bits")
        return scalar(kind, constant(a.c, kind, x.value))
    convert = exact if kind is int else converted
    return spread(a.c, lambda x: Case(kind, convert(a.c, x, kind)), x)


@_rule(complex)
def _complex(a: Arrays, real: Value, imag: Value, /) -> Value:
    def pair(*parts: Case) -> Case:
        return Case(complex, a.c.pair(*(cast(a.c, part, float) for part in parts)))

    return spread(a.c, pair, real, imag)


@_rule(round, math.floor, math.ceil, math.trunc)
def _to_integer(function: Any, a: Arrays, x: Value, /) -> Value:
    def rounded(x: Case) -> Case:
        if asked(function, x.kind) is not int:
            raise Untranslatable(f"{function.__name__} of this type")
        # `math` takes NumPy's integers by way of a float.
        if family(x.kind) == "f" or (x.kind not in PYTHON and function is not round):
            whole = getattr(a.c, "rint" if function is round else function.__name__)
            x = Case(float, whole(cast(a.c, x, float)))
        return Case(int, exact(a.c, x, int))

    return spread(a.c, rounded, x)


_MATH = {getattr(math, ours): getattr(np, name) for name, ours in LIBM.items()} | {
    getattr(math, name): getattr(np, name)
    for name in ("sqrt", "fabs", "copysign", "isnan", "isinf", "isfinite")
}


@_rule(*_MATH)
def _math(function: Any, a: Arrays, /, *operands: Value) -> Value:
    c = a.c

    def compute(*cases: Case) -> Case:
        x = [Case(np.float64, cast(c, case, float)) for case in cases]
        result = apply(c, _MATH[function], *x, as_operator=True)
        if result.kind is np.bool_:
            return Case(bool, result.text)
        # Python raises only where C gives an infinity or a new NaN.
        c.check(c.any(finite(c, float, result.text), *(c.no(c.feq(n.text, n.text)) for n in x)))
        return Case(float, result.text)

    return spread(c, compute, *operands)


@_rule(*reductions.REDUCTIONS)
def _reduce(function: Any, a: Arrays, x: Value, /, axis: Value = NONE) -> Value:
    return reductions.reduce(a, function, x, None if axis == NONE else static(a.c, axis))


_RULES[np.amax], _RULES[np.amin] = _RULES[np.max], _RULES[np.min]


@_rule(np.dot, np.matmul)
def _dot(function: Any, a: Arrays, x: Value, y: Value, /) -> Value:
    return reductions.product(a, x, y)


@_rule(np.linalg.norm)
def _norm(a: Arrays, x: Value, /) -> Value:
    if family(a.lazy(x).kind) != "f":
        raise Untranslatable("a norm of this type")
    return _ufunc(np.sqrt, a, reductions.reduce(a, np.sum, _ufunc(np.square, a, x), None))


@_rule(np.outer)
def _outer(a: Arrays, x: Value, y: Value, /) -> Value:
    # Copies cannot overlap the target, which would need a buffer for the whole product.
    column, row = a.copy(x), a.copy(y)
    if len(column.shape) > 1 or len(row.shape) > 1:
        raise Untranslatable("np.outer of matrices")
    column = replace(column, shape=(*column.shape, "1"), strides=(*column.strides, "0"))
    return _ufunc(np.multiply, a, column, row)


@_rule(np.where)
def _where(a: Arrays, condition: Value, x: Value, y: Value, /) -> Value:
    def chosen(on: Case, *sides: Case) -> Case:
        kind = np.result_type(*(side.kind(1) for side in sides)).type
        texts = (converted(a.c, side, kind) for side in sides)
        return Case(kind, a.c.pick(cast(a.c, on, bool), *texts))

    if not any(isinstance(operand, Array) for operand in (condition, x, y)):
        raise Untranslatable("np.where of numbers")
    return a.map(chosen, condition, x, y)


@_rule(np.clip)
def _clip(a: Arrays, x: Value, low: Value, high: Value, /) -> Value:
    c = a.c

    def clipped(x: Case, *ends: Case) -> Case:
        kind = asked(np.clip, x.kind, *(end.kind for end in ends))
        x, low, high = (Case(kind, converted(c, case, kind)) for case in (x, *ends))
        for ufunc, end in ((np.maximum, low), (np.minimum, high)):
            if family(kind) == "f":  # which of two zeros it keeps varies with the operands' shapes
                signs = (apply(c, np.signbit, case).text for case in (x, end))
                c.check(c.no(c.all(c.feq(x.text, end.text), c.xor(*signs))))
            x = apply(c, ufunc, x, end)
        return x

    return a.map(clipped, x, low, high)


@_rule(np.copy)
def _copy(a: Arrays, x: Value, /) -> Value:
    return a.copy(x)


def _kind(a: Arrays, dtype: Value, default: type) -> type:
    if dtype == NONE:
        return default
    if not isinstance(dtype, Known) or not isinstance(dtype.value, type | str | np.dtype):
        raise Untranslatable("this dtype")
    try:
        found = np.dtype(a.memory.inputs.same(dtype))
    except (TypeError, ValueError):
        raise Untranslatable("this dtype") from None
    kind: type = found.type if found.isnative else object
    machine(kind)
    return kind


@_rule(np.astype)
def _astype(a: Arrays, x: Value, dtype: Value, /) -> Value:
    kind = _kind(a, dtype, np.float64)
    return a.map(lambda x: Case(kind, cast(a.c, x, kind)), a.lazy(x))


def _filled(a: Arrays, kind: type, shape: tuple[str, ...], number: int) -> Value:
    return a.copy(Lazy(kind, shape, lambda _: Case(kind, constant(a.c, kind, number))))


@_rule(np.zeros, np.ones, np.empty)
def _create(function: Any, a: Arrays, /, shape: Value, dtype: Value = NONE) -> Value:
    extents = tuple(
        integer(a.c, n) for n in ([shape] if isinstance(shape, Scalar) else items(a, shape))
    )
    if not extents:
        raise Untranslatable("an array with no axes")
    a.c.check(a.c.all(*(a.c.sle(0, extent) for extent in extents)), Status.BAD_INPUT)
    return _filled(a, _kind(a, dtype, np.float64), extents, function is np.ones)


@_rule(np.zeros_like, np.ones_like, np.empty_like)
def _create_like(function: Any, a: Arrays, x: Value, /, dtype: Value = NONE) -> Value:
    like = a.view(x)
    return _filled(a, _kind(a, dtype, like.kind), like.shape, function is np.ones_like)


@_rule(np.array)
def _array(a: Arrays, x: Value, /) -> Value:
    if isinstance(x, Array):
        return a.copy(x)
    numbers = items(a, x)
    dtypes = [{np.dtype(case.kind) for case in numeric(n).cases} for n in numbers]
    if not dtypes or any(len(choices) > 1 for choices in dtypes):
        raise Untranslatable("an array whose dtype changes")
    return a.from_items(Items(numbers), np.result_type(*(d.pop() for d in dtypes)).type)
