"""`tf.fft`: NumPy's functions, which include the Array API's, for arrays of any library."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tilefoundry import api
from tilefoundry.namespace.registry import call


def _frequencies(theirs: Any) -> Callable[..., Any]:
    def function(n: int, /, d: float = 1.0, *, dtype: Any = None) -> Any:
        values = call(theirs, n, d)
        return values if dtype is None else call(np.astype, values, dtype)

    function.__name__, function.__doc__ = theirs.__name__, f"`np.fft.{theirs.__name__}`."
    return api.with_device(api.public(function))


_functions = api.extension(np.fft)
_functions |= {name: _frequencies(getattr(np.fft, name)) for name in ("fftfreq", "rfftfreq")}
globals().update(api.published(_functions, __name__))
__all__ = list(_functions)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
