"""Differences, integrals and convolutions of samples."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import BadTypeError, BadValueError
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.creation import counting, empty_like
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.namespace.elementwise import check_cast, select
from tilefoundry.tracing.scalars import pinned

_MOST_UNROLLED_TAPS = 32


def _weighted(weights: tuple[Any, Any, Any], a: Any, b: Any, c: Any) -> Any:
    return weights[0] * a + weights[1] * b + weights[2] * c


def _even_slopes(f: Any, dx: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """At the first sample, the inner ones and the last, along axis 0."""
    inner = (f[2:] - f[:-2]) / (2.0 * dx)
    if edge_order == 1:
        return (f[1] - f[0]) / dx, inner, (f[-1] - f[-2]) / dx
    first = _weighted((-1.5 / dx, 2.0 / dx, -0.5 / dx), *f[:3])
    return first, inner, _weighted((0.5 / dx, -2.0 / dx, 1.5 / dx), *f[-3:])


def _uneven_slopes(f: Any, dx: Any, edge_order: int) -> tuple[Any, Any, Any]:
    g, h = dx[:-1], dx[1:]
    weights = -h / (g * (g + h)), (h - g) / (g * h), g / (h * (g + h))
    inner = _weighted(weights, f[:-2], f[1:-1], f[2:])
    if edge_order == 1:
        return (f[1] - f[0]) / dx[0], inner, (f[-1] - f[-2]) / dx[-1]
    g, h = dx[:2]
    opening = -(2.0 * g + h) / (g * (g + h)), (g + h) / (g * h), -g / (h * (g + h))
    g, h = dx[-2:]
    closing = h / (g * (g + h)), -(h + g) / (g * h), (2.0 * h + g) / (h * (g + h))
    return _weighted(opening, *f[:3]), inner, _weighted(closing, *f[-3:])


def _slopes(f: Any, spacing: Any, edge_order: int) -> tuple[Any, ...]:
    if p.is_weak(spacing):
        return _even_slopes(f, spacing, edge_order)
    x = numeric(spacing)
    if not x.ndim:
        return _even_slopes(f, x, edge_order)
    if x.shape != f.shape[:1]:
        raise BadValueError("distances must be scalars, or 1d and as long as their dimension")
    dx = np.diff(p.converted(x, dtypes.F64) if x.dtype.kind in "iu" else x)
    even = _even_slopes(f, dx[0], edge_order)
    uneven = _uneven_slopes(f, dx.reshape(-1, *[1] * (f.ndim - 1)), edge_order)
    # The two round differently, and only the second reads the sample in the middle.
    is_even = (dx == dx[0]).all()
    return tuple(select(is_even, *pair) for pair in zip(even, uneven, strict=True))


@derived(np.gradient, takes_complex=True)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, edge_order = numeric(f), pinned(edge_order)
    if edge_order not in (1, 2):
        raise Unhandled(f"with edge_order={edge_order}")
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(pinned(axis), f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and (p.is_weak(spacings[0]) or not numeric(spacings[0]).ndim):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise BadTypeError("invalid number of arguments")
    f = p.converted(f, dtypes.F64) if f.dtype.kind in "iu" else f
    results: list[Any] = []
    for along, spacing in zip(axes, spacings, strict=True):
        if f.shape[along] <= edge_order:
            raise BadValueError(
                "Shape of array too small to calculate a numerical gradient, "
                "at least (edge_order + 1) elements are required."
            )
        results.append(empty_like(f))
        out: Any = np.moveaxis(results[-1], along, 0)
        out[0], out[1:-1], out[-1] = _slopes(np.moveaxis(f, along, 0), spacing, edge_order)
    return results[0] if len(results) == 1 else tuple(results)


@derived(np.trapezoid, takes_complex=True)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, axis = numeric(y), pinned(axis)
    if not -y.ndim <= axis < y.ndim:
        raise Unhandled("along an axis that the array lacks")
    along = normalize_axis_index(axis, y.ndim)
    if x is not None and (x := numeric(x)).ndim == 1:
        dx = np.diff(x)[(..., *[None] * (y.ndim - 1 - along))]
    elif x is not None:
        dx = np.diff(x, axis=axis)
    before = [slice(None)] * along
    heights = y[*before, 1:] + y[*before, :-1]
    return (p.operand(dx) * heights / 2.0).sum(axis)


@derived(np.ediff1d, takes_complex=True)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = numeric(ary).ravel()
    steps = flat[1:] - flat[:-1]
    pieces = [numeric(x).ravel() for x in (to_begin, steps, to_end) if x is not None]
    for piece in pieces:
        check_cast(piece.dtype, flat.dtype, "same_kind")
    return np.concatenate(pieces, dtype=flat.dtype) if len(pieces) > 1 else steps


def _slid(a: Any, taps: Any, mode: Any) -> Any:
    """The correlation of `a` with `taps`, which is no longer."""
    n, m = len(a), len(taps)
    margins = {"valid": (0, 0), "same": (m // 2, (m - 1) // 2), "full": (m - 1, m - 1)}
    if mode not in margins:
        raise Unhandled(f"with mode={mode!r}")
    dtype, (before, after) = p.result_type(a, taps), margins[mode]
    a, taps = (p.converted(p.converted(x, dtype), dtypes.widened(dtype)) for x in (a, taps))

    def sums(samples: Any, first: int | None = None) -> Any:
        """`first` is the position in `a` of the first sample, if some lie outside it."""
        terms = sliding_window_view(samples, m) * taps
        if first is not None:  # a zero from the padding would turn an infinite tap into NaN
            at = counting(len(terms))[:, None] + counting(m) + first
            terms = select((at >= 0) & (at < n), terms, a.dtype.type(0))
        elif m <= _MOST_UNROLLED_TAPS:
            products = (samples[k : k + len(terms)] * taps[k] for k in range(m))
            return sum(products, a.dtype.type(0))
        return terms.sum(1, a.dtype)

    pieces = [sums(a)]
    if before:
        pieces.insert(0, sums(np.pad(a[: m - 1], (before, 0)), -before))
    if after:
        pieces.append(sums(np.pad(a[n - m + 1 :], (0, after)), n - m + 1))
    return p.converted(np.concatenate(pieces) if before else pieces[0], dtype)


def _require_signals(*signals: Any) -> None:
    if any(x.ndim != 1 or not x.size for x in signals):
        raise BadValueError("both arrays must have one axis, and neither can be empty")


@derived(np.correlate, takes_complex=True)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = numeric(a), numeric(v).conj()
    _require_signals(a, v)
    return _slid(a, v, mode) if len(a) >= len(v) else _slid(v, a, mode)[::-1].copy()


@derived(np.convolve, takes_complex=True)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.atleast_1d(numeric(a), numeric(v))
    _require_signals(a, v)
    return _slid(a, v[::-1], mode) if len(a) >= len(v) else _slid(v, a[::-1], mode)
