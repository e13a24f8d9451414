"""Helper threads for large kernels.

Of numba's threading layers OpenMP is unsafe after a fork and workqueue with concurrent callers.
`concurrent.futures` refuses work once the main thread has ended.
"""

import os
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue

from tilefoundry._jit.errors import BadValueError

Job = tuple[Callable[[], None], threading.Lock]


@cache
def thread_count() -> int:
    wanted = os.environ.get("TILEFOUNDRY_NUM_THREADS")
    if not wanted:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not wanted.isdecimal() or int(wanted) < 1:
        raise BadValueError(f"TILEFOUNDRY_NUM_THREADS must be a positive integer, not {wanted!r}")
    return int(wanted)


@cache
def _jobs() -> SimpleQueue[Job]:
    jobs: SimpleQueue[Job] = SimpleQueue()
    for _ in range(thread_count() - 1):
        threading.Thread(target=_serve, args=(jobs,), name="tilefoundry", daemon=True).start()
    return jobs


os.register_at_fork(after_in_child=_jobs.cache_clear)


def _serve(jobs: SimpleQueue[Job]) -> None:
    while True:
        work, busy = jobs.get()
        if busy.acquire(blocking=False):
            work()
            busy.release()


def share(work: Callable[[], None], helpers: int) -> None:
    """Runs `work` here, and on those of `helpers` threads that are free before it ends."""
    jobs, locks = _jobs(), [threading.Lock() for _ in range(helpers)]
    try:
        for lock in locks:
            jobs.put((work, lock))
        work()
    finally:
        _await(locks)


def _await(locks: list[threading.Lock]) -> None:
    """Helpers write to the caller's memory, so not even an interrupt may leave before them."""
    try:
        while locks:
            locks[-1].acquire()
            locks.pop()
    except BaseException:
        for lock in locks:
            lock.acquire(timeout=60)
        raise
