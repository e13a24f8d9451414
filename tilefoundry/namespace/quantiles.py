"""Medians and quantiles."""

from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.counting import trusted
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.selecting import ranked
from tilefoundry.namespace.sorting import constant_values, sort
from tilefoundry.tracing.scalars import pinned

_MOST_QUANTILES = 128
# From here on NumPy's nanmedian partitions each row at its own place, which beats a sort.
_LEAST_PARTITIONED = 600
# Where each method looks, given the place that a quantile has between the first and last value.
_PLACES: dict[str, Any] = {
    "linear": lambda at: at,
    "lower": lambda at: np.floor(at).astype(int),
    "higher": lambda at: np.ceil(at).astype(int),
    "nearest": lambda at: np.around(at).astype(int),
    "midpoint": lambda at: (np.floor(at) + np.ceil(at)) / 2,
}


def _samples(a: Any, axis: Any) -> tuple[Any, tuple[int, ...], int]:
    array, axis = numeric(a), pinned(axis)
    if not array.size or not array.ndim or axis == ():
        raise Unhandled("over no axes, or of no elements")
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
    return array, axes, prod(array.shape[axis] for axis in axes)


def _mean(values: list[Any]) -> Any:
    """As in `np.mean`, the sum starts from zero and is at least float32."""
    dtype = np.mean(np.zeros(1, values[0].dtype)).dtype
    total: Any = sum(value.astype(np.promote_types(dtype, np.float32)) for value in values)
    return (total / len(values)).astype(dtype)


@derived(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    array, axes, count = _samples(a, axis)
    result = _mean(list(ranked(array, axes, sorted({(count - 1) // 2, count // 2})).values()))
    return np.expand_dims(result, axes) if keepdims else result


@cache
def _keeps_the_precision_of_q() -> bool:
    """Some versions of NumPy round a Python float to the dtype of the data first."""
    return bool(np.quantile(np.array([0, 0, 0, 1], np.float32), 0.7) == np.float32(3 * 0.7 - 2))


def _between(low: Any, high: Any, share: Any) -> Any:
    """From the nearer end, which makes it exact there."""
    return high - (high - low) * (1 - share) if share >= 0.5 else low + (high - low) * share


def _register(theirs: Any, whole: int) -> None:
    @derived(theirs)
    def function(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        (array, axes, count), q = _samples(a, axis), constant_values(q)
        is_weak = type(q) in (int, float)
        dtype = theirs(np.zeros(2, array.dtype), q, method=method).dtype  # and NumPy's errors
        if method not in _PLACES or not 0 < np.size(q) <= _MOST_QUANTILES:
            raise Unhandled("called so")
        if dtype.kind == "f" and dtype.itemsize < 8 and not _keeps_the_precision_of_q():
            raise Unhandled("in this version of NumPy")
        places = _PLACES[method]((count - 1) * np.ravel(q if whole == 1 else np.divide(q, whole)))
        is_exact = places.dtype.kind != "f"
        lows = [min(int(place), count - 1) for place in places]
        highs = lows if is_exact else [min(low + 1, count - 1) for low in lows]
        values, results = ranked(array, axes, sorted({*lows, *highs})), []
        for place, low, high in zip(places, lows, highs, strict=True):
            # NumPy names the last value -1, and takes the share from that.
            share = place - (low if low < high else -1)
            if method == "midpoint":
                share = share % 1
            share = float(share) if is_weak else share
            result = values[low] if is_exact else _between(values[low], values[high], share)
            result = p.converted(result, dtype)
            results.append(np.expand_dims(result, axes) if keepdims else result)
        return (
            np.stack(results).reshape(np.shape(q) + results[0].shape) if np.ndim(q) else results[0]
        )


_register(np.quantile, 1)
_register(np.percentile, 100)


@derived(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    array, axes, count = _samples(a, axis)
    if array.dtype.kind != "f":
        return median(array, axis, keepdims=keepdims)
    if count >= _LEAST_PARTITIONED and array.device == "cpu":
        raise Unhandled("of long rows on the host")
    rows = np.moveaxis(array, axes, range(-len(axes), 0))
    rows = sort(rows.reshape(*rows.shape[: -len(axes)], count))
    numbers = (rows == rows).sum(-1, keepdims=True)
    low, high = (
        np.take_along_axis(rows, trusted(at // 2, count), -1)[..., 0]
        for at in (numbers - 1, numbers)
    )
    result = np.where(numbers[..., 0] % 2, _mean([low]), _mean([low, high]))[()]
    return np.expand_dims(result, axes) if keepdims else result
