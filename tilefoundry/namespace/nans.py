"""Reductions that skip NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilefoundry._jit.errors import BadTypeError, BadValueError
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.derived import derived, numeric, without
from tilefoundry.namespace.elementwise import as_mask, computed, select
from tilefoundry.tracing.scalars import pinned


def _replaced(a: Any, value: float) -> Any:
    return select(np.isnan(a), a.dtype.type(value), a) if a.dtype.kind in "fc" else a


def _present(a: Any, dtype: Any, where: Any) -> Any:
    if a.dtype.kind not in "fc":
        return where
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise BadTypeError("If a is inexact, then dtype must be inexact")
    return ~np.isnan(a) if where is True else ~np.isnan(a) & as_mask(where, a.shape)


def _accumulating(theirs: Any, plain: Callable[..., Any], identity: int) -> None:
    @derived(theirs, takes_complex=True)
    def reduction(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return plain(_replaced(numeric(a), identity), axis, dtype, out, keepdims, initial, where)


def _extreme(theirs: Any, ufunc: np.ufunc, plain: Callable[..., Any], worst: float) -> None:
    @derived(theirs)
    def reduction(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        without(out=out)
        a = numeric(a)
        best = plain(_replaced(a, worst), axis, keepdims=keepdims)
        if a.dtype.kind != "f":
            return best
        return computed(select(np.isnan(a).all(axis, keepdims=keepdims), np.nan, best))

    @derived(ufunc.reduce)
    def reduce(array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
        return reduction(array, axis, keepdims=keepdims)


def _position(theirs: Any, plain: Callable[..., Any], worst: float) -> None:
    @derived(theirs)
    def reduction(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        without(out=out)
        a = numeric(a)
        found = plain(_replaced(a, worst), axis, keepdims=keepdims)
        if a.dtype.kind == "f" and a.size:
            is_lost = np.isnan(a).all(axis).any()
            p.refuse_if(p.read(is_lost), BadValueError, "All-NaN slice encountered")
        return found


@derived(np.nanmean, takes_complex=True)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    without(out=out)
    a = numeric(a)
    return np.mean(a, axis, dtype, keepdims=keepdims, where=_present(a, dtype, where))


def _spread(theirs: Any, plain: Callable[..., Any]) -> None:
    @derived(theirs, takes_complex=True)
    def reduction(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Any:
        without(out=out)
        a = numeric(a)
        present = _present(a, dtype, where)
        spread = plain(a, axis, dtype, None, ddof, keepdims, where=present)
        if a.dtype.kind not in "fc":
            return spread
        # With no degrees of freedom left, `np.var` may give infinity.
        return computed(select(present.sum(axis, keepdims=keepdims) > pinned(ddof), spread, np.nan))


_accumulating(np.nansum, np.sum, 0)
_accumulating(np.nanprod, np.prod, 1)
_extreme(np.nanmax, np.fmax, np.max, -np.inf)
_extreme(np.nanmin, np.fmin, np.min, np.inf)
_position(np.nanargmax, np.argmax, -np.inf)
_position(np.nanargmin, np.argmin, np.inf)
_spread(np.nanvar, np.var)
_spread(np.nanstd, np.std)
