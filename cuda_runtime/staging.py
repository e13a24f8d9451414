"""Copies between pageable host memory and a GPU, through pinned chunks."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

from tilefoundry._cuda_runtime.device import Device
from tilefoundry._cuda_runtime.errors import uncapturable

_CHUNK = 4 << 20
_COPIERS = 4  # one thread's memcpy is several times slower than the bus

_idle: dict[Device, list[tuple[int, Any]]] = defaultdict(list)


@contextmanager
def _pinned(device: Device) -> Iterator[tuple[int, Any]]:
    """A pinned chunk and its event, which marks the end of the last transfer that used it."""
    try:
        chunk, event = _idle[device].pop(0)
    except IndexError:
        chunk = int(device.call(driver.cuMemHostAlloc, _CHUNK, 0))
        event = device.call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    try:
        device.call(driver.cuEventSynchronize, event)
        yield chunk, event
    finally:
        _idle[device].append((chunk, event))


def _in_chunks(nbytes: int, copy: Callable[[int, int], None]) -> None:
    starts = range(0, nbytes, _CHUNK)
    sizes = [min(_CHUNK, nbytes - start) for start in starts]
    if len(sizes) == 1:
        copy(0, nbytes)
    elif sizes:
        with ThreadPoolExecutor(_COPIERS) as pool:
            list(pool.map(copy, starts, sizes))


def upload(device: Device, destination: int, source: int, nbytes: int, stream: int) -> None:
    """The host memory is free to change on return."""
    if nbytes and device.is_capturing(stream):
        # Each replay reads this copy. Nothing tells us when the graph ends, so it is never freed.
        kept = int(device.call_beside_capture(driver.cuMemHostAlloc, nbytes, 0))
        ctypes.memmove(kept, source, nbytes)
        device.call(driver.cuMemcpyHtoDAsync, destination, kept, nbytes, stream)
        return

    def copy(start: int, size: int) -> None:
        with _pinned(device) as (chunk, event):
            ctypes.memmove(chunk, source + start, size)
            device.call(driver.cuMemcpyHtoDAsync, destination + start, chunk, size, stream)
            device.call(driver.cuEventRecord, event, stream)

    _in_chunks(nbytes, copy)


def download(device: Device, destination: int, source: int, nbytes: int, stream: int) -> None:
    """The host memory is complete on return."""
    if device.is_capturing(stream):
        raise uncapturable("a read of the GPU's memory by the host")

    def copy(start: int, size: int) -> None:
        with _pinned(device) as (chunk, event):
            device.call(driver.cuMemcpyDtoHAsync, chunk, source + start, size, stream)
            device.call(driver.cuEventRecord, event, stream)
            device.call(driver.cuEventSynchronize, event)
            ctypes.memmove(destination + start, chunk, size)

    _in_chunks(nbytes, copy)
