"""The array libraries whose arrays can be arguments and results."""

import sys
from typing import Any

import numpy as np

from tilefoundry.interop.library import Library
from tilefoundry.interop.of_numpy import NUMPY
from tilefoundry.tracing.trust import is_jitted, package_of


def library_of(value: Any) -> Library | None:
    """Never imports a library: an array of one that is not loaded cannot exist."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return NUMPY
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        from tilefoundry.interop.of_torch import TORCH

        return TORCH
    if (cupy := sys.modules.get("cupy")) and issubclass(kind, cupy.ndarray):
        from tilefoundry.interop.of_cupy import CUPY

        return CUPY
    library: Library | None = getattr(kind, "_tilefoundry_library", None)
    if library is not None or kind.__module__ in ("builtins", "numpy"):
        return library
    if package_of(kind) in ("jax", "jaxlib"):
        from tilefoundry.interop.of_jax import JAX, is_array

        return JAX if is_array(kind) else None
    if _lends_memory(value) and not _has_jitted_methods(kind):
        from tilefoundry.interop.of_protocols import PROTOCOLS

        return PROTOCOLS
    return None


def _lends_memory(value: Any) -> bool:
    kind, interface = type(value), "__cuda_array_interface__"
    if issubclass(kind, type):
        return False
    if hasattr(kind, "__dlpack__") or hasattr(kind, interface):
        return True
    try:
        return interface in object.__getattribute__(value, "__dict__")
    except AttributeError:
        return False


def _has_jitted_methods(kind: type) -> bool:
    """Those need `self` as an object, even if it also offers its memory."""
    return any(is_jitted(member) for base in kind.__mro__ for member in vars(base).values())
