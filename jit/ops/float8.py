"""Conversions of the 8-bit floats, with the bits of ml_dtypes, in ops that every target has.

PTX has its own only from sm_89 on, and they saturate where ml_dtypes overflows.
"""

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import F32, U8, U32, DType
from tilefoundry._jit.ops.value import Value


def _bits_of(number: float, dtype: DType) -> int:
    return int.from_bytes(np.array(number, dtype).tobytes(), "little")


def _format(dtype: DType) -> tuple[int, int, float]:
    """Against float32: the bits that it lacks, the gap between the exponents' biases, and a number
    whose last place is the least subnormal."""
    info = dtypes.finfo(dtype)
    dropped = 23 - int(info.nmant)
    return dropped, (126 + int(info.minexp)) << 23, 2.0 ** (int(info.minexp) + dropped)


def widen(x: Value, dtype: DType) -> Value:
    """To a float of 16 bits or more, all of which hold it exactly."""
    dropped, rebias, anchor = _format(x.dtype)
    bits = x.bitcast(U8).convert(U32)
    size = bits & 0x7F
    tiny = (size | _bits_of(anchor, F32)).bitcast(F32) - anchor
    finite = (size < 1 << 23 - dropped).select(tiny, ((size << dropped) + rebias).bitcast(F32))
    # The rest is in integers, since a machine's own conversion may lose the sign of a NaN.
    unsigned = dtypes.integer_like(dtype, signed=False)
    result, overflow = finite.convert(dtype).bitcast(unsigned), _bits_of(np.inf, x.dtype)
    result = (size >= overflow).select(_bits_of(np.nan, dtype), result)
    if x.dtype == dtypes.E5M2:
        result = size.equals(overflow).select(_bits_of(np.inf, dtype), result)
    return (result | (bits >> 7).convert(unsigned) << 8 * dtype.itemsize - 1).bitcast(dtype)


def narrow(x: Value, is_negative: Value, dtype: DType) -> Value:
    """From the magnitude of a float32, to the nearest, with ties to even."""
    dropped, rebias, anchor = _format(dtype)
    size = x.bitcast(U32) & 0x7FFFFFFF
    tiny = (size.bitcast(F32) + anchor).bitcast(U32) - _bits_of(anchor, F32)
    normal = (size - rebias + ((1 << dropped - 1) - 1) + (size >> dropped & 1)) >> dropped
    result = (size < rebias + (1 << 23)).select(tiny, normal)
    result = result.apply("minimum", _bits_of(np.inf, dtype))  # a NaN, if there is no infinity
    if dtype == dtypes.E5M2:
        result = (size > _bits_of(np.inf, F32)).select(_bits_of(np.nan, dtype), result)
    return is_negative.select(result | 0x80, result).convert(U8).bitcast(dtype)
