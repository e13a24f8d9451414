"""Arrays with margins around them."""

from itertools import cycle
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import BadTypeError, BadValueError
from tilefoundry._jit.graph import build
from tilefoundry._jit.layouts import index as ix
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.derived import Unhandled, derived, numeric
from tilefoundry.tracing.scalars import pinned

_MOST_REPEATS = 8  # of the array in one margin; each is a store of its own


def _with_constant(a: Array, shape: tuple[int, ...], before: list[int], value: Any) -> Any:
    """A node with no stores, which fuses into whatever reads it."""
    at = tuple(i - n for i, n in zip(ix.identity(shape), before, strict=True))
    padded = build.broadcast(p.read(p.converted(value, a.dtype)), shape)
    if not a.size:
        return padded
    inside = (*at, *(n - 1 - i for n, i in zip(a.shape, at, strict=True)))
    exists = build.all_of(build.holds(c, shape) for c in ix.unproven(inside) or [ix.ZERO])
    return build.where(exists, build.view(p.read(a), shape, at), padded)


def _constants(values: Any, a: Array) -> Any:
    """A pair for each axis."""
    if type(values) is not Array and not p.holds_traced(values):
        return np.broadcast_to(pinned(values), (a.ndim, 2)).tolist()
    values = numeric(values)
    if dtypes.kind(a.dtype) != "f" and not np.can_cast(values.dtype, a.dtype):
        raise Unhandled("with constants that may not fit")  # NumPy checks their values
    return np.broadcast_to(values, (a.ndim, 2))


def _continue(margin: Any, core: Any, mode: str) -> None:
    """Fills `margin` with what follows `core` along axis 0."""
    if mode == "edge" or len(core) == 1:
        margin[...] = core[-1:]
        return
    runs = cycle(
        {"wrap": [core], "symmetric": [core[::-1], core], "reflect": [core[-2::-1], core[1:]]}[mode]
    )
    while len(margin):
        run = next(runs)[: len(margin)]
        margin[: len(run)] = run
        margin = margin[len(run) :]


@derived(np.pad, only_moves=True)
def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    a, widths = numeric(array), np.asarray(pinned(pad_width))
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise Unhandled(f"with mode={mode!r}")
    values = options.pop("constant_values", 0) if mode == "constant" else 0
    if options:
        raise Unhandled(f"with {min(options)}=")
    if not a.ndim or (mode != "constant" and not a.size):
        raise Unhandled("of a scalar or an empty array")
    if widths.dtype.kind != "i":
        raise BadTypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise BadValueError("index can't contain negative values")
    before, after = np.broadcast_to(widths, (a.ndim, 2)).T.tolist()
    order = tuple(range(a.ndim))[:: -1 if a._geometry.ghost().flags.fnc else 1]
    shape = tuple(map(sum, zip(before, a.shape, after, strict=True)))
    if mode == "constant" and not p.holds_traced(values) and not np.ndim(values):
        return p.fresh(build.transpose(_with_constant(a, shape, before, values), order), order)
    if mode not in ("constant", "edge") and any(
        n > 1 and max(ends) > _MOST_REPEATS * n
        for n, *ends in zip(a.shape, before, after, strict=True)
    ):
        raise Unhandled(f"by more than {_MOST_REPEATS} times the array")
    pairs, result = _constants(values, a), p.empty(shape, a.dtype, order)
    middle = [slice(start, start + n) for start, n in zip(before, a.shape, strict=True)]
    result[tuple(middle)] = a
    for axis, inner in enumerate(middle):  # later axes fill the corners
        lines: Any = np.moveaxis(result[(..., *middle[axis + 1 :])], axis, 0)
        low, core, high = lines[: inner.start], lines[inner], lines[inner.stop :]
        if mode == "constant":
            low[...], high[...] = pairs[axis]
        else:
            _continue(low[::-1], core[::-1], mode)
            _continue(high, core, mode)
    return result
