"""NumPy's answers in the cases where hardware has none, written once for every target."""

import math

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import BOOL, F16, F32, F64, I32, I64, U32, U64, DType
from tilefoundry._jit.ops import float8
from tilefoundry._jit.ops.value import Value


def _bits(x: Value) -> int:
    return 8 * x.dtype.itemsize


def _unsigned(x: Value) -> Value:
    return x.bitcast(dtypes.integer_like(x.dtype, signed=False))


def same(x: Value) -> Value:
    return x


def never(x: Value) -> Value:
    return x.emitter.constant(False, BOOL)


def always(x: Value) -> Value:
    return x.emitter.constant(True, BOOL)


def maximum(a: Value, b: Value) -> Value:
    # Between zeros NumPy keeps the first for float16 and the second for other types.
    return ((a >= b if a.dtype == F16 else a > b) | a.apply("isnan")).select(a, b)


def minimum(a: Value, b: Value) -> Value:
    return ((a <= b if a.dtype == F16 else a < b) | a.apply("isnan")).select(a, b)


def fmax(a: Value, b: Value) -> Value:
    return ((a >= b if a.dtype == F16 else a > b) | b.apply("isnan")).select(a, b)


def fmin(a: Value, b: Value) -> Value:
    return ((a <= b if a.dtype == F16 else a < b) | b.apply("isnan")).select(a, b)


def clip(x: Value, low: Value, high: Value) -> Value:
    """NumPy's loop for scalar bounds, which keeps `x` where it equals a bound."""
    raised = ((x < low) | low.apply("isnan")).select(low, x)
    return ((raised > high) | high.apply("isnan")).select(high, raised)


def sign(x: Value) -> Value:
    rest = x.equals(0).select(0, x)
    if dtypes.kind(x.dtype) != "u":
        rest = (x < 0).select(-1, rest)
    return (x > 0).select(1, rest)


def signbit(x: Value) -> Value:
    return x.bitcast(dtypes.integer_like(x.dtype, signed=True)) < 0


def heaviside(x: Value, at_zero: Value) -> Value:
    return (x < 0).select(0, (x > 0).select(1, x.equals(0).select(at_zero, x)))


def nextafter(x: Value, towards: Value) -> Value:
    bits = _unsigned(x)
    stepped = (x < towards).equals(x > 0).select(bits + 1, bits - 1).bitcast(x.dtype)
    least = bits.like(1).bitcast(x.dtype).apply("copysign", towards)
    moved = x.equals(towards).select(towards, x.equals(0).select(least, stepped))
    return (x.apply("isnan") | towards.apply("isnan")).select(math.nan, moved)


def logaddexp(a: Value, b: Value) -> Value:
    general = maximum(a, b) + (-abs(a - b)).apply("exp").apply("log1p")
    return a.equals(b).select(a + math.log(2), general)


def logaddexp2(a: Value, b: Value) -> Value:
    general = maximum(a, b) + (-abs(a - b)).apply("exp2").apply("log1p") * (1 / math.log(2))
    return a.equals(b).select(a + 1, general)


def _rounded_towards_zero(remainder: Value, divisor: Value) -> Value:
    """Whether C's division, which gave `remainder`, is one above the floor."""
    return remainder.differs(0) & (remainder < 0).differs(divisor < 0)


def float_fmod(a: Value, b: Value) -> Value:
    """A rounded quotient is at most one too large, and an FMA then gives the exact remainder."""
    size, divisor, emitter = abs(a), abs(b), a.emitter
    quotient = (size / divisor).apply("trunc")
    rest = (-quotient).fma(divisor, size)
    rest = (rest < 0).select(rest + divisor, rest)
    result = emitter.variable(rest.apply("copysign", a), rest.lanes)
    is_usual = (quotient < 2.0 ** np.finfo(a.dtype).nmant) & (divisor < math.inf)
    with emitter.if_any(~is_usual):
        emitter.assign(result, a.apply("library_fmod", b))
    return result.apply("positive")


def float_remainder(a: Value, b: Value) -> Value:
    r = a.apply("fmod", b)
    zero = a.like(0).apply("copysign", b)
    return r.equals(0).select(zero, _rounded_towards_zero(r, b).select(r + b, r))


def float_floor_divide(a: Value, b: Value) -> Value:
    r = a.apply("fmod", b)
    near = (a - r) / b
    near = _rounded_towards_zero(r, b).select(near - 1, near)
    floor = near.apply("floor")
    floor = (near - floor > 0.5).select(floor + 1, floor)
    return b.equals(0).select(
        a / b, near.equals(0).select(a.like(0).apply("copysign", a / b), floor)
    )


def _safe_divisor(b: Value) -> Value:
    """1 in place of the divisors that trap."""
    return (b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)).select(1, b)


def integer_fmod(a: Value, b: Value) -> Value:
    return a.apply("truncated_remainder", _safe_divisor(b))


def integer_remainder(a: Value, b: Value) -> Value:
    r = integer_fmod(a, b)
    return _rounded_towards_zero(r, b).select(r + b, r)


def integer_floor_divide(a: Value, b: Value) -> Value:
    quotient = a.apply("truncated_divide", _safe_divisor(b))
    if a.dtype.kind == "i":
        quotient = _rounded_towards_zero(integer_fmod(a, b), b).select(quotient - 1, quotient)
        quotient = b.equals(-1).select(-a, quotient)
    return b.equals(0).select(0, quotient)


def integer_power(base: Value, exponent: Value) -> Value:
    result = base.like(1)
    for bit in range(_bits(base)):
        result = ((exponent >> bit) & 1).differs(0).select(result * base, result)
        base = base * base
    return result


def left_shift(a: Value, count: Value) -> Value:
    return (_unsigned(count) < _bits(a)).select(a << (count & (_bits(a) - 1)), 0)


def right_shift(a: Value, count: Value) -> Value:
    beyond = a >> (_bits(a) - 1) if a.dtype.kind == "i" else a.like(0)
    return (_unsigned(count) < _bits(a)).select(a >> (count & (_bits(a) - 1)), beyond)


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if dtypes.is_float8(x.dtype):
        return _from_float8(x, dtype)
    if dtypes.is_float8(dtype):
        single = _rounded_to_odd(x)
        return float8.narrow(single, signbit(x if dtypes.kind(x.dtype) == "f" else single), dtype)
    if dtypes.is_half(x.dtype):
        return cast(x.convert(F32), dtype)
    if dtype == BOOL:
        return x.differs(0)
    if dtypes.is_half(dtype):
        return _rounded_to_odd(x).convert(dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return _float_to_integer(x, dtype)
    return x.convert(dtype)


def _from_float8(x: Value, dtype: DType) -> Value:
    if dtypes.kind(dtype) == "f" and not dtypes.is_float8(dtype):
        return float8.widen(x, dtype)
    single = float8.widen(x, F32)
    if dtype.kind in "iu":  # ml_dtypes gives 0 for whatever does not fit
        low, high = map(float, dtypes.extremes(dtype))
        single = ((single >= low) & (single <= high)).select(single, 0)
        return cast(single.convert(I32), dtype)
    return cast(single, dtype)


def _rounded_to_odd(x: Value) -> Value:
    """A float32 that rounds to 16 bits or fewer as `x` itself would."""
    if x.dtype == F32 or x.dtype.itemsize < 4:
        return x.convert(F32)
    if x.dtype in (I64, U64):
        sticky = (x & 0x7FF).differs(0).select((x | 0xFFF) ^ 0x7FF, x)
        x = (abs(x.convert(F64)) < 2.0**53).select(x, sticky)
    x = x.convert(F64)
    nearest = x.convert(F32)
    back, bits = nearest.convert(F64), nearest.bitcast(U32)
    truncated = (abs(back) > abs(x)).select(bits - 1, bits)
    return back.differs(x).select(truncated | 1, bits).bitcast(F32)


def _float_to_integer(x: Value, dtype: DType) -> Value:
    """Out of range, C leaves the answer open; this gives NumPy's on x86-64."""
    if dtype == U64:
        high = x >= 2.0**63
        low = _float_to_integer(high.select(x - 2.0**63, x), I64).bitcast(U64)
        return high.select(low ^ (1 << 63), low)
    through = I64 if dtype in (I64, U32) else I32
    least = float(np.iinfo(through).min)
    return cast((abs(x) < -least).select(x, least).convert(through), dtype)
