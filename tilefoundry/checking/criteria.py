"""When an element counts as wrong."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import BF16, F16, F32, F64, NDArray
from tilefoundry._jit.graph.bounds import Interval

_TOLERANCES = {F64: 1e-10, F32: 1e-5, F16: 2e-3, BF16: 1.6e-2}


def bits(values: NDArray) -> NDArray:
    return values.view(dtypes.integer_like(values.dtype, signed=False))


def differ(got: NDArray, expected: NDArray) -> NDArray:
    """In their bits. Any NaN stands for any other."""
    return np.asarray((bits(got) != bits(expected)) & ((got == got) | (expected == expected)))


def _distance(got: NDArray, expected: NDArray) -> NDArray:
    """Infinite between a finite number and any other, and zero between equal ones."""
    if dtypes.kind(got.dtype) != "f":
        most, least = (bits(pick(got, expected)) for pick in (np.maximum, np.minimum))
        return np.asarray((most - least).astype(F64))
    gap = np.nan_to_num(np.abs(got.astype(F64) - expected.astype(F64)), nan=np.inf, posinf=np.inf)
    return np.where(differ(got, expected), gap, 0)


def _tolerance(given: float | None, values: NDArray) -> float:
    return _TOLERANCES.get(values.dtype, 0) if given is None else given


def _finite_size(values: NDArray) -> NDArray:
    return np.where(np.isfinite(values), np.abs(values.astype(F64)), 0)


@dataclass(frozen=True)
class Criterion:
    """The default: NumPy's bits, but for the slack that sums and math functions are allowed."""

    name: ClassVar[str] = "values"

    def wrong(self, got: NDArray, expected: NDArray, allowed: Interval | None) -> NDArray:
        if allowed is None:
            return differ(got, expected)
        inside = (allowed.low <= got) & (got <= allowed.high)
        return np.asarray(differ(got, expected) & ~(inside | allowed.is_unbounded))

    def error(self, got: NDArray, expected: NDArray) -> float:
        return float(_distance(got, expected).max(initial=0))

    def __str__(self) -> str:
        given = ((field.name, getattr(self, field.name)) for field in fields(self))
        return " ".join([self.name, *(f"{k}={v:g}" for k, v in given if v is not None)])


class Equal(Criterion):
    name = "equal"

    def wrong(self, got: NDArray, expected: NDArray, allowed: Any) -> NDArray:
        return differ(got, expected)


class NanInf(Criterion):
    name = "nan_inf"

    def wrong(self, got: NDArray, expected: NDArray, allowed: Any) -> NDArray:
        return np.asarray(~np.isfinite(got))


@dataclass(frozen=True)
class AllClose(Criterion):
    name = "allclose"
    rtol: float | None = None
    atol: float | None = None

    def wrong(self, got: NDArray, expected: NDArray, allowed: Any) -> NDArray:
        rtol, atol = _tolerance(self.rtol, got), _tolerance(self.atol, got)
        return np.asarray(_distance(got, expected) > atol + rtol * _finite_size(expected))


@dataclass(frozen=True)
class RelativeL2(Criterion):
    name = "rel_l2"
    rtol: float | None = None

    def error(self, got: NDArray, expected: NDArray) -> float:
        distance, size = _distance(got, expected), _finite_size(expected)
        scale = size.max(initial=0) or 1  # so that no square overflows
        if not distance.any():
            return 0.0
        return float(np.linalg.norm(distance / scale) / np.linalg.norm(size / scale))

    def wrong(self, got: NDArray, expected: NDArray, allowed: Any) -> NDArray:
        """If the whole is too far off: the elements that are, of which there must be some."""
        rtol = _tolerance(self.rtol, got)
        is_far = self.error(got, expected) > rtol
        return AllClose(rtol, 0).wrong(got, expected, None) & is_far


@dataclass(frozen=True)
class Ulp(Criterion):
    name = "ulp"
    ulps: float = 4

    @staticmethod
    def _steps(got: NDArray, expected: NDArray) -> NDArray:
        distance = _distance(got, expected)
        if dtypes.kind(got.dtype) != "f":
            return distance
        ours, theirs = (bits(np.abs(x)).astype(np.int64) for x in (got, expected))
        across_zero = np.signbit(got) != np.signbit(expected)
        steps = np.where(across_zero, ours.astype(F64) + theirs, np.abs(ours - theirs))
        return np.where(np.isfinite(got) & np.isfinite(expected), steps, distance)

    def error(self, got: NDArray, expected: NDArray) -> float:
        return float(self._steps(got, expected).max(initial=0))

    def wrong(self, got: NDArray, expected: NDArray, allowed: Any) -> NDArray:
        return self._steps(got, expected) > (self.ulps if dtypes.kind(got.dtype) == "f" else 0)


CRITERIA = {kind.name: kind for kind in (Criterion, AllClose, NanInf, Equal, RelativeL2, Ulp)}
