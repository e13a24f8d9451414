"""The team of helper threads, which live in the native driver.

Of numba's threading layers OpenMP is unsafe after a fork and workqueue with concurrent callers.
"""

import ctypes
import os
import threading
from contextlib import suppress
from functools import cache

from tilefoundry._jit.backends.cpu import driver
from tilefoundry._jit.backends.cpu.threads import thread_count

_LIBC = ctypes.CDLL(None)
_LINE_BYTES = 8 * driver.LINE
_calloc = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)(("calloc", _LIBC))
# Python's own locks are portable semaphores, which need no interpreter.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_SERVE = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_int64)


@cache
def team(serve: int) -> int:
    """Its address. The memory is never freed, because the helpers outlive the interpreter."""
    size = driver.SEATS + driver.LINE * thread_count()
    address: int = -(-_calloc(size + driver.LINE, 8) // _LINE_BYTES) * _LINE_BYTES
    words = (ctypes.c_size_t * size).from_address(address)
    for field, function in (
        (driver.ACQUIRE, _acquire),
        (driver.RELEASE, ctypes.pythonapi.PyThread_release_lock),
        (driver.YIELD, _LIBC.sched_yield),
    ):
        words[field] = ctypes.cast(function, ctypes.c_void_p).value or 0
    for seat in range(driver.SEATS, size, driver.LINE):
        words[seat + driver.LOCK] = lock = _new_lock()
        _acquire(lock, 0)
    with suppress(RuntimeError):  # the others do the share of a helper that cannot start
        for member in range(1, thread_count()):
            threading.Thread(
                None, _SERVE(serve), "tilefoundry", (address, member), daemon=True
            ).start()
    return address


os.register_at_fork(after_in_child=team.cache_clear)
