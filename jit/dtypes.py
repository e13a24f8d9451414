"""The element types that kernels compute with."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from tilefoundry._jit.errors import BadTypeError

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
C64: DType = np.dtype(np.complex64)
C128: DType = np.dtype(np.complex128)

BY_SHORT_NAME: dict[str, DType] = {
    "bool": BOOL,
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    "e4m3": E4M3,
    "e5m2": E5M2,
    "f16": F16,
    "bf16": BF16,
    "f32": F32,
    "f64": F64,
    "c64": C64,
    "c128": C128,
}
SHORT_NAME = {dtype: name for name, dtype in BY_SHORT_NAME.items()}
_CANONICAL = {dtype: dtype for dtype in SHORT_NAME}


class UnsupportedDtypeError(BadTypeError):
    """Kernels cannot compute with it."""


def supported(dtype: DType) -> DType:
    """The one spelling of `dtype` that the compiler uses."""
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    if native not in _CANONICAL:
        raise UnsupportedDtypeError(
            f"dtype {dtype} is not supported",
            "Use bool, an integer type, float8_e4m3fn, float8_e5m2, float16, bfloat16, float32, "
            "float64, complex64 or complex128.",
        )
    return _CANONICAL[native]


def parse(spelling: Any) -> DType:
    """A dtype as tilefoundry's own functions take it: short names count bits, so "i8" is int8."""
    if isinstance(spelling, str) and spelling in BY_SHORT_NAME:
        return BY_SHORT_NAME[spelling]
    return supported(np.dtype(spelling))


def kind(dtype: DType) -> str:
    """NumPy's kind letter, with those of ml_dtypes among the floats."""
    return "f" if dtype in (BF16, E4M3) else dtype.kind


def is_half(dtype: DType) -> bool:
    return dtype in (F16, BF16)


def is_float8(dtype: DType) -> bool:
    """Kernels move, select and convert these, and have no other op on them."""
    return dtype in (E4M3, E5M2)


PARTS = ("real", "imag")


def is_complex(dtype: DType) -> bool:
    """Graphs hold these, and kernels only their parts."""
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in "fc"


def part_of(dtype: DType) -> DType:
    """The type of `x.real`."""
    return {C64: F32, C128: F64}.get(dtype, dtype)


def complex_of(part: DType) -> DType:
    return {F32: C64, F64: C128}[part]


finfo = ml_dtypes.finfo


def widened(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is carried out."""
    return F32 if is_half(dtype) else dtype


def integer_like(dtype: DType, signed: bool) -> DType:
    return np.dtype(f"{'i' if signed else 'u'}{dtype.itemsize}")


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value."""
    if dtype == E4M3:  # it has no infinity
        return -448.0, 448.0
    if kind(dtype) == "f":
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max
