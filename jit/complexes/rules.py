"""Every elementwise op that takes or gives complex numbers, as a function of their parts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilefoundry._jit.complexes import arithmetic, functions
from tilefoundry._jit.complexes.arithmetic import is_nonzero
from tilefoundry._jit.complexes.functions import turned, turned_back
from tilefoundry._jit.complexes.real import Pair, where


def _by_parts(ufunc: np.ufunc) -> Callable[..., Pair]:
    return lambda *operands: Pair(*map(ufunc, *operands))


def _by_truth(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *operands: ufunc(*map(is_nonzero, operands))


def _logarithm(base: int) -> Callable[[Pair], Pair]:
    return lambda z: Pair(*(part * (1 / math.log(base)) for part in functions.log(z)))


RULES: dict[str, Callable[..., Any]] = {
    "complex": Pair,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "where": where,
    "add": _by_parts(np.add),
    "subtract": _by_parts(np.subtract),
    "negative": _by_parts(np.negative),
    "rint": _by_parts(np.rint),
    "positive": lambda z: z,
    "conjugate": lambda z: Pair(z.real, -z.imag),
    "multiply": arithmetic.multiply,
    "square": lambda z: arithmetic.multiply(z, z),
    "divide": arithmetic.divide,
    "reciprocal": arithmetic.reciprocal,
    "sign": arithmetic.sign,
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "isnan": lambda z: np.isnan(z.real) | np.isnan(z.imag),
    "isinf": lambda z: np.isinf(z.real) | np.isinf(z.imag),
    "isfinite": lambda z: np.isfinite(z.real) & np.isfinite(z.imag),
    "logical_and": _by_truth(np.bitwise_and),
    "logical_or": _by_truth(np.bitwise_or),
    "logical_xor": _by_truth(np.bitwise_xor),
    "logical_not": _by_truth(np.invert),
    "sqrt": functions.sqrt,
    "exp": functions.exp,
    "log": functions.log,
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "power": functions.power,
    "float_power": functions.power,
    "sinh": functions.sinh,
    "cosh": functions.cosh,
    "tanh": functions.tanh,
    "sin": lambda z: turned_back(functions.sinh(turned(z))),
    "cos": lambda z: functions.cosh(turned(z)),
    "tan": lambda z: turned_back(functions.tanh(turned(z))),
}
