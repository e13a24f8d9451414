"""Memory for `tf.Array`. Small blocks are reused with no call to the driver.

That is safe on a GPU because all work on them is ordered with the default stream.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cache

from tilefoundry._jit.backends.host_memory import Lease
from tilefoundry._jit.errors import DeviceMemoryError
from tilefoundry.interop.devices import on_gpu

_SMALLEST_BYTES = 512
_MOST_KEPT_BYTES = 1 << 20
_MOST_IDLE_BLOCKS = 32  # of each size, so 64 MiB in all
_MOST_RETIRED_BYTES = 1 << 30
_MOST_RETIRED_BLOCKS = 256

# For each GPU, the addresses and sizes of dead blocks that any stream may still be using.
_retired: dict[int, list[tuple[int, int]]] = defaultdict(list)


class Block:
    """Goes back to its shelf once nothing refers to it."""

    __slots__ = ("address", "is_shared", "shelf")

    address: int
    is_shared: bool  # with work that is not ordered with the default stream
    shelf: "Shelf"

    def __del__(self) -> None:
        shelf = self.shelf
        if self.is_shared or len(shelf.idle) >= shelf.capacity:
            shelf.release(self)
        else:
            shelf.idle.append(self.address)


class Shelf:
    """Host blocks of one size. List operations are atomic, which finalisers rely on."""

    def __init__(self, nbytes: int, capacity: int) -> None:
        self.nbytes, self.capacity = nbytes, capacity
        self.idle: list[int] = []
        self._leases: dict[int, Lease] = {}

    def take(self) -> Block:
        try:
            address = self.idle.pop()
        except IndexError:
            address = self.allocate()
        block = Block()
        block.address = address
        block.shelf = self
        block.is_shared = False
        return block

    def allocate(self) -> int:
        lease = Lease(self.nbytes)
        self._leases[lease.address] = lease
        return lease.address

    def release(self, block: Block) -> None:
        del self._leases[block.address]


class _GpuShelf(Shelf):
    def __init__(self, nbytes: int, capacity: int, gpu: int) -> None:
        super().__init__(nbytes, capacity)
        self._gpu, self._retired = gpu, _retired[gpu]

    def allocate(self) -> int:
        retired = self._retired
        if retired and (
            len(retired) > _MOST_RETIRED_BLOCKS or sum(n for _, n in retired) > _MOST_RETIRED_BYTES
        ):
            self._free_retired()
        with suppress(DeviceMemoryError):
            return self._from_driver()
        self._free_retired()
        return self._from_driver()

    def _from_driver(self) -> int:
        with on_gpu(self._gpu) as self._device:
            return self._device.allocate(self.nbytes, 0)

    def _free_retired(self) -> None:
        addresses = []
        with suppress(IndexError):
            while True:
                addresses.append(self._retired.pop()[0])
        with on_gpu(self._gpu) as device:
            device.synchronize_all()
            for address in addresses:
                device.release(address, 0)

    def release(self, block: Block) -> None:
        # Another library may drop a shared block where waiting for the GPU is forbidden.
        if block.is_shared:
            self._retired.append((block.address, self.nbytes))
        else:
            self._device.discard(block.address)


def _shelf(nbytes: int, capacity: int, gpu: int | None) -> Shelf:
    return Shelf(nbytes, capacity) if gpu is None else _GpuShelf(nbytes, capacity, gpu)


_kept_shelf = cache(_shelf)


def shelf_for(nbytes: int, gpu: int | None) -> Shelf:
    if nbytes > _MOST_KEPT_BYTES:
        return _shelf(nbytes, 0, gpu)
    return _kept_shelf(1 << (max(nbytes, _SMALLEST_BYTES) - 1).bit_length(), _MOST_IDLE_BLOCKS, gpu)
