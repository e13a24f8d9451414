"""NumPy's functions over traced arrays. Importing a module registers its functions."""

from tilefoundry.namespace import (
    creation,
    einsum,
    elementwise,
    indexing,
    joining,
    products,
    reductions,
    views,
)

__all__ = [
    "creation",
    "einsum",
    "elementwise",
    "indexing",
    "joining",
    "products",
    "reductions",
    "views",
]
