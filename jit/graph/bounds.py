"""The least and the greatest value that a right back end may give for each element.

Only sums, products and math functions may differ from NumPy. Their slack goes through the rest of
the graph as intervals. Rounding is monotonic, so the ends are computed like the values themselves.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import F64, DType, NDArray
from tilefoundry._jit.graph.node import VERSIONS, Graph, Kind, Node, memory_of
from tilefoundry._jit.graph.reference import Evaluation, put, value_of
from tilefoundry._jit.graph.sorts import outcomes
from tilefoundry._jit.ops.reducers import REDUCERS
from tilefoundry._jit.ops.table import OPS

MATH_ULPS = 4
# A sum's error in any blocked order, in epsilons of the sum of its terms' magnitudes.
_SUM_EPSILONS = 8
_RUN = 32  # terms that a float64 product adds up in one go
_COMBINING = (Kind.REDUCE, Kind.SCAN)
_MOVES = (Kind.VIEW, Kind.COPY, Kind.RESHARD)
# NumPy's choice between zeros of opposite sign depends on its version and on the CPU.
_EITHER_ZERO = ("maximum", "minimum", "fmax", "fmin", "nextafter")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift")


class Interval(NamedTuple):
    """From -inf to inf, it admits NaN too. A value that is surely NaN has NaN at both ends."""

    low: NDArray
    high: NDArray

    @property
    def is_unbounded(self) -> NDArray:
        return np.asarray((self.low == -np.inf) & (self.high == np.inf))

    def opened(self, where: Any) -> "Interval":
        if not np.any(where):
            return self
        ends = np.array(dtypes.extremes(self.low.dtype), self.low.dtype)
        return Interval(*(np.where(where, end, own) for end, own in zip(ends, self, strict=True)))


class Bounded(Evaluation):
    def __init__(self, graph: Graph, arguments: Sequence[Any], fill: int = 0) -> None:
        self._intervals: dict[Node, Interval] = {}
        super().__init__(graph, arguments, fill)

    def interval(self, node: Node) -> Interval | None:
        """None if every back end must give the same bits."""
        return self._intervals.get(memory_of(node))

    def _forget(self, node: Node) -> None:
        super()._forget(node)
        if node not in self.memories:
            self._intervals.pop(node, None)

    def _operand(self, node: Node) -> Interval:
        return self.interval(node) or Interval(self.values[node], self.values[node])

    def _node(self, node: Node) -> NDArray:
        is_loose = any(map(self.interval, node.inputs))
        if node.kind is Kind.UPDATE and (is_loose or (node.detail.combine and _is_float(node))):
            self._store_ends(node)
        value = super()._node(node)
        if node.kind in VERSIONS:
            return value
        self._intervals.pop(node, None)
        if node.size and (is_loose or self._is_inexact(node, value)) and node.kind is not Kind.LOOP:
            low, high = (np.broadcast_to(end, node.shape) for end in self._ends(node, value))
            self._intervals[node] = Interval(
                *(np.array(end, order="C") if node in self.memories else end for end in (low, high))
            )
        return value

    def _is_inexact(self, node: Node, value: NDArray) -> bool:
        if node.kind is Kind.SORT:
            return not node.detail.stable
        if not _is_float(node):
            return False
        if node.kind in _COMBINING:  # even a maximum may be either of two zeros
            return node.detail.reducer in ("sum", "prod") or not value.all()
        if node.kind is Kind.MAP and node.detail in _EITHER_ZERO:
            a, b = (self.values[source] for source in node.inputs)
            return bool(((a == b) & (np.signbit(a) != np.signbit(b))).any())
        return node.kind is Kind.DOT or (node.kind is Kind.MAP and _is_math(node))

    def _ends(self, node: Node, value: NDArray) -> Interval:
        operands = [self._operand(source) for source in node.inputs]
        if node.kind is Kind.MAP:
            return _mapped(node, value, operands)
        if node.kind is Kind.SORT:
            return _hull([value, *outcomes(node.detail, *operands[0])])
        if node.kind is Kind.DOT:
            return _multiplied(node, value, *operands)
        if node.kind in _COMBINING and node.detail.reducer not in ("max", "min"):
            rule = {"sum": _summed, "prod": _product}.get(node.detail.reducer, _position)
            return rule(node, value, *operands)
        ends = Interval(
            *(
                np.asarray(value_of(node, list(side), self.counters), node.dtype)
                for side in zip(*operands, strict=True)
            )
        )
        if node.kind is Kind.GATHER:
            return ends.opened(operands[1].low != operands[1].high)
        return ends

    def _store_ends(self, node: Node) -> None:
        base, value, *loaded = node.inputs
        ends = self.interval(base) or Interval(*(self.values[base].copy() for _ in range(2)))
        self._intervals[memory_of(base)] = ends
        address, wanted = self._destination(node, self.values[loaded[0]] if loaded else 0)
        for memory, stored, sign in zip(ends, self._operand(value), (-1, 1), strict=True):
            slack = _scattered_slack(node, memory, address, stored[wanted])
            put(node, memory, address, stored[wanted])
            if slack is not None:
                np.add(memory, sign * slack, memory, where=slack > 0, casting="unsafe")
        if loaded and (steering := self.interval(loaded[0])):  # it may store elsewhere, or not
            for side in steering:
                address, _ = self._destination(
                    node, np.where(steering.low != steering.high, side, -1)
                )
                for memory, end in zip(ends, dtypes.extremes(node.dtype), strict=True):
                    memory.reshape(-1)[address] = end


def _is_float(node: Node) -> bool:
    return dtypes.kind(node.dtype) == "f"


def _is_math(node: Node) -> bool:
    return _is_float(node) and node.detail in OPS and not OPS[node.detail].exact


def _hull(samples: Sequence[NDArray]) -> Interval:
    ends = Interval(*(np.asarray(reduce(pick, samples)) for pick in (np.minimum, np.maximum)))
    if (some_nan := ends.low != ends.low).any():
        return ends.opened(some_nan & reduce(np.logical_or, (x == x for x in samples)))
    return ends


def _samples(operand: Interval) -> list[NDArray]:
    """Its ends, and zero, which is where most functions turn or jump."""
    low, high = operand
    if low is high:
        return [low]
    spans_zero = (low < 0) & (high > 0)
    return [low, high, np.where(spans_zero, low.dtype.type(0), low)][: 2 + bool(spans_zero.any())]


def _stepped(values: NDArray, steps: int) -> NDArray:
    """Moved by `steps` floats, but not past zero or infinity."""
    integers = dtypes.integer_like(values.dtype, signed=True)
    size, most = (np.abs(np.asarray(x, values.dtype)).view(integers) for x in (values, np.inf))
    moved = np.clip(size + np.where(np.signbit(values), -steps, steps).astype(integers), 0, most)
    moved = np.copysign(np.asarray(moved).view(values.dtype), values)
    return np.where(values != values, values, moved)


def _mapped(node: Node, value: NDArray, operands: list[Interval]) -> Interval:
    op, first, last = node.detail, operands[0], operands[-1]
    if op == "where":
        return _hull([np.where(c, x, y) for c in first for x, y in zip(*operands[1:], strict=True)])

    def at(point: Sequence[NDArray]) -> NDArray:
        if op == "cast":
            return point[0].astype(node.dtype)
        if _is_math(node):  # NumPy's own error must not count against a back end
            point = [x.astype(F64) for x in point]
        return np.asarray(OPS[op].numpy(*point)).astype(node.dtype, copy=False)

    points = list(product(*map(_samples, operands)))
    samples = [at(point) for point in points]
    unsure: Any = reduce(np.logical_or, (x.is_unbounded for x in operands))
    if _is_math(node):
        ulps = MATH_ULPS + (node.dtype == F64)
        samples = [
            _stepped(end, steps) for end, steps in zip(_hull(samples), (-ulps, ulps), strict=True)
        ]
    if op in ("sin", "cos"):  # a peak between the ends
        bulge = np.minimum((first.high.astype(F64) - first.low) ** 2 / 8, 2)
        samples += _rounded(node, value, samples[0] - bulge, samples[1] + bulge)
    elif op in ("logaddexp", "logaddexp2"):  # NumPy's own formula cancels near zero
        term = np.minimum(np.abs(np.maximum(first.low, last.low)), 1).astype(F64)
        slack = MATH_ULPS * float(dtypes.finfo(node.dtype).eps) * term
        samples += _rounded(node, value, samples[0] - slack, samples[1] + slack)
    elif op == "tan":  # a pole
        unsure |= (at([first.low]) > at([first.high])) | (first.high - first.low > 1)
    elif op in ("divide", "reciprocal", "floor_divide"):
        unsure |= _may_be_zero(last)
    elif op in ("power", "float_power"):
        unsure |= _may_be_zero(first) & (last.low < 0)
    elif op in ("remainder", "fmod"):
        unsure |= np.not_equal(*_hull([np.floor_divide(*point) for point in points]))
    elif op in ("equal", "not_equal", *_BITWISE) and node.inputs[0].dtype != bool:
        is_wide = (first.low < first.high) | (last.low < last.high)
        meet = (first.low <= last.high) & (last.low <= first.high)
        unsure |= is_wide & (meet | (op in _BITWISE))
    return _hull([value, *samples]).opened(unsure)


def _may_be_zero(operand: Interval) -> Any:
    return (operand.low <= 0) & (operand.high >= 0) & (operand.low < operand.high)


def _wide(dtype: DType) -> Any:
    return np.longdouble if dtype == F64 else F64


def _magnitude(operand: Interval) -> NDArray:
    low, high = operand
    return np.abs(low) if low is high else np.maximum(np.abs(low), np.abs(high))


def _rounded(node: Node, value: NDArray, low: Any, high: Any) -> Interval:
    return _hull([value, *(np.asarray(end).astype(node.dtype) for end in (low, high))])


def _slack(node: Node, size: NDArray, terms: int, most: float) -> NDArray:
    """For a sum of terms whose magnitudes add up to `size`. Infinite terms leave no doubt."""
    info = dtypes.finfo(dtypes.widened(node.dtype))
    slack = min(terms / 2, most) * float(info.eps) * size + terms * float(info.smallest_subnormal)
    return np.where(np.isfinite(size) & (size > 0), slack, 0)


def _scattered_slack(update: Node, memory: NDArray, address: NDArray, terms: NDArray) -> Any:
    """Each step of a sum or a product rounds once, and they may come in any order."""
    if update.detail.combine not in ("sum", "prod") or not _is_float(update):
        return None
    size = np.abs(memory).astype(F64)
    put(update, size, address, np.abs(terms))
    steps = np.bincount(address.ravel(), minlength=memory.size).reshape(memory.shape)
    return np.where(np.isfinite(size), steps * float(dtypes.finfo(update.dtype).eps) * size, 0)


def _combined(node: Node, values: NDArray, dtype: Any) -> NDArray:
    ufunc = REDUCERS[node.detail.reducer].ufunc
    if node.kind is Kind.SCAN:
        return ufunc.accumulate(values, node.detail.axis, dtype)
    return np.asarray(ufunc.reduce(values, node.detail.axes, dtype, keepdims=True))


def _count_of_terms(node: Node) -> int:
    is_scan = node.kind is Kind.SCAN
    return int(node.shape[node.detail.axis] if is_scan else node.inputs[0].size // node.size)


def _summed(node: Node, value: NDArray, terms: Interval) -> Interval:
    def total(x: NDArray) -> NDArray:
        return _combined(node, x, _wide(node.dtype) if _is_float(node) else node.dtype)

    low = total(terms.low)
    high = low if terms.low is terms.high else total(terms.high)
    if not _is_float(node):
        return _rounded(node, value, low, high)
    info, source = dtypes.finfo(node.dtype), node.inputs[0]
    size = total(_magnitude(terms))
    most = np.inf if node.kind is Kind.SCAN else _SUM_EPSILONS  # a scan may be serial
    slack = _slack(node, size, _count_of_terms(node), most)
    while source.kind in _MOVES:
        source = source.inputs[0]
    # Small whole numbers add up exactly, unless they are products that an FMA leaves unrounded.
    may_fuse = source.kind is Kind.MAP and source.detail == "multiply"
    if terms.low is terms.high and not may_fuse and (np.rint(terms.low) == terms.low).all():
        slack = np.where(size <= 2 ** (info.nmant + 1), 0, slack)
    may_overflow = np.isfinite(size) & (size > info.max)
    return _rounded(node, value, low - slack, high + slack).opened(may_overflow)


def _product(node: Node, value: NDArray, factors: Interval) -> Interval:
    def total(x: NDArray) -> NDArray:
        return _combined(node, x, np.longdouble)

    if not _is_float(node):
        return Interval(value, value).opened(total(factors.low == factors.high) == 0)
    info, most = dtypes.finfo(node.dtype), _magnitude(factors)
    middle = total(factors.low / 2 + factors.high.astype(np.longdouble) / 2)
    # Each multiplication rounds once, in whatever order.
    growth = np.exp(_count_of_terms(node) * float(info.eps) / 2)
    slack = total(most) * (growth - 1) + (total(most) - np.abs(middle))
    slack = np.where(np.isfinite(slack), np.abs(slack), 0)
    ordinary = np.where(np.isfinite(most) & (most > 0), most, node.dtype.type(1))
    # Some order may leave the range on the way, even if the whole product is inside it.
    above = total(np.maximum(ordinary, 1)) > info.max
    below = total(np.minimum(ordinary, 1)) < info.smallest_normal
    slack = slack + below * total(np.maximum(ordinary, 1)).clip(max=info.max) * info.smallest_normal
    return _rounded(node, value, middle - slack, middle + slack).opened(above)


def _position(node: Node, value: NDArray, keys: Interval, positions: Interval) -> Interval:
    name, axes = node.detail
    if name == "argmax":
        may_win = keys.high >= keys.low.max(axes, keepdims=True)
    else:
        may_win = keys.low <= keys.high.min(axes, keepdims=True)
    # Of keys that are surely equal, the first wins.
    is_open = (may_win & (keys.low < keys.high)).any(axes, keepdims=True)
    rivals = np.where(may_win & is_open, positions.low, value)
    return _hull([value, rivals.min(axes, keepdims=True), rivals.max(axes, keepdims=True)])


def _multiplied(node: Node, value: NDArray, a: Interval, b: Interval) -> Interval:
    def middle_and_radius(x: Interval) -> tuple[NDArray, NDArray]:
        low, high = (end.astype(F64) for end in x)
        is_wide = low < high
        return np.where(is_wide, low / 2 + high / 2, low), np.where(is_wide, high / 2 - low / 2, 0)

    (left, left_radius), (right, right_radius) = map(middle_and_radius, (a, b))
    spread: Any = 0.0
    if left_radius.any():
        spread = left_radius @ (np.abs(right) + right_radius)
    if right_radius.any():
        spread = spread + np.abs(left) @ right_radius
    if not _is_float(node):
        return Interval(value, value).opened(spread != 0)
    size, depth = np.abs(left) @ np.abs(right), left.shape[-1]
    run = _RUN if node.dtype == F64 else depth
    middle = np.zeros(node.shape, _wide(node.dtype))
    for k in range(0, depth, run):
        middle += left[..., k : k + run] @ right[..., k : k + run, :]
    # A tiled product adds its terms one by one, and may always have twice the error of NumPy's.
    slack = spread + _slack(node, size, depth, 2 * _SUM_EPSILONS + depth**0.5)
    if not dtypes.is_half(node.dtype):
        slack = slack + 2 * np.nan_to_num(np.abs(value - middle), posinf=0)
    may_overflow = np.isfinite(size) & (size > dtypes.finfo(dtypes.widened(node.dtype)).max)
    return _rounded(node, value, middle - slack, middle + slack).opened(may_overflow)
