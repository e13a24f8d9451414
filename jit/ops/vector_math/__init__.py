"""Math functions for CPU vectors, within 4 ULP. libm has only scalar ones.

The op table uses any function here that is named like one of the C library.
"""

from tilefoundry._jit.ops.vector_math.exponential import cosh, erf, exp, exp2, expm1, sinh, tanh
from tilefoundry._jit.ops.vector_math.logarithmic import (
    acosh,
    asinh,
    atanh,
    log,
    log1p,
    log2,
    log10,
)
from tilefoundry._jit.ops.vector_math.powers import cbrt, hypot, pow
from tilefoundry._jit.ops.vector_math.trigonometric import acos, asin, atan, atan2, cos, sin, tan

# fmt: off
__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "erf", "exp",
    "exp2", "expm1", "hypot", "log", "log1p", "log2", "log10", "pow", "sin", "sinh", "tan", "tanh",
]
# fmt: on
