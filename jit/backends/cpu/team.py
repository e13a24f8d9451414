"""The teams that the native driver shares kernels among.

Of numba's threading layers OpenMP is unsafe after a fork and workqueue with concurrent callers.
"""

import ctypes
import os
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

from tilefoundry._jit.backends.cpu import blas, driver
from tilefoundry._jit.backends.cpu.threads import thread_count

_WAKING_SECONDS = 5e-4  # a thread that takes longer has no core
_AVOIDED_STALLS = 100
_LIBC = ctypes.CDLL(None)
_LINE_BYTES = 8 * driver.LINE
_calloc = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)(("calloc", _LIBC))
# Python's own locks are portable semaphores, which need no interpreter.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_SERVE = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_int64)


def _words() -> Any:
    """A new team. Its memory is never freed, because helpers outlive the interpreter."""
    size = driver.SEATS + driver.LINE * thread_count()
    address = -(-_calloc(size + driver.LINE, 8) // _LINE_BYTES) * _LINE_BYTES
    words = (ctypes.c_size_t * size).from_address(address)
    for field, function in (
        (driver.ACQUIRE, _acquire),
        (driver.RELEASE, ctypes.pythonapi.PyThread_release_lock),
        (driver.CLOCK, _LIBC.clock_gettime),
        (driver.YIELD, _LIBC.sched_yield),
    ):
        words[field] = ctypes.cast(function, ctypes.c_void_p).value or 0
    for member, seat in enumerate(range(driver.SEATS, size, driver.LINE)):
        words[seat + driver.TEAM], words[seat + driver.MEMBER] = address, member
        words[seat + driver.LOCK] = lock = _new_lock()
        _acquire(lock, 0)
    return words


@cache
def own_team(serve: int) -> int:
    """Its address."""
    address = ctypes.addressof(_words())
    with suppress(RuntimeError):  # the others do the share of a helper that cannot start
        for member in range(1, thread_count()):
            helper = threading.Thread(None, _SERVE(serve), "tilefoundry", (address, member))
            helper.daemon = True
            helper.start()
    return address


class BorrowedTeam:
    """A visit ends only once every thread has come, so after a late one they are left alone."""

    def __init__(self, threads: blas.Threads, visit: int) -> None:
        self._words, self._available = _words(), threads.available
        self._words[driver.FORK], self._words[driver.VISIT] = threads.fork, visit
        self.address, self._avoided_until = ctypes.addressof(self._words), 0.0

    def members(self, wanted: int) -> int:
        """Zero if our own helpers would do better."""
        available = self._available()
        if 2 * available <= thread_count() or time.monotonic() < self._avoided_until:
            return 0
        return min(wanted, available)

    def note_visit(self) -> None:
        stalled = self._words[driver.STALLED] * 1e-9
        if stalled > _WAKING_SECONDS:
            self._avoided_until = time.monotonic() + min(_AVOIDED_STALLS * stalled, 1.0)


borrowed_team = cache(BorrowedTeam)
os.register_at_fork(after_in_child=own_team.cache_clear)
os.register_at_fork(after_in_child=borrowed_team.cache_clear)
