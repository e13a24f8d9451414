"""`x.at[key].set(values)` and its kin: JAX's spelling of an update that leaves `x` alone."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _may_repeat(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return any(isinstance(part, list | tuple) or getattr(part, "ndim", 0) for part in parts)


def _combining(ufunc: np.ufunc) -> Callable[["Updates", Any], Any]:
    def method(self: "Updates", values: Any) -> Any:
        if not _may_repeat(self._key):
            return self.set(ufunc(self.get(), values))
        result = self._array.copy()
        ufunc.at(result, self._key, values)
        return result

    return method


class Updates:
    def __init__(self, array: Any, key: Any = ...) -> None:
        self._array, self._key = array, key

    def __getitem__(self, key: Any) -> "Updates":
        return Updates(self._array, key)

    def get(self) -> Any:
        return self._array[self._key]

    def set(self, values: Any) -> Any:
        result = self._array[...].copy()  # a scalar becomes an array
        result[self._key] = values
        return result

    add, subtract, multiply, divide = map(_combining, (np.add, np.subtract, np.multiply, np.divide))
    power, min, max = map(_combining, (np.power, np.minimum, np.maximum))
