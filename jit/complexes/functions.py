"""Roots, exponentials and logarithms, with the special values and branch cuts of C's Annex G."""

import math
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from tilefoundry._jit.complexes.arithmetic import NAN, divide, is_nonzero
from tilefoundry._jit.complexes.real import Pair, apply, where

_MOST_FACTORS = 99  # NumPy finds whole powers up to this one by multiplying
_FLAT_TANH = 20  # from here on, tanh is 1 in any precision


def _rescaled(z: Pair) -> tuple[Pair, Callable[[Callable[[float], float]], Any]]:
    """`z` times a factor that keeps its size a normal number, and functions of that factor."""
    limits, large = z.real.limits, np.maximum(abs(z.real), abs(z.imag))
    is_huge, is_tiny = large > limits.max / 4, large < limits.smallest_normal * 4

    def of_factor(function: Callable[[float], float]) -> Any:
        usual = large.like(function(1))
        return where(is_huge, function(0.25), where(is_tiny, function(4.0**limits.nmant), usual))

    factor = of_factor(float)
    return Pair(z.real * factor, z.imag * factor), of_factor


def sqrt(z: Pair) -> Pair:
    (x, y), (scaled, of_factor) = z, _rescaled(z)
    large = np.sqrt((abs(scaled.real) + np.hypot(*scaled)) * 0.5) * of_factor(lambda f: f**-0.5)
    small = where(large == 0, 0, abs(y) / (large + large))
    real, imag = where(x < 0, Pair(small, large), Pair(large, small))
    return where(np.isinf(y), Pair(np.inf, y), Pair(real, np.copysign(imag, y)))


def log(z: Pair) -> Pair:
    (x, y), (scaled, of_factor) = z, _rescaled(z)
    large, small = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    # Near the unit circle, rounding the size would lose the logarithm's digits.
    near = np.log1p(apply("fma", small, small, apply("fma", large, large, -1))) * 0.5
    far = np.log(np.hypot(*scaled)) - of_factor(math.log)
    return Pair(where((large > 0.5) & (large < 2), near, far), np.arctan2(y, x))


def _lowered(x: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`x` less what would make `exp` overflow, and a function that multiplies by `exp` of that.

    What is left of a lowered `x` is still so large that `exp(-x)` is nothing beside `exp(x)`.
    """
    most = math.floor(math.log(x.limits.max))
    step, factors = most - _FLAT_TANH, []
    for _ in range(2):
        factors.append(where(x > most, math.exp(step), x.like(1)))
        x = where(x > most, x - step, x)
    return x, lambda value: value * factors[0] * factors[1]


def exp(z: Pair) -> Pair:
    x, y = z
    rest, raised = _lowered(x)
    size = np.exp(rest)
    usual = Pair(raised(np.cos(y)) * size, where(y == 0, y, raised(np.sin(y)) * size))
    aimless = Pair(size, where(x < 0, np.copysign(0, y), np.nan))
    return where(np.isinf(x) & ~np.isfinite(y), aimless, usual)


def _hyperbolic(z: Pair, is_odd: bool) -> Pair:
    x, y = z
    rest, raised = _lowered(abs(x))
    even, odd = np.cosh(rest), np.copysign(np.sinh(rest), x)
    first, second = (odd, even) if is_odd else (even, odd)
    real, imag = raised(np.cos(y)) * first, raised(np.sin(y)) * second
    is_aimless = ~np.isfinite(y)
    real = where(np.isinf(x) & is_aimless, np.inf, real)
    # A zero factor wins over an infinite or undefined one.
    if is_odd:
        return Pair(where((x == 0) & is_aimless, x, real), where(y == 0, y, imag))
    return Pair(real, where(y == 0, y * np.copysign(1, x), where((x == 0) & is_aimless, 0, imag)))


def sinh(z: Pair) -> Pair:
    return _hyperbolic(z, is_odd=True)


def cosh(z: Pair) -> Pair:
    return _hyperbolic(z, is_odd=False)


def tanh(z: Pair) -> Pair:
    x, y = z
    sine, cosine, odd = np.sin(y), np.cos(y), np.sinh(x)
    size = odd * odd + cosine * cosine
    near = Pair(odd * np.cosh(x) / size, sine * cosine / size)
    far = Pair(np.copysign(1, x), 4 * sine * cosine * np.exp(-2 * abs(x)))
    aimless = where(
        np.isinf(x), Pair(far.real, np.copysign(0, y)), Pair(where(x == 0, x, np.nan), np.nan)
    )
    real, imag = where(np.isfinite(y), where(abs(x) > _FLAT_TANH, far, near), aimless)
    return Pair(real, where(y == 0, y, imag))


def turned(z: Pair) -> Pair:
    """`1j * z`, exactly."""
    return Pair(-z.imag, z.real)


def turned_back(z: Pair) -> Pair:
    return Pair(z.imag, -z.real)


def _whole_power(z: Pair, count: Any) -> Pair:
    """`count` is a whole number, in a node or known now."""

    def choose(condition: Any, chosen: Pair, otherwise: Pair) -> Pair:
        if isinstance(count, float):
            return chosen if condition else otherwise
        return where(condition, chosen, otherwise)

    one = result = Pair(z.real.like(1), z.real.like(0))
    left, factor = abs(count), z
    for _ in range(_MOST_FACTORS.bit_length()):
        half = np.floor(left * 0.5)
        result = choose(left != half + half, _times(result, factor), result)
        left, factor = half, _times(factor, factor)
    result = choose(count < 0, divide(one, result), result)
    # These have no factor of 1, which would turn an infinite part into NaN.
    square = _times(z, z)
    for n, power in enumerate((z, square, _times(z, square)), 1):
        result = choose(count == n, power, result)
    return result


def power(a: Pair, b: Pair) -> Pair:
    count = b.real.constant
    if b.imag.constant == 0 and count in range(-_MOST_FACTORS, _MOST_FACTORS + 1):
        result = _whole_power(a, count)
    else:
        result = exp(_times_as_in_c(b, log(a)))
        if count is None or b.imag.constant is None:
            is_whole = (b.imag == 0) & (abs(b.real) <= _MOST_FACTORS) & (np.rint(b.real) == b.real)
            result = where(is_whole, _whole_power(a, b.real), result)
    zero = a.real.like(0)
    of_zero = where(b.real > 0, Pair(zero, zero), NAN)
    return where(is_nonzero(b), where(is_nonzero(a), result, of_zero), Pair(1, 0))


def _times(a: Pair, b: Pair) -> Pair:
    """Inside a power, NumPy rounds each of the four products."""
    return Pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _times_as_in_c(a: Pair, b: Pair) -> Pair:
    """An infinity times anything but zero stays infinite."""

    def direction(z: Pair) -> Pair:
        boxed = Pair(*(np.copysign(where(np.isinf(x), x.like(1), 0), x) for x in z))
        cleared = Pair(*(where(np.isnan(x), np.copysign(0, x), x) for x in z))
        return where(np.isinf(z.real) | np.isinf(z.imag), boxed, cleared)

    usual, terms = _times(a, b), (*a, *b, *(x * y for x in a for y in b))
    is_lost = np.isnan(usual.real) & np.isnan(usual.imag) & reduce(or_, map(np.isinf, terms))
    infinite = Pair(*(x * np.inf for x in _times(direction(a), direction(b))))
    return where(is_lost, infinite, usual)
