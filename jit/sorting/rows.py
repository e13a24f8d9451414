"""What a GPU's sorts do to whole rows."""

from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import LOADED, Kind, Node, Store
from tilefoundry._jit.layouts import index as ix


def padded(rows: Node, length: int) -> Node:
    """Made longer with the last value of all, which a stable sort leaves at the end."""
    if length == rows.shape[1]:
        return rows
    shape = (rows.shape[0], length)
    last: Any = np.nan if dtypes.kind(rows.dtype) == "f" else dtypes.extremes(rows.dtype)[1]
    inside = build.holds(rows.shape[1] - 1 - ix.identity(shape)[1], shape)
    return build.where(inside, build.view(rows, shape, ix.identity(shape)), last)


def moved(values: Node, ranks: Node) -> Node:
    """Each item along the first axis of `ranks` is a permutation of that stretch of `values`."""
    width = ranks.size // ranks.shape[0]
    store = Store(ix.identity(ranks.shape)[0] * width + ix.counter(LOADED, width).expr)
    memory = Node(Kind.EMPTY, (), (values.size,), values.dtype)
    # With a copy for each use, ranks that are used twice are stored before they are widened.
    stored = build.reshape(values, ranks.shape), store, build.cast(build.copy(ranks), dtypes.I64)
    return build.reshape(build.update(memory, *stored), values.shape)
