"""Functions of the bits of a number."""

from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import U8, U32, U64
from tilefoundry.namespace.derived import Unhandled, derived, numeric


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
