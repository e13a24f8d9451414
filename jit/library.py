"""The nodes that the CPU leaves to NumPy's own routines."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tilefoundry._jit.dtypes import NDArray
from tilefoundry._jit.graph.node import Kind, Node
from tilefoundry._jit.graph.sorts import sort_rows


class Routine(NamedTuple):
    name: str
    bind: Callable[[Node], Callable[..., object]]  # gives a function of the inputs and the result


def _multiply(a: NDArray, b: NDArray, out: NDArray) -> None:
    with np.errstate(all="ignore"):
        np.matmul(a, b, out=out)


ROUTINES = {
    Kind.DOT: Routine("BLAS product", lambda node: _multiply),
    Kind.SORT: Routine("NumPy sort", lambda node: partial(sort_rows, node.detail)),
}
