"""Complex arithmetic, rounded in the steps that NumPy takes, which also decide special values."""

from typing import Any

import numpy as np

from tilefoundry._jit.complexes.real import Pair, apply, where

NAN = Pair(np.nan, np.nan)


def multiply(a: Pair, b: Pair) -> Pair:
    """NumPy fuses these two steps wherever the processor can."""
    return Pair(
        apply("fma", a.real, b.real, -(a.imag * b.imag)),
        apply("fma", a.real, b.imag, a.imag * b.real),
    )


def _slope(z: Pair) -> tuple[Any, Any, Any]:
    """Whether the real part is the larger; the smaller over the larger; `|z|²` over the larger."""
    is_flat = abs(z.real) >= abs(z.imag)
    large, small = where(is_flat, z, Pair(z.imag, z.real))
    ratio = small / large
    return is_flat, ratio, large + small * ratio


def divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which squares nothing that could overflow."""
    (x, y), (is_flat, ratio, size) = a, _slope(b)
    top = where(is_flat, Pair(x + y * ratio, y - x * ratio), Pair(x * ratio + y, y * ratio - x))
    is_zero = ~is_nonzero(b)
    scale = where(is_zero, np.inf, 1 / size)
    return Pair(*(part * scale for part in where(is_zero, a, top)))


def reciprocal(z: Pair) -> Pair:
    is_flat, ratio, size = _slope(z)
    return Pair(where(is_flat, 1, ratio) / size, where(is_flat, -ratio, -1) / size)


def sign(z: Pair) -> Pair:
    (x, y), size = z, np.hypot(*z)
    on_axis = where(np.isinf(x), Pair(np.sign(x), 0), Pair(0, np.sign(y)))
    unit = where(np.isinf(size), on_axis, Pair(x / size, y / size))
    return where(size == 0, Pair(0, 0), where(np.isinf(x) & np.isinf(y), NAN, unit))


def is_nonzero(z: Pair) -> Any:
    return (z.real != 0) | (z.imag != 0)
