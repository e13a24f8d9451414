"""Functions of the bits of a number."""

from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import F64, I32, I64, U8, U32, U64
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.elementwise import computed, loop_types


@derived(np.bitwise_count)
def bitwise_count(x: Any, /) -> Any:
    x = numeric(x)
    if x.dtype.kind not in "iu":
        raise Unhandled(f"in {x.dtype}")
    bits = abs(x).astype(f"u{x.itemsize}").astype(U64 if x.itemsize == 8 else U32)
    ones = int(np.iinfo(bits.dtype).max)
    # Neighbouring fields of 1, 2 and 4 bits are added, and a product then adds up the bytes.
    for width, mask in ((1, ones // 3), (2, ones // 5), (4, ones // 17)):
        bits = (bits & mask) + (bits >> width & mask)
    return (bits * (ones // 255) >> 8 * bits.itemsize - 8).astype(U8)


@derived(np.spacing)
def spacing(x: Any, /) -> Any:
    x = numeric(x)
    if x.dtype.kind != "f" or x.itemsize < 4:
        raise Unhandled(f"in {x.dtype}")
    return np.nextafter(x, np.where(x < 0, -np.inf, np.inf).astype(x.dtype)) - x


def _split(x: Any) -> tuple[Any, Any]:
    """`frexp` of float64."""
    is_tiny = abs(x) < np.finfo(F64).tiny
    normal: Any = np.where(is_tiny, x * 2.0**64, x)
    bits: Any = p.apply("bits_as", normal, p.number(0, U64))
    exponent = (bits >> 52 & 0x7FF).astype(I32) - np.where(is_tiny, 1022 + 64, 1022).astype(I32)
    fraction = np.copysign((bits & 2**52 - 1 | 2**52).astype(I64) * 2.0**-53, x)
    is_ordinary = np.isfinite(x) & (x != 0)
    return np.where(is_ordinary, fraction, x), np.where(is_ordinary, exponent, 0)


def _power_of_two(exponent: Any) -> Any:
    """Exact, which `exp2` need not be, for exponents of up to 10 bits."""
    size = abs(exponent)
    power: Any = 1.0
    for bit in range(10):
        power = np.where(size >> bit & 1, power * 2.0**2**bit, power)
    return np.where(exponent < 0, 1 / power, power)


@derived(np.frexp)
def frexp(x: Any, /) -> tuple[Any, Any]:
    x = numeric(x)
    dtype = loop_types(np.frexp, [x], None, "same_kind")[0]
    fraction, exponent = _split(p.converted(x, F64))
    return computed(p.cast(fraction, dtype)), computed(exponent)


@derived(np.ldexp)
def ldexp(x1: Any, x2: Any, /) -> Any:
    if p.is_weak(x1):
        raise Unhandled("of a Python number")
    x, count = numeric(x1), p.operand(x2)
    dtype, whole = loop_types(np.ldexp, [x, count], None, "same_kind")[:2]
    fraction, exponent = _split(p.converted(x, F64))
    total = np.clip(exponent + np.clip(p.converted(count, whole), -4000, 4000), -1200, 1200)
    # The first product is exact, so the result is rounded only once.
    scaled = fraction * _power_of_two(total >> 1) * _power_of_two(total - (total >> 1))
    return computed(p.cast(scaled, dtype))
