"""Driver calls through ctypes, on structures that are laid out once.

cuda.bindings converts every argument on every call, which costs a launch about a microsecond.
"""

import ctypes
from functools import cache
from typing import Any

from cuda.bindings import driver


@cache
def function(name: str) -> Any:
    """It takes ctypes objects and gives the status. None if the driver is too old for it."""
    return getattr(ctypes.CDLL("libcuda.so.1"), name, None)


def reply(name: str, *arguments: Any) -> tuple[Any]:
    """In the form that cuda.bindings gives."""
    return (driver.CUresult(function(name)(*arguments)),)
