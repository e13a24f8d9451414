"""A function from coordinates to offsets."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from tilefoundry._jit.errors import BadValueError


@dataclass(frozen=True, init=False)
class Layout:
    """Maps a coordinate to `sum(coordinate * strides)`. Strides default to row-major.

    >>> Layout(shape=(16, 256))(2, 5)
    517
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __init__(self, shape: Sequence[int], strides: Sequence[int] | None = None) -> None:
        extents = tuple(map(operator.index, shape))
        if strides is None:
            strides = row_major_strides(extents)
        if len(strides) != len(extents) or any(extent < 1 for extent in extents):
            raise BadValueError(
                f"a layout needs positive extents and one stride for each, "
                f"not shape {extents} with strides {tuple(strides)}"
            )
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "strides", tuple(map(operator.index, strides)))

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __call__(self, *coordinates: Any) -> Any:
        return sum(c * stride for c, stride in zip(coordinates, self.strides, strict=True))


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the offsets are 0, 1, 2, ..., each reached once, in any order."""
    expected = 1
    for stride, extent in sorted(zip(strides, shape, strict=True)):
        if extent > 1 and stride != expected:
            return False
        expected *= extent
    return True
