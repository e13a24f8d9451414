"""The array libraries whose arrays can be arguments and results."""

import sys
from typing import Any

import numpy as np

from tilefoundry.interop.library import Library
from tilefoundry.interop.of_numpy import NUMPY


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
    return library
