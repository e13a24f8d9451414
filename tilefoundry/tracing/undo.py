"""Puts back what a call wrote to its caller's memory, so that the call can start again."""

import weakref
from typing import Any

import numpy as np

from tilefoundry._jit.backends.host_memory import Lease, array_at
from tilefoundry._jit.dtypes import U8


class Undo:
    def __init__(self) -> None:
        self._saved: list[tuple[int, int, int | None, int, object, int]] = []

    def save(self, address: int, nbytes: int, gpu: int | None, stream: int) -> None:
        copy: object
        if gpu is None:
            copy = lease = Lease(nbytes)
            place = lease.address
            np.asarray(lease)[...] = array_at(address, U8, (nbytes,))
        else:
            from tilefoundry._cuda_runtime.device import device

            copy = block = _StreamBlock(device(gpu), nbytes, stream)
            place = block.address
            device(gpu).copy(place, address, nbytes, stream)
        self._saved.append((address, nbytes, gpu, stream, copy, place))

    def restore(self) -> None:
        while self._saved:
            address, nbytes, gpu, stream, _copy, place = self._saved.pop()
            if gpu is None:  # other threads may own the elements between those of a strided array
                now, before = (array_at(x, U8, (nbytes,)) for x in (address, place))
                np.copyto(now, before, where=now != before)
            else:
                from tilefoundry._cuda_runtime.device import device

                device(gpu).copy(address, place, nbytes, stream)

    def clear(self) -> None:
        self._saved.clear()


class _StreamBlock:
    """Device memory that one stream alone uses."""

    def __init__(self, device: Any, nbytes: int, stream: int) -> None:
        self.address = device.allocate(nbytes, stream)
        weakref.finalize(self, device.release, self.address, stream).atexit = False
