"""CuPy arrays."""

from collections.abc import Sequence
from typing import Any

import cupy

from tilefoundry._jit import dtypes
from tilefoundry._jit.codegen import Namespace
from tilefoundry._jit.dtypes import DType, Shape
from tilefoundry.interop.library import Described, Library, element_strides, refuse_subclass


def _empty(shape: Shape, dtype: DType, gpu: int) -> Any:
    if cupy.cuda.runtime.getDevice() == gpu:
        return cupy.ndarray(shape, dtype)
    with cupy.cuda.Device(gpu):
        return cupy.ndarray(shape, dtype)


class CuPy(Library):
    def describe(self, array: Any) -> Described:
        if type(array) is not cupy.ndarray:
            raise refuse_subclass(array)
        strides = element_strides(array.data.ptr, array.strides, array.dtype)
        return Described(
            array.data.ptr,
            array.shape,
            strides,
            dtypes.supported(array.dtype),
            array.data.device_id,
        )

    def guard(self, source: str, array: Any, names: Namespace) -> str:
        return (
            f"type({source}) is {names.name(cupy.ndarray)} "
            f"and {source}.shape == {array.shape} and {source}.strides == {array.strides} "
            f"and {source}.dtype == {names.name(array.dtype)} "
            f"and {source}.data.device_id == {array.data.device_id}"
        )

    def address(self, source: str, names: Namespace) -> str:
        return f"{source}.data.ptr"

    def empty(self, shape: Shape, dtype: DType, gpu: int | None, names: Namespace) -> str:
        return f"{names.name(_empty)}({shape}, {names.name(dtype)}, {gpu})"

    def view(
        self, base: Any, shape: Shape, strides: Sequence[int], offset: int, writeable: bool
    ) -> Any:
        steps = tuple(stride * base.itemsize for stride in strides)
        return cupy.ndarray(shape, base.dtype, base.data + offset * base.itemsize, steps)

    def stream(self, gpu: int, names: Namespace) -> str:
        return f"{names.name(cupy.cuda.get_current_stream)}({gpu}).ptr"


CUPY = CuPy()
