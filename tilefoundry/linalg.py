"""`tf.linalg`: NumPy's functions, which include the Array API's, for arrays of any library."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tilefoundry import api

LinAlgError = np.linalg.LinAlgError
globals().update(_functions := api.published(api.extension(np.linalg), __name__))
__all__ = ["LinAlgError"]
__all__ += _functions

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
