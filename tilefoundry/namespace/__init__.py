"""NumPy's functions over traced arrays. Importing a module registers its functions."""

from tilefoundry.namespace import (
    creation,
    elementwise,
    indexing,
    joining,
    products,
    reductions,
    views,
)

__all__ = ["creation", "elementwise", "indexing", "joining", "products", "reductions", "views"]
