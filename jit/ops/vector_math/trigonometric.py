"""The circular functions and their inverses."""

import math
from collections.abc import Sequence
from fractions import Fraction

from tilefoundry._jit.dtypes import F32, F64
from tilefoundry._jit.ops.value import Value
from tilefoundry._jit.ops.vector_math import coefficients
from tilefoundry._jit.ops.vector_math.floats import (
    PI,
    bits,
    head_and_tail,
    mantissa_bits,
    nearest,
    polynomial,
    unless,
)

# Up to here, three floats hold enough digits of π.
_LARGEST_REDUCED = {F32: 2.0**17, F64: 2.0**40}


def _reduced(x: Value, quadrants_ahead: int = 0) -> tuple[Value, Value]:
    """With `x = n π/2 + r`: a word that ends in `n + quadrants_ahead`, and `r`."""
    n, quadrant = nearest(x, float(2 / PI), quadrants_ahead)
    rest = PI / 2
    for _ in range(3):
        # Rounded down, because a negative part would turn -0 into 0.
        unit = Fraction(2) ** (math.frexp(rest)[1] - 1 - mantissa_bits(x))
        part = rest // unit * unit
        x, rest = n.fma(-float(part), x), rest - part
    return quadrant, x


def _libm_if_huge(name: str, x: Value, usual: Value) -> Value:
    return unless(
        abs(x) > _LARGEST_REDUCED[x.dtype],
        usual,
        lambda: x.emitter.primitive(name, x.dtype, x, detail=f"libm.{name}"),
    )


def _as_sign(word: Value, bit: int) -> Value:
    """`word`, shifted until `bit` is the highest."""
    return word << (8 * word.dtype.itemsize - 1 - bit)


def _is_odd(quadrant: Value, like: Value) -> Value:
    return _as_sign(quadrant, 0).bitcast(like.dtype).apply("signbit")


def _sine(x: Value, quadrants_ahead: int) -> Value:
    quadrant, r = _reduced(x, quadrants_ahead)
    square = r * r
    # Adding 0 makes a zero cube positive, and so the sum keeps the sign of a zero r.
    sine = r.fma(square, 0).fma(polynomial(square, coefficients.SIN[x.dtype]), r)
    cosine = polynomial(square, (1, *coefficients.COS[x.dtype]))
    chosen = _is_odd(quadrant, x).select(cosine, sine)
    return (bits(chosen) ^ _as_sign(quadrant & 2, 1)).bitcast(x.dtype)


def sin(x: Value) -> Value:
    return _libm_if_huge("sin", x, _sine(x, 0))


def cos(x: Value) -> Value:
    return _libm_if_huge("cos", x, _sine(x, 1))


def tan(x: Value) -> Value:
    quadrant, r = _reduced(x)
    r_cot_r = polynomial(r * r, (1, *coefficients.COT[x.dtype]))
    odd = _is_odd(quadrant, x)
    return _libm_if_huge("tan", x, odd.select(-r_cot_r, r) / odd.select(r, r_cot_r))


def _odd_series(r: Value, square: Value, series: Sequence[float]) -> Value:
    return (r * square).fma(polynomial(square, series), r)


def _taken_from(constant: Fraction, angle: Value) -> Value:
    head, tail = head_and_tail(constant, angle)
    return head - (angle - tail)


def _arcsine(x: Value) -> tuple[Value, Value]:
    """Whether `|x|` is above a half; then `acos |x|`, else `asin |x|`."""
    size = abs(x)
    steep = size > 0.5
    square = steep.select(size.fma(-0.5, 0.5), x * x)
    r = steep.select(square.apply("sqrt"), size)
    angle = _odd_series(r, square, coefficients.ASIN[x.dtype])
    return steep, steep.select(angle + angle, angle)


def asin(x: Value) -> Value:
    steep, angle = _arcsine(x)
    return steep.select(math.pi / 2 - angle, angle).apply("copysign", x)


def acos(x: Value) -> Value:
    steep, angle = _arcsine(x)
    near_an_end = (x < 0).select(_taken_from(PI, angle), angle)
    return steep.select(near_an_end, _taken_from(PI / 2, angle.apply("copysign", x)))


def _first_quadrant(slope: Value, steep: Value) -> Value:
    """The angle with this slope, of at most 1, to the x axis or, if `steep`, to the y axis."""
    angle = _odd_series(slope, slope * slope, coefficients.ATAN[slope.dtype])
    return steep.select(math.pi / 2 - angle, angle)


def atan(x: Value) -> Value:
    size = abs(x)
    steep = size > 1
    return _first_quadrant(steep.select(1 / size, size), steep).apply("copysign", x)


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = steep.select(run, rise) / steep.select(rise, run)
    # Two zeros and two infinities have an angle but no quotient.
    slope = rise.equals(run).select(rise.equals(0).select(0, x.like(1)), slope)
    angle = _first_quadrant(slope, steep)
    return x.apply("signbit").select(_taken_from(PI, angle), angle).apply("copysign", y)
