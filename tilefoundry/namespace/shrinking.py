"""Slices whose length changes from trip to trip of a Python loop that is being rolled."""

from dataclasses import replace
from typing import Any

from tilefoundry._jit.dtypes import I64
from tilefoundry._jit.graph import build
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ZERO, Expr, as_expr
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.ragged import Extent, Extents, Length, Ragged
from tilefoundry.tracing.conditions import Condition
from tilefoundry.tracing.integers import Forms, is_affine

_WHOLE = slice(None)


class UnalignedError(Exception):
    """The operation has no form over the greatest size."""


def _form(value: Any) -> Expr:
    if type(value) is int:
        return as_expr(value)
    if type(value) is Array and not value.ndim and value.dtype.kind == "i":
        form = Forms(p.current_trace()).of(build.cast(p.read(value), I64))
        if is_affine(form):
            return form
    raise UnalignedError


def _position(value: Any, length: Expr) -> Expr:
    """As Python reads a bound, if it does so in one way on all trips."""
    form = _form(value)
    form = length + form if form.hi < 0 else form
    if form.lo < 0 or (length - form).lo < 0 > (form - length).lo:
        raise UnalignedError
    return form if (length - form).lo >= 0 else length


def _stretch(part: Any, length: Expr) -> tuple[Expr, Expr, int]:
    """The start, the length and the step."""
    if type(part) is not slice:
        if (length - 1 - (start := _position(part, length))).lo < 0:
            raise UnalignedError
        return start, as_expr(1), 1
    if part.start is part.stop is None and type(part.step) is int and part.step == -1:
        return length - 1, length, -1
    start = ZERO if part.start is None else _position(part.start, length)
    stop = length if part.stop is None else _position(part.stop, length)
    if part.step is not None or (stop - start).lo < 0:
        raise UnalignedError
    return start, stop - start, 1


def changes_length(part: Any) -> bool:
    if type(part) is not slice or Array not in (type(part.start), type(part.stop)):
        return False
    try:
        return (
            part.start is None
            or part.stop is None
            or bool((_form(part.stop) - _form(part.start)).terms)
        )
    except UnalignedError:
        return False


def indexed(full: Array, extents: Extents, parts: tuple[Any, ...]) -> tuple[Any, Extents]:
    """For a key of integers, slices, None and an ellipsis."""
    trace, used = p.current_trace(), sum(x is not None and x is not ... for x in parts)
    gaps = [place for place, part in enumerate(parts) if part is ...]
    if len(gaps) > 1 or used > full.ndim:
        raise UnalignedError
    gap = gaps[0] if gaps else len(parts)
    whole = (*parts[:gap], *[_WHOLE] * (full.ndim - used), *parts[gap + 1 :])
    shape, strides, offset = list(full.shape), list(full._geometry.strides), full._geometry.offset
    axes, key, kept = iter(range(full.ndim)), list[Any](), list[Extent | None]()
    for part in whole:
        extent = None if part is None else extents[axis := next(axes)]
        is_whole = type(part) is slice and part.start is part.stop is part.step is None
        if not is_whole and (extent or changes_length(part)):
            if (extent and type(extent) is not Length) or not trace.retreats.rolling:
                raise UnalignedError
            start, length, step = _stretch(
                part, extent.checked() if type(extent) is Length else as_expr(shape[axis])
            )
            offset += start * strides[axis]
            shape[axis], strides[axis] = length.hi, strides[axis] * step * (length.hi > 1)
            assert trace.scope
            extent = (
                Length(length, trace.scope, trace.retreats.rolling[-1]) if length.terms else None
            )
            part = _WHOLE if type(part) is slice else 0
        key.append(part)
        kept += [extent] if part is None or type(part) is slice else []
    moved = replace(full._geometry, shape=tuple(shape), strides=tuple(strides), offset=offset)
    return p.with_geometry(full, moved)[(*key, *[...] * len(gaps))], tuple(kept)


def assign(ours: Ragged, value: Array) -> None:
    """Past a slice's end lie other elements, so there nothing is stored."""
    trace, at = p.current_trace(), ix.identity(ours.full.shape)
    pairs = zip(ours.extents, at, strict=True)
    guard = tuple(x.checked() - 1 - position for x, position in pairs if type(x) is Length)
    with trace.inside(trace.scope, *[Condition(guard)] * bool(guard)):
        p.write(ours.full, value)
