"""NumPy's functions over traced arrays. Importing a module registers its functions."""

from tilefoundry.namespace import (
    calculus,
    creation,
    einsum,
    elementwise,
    formulas,
    grids,
    indexing,
    joining,
    linalg,
    nans,
    padding,
    products,
    reductions,
    special,
    statistics,
    views,
)

__all__ = [
    "calculus",
    "creation",
    "einsum",
    "elementwise",
    "formulas",
    "grids",
    "indexing",
    "joining",
    "linalg",
    "nans",
    "padding",
    "products",
    "reductions",
    "special",
    "statistics",
    "views",
]
