"""The threads of NumPy's OpenBLAS.

After a product they spin for tens of milliseconds and never yield, so our own helpers would find
no free core. The kernels of a plan with a large product run on those threads instead. So they do
if the product is a kernel of ours, as the code around the call tends to have such products too.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module

THREADED_PRODUCT = 1 << 20  # multiply-adds; OpenBLAS may keep fewer on one thread
_OWN_THREADS = 1  # and not OpenMP's


@dataclass(eq=False)
class Threads:
    # The address of a C function (count, routine, argument, stride). It calls `routine` on `count`
    # threads, of which the caller is the first, each with its own argument, and waits for them.
    fork: int
    available: Callable[[], int]


@cache
def threads() -> Threads | None:
    """None for another BLAS."""
    try:
        library = ctypes.PyDLL(import_module("numpy._core._multiarray_umath").__file__)
    except (ImportError, OSError):
        return None
    for name in ("scipy_openblas_{}64_", "scipy_openblas_{}", "openblas_{}64_", "openblas_{}"):
        wanted = "gotoblas_pthread", name.format("get_parallel"), name.format("get_num_threads")
        if all(hasattr(library, symbol) for symbol in wanted):
            fork, kind, available = (library[symbol] for symbol in wanted)
            if kind() == _OWN_THREADS:
                return Threads(ctypes.cast(fork, ctypes.c_void_p).value or 0, available)
    return None
