"""Importing this lets `einops.rearrange` and its kin take a `tf.Array`.

einops finds a back end among the subclasses of its base class, so it has to be loaded first.
"""

from typing import Any

from einops._backends import NumpyBackend

from tilefoundry.array import Array


class Backend(NumpyBackend):  # type: ignore[misc]
    """NumPy's functions hand a `tf.Array` back to us."""

    framework_name = "tilefoundry"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return type(tensor) is Array
