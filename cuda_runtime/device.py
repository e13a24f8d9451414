"""One GPU's primary context: its modules, pooled memory and stream order."""

import ctypes
import os
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any

from cuda.bindings import driver

from tilefoundry._cuda_runtime.errors import CudaError, checked
from tilefoundry._cuda_runtime.tensor_maps import TensorMap

_DEFAULT_SHARED_BYTES = 48 << 10
_IDLE_POOL_BYTES = 4 << 30
_KEPT_TENSOR_MAPS = 512  # for each kernel
_Attribute = driver.CUdevice_attribute

_started = _forked = False


def _note_fork() -> None:
    global _forked
    _forked = _started


os.register_at_fork(after_in_child=_note_fork)


def _refuse_after_fork() -> None:
    if _forked:
        raise CudaError(
            "CUDA cannot be used in a process forked after it started: "
            "use the 'spawn' start method, or backend='cpu'"
        )


def count() -> int:
    """The number of usable GPUs: none without a driver, or after a fork."""
    global _started
    try:
        if _forked or driver.cuInit(0)[0]:
            return 0
    except RuntimeError:
        return 0
    _started = True
    return int(checked(driver.cuDeviceGetCount()))


def device(ordinal: int) -> "Device":
    _refuse_after_fork()
    return _device(ordinal)


def ordinal_of(address: int) -> int:
    """The GPU that holds this memory."""
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    _refuse_after_fork()
    count()  # starts the driver
    return int(checked(driver.cuPointerGetAttribute(attribute, address)))


@cache
def _device(ordinal: int) -> "Device":
    if ordinal >= count():
        raise CudaError(
            f"there is no usable NVIDIA GPU number {ordinal}: no such device, no driver, or a fork"
        )
    return Device(ordinal)


class Device:
    """Streams are raw handles, with 0 for the default stream."""

    _is_exiting = staticmethod(sys.is_finalizing)  # by then a module's names may be gone

    def __init__(self, ordinal: int) -> None:
        handle = checked(driver.cuDeviceGet(ordinal))
        major, minor, multiprocessors = (
            checked(driver.cuDeviceGetAttribute(attribute, handle))
            for attribute in (
                _Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                _Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                _Attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            )
        )
        self.ordinal = ordinal
        self.capability: int = 10 * major + minor
        self.multiprocessors: int = multiprocessors
        self.name: str = checked(driver.cuDeviceGetName(128, handle)).partition(b"\0")[0].decode()
        self._context = checked(driver.cuDevicePrimaryCtxRetain(handle))
        self._context_id = int(self._context)
        self._functions: dict[bytes, Any] = {}
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = ordinal
        with self.current():
            self._pool = checked(driver.cuMemPoolCreate(properties))
            threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            checked(
                driver.cuMemPoolSetAttribute(
                    self._pool, threshold, driver.cuuint64_t(_IDLE_POOL_BYTES)
                )
            )

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this device the thread's own for the block."""
        _refuse_after_fork()
        checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A driver call in this device's context, which most often is current already."""
        _refuse_after_fork()
        current = int(driver.cuCtxGetCurrent()[1])
        if current == self._context_id:
            return checked(function(*arguments))
        if not current and not self.ordinal:  # what the CUDA runtime would choose, so it may stay
            checked(driver.cuCtxSetCurrent(self._context))
            return checked(function(*arguments))
        with self.current():
            return checked(function(*arguments))

    def call_beside_capture(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`call`, for work that is no part of a graph, and that would abort the capture of one."""
        exchange = driver.cuThreadExchangeStreamCaptureMode
        mode = self.call(exchange, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            return self.call(function, *arguments)
        finally:
            exchange(mode)

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and int(self.call(driver.cuStreamIsCapturing, stream)))

    def allocate(self, nbytes: int, stream: int) -> int:
        try:
            return int(
                self.call(driver.cuMemAllocFromPoolAsync, max(nbytes, 1), self._pool, stream)
            )
        except CudaError as error:
            raise CudaError(
                f"cannot allocate {nbytes} bytes on GPU {self.ordinal}: {error}",
                error.out_of_memory,
            ) from None

    def release(self, address: int, stream: int) -> None:
        self.call(driver.cuMemFreeAsync, address, stream)

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        self.call(driver.cuMemcpyDtoDAsync, target, source, nbytes, stream)

    def discard(self, address: int) -> None:
        """`release` on the default stream, for a finaliser."""
        self._finalise("cuMemFreeAsync", address, 0)

    def drain(self) -> None:
        """`synchronize` with the default stream, for a finaliser."""
        self._finalise("cuStreamSynchronize", 0)

    def _finalise(self, function: str, *arguments: Any) -> None:
        """It may run during a capture, after a fork or at exit, and cannot report a failure."""
        if not self._is_exiting():
            with suppress(CudaError):
                self.call_beside_capture(getattr(driver, function), *arguments)

    def synchronize(self, stream: int) -> None:
        self.call(driver.cuStreamSynchronize, stream)

    def synchronize_all(self) -> None:
        self.call(driver.cuCtxSynchronize)

    def order(self, earlier: int, later: int) -> None:
        """Work sent to `later` from now on waits for the work now in `earlier`.

        A graph is ordered by the stream that replays it, so a capture has nothing to wait for.
        """
        if earlier != later and self.is_capturing(earlier) == self.is_capturing(later):
            event = self.call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            self.call(driver.cuEventRecord, event, earlier)
            self.call(driver.cuStreamWaitEvent, later, event, 0)
            self.call(driver.cuEventDestroy, event)

    def launcher(
        self,
        cubin: bytes,
        name: str,
        argument_format: str,
        ctas: int,
        threads: int,
        shared_bytes: int,
        maps: Sequence[TensorMap] = (),
    ) -> Callable[..., None]:
        """A function of the stream and the kernel's arguments, which are eight bytes each."""
        if cubin not in self._functions:
            module = self.call(driver.cuModuleLoadData, cubin)
            self._functions[cubin] = self.call(driver.cuModuleGetFunction, module, name.encode())
        function = self._functions[cubin]
        if shared_bytes > _DEFAULT_SHARED_BYTES:
            attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self.call(driver.cuFuncSetAttribute, function, attribute, shared_bytes)
        size, pack = len(argument_format), struct.Struct(argument_format).pack_into
        # The driver copies the arguments during the launch; until then a block serves one thread.
        idle: list[tuple[Any, int]] = []
        call, start = self.call, driver.cuLaunchKernel

        @lru_cache(maxsize=_KEPT_TENSOR_MAPS)
        def encoded(number: int, address: int) -> tuple[int, Any]:
            descriptor = call(driver.cuTensorMapEncodeTiled, *maps[number].encoding(address))
            return descriptor.getPtr(), descriptor

        def launch(stream: int, *arguments: Any) -> None:
            try:
                block, pointers = idle.pop()
            except IndexError:
                block = (ctypes.c_uint64 * (2 * size + len(maps)))()
                pointers = ctypes.addressof(block) + 8 * size
                block[size : 2 * size] = list(range(ctypes.addressof(block), pointers, 8))
            pack(block, 0, *arguments)
            if maps:
                held = [encoded(i, arguments[tensor.argument]) for i, tensor in enumerate(maps)]
                block[2 * size :] = [pointer for pointer, _ in held]
            # A launch in the wrong context fails and does nothing, so trying is the cheapest test.
            if (
                stream
                or _forked
                or start(function, ctas, 1, 1, threads, 1, 1, shared_bytes, None, pointers, 0)[0]
            ):
                call(start, function, ctas, 1, 1, threads, 1, 1, shared_bytes, stream, pointers, 0)
            idle.append((block, pointers))

        return launch
