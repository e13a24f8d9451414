"""Between flat positions and coordinates."""

from math import prod
from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import I64
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.counting import trusted
from tilefoundry.namespace.creation import shape_of
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.searching import refuse_values
from tilefoundry.namespace.sorting import constant_values


def _integers(value: Any) -> Any:
    array = numeric(value)
    if array.dtype.kind not in "iu" or not array.size:
        raise Unhandled("of anything but integers, or of none")
    return p.cast(array, I64, range(array.ndim))


def _extents(shape: Any, order: str) -> tuple[int, ...]:
    extents = shape_of(shape)
    if order not in ("C", "F") or not extents or not 0 < prod(extents) < 2**63:
        raise Unhandled("called so")
    return extents


@derived(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    flat, extents = _integers(indices), _extents(shape, order)
    size = prod(extents)
    refuse_values((flat < 0) | (flat >= size), f"an index is out of bounds for size {size}")
    steps = (prod(extents[i + 1 :] if order == "C" else extents[:i]) for i in range(len(extents)))
    return tuple(trusted(flat // step % n, n) for step, n in zip(steps, extents, strict=True))


@derived(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    parts, extents = list(map(_integers, multi_index)), _extents(dims, order)
    if len(parts) != len(extents) or mode not in ("raise", "wrap", "clip"):
        raise Unhandled("called so")
    flat: Any = 0
    for part, n in list(zip(parts, extents, strict=True))[:: 1 if order == "C" else -1]:
        if mode == "raise":
            refuse_values((part < 0) | (part >= n), "invalid entry in coordinates array")
        flat = flat * n + (part % n if mode == "wrap" else trusted(part, n))
    return trusted(flat, prod(extents))


def _of_the_shape(theirs: Any) -> None:
    @derived(theirs, only_moves=True)
    def function(arr: Any, *k: Any, **named: Any) -> Any:
        ghost = np.broadcast_to(False, numeric(arr).shape)
        found = theirs(
            ghost, *map(constant_values, k), **{n: constant_values(x) for n, x in named.items()}
        )
        return tuple(map(p.as_array, found))


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _of_the_shape(_function)
