"""Real nodes with NumPy's operators and ufuncs, in which the complex ops are written."""

from typing import Any, NamedTuple, overload

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Kind, Node


class Real(NDArrayOperatorsMixin):
    """A Python number beside it takes its dtype and shape."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> "Real":
        return apply(ufunc.__name__, *operands)

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth at compile time; use where")

    def like(self, number: Any) -> "Real":
        return Real(build.constant(number, self.node.dtype, self.node.shape))

    @property
    def limits(self) -> Any:
        return np.finfo(self.node.dtype)

    @property
    def constant(self) -> float | None:
        """Its one value, if that is compiled in."""
        node = self.node
        while node.kind in (Kind.VIEW, Kind.COPY):
            node = node.inputs[0]
        return float(node.value) if node.kind is Kind.CONSTANT else None


class Pair(NamedTuple):
    real: Any
    imag: Any


def apply(op: str, *operands: Any) -> Real:
    model = [x for x in operands if isinstance(x, Real)][-1]
    nodes = ((x if isinstance(x, Real) else model.like(x)).node for x in operands)
    return Real(build.apply(op, *nodes))


@overload
def where(condition: Any, chosen: Pair, otherwise: Pair) -> Pair: ...
@overload
def where(condition: Any, chosen: Real | float, otherwise: Real | float) -> Any: ...
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Of two pairs, or of two values of which at least one is a node."""
    if isinstance(chosen, Pair):
        return Pair(*(where(condition, *both) for both in zip(chosen, otherwise, strict=True)))
    return apply("where", condition, chosen, otherwise)
