"""Powers and roots."""

import math
from fractions import Fraction

from tilefoundry._jit.dtypes import F32, F64
from tilefoundry._jit.ops.value import Value
from tilefoundry._jit.ops.vector_math import coefficients
from tilefoundry._jit.ops.vector_math.exponential import EXP_RANGE, exp2
from tilefoundry._jit.ops.vector_math.floats import (
    LN2,
    bias,
    clamp,
    head_and_tail,
    nearest,
    polynomial,
    scaled,
    unless,
    with_exponent,
)
from tilefoundry._jit.ops.vector_math.logarithmic import log2, log_near_one, split, split_normal

# A number as a float and a much smaller correction.
Pair = tuple[Value, Value]


def _exact_product(a: Value, b: Value | float) -> Pair:
    product = a * b
    return product, a.fma(b, -product)


def _exact_sum(larger: Value, smaller: Value) -> Pair:
    total = larger + smaller
    return total, (larger - total) + smaller


def _precise_log(x: Value) -> Pair:
    """To about 64 bits: exp multiplies the error by as much as 745."""
    k, m = split(x)
    f = m - 1
    below, below_low = _exact_sum(m.like(2), f)
    inverse = 1 / below
    s = f * inverse
    s_low = (-s).fma(below_low, (-s).fma(below, f)) * inverse

    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    third, third_tail = head_and_tail(Fraction(1, 3), x)
    term, low = _exact_product(cube, third)
    low = square_low.fma(s, cube_low).fma(third, low)
    low = cube.fma(square.fma(polynomial(square, coefficients.POW64_LOG), third_tail), low)
    # The slope of atanh is 1 + s^2 + s^4 + ...
    low = low + s_low.fma(square.fma(square, square), s_low)
    atanh, atanh_low = _exact_sum(s, term)

    ln2, ln2_tail = head_and_tail(LN2, x)
    whole, whole_low = _exact_product(k, ln2)
    total, total_low = _exact_sum(whole, 2 * atanh)
    return _exact_sum(total, (atanh_low + low).fma(2, k.fma(ln2_tail, whole_low) + total_low))


def _positive_power_64(x: Value, y: Value) -> Value:
    log, log_low = _precise_log(x)
    exponent, low = _exact_product(y, log)
    inside = clamp(exponent, *EXP_RANGE[F64])
    low = inside.equals(exponent).select(y.fma(log_low, low), 0)
    n, _ = nearest(inside, float(1 / LN2))
    ln2, ln2_tail = head_and_tail(LN2, x)
    r, low = n.fma(-ln2, inside), n.fma(-ln2_tail, low)
    # Only the last sum rounds at full size, so that a power which a float can hold is exact.
    head, rest = _exact_sum(r.like(1), r)
    rest = (r * r).fma(polynomial(r, coefficients.EXPM1[F64]), rest)
    return scaled(head + low.fma(head + rest, rest), n)


def _positive_power_32(x: Value, y: Value) -> Value:
    k, m = split_normal(x.convert(F64))
    logarithm = log_near_one(m, coefficients.POW32_LOG).fma(float(1 / LN2), k)
    exponent = clamp(y.convert(F64) * logarithm, -200, 200)
    n, word = nearest(exponent, 1, bias(exponent))
    fraction = polynomial(exponent - n, (1, *coefficients.POW32_EXP2))
    return (fraction * with_exponent(word, exponent)).convert(F32)


def _is_whole(x: Value) -> Value:
    return x.apply("floor").equals(x)


def pow(x: Value, y: Value) -> Value:
    size = abs(x)
    magnitude = (_positive_power_32 if x.dtype == F32 else _positive_power_64)(size, y)

    def special() -> Value:
        extreme = size.equals(0).equals(y < 0).select(x.like(math.inf), 0)
        result = (size.equals(0) | size.equals(math.inf)).select(extreme, magnitude)
        result = size.equals(1).select(1, result)
        result = (_is_whole(y) & ~_is_whole(0.5 * y)).select(result.apply("copysign", x), result)
        no_real_root = (x < 0) & (x > -math.inf) & ~_is_whole(y)
        result = (no_real_root | x.differs(x) | y.differs(y)).select(math.nan, result)
        return (x.equals(1) | y.equals(0)).select(1, result)

    return unless(~((x > 0) & (x < math.inf) & (abs(y) < math.inf)), magnitude, special)


def cbrt(x: Value) -> Value:
    size = abs(x)
    guess = exp2(log2(size) * (1 / 3))
    root = (size / (guess * guess) - guess).fma(1 / 3, guess)
    return ((size > 0) & (size < math.inf)).select(root.apply("copysign", x), x)


def hypot(x: Value, y: Value) -> Value:
    # Scaled by a power of two where a square would leave the normal range.
    limit, step = (2.0**50, 2.0**90) if x.dtype == F32 else (2.0**400, 2.0**700)
    size = abs(x) + abs(y)

    def by_size(large: float, small: float) -> Value:
        return (size > limit).select(large, (size < 1 / limit).select(x.like(small), 1))

    scale = by_size(1 / step, step)
    a, b = x * scale, y * scale
    length = a.fma(a, b * b).apply("sqrt") * by_size(step, 1 / step)
    return (x.apply("isinf") | y.apply("isinf")).select(math.inf, length)
