"""Prints jit/ops/vector_math/coefficients.py. Needs mpmath."""

from itertools import groupby

import mpmath as mp
import numpy as np

mp.mp.dps = 60
POINTS = 400
HALF_LN2 = mp.log(2) / 2 * 1.001
# Reducing a large angle can overshoot the octant a little.
OCTANT = mp.pi / 4 * 1.01
LOG_RATIO = (3 - mp.sqrt(8)) * 1.001


def remez(points, values, weights, powers):
    """The coefficients of `powers` with the least greatest weighted error."""
    rows = [[w * x**k for k in powers] for x, w in zip(points, weights, strict=True)]
    goals = [w * y for y, w in zip(values, weights, strict=True)]
    size = len(powers) + 1
    chosen = [(2 * i + 1) * POINTS // (2 * size) for i in range(size)]
    for _ in range(12):
        system = mp.matrix([[*rows[i], (-1) ** turn] for turn, i in enumerate(chosen)])
        found = list(mp.lu_solve(system, [goals[i] for i in chosen]))[:-1]
        errors = [mp.fdot(row, found) - goal for row, goal in zip(rows, goals, strict=True)]
        runs = groupby(range(POINTS), key=lambda i: errors[i] > 0)
        peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
        while len(peaks) > size:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        if peaks == chosen or len(peaks) < size:
            break
        chosen = peaks
    return found


def fit(low, high, terms, rounded, parts):
    """`parts(r)` is the polynomial's argument, its value, and the weight of an error in it."""
    nodes = [(1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * POINTS))) / 2 for i in range(POINTS)]
    points, values, weights = zip(*(parts(low + (high - low) * t) for t in nodes), strict=True)
    weights = [abs(w) for w in weights]
    found = [rounded(c) for c in remez(points, values, weights, range(terms))]
    error = max(
        w * abs(mp.polyval([mp.mpf(float(c)) for c in found[::-1]], x) - y)
        for x, y, w in zip(points, values, weights, strict=True)
    )
    return found, error


def odd(f):
    """f(r) = r + r**3 * P(r**2)"""
    return lambda r: (r * r, (f(r) - r) / r**3, r**3 / f(r))


def even(f):
    """f(r) = 1 + r**2 * P(r**2)"""
    return lambda r: (r * r, (f(r) - 1) / r**2, r**2 / f(r))


def from_one(f):
    """f(r) = 1 + r * P(r)"""
    return lambda r: (r, (f(r) - 1) / r, r / f(r))


def expm1(r):
    return r, (mp.expm1(r) - r) / r**2, r**2 / mp.expm1(r)


def log(s):
    return s * s, 2 * (mp.atanh(s) - s) / s**3, s**3 / (2 * mp.atanh(s))


def log_tail(s):
    return s * s, (mp.atanh(s) - s - s**3 / 3) / s**5, s**5 / mp.atanh(s)


def erf_near(r):
    return r * r, mp.erf(r) / r - 1, r / mp.erf(r)


def erf_far(floor):
    return lambda t: (t, mp.log(mp.erfc(1 + t), 2), max(mp.erfc(1 + t), floor))


exp2 = from_one(lambda r: 2**r)

# Name, identity, interval, then the terms for float32 and for float64.
# fmt: off
TABLES = [
    ("EXP", "exp(r) = 1 + r P(r)", from_one(mp.exp), -HALF_LN2, HALF_LN2, 5, 11),
    ("EXP2", "2^r = 1 + r P(r)", exp2, -0.5, 0.5, 5, 11),
    ("EXPM1", "exp(r) = 1 + r + r^2 P(r)", expm1, -HALF_LN2, HALF_LN2, 5, 11),
    ("SINH", "sinh(r) = r + r^3 P(r^2)", odd(mp.sinh), 0, HALF_LN2, 3, 5),
    ("COSH", "cosh(r) = 1 + r^2 P(r^2)", even(mp.cosh), 0, HALF_LN2, 3, 5),
    ("COTH", "r coth(r) = 1 + r^2 P(r^2)", even(lambda r: r * mp.coth(r)), 0, HALF_LN2 / 2, 2, 5),
    ("LOG", "2 atanh(s) = 2 s + s^3 P(s^2)", log, 0, LOG_RATIO, 3, 7),
    ("SIN", "sin(r) = r + r^3 P(r^2)", odd(mp.sin), 0, OCTANT, 3, 6),
    ("COS", "cos(r) = 1 + r^2 P(r^2)", even(mp.cos), 0, OCTANT, 4, 7),
    ("COT", "r cot(r) = 1 + r^2 P(r^2)", even(lambda r: r * mp.cot(r)), 0, OCTANT, 4, 9),
    ("ASIN", "asin(r) = r + r^3 P(r^2)", odd(mp.asin), 0, 0.5, 5, 12),
    ("ATAN", "atan(r) = r + r^3 P(r^2)", odd(mp.atan), 0, 1, 8, 20),
    ("ERF", "erf(r) = r + r P(r^2)", erf_near, 0, 1, 7, 12),
    ("ERFC", "erfc(1 + t) = 2^P(t)", (erf_far(1e-6), erf_far(1e-14)), 0, (3, 5), 6, 17),
]
# `pow` works in float64 whatever its type.
POW_TABLES = [
    ("POW32_LOG", "2 atanh(s) = 2 s + s^3 P(s^2)", log, 0, LOG_RATIO, 4),
    ("POW32_EXP2", "2^r = 1 + r P(r)", exp2, -0.5, 0.5, 7),
    ("POW64_LOG", "atanh(s) = s + s^3 / 3 + s^5 P(s^2)", log_tail, 0, LOG_RATIO, 8),
]
# fmt: on


def show(opening, closing, indent, coefficients, error):
    print(f"{indent}{opening}  # {float(error):.1e}")
    for start in range(0, len(coefficients), 3):
        print(indent + "   ", *(f"{c!s}," for c in coefficients[start : start + 3]))
    print(indent + closing)


def main():
    print('"""Minimax polynomials, lowest power first, each with its greatest relative error.\n')
    print('Written by tests/ops_accuracy/fit_coefficients.py.\n"""\n')
    print("from tilefoundry._jit.dtypes import F32, F64\n\n# fmt: off")
    for name, identity, parts, low, high, *terms in TABLES:
        print(f"# {identity}\n{name} = {{")
        for i, (key, rounded) in enumerate([("F32", np.float32), ("F64", float)]):
            end, goal = (x[i] if isinstance(x, tuple) else x for x in (high, parts))
            show(f"{key}: (", "),", "    ", *fit(low, end, terms[i], rounded, goal))
        print("}")
    for name, identity, parts, low, high, terms in POW_TABLES:
        print(f"# {identity}")
        show(f"{name} = (", ")", "", *fit(low, high, terms, float, parts))
    print("# fmt: on")


if __name__ == "__main__":
    main()
