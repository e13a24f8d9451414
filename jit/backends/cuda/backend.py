"""Builds kernels with NVRTC and binds them to a device."""

import ctypes
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tilefoundry._cuda_runtime import nvrtc, staging
from tilefoundry._cuda_runtime.device import Device, device
from tilefoundry._cuda_runtime.errors import CudaError
from tilefoundry._cuda_runtime.tensor_maps import TensorMap
from tilefoundry._jit import cache
from tilefoundry._jit.backends.program import Runner
from tilefoundry._jit.errors import BadValueError, DeviceError, DeviceMemoryError
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.plan import Launch
from tilefoundry._jit.target import Target, target_named

# NumPy rounds after every operation, and keeps subnormals.
_OPTIONS = (
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "-lineinfo",
    "-w",
)


def translated(error: CudaError) -> DeviceError:
    return (DeviceMemoryError if error.out_of_memory else DeviceError)(str(error))


@contextmanager
def device_errors() -> Iterator[None]:
    try:
        yield
    except CudaError as error:
        raise translated(error) from None


def target_of(gpu: Device) -> Target:
    named = target_named(f"sm_{gpu.capability}" + "a" * (gpu.capability == 90))
    return replace(named, multiprocessors=gpu.multiprocessors)


def cubin_of(launch: Launch) -> bytes:
    if not launch.target.is_gpu:
        raise BadValueError("a CPU kernel has no CUBIN", "Lower it with a target such as 'sm_90a'.")
    options = (f"--gpu-architecture={launch.target.name}", *_OPTIONS)
    with device_errors():
        # The source opens with the mesh and the layouts.
        identity = ("cuda", nvrtc.version(), *options, launch.source)
        return cache.fetch(identity, lambda: nvrtc.compile_cubin(launch.source, options))


def _encoded(tensor: ir.TensorMap, kernel: ir.Kernel) -> TensorMap:
    argument, itemsize = kernel.arguments.index(tensor.buffer), tensor.buffer.dtype.itemsize
    return TensorMap(
        argument, itemsize, tensor.start, tensor.extents, tensor.strides, tensor.box, tensor.swizzle
    )


class Cuda:
    def __init__(self, ordinal: int) -> None:
        with device_errors():
            self.device = device(ordinal)
        self.target = target_of(self.device)

    def load(self, launches: Sequence[Launch]) -> list[Runner]:
        printed = {id(launch.kernel): launch for launch in launches}
        distinct = {launch.source: launch for launch in printed.values()}
        if len(distinct) > 1:
            with ThreadPoolExecutor() as pool:
                cubins = list(pool.map(cubin_of, distinct.values()))
        else:
            cubins = [cubin_of(launch) for launch in distinct.values()]
        runners = {}
        with device_errors():
            for (source, launch), cubin in zip(distinct.items(), cubins, strict=True):
                kernel, mesh = launch.kernel, launch.kernel.mesh
                runners[source] = self.device.launcher(
                    cubin,
                    kernel.name,
                    kernel.argument_format,
                    mesh.ctas,
                    kernel.threads,
                    kernel.shared_bytes,
                    [_encoded(tensor, kernel) for tensor in kernel.maps],
                )
        return [runners[printed[id(launch.kernel)].source] for launch in launches]

    def allocate(self, nbytes: int, stream: int) -> tuple[int, Any]:
        address = self.device.allocate(nbytes, stream)
        return address, address

    def release(self, token: Any, stream: int) -> None:
        self.device.release(token, stream)

    def read_flag(self, address: int, stream: int) -> int:
        flag = ctypes.c_int32()
        staging.download(self.device, ctypes.addressof(flag), address, 4, stream)
        return flag.value
