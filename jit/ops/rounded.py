"""Correctly rounded float32 quotients and roots on a GPU, with one branch for all lanes.

CUDA's own branch for each element, to its rare path, keeps the lanes from overlapping.
"""

from tilefoundry._jit.dtypes import F32
from tilefoundry._jit.ops.value import Value

# Above this, the remainder that corrects an estimate is exact.
_TINY = 2.0**-100


def _unless(is_usual: Value, quick: Value, op: str, *operands: Value) -> Value:
    emitter = quick.emitter
    result = emitter.variable(quick, quick.lanes)
    with emitter.if_any(~is_usual):
        emitter.assign(result, emitter.apply(op, *operands))
    return result


def divide(a: Value, b: Value) -> Value:
    if a.dtype != F32 or max(a.lanes, b.lanes) == 1:
        return a.apply("library_divide", b)
    inverse = b.apply("estimated_reciprocal")
    inverse = inverse.fma((-b).fma(inverse, 1), inverse)
    estimate = a * inverse
    quotient = inverse.fma((-b).fma(estimate, a), estimate)
    # An overflow on the way leaves a NaN, which fails these tests too.
    if b.lanes == 1:
        is_usual = abs(quotient) >= abs(inverse).fma(_TINY, _TINY)
    else:
        is_usual = (abs(a) >= _TINY) & (abs(quotient) >= _TINY)
    return _unless(is_usual, quotient, "rare_divide", a, b)


def sqrt(x: Value) -> Value:
    if x.dtype != F32 or x.lanes == 1:
        return x.apply("library_sqrt")
    inverse = x.apply("estimated_inverse_root")
    estimate = x * inverse
    root = (-estimate).fma(estimate, x).fma(inverse * 0.5, estimate)
    return _unless((x >= _TINY) & (x <= 1 / _TINY), root, "rare_sqrt", x)
