"""Math functions for CPU vectors, within 4 ULP. libm has only scalar ones."""

import math
from collections.abc import Sequence

import numpy as np

from tilefoundry._jit.dtypes import F32, integer_like
from tilefoundry._jit.ops.value import Value

_LN2 = math.log(2)
_LN2_TAIL = 2.3190468138462996e-17  # ln 2 less its float64 value


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _clamp(x: Value, low: float, high: float) -> Value:
    """NaN passes through."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _power_of_two(exponent: Value, like: Value) -> Value:
    info = np.finfo(like.dtype)
    return ((exponent + (info.maxexp - 1)) << info.nmant).bitcast(like.dtype)


def _ln2_parts(like: Value) -> tuple[float, float]:
    head = float(like.dtype.type(_LN2))
    return head, _LN2 - head + _LN2_TAIL


def _reduce_by_ln2(x: Value) -> tuple[Value, Value]:
    """`(n, p)` with `exp(x) == 2**n * (1 + p)`."""
    integer = integer_like(x.dtype, signed=True)
    rounder = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    shifted = x.fma(1 / _LN2, rounder)
    n = shifted - rounder
    head, tail = _ln2_parts(x)
    r = n.fma(-tail, n.fma(-head, x))
    series = [1 / math.factorial(k) for k in range(2, 8 if x.dtype == F32 else 14)]
    return shifted.bitcast(integer) - rounder.bitcast(integer), (r * r).fma(
        _polynomial(r, series), r
    )


def exp(x: Value) -> Value:
    n, p = _reduce_by_ln2(_clamp(x, *((-104.0, 89.0) if x.dtype == F32 else (-746.0, 710.0))))
    # Two steps reach subnormal and infinite results.
    half = n >> 1
    scale = _power_of_two(half, x)
    return p.fma(scale, scale) * _power_of_two(n - half, x)


def tanh(x: Value) -> Value:
    size = abs(x)
    n, p = _reduce_by_ln2(2 * (size > 20).select(20, size))
    scale = _power_of_two(n, x)
    expm1 = p.fma(scale, scale - 1)
    return (expm1 / (expm1 + 2)).apply("copysign", x)
