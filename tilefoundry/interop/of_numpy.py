"""NumPy arrays."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.backends import host_memory
from tilefoundry._jit.codegen import Namespace
from tilefoundry._jit.dtypes import DType, NDArray, Shape
from tilefoundry.interop.library import Described, Library, refuse_subclass


def refuse_special(array: NDArray) -> None:
    if type(array) not in (np.ndarray, np.memmap):
        raise refuse_subclass(array)


def is_addressable(array: NDArray) -> bool:
    """Whether kernels can read it where it is. A field of a packed record, say, needs a copy."""
    steps = (
        stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1
    )
    return array.dtype.isnative and not any(step % array.itemsize for step in steps)


class NumPy(Library):
    def describe(self, array: NDArray) -> Described:
        refuse_special(array)
        dtype = dtypes.supported(array.dtype)
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return Described(
            host_memory.address_of(array), array.shape, strides, dtype, None, array.flags.writeable
        )

    def guard(self, source: str, array: NDArray, names: Namespace) -> str:
        return (
            f"type({source}) is {names.name(type(array))} "
            f"and {source}.shape == {array.shape} and {source}.strides == {array.strides} "
            f"and {source}.dtype == {names.name(array.dtype)} "
            f"and {source}.flags.writeable is {array.flags.writeable}"
        )

    def address(self, source: str, names: Namespace) -> str:
        return f"{names.name(host_memory.address_of)}({source})"

    def empty(self, shape: Shape, dtype: DType, gpu: int | None, names: Namespace) -> str:
        pooled = prod(shape) * dtype.itemsize >= host_memory.POOLED_BYTES
        empty = host_memory.pooled_empty if pooled else np.empty
        return f"{names.name(empty)}({shape}, {names.name(dtype)})"

    def view(
        self, base: NDArray, shape: Shape, strides: Sequence[int], offset: int, writeable: bool
    ) -> Any:
        start = host_memory.address_of(base) + offset * base.itemsize
        array = host_memory.array_at(start, base.dtype, shape, strides, owner=base)
        array.flags.writeable = writeable
        return array

    def holding(self, values: NDArray, gpu: int | None) -> Any:
        return values

    def scalar(self, source: str) -> str:
        return f"{source}[()]"


NUMPY = NumPy()
