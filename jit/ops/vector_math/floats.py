"""The steps that the math functions share."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from tilefoundry._jit.dtypes import integer_like
from tilefoundry._jit.ops.value import Value

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033328")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974945")


def head_and_tail(number: Fraction, like: Value) -> tuple[float, float]:
    head = float(like.dtype.type(float(number)))
    return head, float(number - Fraction(head))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    if len(coefficients) > 8:
        # Two chains halve the latency. The terms that decide the error stay in order.
        square, rest = x * x, coefficients[2:]
        total = _horner(square, rest[1::2]).fma(x, _horner(square, rest[::2]))
        return total.fma(x, coefficients[1]).fma(x, coefficients[0])
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def at_most(x: Value, high: float) -> Value:
    """NaN passes through."""
    return (x > high).select(high, x)


def clamp(x: Value, low: float, high: float) -> Value:
    """NaN passes through."""
    return at_most((x < low).select(low, x), high)


def bits(x: Value) -> Value:
    return x.bitcast(integer_like(x.dtype, signed=False))


def bias(x: Value) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def mantissa_bits(x: Value) -> int:
    return int(np.finfo(x.dtype).nmant)


def _rounder(x: Value, offset: int) -> float:
    """A sum with this has no fraction, and its low bits count from `offset`."""
    return 1.5 * 2.0 ** mantissa_bits(x) + offset


def nearest(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """The integer `n` nearest `x * factor`, as a float, and a word that ends in `n + offset`."""
    rounder = _rounder(x, offset)
    shifted = x + rounder if factor == 1 else x.fma(factor, rounder)
    return shifted - rounder, bits(shifted)


def with_exponent(word: Value, like: Value) -> Value:
    """The power of two whose biased exponent is the end of `word`."""
    return (word << mantissa_bits(like)).bitcast(like.dtype)


def power_of_two(n: Value) -> Value:
    """For a whole number `n` in the range of normal exponents."""
    return with_exponent(bits(n + _rounder(n, bias(n))), n)


def scaled(x: Value, n: Value) -> Value:
    """`x * 2**n` for `x` near 1. Two steps reach subnormal and infinite results."""
    step = (n < 0).select(n.like(-64), 64)
    return x * power_of_two(n - step) * power_of_two(step)


def unless(rare: Value, usual: Value, otherwise: Callable[[], Value]) -> Value:
    """`rare.select(otherwise(), usual)`, with `otherwise` skipped where no lane needs it."""
    result = usual.emitter.variable(usual, usual.lanes)
    with usual.emitter.if_any(rare):
        usual.emitter.assign(result, rare.select(otherwise(), usual))
    return result
