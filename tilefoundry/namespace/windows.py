"""Indices and slices whose starts are known only when the kernel runs."""

import operator
from dataclasses import replace
from math import gcd
from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import I64
from tilefoundry._jit.errors import (
    BadIndexError,
    BadTypeError,
    BadValueError,
    TileFoundryError,
    UnsupportedError,
)
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import LOADED, Kind, Node, loaded_variable, ordered
from tilefoundry._jit.layouts.index import Expr, counter
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.tracing.geometry import Geometry
from tilefoundry.tracing.integers import Forms, decided, folded, is_affine, is_ever

_MOST_ALIGNMENT = 64


def from_the_end(index: Node, extent: int) -> Node:
    """A negative index counts backwards."""
    wrapped = build.apply("add", index, build.constant(extent, I64, index.shape))
    return build.where(build.compared("less", index, 0), wrapped, index)


def clamped(index: Node, first: int, last: int) -> Node:
    low, high = (build.constant(end, I64, index.shape) for end in (first, last))
    return build.apply("minimum", build.apply("maximum", index, low), high)


def refuse_if_any(wrong: Node, error: type[TileFoundryError], cause: str) -> None:
    is_wrong = p.as_array(np.any(p.fresh(wrong)))
    if (known := p.current_trace().evaluate_constant(p.read(is_wrong))) is None:
        p.refuse_if(p.read(is_wrong), error, cause)
    elif known:
        raise error(cause)


def is_moving(part: Any) -> bool:
    """Outside a mesh and a loop a slice's length may depend on the data, which is then read."""
    if type(part) is slice:
        is_traced = Array in (type(part.start), type(part.stop))
        return is_traced and bool(p.current_trace().scope or p.current_trace().conditions)
    return type(part) is Array


def moved_window(array: Array, parts: tuple[Any, ...]) -> tuple[Array, tuple[Any, ...]]:
    """A view that starts where the moving parts do, and a constant key for it."""
    indexed = sum(part is not None and part is not ... for part in parts)
    if indexed > array.ndim:
        raise BadIndexError(
            f"too many indices for array: array is {array.ndim}-dimensional, "
            f"but {indexed} were indexed"
        )
    geometry, axis, fixed = array._geometry, 0, list[Any]()
    for part in parts:
        if is_moving(part) and type(part) is slice and not _keeps_length(part, array.shape[axis]):
            part = _in_this_trip(part)
        if is_moving(part):
            geometry = _narrowed(geometry, axis, part)
            part = slice(None) if type(part) is slice else 0
        fixed.append(part)
        axis += array.ndim - indexed if part is ... else part is not None
    return p.with_geometry(array, geometry), tuple(fixed)


def _bound(value: Any) -> Node:
    array = p.as_array(value if type(value) is Array else np.int64(operator.index(value)))
    if array.dtype.kind not in "iu" or array.shape:
        made_by = [node.detail for node in ordered([p.read(array)]) if node.kind is Kind.MAP]
        raise BadTypeError(
            f"a slice bound must be an integer scalar, not {array.dtype}{list(array.shape)}"
            + (f", as the op {made_by[-1]!r} gives" if made_by else ""),
            "Use + - * // %, min and max of integers.",
        )
    return folded(p.current_trace(), build.cast(p.read(array), I64))


def _keeps_length(part: slice, extent: int) -> bool:
    """False if NumPy is known to give some unit or trip another length."""
    if part.start is None or part.stop is None:
        return False
    trace, ends = p.current_trace(), (_bound(part.start), _bound(part.stop))
    start, stop = map(Forms(trace).of, ends)
    if (stop - start).terms:
        return False
    if min(start.lo, stop.lo) >= 0 and max(start.hi, stop.hi) <= extent:
        return True
    limits = ("less", -extent), ("greater", extent)
    clipped = [build.compared(op, end, limit) for end in ends for op, limit in limits]
    crosses = build.apply("not_equal", *(build.compared("less", end, 0) for end in ends))
    return not is_ever(trace, build.any_of([*clipped, crosses]))


def _in_this_trip(part: slice) -> slice:
    """With plain bounds, if all units agree on them."""
    ends = [part.start, part.stop]
    for side, end in enumerate(ends):
        if type(end) is Array:
            known = decided(p.current_trace(), _bound(end), "the length of a slice changes")
            if known is None:
                return part
            ends[side] = int(known)
    return slice(ends[0], ends[1], part.step)


def _narrowed(geometry: Geometry, axis: int, part: Any) -> Geometry:
    extent, stride, forms = geometry.shape[axis], geometry.strides[axis], Forms(p.current_trace())
    is_slice, step = type(part) is slice, 1
    if is_slice:
        step = 1 if part.step is None else operator.index(part.step)
        if step == 0:
            raise BadValueError("slice step cannot be zero")
        ends = (0, extent) if step > 0 else (extent - 1, -extent - 1)
        start, stop = (
            _bound(end if x is None else x)
            for x, end in zip((part.start, part.stop), ends, strict=True)
        )
        span = forms.of(stop) - forms.of(start)
        if span.terms:
            raise UnsupportedError(
                "the length of this slice does not simplify to a constant",
                "Write it as x[start : start + length], and clamp the start if need be.",
            )
        length = len(range(0, span.const, step))
    else:
        start, length = _bound(part), 1
    shape, strides = list(geometry.shape), list(geometry.strides)
    shape[axis], strides[axis] = length, stride * step * (length > 1)
    narrow = replace(geometry, shape=tuple(shape), strides=tuple(strides))
    if length == 0:
        return narrow

    form, reach = forms.of(start), (length - 1) * step
    first, last = max(0, -reach), extent - 1 - max(0, reach)  # the starts that fit
    if (
        is_affine(form)
        and max(first, -span.const if is_slice else 0) <= form.lo
        and form.hi <= last
    ):
        return narrow.shifted(form * stride)
    # As in NumPy, a negative start counts from the end, provided that the stop does too.
    wraps = build.compared("less", start, 0)
    position = from_the_end(start, extent)
    faults = [build.compared("less", position, first), build.compared("greater", position, last)]
    alignment = gcd(_MOST_ALIGNMENT, extent, first, form.const, *form.terms.values())
    if is_slice:
        faults.append(build.apply("not_equal", wraps, build.compared("less", stop, 0)))
    if not is_affine(form):  # a narrow dtype may have wrapped around, which the form ignores
        remainder = build.apply("remainder", start, build.constant(alignment, I64))
        faults.append(build.compared("not_equal", remainder, 0))
        if is_slice:
            faults.append(
                build.compared("not_equal", build.apply("subtract", stop, start), span.const)
            )
    what = f"a slice of length {length}" if is_slice else "an index"
    cause = f"{what} is out of bounds for axis {axis} with size {extent}"
    cause += ", and one that moves cannot be clipped" * is_slice
    if last < first:
        raise BadIndexError(cause)
    p.refuse_if(build.any_of(faults), BadIndexError, cause)
    if is_affine(form) and is_ever(p.current_trace(), wraps) is False:
        return narrow.shifted(form * stride)
    if is_affine(form) and not is_slice:
        return narrow.shifted(form % extent * stride)
    return _loading(narrow.shifted(first * stride), position, first, last, alignment, stride)


def _loading(
    geometry: Geometry, position: Node, first: int, last: int, alignment: int, stride: int
) -> Geometry:
    """Moves `geometry` by `position - first` strides. A position out of bounds is clamped."""
    most, weight, offset = (last - first) // alignment, alignment * stride, geometry.offset
    if most * weight == 0:
        return geometry

    def by(op: str, node: Node, number: int) -> Node:
        return build.apply(op, node, build.constant(number, I64))

    inside = by("subtract", clamped(position, first, last), first)
    steps = by("right_shift", inside, alignment.bit_length() - 1)
    if weight < 0:
        steps, weight = by("add", by("multiply", steps, -1), most), -weight
        offset -= most * weight
    if geometry.loaded and (earlier := loaded_variable([offset])):
        theirs, before = offset.terms[earlier], geometry.loaded.scalar()
        common, offset = gcd(theirs, weight), offset.substitute({earlier: 0})
        parts = by("multiply", steps, weight // common), by("multiply", before, theirs // common)
        steps, most, weight = (
            build.apply("add", *parts),
            (most * weight + earlier.hi * theirs) // common,
            common,
        )
    moved: Expr = offset + counter(LOADED, most + 1).expr * weight
    return replace(geometry, offset=moved, loaded=p.current_trace().fresh(steps))
