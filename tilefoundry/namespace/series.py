"""Sequences in which each element follows from those before it."""

import operator
from typing import Any

import numpy as np

from tilefoundry._jit.errors import BadValueError
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.creation import counting
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.grids import linspace


@derived(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    angles = numeric(p)
    if (
        angles.dtype.kind != "f"
        or not angles.ndim
        or np.result_type(angles, period) != angles.dtype
    ):
        raise Unhandled("of anything but floats of one dtype")
    result, half = angles.copy("K"), period / 2
    rows = np.moveaxis(result, axis, -1)
    steps = np.diff(rows)
    least = (steps + half) % period - half
    least = np.where((least == -half) & (steps > 0), half, least)
    is_small = abs(steps) < (half if discont is None else discont)
    rows[..., 1:] += np.where(is_small, 0, least - steps).cumsum(-1)
    return result


@derived(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = numeric(x)
    if x.ndim != 1:
        raise BadValueError("x must be a one-dimensional array or sequence.")
    if (count := len(x) if N is None else operator.index(N)) < 1:
        raise Unhandled("with no columns")
    column = p.converted(x[:, None], np.promote_types(x.dtype, int))
    powers = np.where(counting(count) == 0, 1, column).cumprod(1)
    return powers if increasing else powers[:, ::-1].copy()


@derived(np.logspace, of_numbers=True)
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    if not p.is_weak(base):
        raise Unhandled("with such a base")
    return np.power(base, linspace(start, stop, num, endpoint))
