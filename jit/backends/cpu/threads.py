"""How many threads a kernel may use."""

import os
from functools import cache

from tilefoundry._jit.errors import BadValueError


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
