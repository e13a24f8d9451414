"""The memory behind a `tf.Array` outside a trace. Work on it goes to the default stream."""

import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from tilefoundry._jit.backends import host_memory
from tilefoundry._jit.dtypes import DType, NDArray, Shape, part_of
from tilefoundry._jit.layouts.layout import row_major_strides
from tilefoundry.interop.library import Described
from tilefoundry.tracing.geometry import Geometry


class _DeviceBlock:
    def __init__(self, nbytes: int, gpu: int, any_stream: bool) -> None:
        from tilefoundry._cuda_runtime.device import device
        from tilefoundry._jit.backends.cuda.backend import device_errors

        with device_errors():
            self.address = device(gpu).allocate(nbytes, 0)
        weakref.finalize(self, _release, gpu, self.address, any_stream).atexit = False


def _release(gpu: int, address: int, any_stream: bool) -> None:
    from tilefoundry._cuda_runtime.device import device
    from tilefoundry._cuda_runtime.errors import CudaError

    with suppress(CudaError):  # after a fork the memory is the parent's
        if any_stream:
            device(gpu).synchronize_all()
        device(gpu).release(address, 0)


@dataclass(frozen=True)
class Owned:
    layout: Described
    owner: Any

    @classmethod
    def empty(
        cls, shape: Shape, dtype: DType, gpu: int | None, any_stream: bool = False
    ) -> "Owned":
        """With `any_stream`, work on it need not be ordered with the default stream."""
        nbytes = prod(shape) * dtype.itemsize
        block = host_memory.Lease(nbytes) if gpu is None else _DeviceBlock(nbytes, gpu, any_stream)
        return cls(Described(block.address, shape, row_major_strides(shape), dtype, gpu), block)

    @classmethod
    def copy_of(cls, array: NDArray, gpu: int | None, any_stream: bool = False) -> "Owned":
        """Complete on return, so that any stream may read it."""
        owned = cls.empty(array.shape, array.dtype, gpu, any_stream)
        if gpu is None:
            owned.on_host()[...] = array
            return owned
        from tilefoundry._cuda_runtime import staging
        from tilefoundry._cuda_runtime.device import device
        from tilefoundry._jit.backends.cuda.backend import device_errors

        dense = np.asarray(array, order="C")
        with device_errors():
            staging.upload(
                device(gpu), owned.layout.address, host_memory.address_of(dense), dense.nbytes, 0
            )
            device(gpu).synchronize(0)
        return owned

    def viewed(
        self, shape: Shape, strides: tuple[int, ...], offset: int, writeable: bool
    ) -> "Owned":
        address = self.layout.address + offset * self.layout.dtype.itemsize
        return Owned(
            replace(
                self.layout, address=address, shape=shape, strides=strides, writeable=writeable
            ),
            self.owner,
        )

    def part(self, which: int) -> "Owned":
        layout = self.layout
        parts = Owned(replace(layout, dtype=part_of(layout.dtype)), self.owner)
        strides = tuple(2 * stride for stride in layout.strides)
        return parts.viewed(layout.shape, strides, which, layout.writeable)

    def on_host(self, stream: int = 0) -> NDArray:
        """A view of host memory, or a copy of device memory."""
        layout, itemsize = self.layout, self.layout.dtype.itemsize
        address, owner = layout.address, self.owner
        if layout.gpu is not None:
            from tilefoundry._cuda_runtime import staging
            from tilefoundry._cuda_runtime.device import device
            from tilefoundry._jit.backends.cuda.backend import device_errors

            start, size = Geometry.of(layout.shape, layout.strides).span()
            owner = host_memory.Lease(size * itemsize)
            with device_errors():
                staging.download(
                    device(layout.gpu),
                    owner.address,
                    address + start * itemsize,
                    size * itemsize,
                    stream,
                )
            address = owner.address - start * itemsize
        array = host_memory.array_at(address, layout.dtype, layout.shape, layout.strides, owner)
        array.flags.writeable = layout.writeable
        return array
