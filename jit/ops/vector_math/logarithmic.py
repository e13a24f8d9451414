"""Functions that split their argument as `2**k * m`, with `m` within a factor of √2 of 1."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilefoundry._jit.dtypes import integer_like
from tilefoundry._jit.ops.value import Value
from tilefoundry._jit.ops.vector_math import coefficients
from tilefoundry._jit.ops.vector_math.floats import (
    LN2,
    LN10,
    bias,
    bits,
    head_and_tail,
    mantissa_bits,
    polynomial,
    unless,
)


def split_normal(x: Value) -> tuple[Value, Value]:
    """`k` and `m`, both floats, for a positive normal `x`."""
    width = mantissa_bits(x)
    least = int(np.array(math.sqrt(0.5), x.dtype).view(integer_like(x.dtype, signed=False)))
    moved = bits(x) + ((bias(x) << width) - least)
    # AVX2 cannot convert 64-bit integers, so the exponent is placed in a float's low bits.
    placed = ((moved >> width) | bits(x.like(2.0**width))).bitcast(x.dtype)
    return placed - (2.0**width + bias(x)), ((moved & ((1 << width) - 1)) + least).bitcast(x.dtype)


def split(x: Value) -> tuple[Value, Value]:
    """`split_normal` for subnormal numbers too."""
    small = x < _least_normal(x)
    k, m = split_normal(small.select(x * 2.0**64, x))
    return k - small.select(x.like(64), 0), m


def _least_normal(x: Value) -> float:
    return float(np.finfo(x.dtype).smallest_normal)


def log_near_one(m: Value, series: Sequence[float] = ()) -> Value:
    """`2 atanh(s)`, arranged so that the rounding of `s` touches only a small term."""
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return s.fma(square.fma(polynomial(square, series or coefficients.LOG[m.dtype]), -f), f)


def _with_special_values(x: Value, logarithm: Value) -> Value:
    not_positive = x.equals(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(logarithm, x), not_positive)


def _logarithm(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """`combine(k, ln m)`."""

    def of(k: Value, m: Value) -> Value:
        return combine(k, log_near_one(m))

    normal = (x >= _least_normal(x)) & (x < math.inf)
    return unless(~normal, of(*split_normal(x)), lambda: _with_special_values(x, of(*split(x))))


def log(x: Value) -> Value:
    return _logarithm(x, lambda k, rest: k.fma(float(LN2), rest))


def log2(x: Value) -> Value:
    return _logarithm(x, lambda k, rest: rest.fma(float(1 / LN2), k))


def log10(x: Value) -> Value:
    # The tail makes powers of ten come out whole.
    head, tail = head_and_tail(LN2 / LN10, x)
    return _logarithm(x, lambda k, rest: k.fma(head, rest.fma(float(1 / LN10), k * tail)))


def log1p(x: Value) -> Value:
    whole = x + 1
    lost = x - (whole - 1)
    k, m = split_normal(whole)
    usual = k.fma(float(LN2), log_near_one(m) + lost / whole).apply("copysign", x)
    return unless(
        ~((whole > 0) & (whole < math.inf)), usual, lambda: _with_special_values(whole, usual)
    )


def _log1p_or_log_of_twice(x: Value, argument: Value) -> Value:
    """`log1p(argument)`, or `log(2 x)` where the square of `x` might overflow."""
    large = x > 2.0**60
    return log1p(large.select(x, argument)) + large.select(x.like(float(LN2)), 0)


def asinh(x: Value) -> Value:
    size = abs(x)
    argument = size.fma(size / (1 + size.fma(size, 1).apply("sqrt")), size)
    return _log1p_or_log_of_twice(size, argument).apply("copysign", x)


def acosh(x: Value) -> Value:
    excess = (x < 1).select(math.nan, x - 1)
    return _log1p_or_log_of_twice(x, excess + excess.fma(excess, 2 * excess).apply("sqrt"))


def atanh(x: Value) -> Value:
    size = abs(x)
    twice = size + size
    inside = 0.5 * log1p(twice.fma(size / (1 - size), twice))
    return (size > 1).select(math.nan, inside.apply("copysign", x))
