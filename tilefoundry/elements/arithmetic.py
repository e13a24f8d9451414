"""Python's operators and NumPy's ufuncs on single numbers. Types come from asking them."""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from tilefoundry.elements.casts import cast, constant, converted, widened
from tilefoundry.elements.code import Code, Untranslatable, literal
from tilefoundry.elements.values import PYTHON, Case, family, machine, size

UFUNC_OF: dict[Callable[..., Any], np.ufunc] = {
    getattr(operator, ours): getattr(np, theirs)
    for ours, _, theirs in (
        pair.partition(":")
        for pair in (
            *("add:add", "sub:subtract", "mul:multiply", "truediv:divide", "mod:remainder"),
            *("floordiv:floor_divide", "pow:power", "neg:negative", "pos:positive", "abs:absolute"),
            *("and_:bitwise_and", "or_:bitwise_or", "xor:bitwise_xor", "invert:invert"),
            *("lshift:left_shift", "rshift:right_shift", "eq:equal", "ne:not_equal", "lt:less"),
            *("le:less_equal", "gt:greater", "ge:greater_equal"),
        )
    )
}
# The C library's name for each.
LIBM = {
    **{n: n for n in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot")},
    **{n + h: n + h for n in ("sin", "cos", "tan") for h in ("", "h")},
    **{f"arc{n}{h}": f"a{n}{h}" for n in ("sin", "cos", "tan") for h in ("", "h")},
    **{"arctan2": "atan2", "power": "pow", "fmod": "fmod"},
}
_EXACT = {n: n for n in ("sqrt", "floor", "ceil", "trunc", "rint", "fabs", "copysign")}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_BITWISE = {"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor", "invert": "not_"}
_RING = {"add": "add", "subtract": "sub", "multiply": "mul"}


def knows(ufunc: np.ufunc) -> bool:
    """Whether it translates for floats or for integers."""
    for kind in (float, int):
        with suppress(Untranslatable):
            return bool(apply(Code(), ufunc, *[Case(kind, "x")] * ufunc.nin))
    return False


def asked(function: Callable[..., Any], *kinds: type) -> type:
    """The type of the result."""
    try:
        kind = type(function(*(kind(1) for kind in kinds)))
    except (TypeError, Warning) as error:
        raise Untranslatable("an operation that its operands lack") from error
    machine(kind)
    return kind


def operate(c: Code, function: Callable[..., Any], *operands: Case) -> Case:
    """One of the operators in `UFUNC_OF`."""
    ufunc, kinds = UFUNC_OF[function], [x.kind for x in operands]
    if function is operator.invert and kinds == [bool]:
        raise Untranslatable("~ on a bool")
    kind = asked(function, *kinds)
    if any(family(k) == "c" for k in kinds):
        return Case(kind, _complex(c, ufunc.__name__, kind, *operands))
    if kind in PYTHON:
        return Case(kind, _python(c, ufunc.__name__, kind, *operands))
    result = apply(c, ufunc, *operands, as_operator=True)
    if np.dtype(result.kind) != np.dtype(kind):
        raise Untranslatable("an operator that differs from its ufunc")
    return Case(kind, result.text)


def apply(c: Code, ufunc: np.ufunc, *operands: Case, as_operator: bool = False) -> Case:
    name = ufunc.__name__
    if len(operands) != ufunc.nin or ufunc.nout != 1 or getattr(np, name, None) is not ufunc:
        raise Untranslatable(f"this use of {name}")
    if name.startswith("logical_"):
        flags = [cast(c, x, bool) for x in operands]
        return Case(np.bool_, getattr(c, _BITWISE.get(f"bitwise{name[7:]}", "not_"))(*flags))
    weak = [x.kind if x.kind in (int, float, complex) else np.dtype(x.kind) for x in operands]
    try:
        *inputs, kind = (dtype.type for dtype in ufunc.resolve_dtypes((*weak, None)))
    except TypeError as error:
        raise Untranslatable(f"{name} of these types") from error
    machine(kind)
    if name in _COMPARISONS and all(family(x.kind) in "iu" for x in operands):
        return Case(kind, _compare_integers(c, name, *operands))
    if len(set(map(np.dtype, inputs))) > 1 or family(inputs[0]) == "c":
        raise Untranslatable(f"{name} of these types")
    texts = [converted(c, x, k) for x, k in zip(operands, inputs, strict=True)]
    if name == "power" and family(kind) == "f" and not as_operator:
        # For an exponent of 0.5 the ufunc may take a root, which differs at -0 and -inf.
        root = c.feq(texts[1], constant(c, kind, 0.5))
        c.check(c.no(c.all(root, _signbit(c, kind, texts[0]))))
    return Case(kind, _numpy(c, name, inputs[0], *texts))


def finite(c: Code, kind: type, x: str) -> str:
    return c.flt(c.fabs(x), constant(c, kind, np.inf))


def _signbit(c: Code, kind: type, x: str) -> str:
    return c.slt(c.sext(c.bitcast(x, f"i{8 * size(kind)}"), "i64"), 0)


def _compare(c: Code, name: str, kind: type, a: str, b: str) -> str:
    prefix = {"f": "f", "i": "s"}.get(family(kind), "u")
    if name in ("equal", "not_equal"):
        equal = (c.feq if prefix == "f" else c.eq)(a, b)
        return equal if name == "equal" else c.no(equal)
    compare: Callable[..., str] = getattr(c, prefix + ("le" if name.endswith("equal") else "lt"))
    return compare(a, b) if name.startswith("less") else compare(b, a)


def _compare_integers(c: Code, name: str, a: Case, b: Case) -> str:
    if np.dtype(a.kind) == np.dtype(b.kind):
        return _compare(c, name, a.kind, a.text, b.text)
    wide = "i128" if any(np.dtype(x.kind) == np.uint64 for x in (a, b)) else "i64"
    return _compare(c, name, int, widened(c, a, wide), widened(c, b, wide))


@cache
def _keeps_first_zero(name: str, kind: type) -> bool:
    return bool(np.signbit(getattr(np, name)(kind(-0.0), kind(0.0))))


def _numpy(c: Code, name: str, kind: type, *x: str) -> str:
    is_float, a, b = family(kind) == "f", x[0], x[-1]
    if name in _COMPARISONS:
        return _compare(c, name, kind, a, b)
    if name in ("maximum", "minimum"):
        order = "greater" if name == "maximum" else "less"
        if not is_float:
            return c.pick(_compare(c, order, kind, a, b), a, b)
        first = _compare(c, order + "_equal" * _keeps_first_zero(name, kind), kind, a, b)
        return c.pick(c.any(first, c.no(c.feq(a, a))), a, b)
    if name in ("positive", "conjugate"):
        return a
    if name == "square":
        return _numpy(c, "multiply", kind, a, a)
    if name == "sign":
        zero, one, minus = (constant(c, kind, n) for n in (0, 1, -1))
        rest = c.pick(_compare(c, "equal", kind, a, zero), zero, a)
        rest = c.pick(_compare(c, "less", kind, a, zero), minus, rest)
        return c.pick(_compare(c, "less", kind, zero, a), one, rest)
    return (_float if is_float else _integer)(c, name, kind, *x)


def _float(c: Code, name: str, kind: type, *x: str) -> str:
    simple = {n: f"f{op}" for n, op in _RING.items()} | _EXACT
    simple |= {"divide": "fdiv", "negative": "fneg", "absolute": "fabs"}
    if name in simple:
        return str(getattr(c, simple[name])(*x))
    if name in LIBM:
        return c.libm(repr(LIBM[name] + "f" * (size(kind) == 4)), *x)
    match name:
        case "isnan":
            return c.no(c.feq(*x, *x))
        case "isinf":
            return c.feq(c.fabs(*x), constant(c, kind, np.inf))
        case "isfinite":
            return finite(c, kind, *x)
        case "signbit":
            return _signbit(c, kind, *x)
        case "floor_divide" | "remainder":
            return _float_divmod(c, kind, *x)[name == "remainder"]
    raise Untranslatable(name)


def _float_divmod(c: Code, kind: type, a: str, b: str) -> tuple[str, str]:
    zero, half, one = (constant(c, kind, n) for n in (0, 0.5, 1))
    rest, ratio = _float(c, "fmod", kind, a, b), c.fdiv(a, b)
    whole, is_even = c.fdiv(c.fsub(a, rest), b), c.feq(rest, zero)
    overshot = c.all(c.no(is_even), c.xor(c.flt(b, zero), c.flt(rest, zero)))
    whole = c.pick(overshot, c.fsub(whole, one), whole)
    low = c.floor(whole)
    nearest = c.pick(c.flt(half, c.fsub(whole, low)), c.fadd(low, one), low)
    quotient = c.pick(c.feq(whole, zero), c.copysign(zero, ratio), nearest)
    rest = c.pick(is_even, c.copysign(zero, b), c.pick(overshot, c.fadd(rest, b), rest))
    return c.pick(c.feq(b, zero), ratio, quotient), rest


def _integer(c: Code, name: str, kind: type, *x: str) -> str:
    is_signed, a, b, zero = family(kind) == "i", x[0], x[-1], constant(c, kind, 0)
    ring = {"add": "or_", "multiply": "and_"} if family(kind) == "b" else _RING
    if operation := (ring | _BITWISE).get(name):
        return str(getattr(c, operation)(*x))
    match name:
        case "negative":
            return c.sub(zero, a)
        case "absolute":
            return c.pick(c.slt(a, zero), c.sub(zero, a), a) if is_signed else a
        case "floor" | "ceil" | "trunc":
            return a
        case "isnan" | "isinf" | "isfinite":
            return str(name == "isfinite")
        case "left_shift" | "right_shift":
            last = constant(c, kind, 8 * size(kind) - 1)
            fits = c.ule(b, last)
            if is_signed and name == "right_shift":
                return c.ashr(a, c.pick(fits, b, last))
            shift = c.shl if name == "left_shift" else c.lshr
            return c.pick(fits, shift(a, c.and_(b, last)), zero)
        case "floor_divide" | "remainder":
            return _integer_divmod(c, kind, a, b)[name == "remainder"]
        case "power":
            return _integer_power(c, kind, a, b)
    raise Untranslatable(name)


def _integer_divmod(c: Code, kind: type, a: str, b: str) -> tuple[str, str]:
    zero, one, minus = (constant(c, kind, n) for n in (0, 1, -1))
    by_zero = c.eq(b, zero)
    if family(kind) == "u":
        safe = c.pick(by_zero, one, b)
        return c.pick(by_zero, zero, c.udiv(a, safe)), c.urem(a, safe)
    traps = c.any(by_zero, c.eq(b, minus))
    safe = c.pick(traps, one, b)
    whole, rest = c.sdiv(a, safe), c.srem(a, safe)
    overshot = c.all(c.no(c.eq(rest, zero)), c.slt(c.xor(rest, b), zero))
    whole = c.pick(traps, c.mul(a, b), c.pick(overshot, c.sub(whole, one), whole))
    return whole, c.pick(overshot, c.add(rest, b), rest)


def _checked(c: Code, operation: str, a: str, b: str) -> str:
    both = getattr(c, f"s{operation}_with_overflow")(a, b)
    c.check(c.no(c.field(both, "'1'")))
    return c.field(both, "'0'")


def _integer_power(c: Code, kind: type, a: str, b: str) -> str:
    def times(x: str, y: str) -> str:
        return _checked(c, "mul", x, y) if kind is int else c.mul(x, y)

    if literal(b) == 2:
        return times(a, a)
    zero, one = constant(c, kind, 0), constant(c, kind, 1)
    if family(kind) == "i":
        c.check(c.sle(zero, b))
    result, base, rest = (c.variable(machine(kind), first) for first in (one, a, b))
    with c.label() as leave, c.block("while True"):
        with c.block(f"if {c.trunc(rest, 'i1')}"):
            c.line(f"{result} = {times(result, base)}")
        c.line(f"{rest} = {c.lshr(rest, one)}")
        c.do_if(c.eq(rest, zero), leave)
        c.line(f"{base} = {times(base, base)}")
    return c.let(result)


def _python(c: Code, name: str, kind: type, *operands: Case) -> str:
    """As NumPy's 64-bit types compute, once the cases where Python differs are ruled out."""
    common = float if name == "divide" or any(x.kind is float for x in operands) else int
    x = [cast(c, operand, common) for operand in operands]
    a, b = x[0], x[-1]
    if common is float and (name in _COMPARISONS or all(o.kind is not float for o in operands)):
        for operand in operands:  # Python does not round these first
            if operand.kind is int:
                c.check(c.ule(c.add(operand.text, 2**53), 2**54))
    if name in ("divide", "floor_divide", "remainder"):
        c.check(cast(c, Case(common, b), bool))
    if common is int:
        if name in _RING:
            return _checked(c, _RING[name], a, b)
        if name in ("negative", "absolute", "floor_divide"):
            c.check(c.no(c.eq(a, -(2**63))))
        if name.endswith("shift"):
            c.check(c.sle(0, b))
    result = _numpy(c, name, common, *x)
    if name == "left_shift":
        c.check(c.eq(_integer(c, "right_shift", int, result, b), a))
    if name == "power" and common is float:
        c.check(finite(c, float, result))
    return c.trunc(result, "i1") if kind is bool and name in _BITWISE else result


def _complex(c: Code, name: str, kind: type, *operands: Case) -> str:
    def times(x: str, y: str) -> str:
        (p, q), (r, s) = ((c.real(z), c.imag(z)) for z in (x, y))
        return c.pair(c.fsub(c.fmul(p, r), c.fmul(q, s)), c.fadd(c.fmul(p, s), c.fmul(q, r)))

    x = [cast(c, operand, complex) for operand in operands]
    if name in ("add", "subtract", "negative"):
        return _float(c, name, float, *x)
    if name == "multiply":
        return times(*x)
    if name == "absolute":
        length = _float(c, "hypot", float, c.real(*x), c.imag(*x))
        c.check(finite(c, float, length))
        return length
    if name == "power" and operands[1][:2] == (int, "2"):
        square = times(x[0], x[0])
        c.check(finite(c, float, c.fadd(c.real(square), c.imag(square))))
        if kind is complex:  # Python multiplies by one, which can change the sign of a zero
            return times(constant(c, complex, 1), square)
        is_zero = c.all(*(c.feq(part(x[0]), constant(c, float, 0)) for part in (c.real, c.imag)))
        return c.pick(is_zero, constant(c, complex, 0), square)
    raise Untranslatable(f"complex {name}")
