"""Elementwise functions that are short formulas over the ufuncs."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from tilefoundry._jit.dtypes import BOOL
from tilefoundry._jit.errors import BadTypeError, BadValueError
from tilefoundry.array import DISPATCH, Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.creation import full, zeros_like
from tilefoundry.namespace.derived import derived, numeric
from tilefoundry.namespace.elementwise import check_cast, loop_types, select
from tilefoundry.namespace.registry import outside


@derived(np.polyval, takes_complex=True)
def polyval(p: Any, x: Any) -> Any:
    x = numeric(x)
    y = zeros_like(x)
    for coefficient in numeric(p):
        y = y * x + coefficient
    return y


@derived(np.angle, takes_complex=True)
def angle(z: Any, deg: bool = False) -> Any:
    z = numeric(z)
    radians = np.arctan2(z.imag if np.iscomplexobj(z) else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


@derived(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * numeric(x)
    angle = select(angle, angle, np.finfo(angle.dtype).eps)
    return np.sin(angle) / angle


@derived(np.select, takes_complex=True)
def select_first(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise BadValueError("there must be as many cases as conditions, and at least one")
    conditions = list(map(numeric, condlist))
    if any(condition.dtype != BOOL for condition in conditions):
        raise BadTypeError("invalid entry in condlist: should be boolean ndarray")
    choices = [x if p.is_weak(x) else numeric(x) for x in (*choicelist, default)]
    dtype = p.result_type(*choices)
    *cases, default = map(p.as_array, choices)  # from here on, Python's numbers are not weak
    result = p.cast(default, dtype)
    for condition, case in zip(conditions[::-1], cases[::-1], strict=True):
        check_cast(case.dtype, dtype, "same_kind")
        result = select(condition, p.converted(case, dtype), result)
    return full(result.shape, result)


@derived(np.isposinf)
def isposinf(x: Any) -> Any:
    return numeric(x) == np.inf


@derived(np.isneginf)
def isneginf(x: Any) -> Any:
    return numeric(x) == -np.inf


@derived(np.modf)
def modf(x: Any, /) -> tuple[Any, Any]:
    x = numeric(x)
    x = p.converted(x, loop_types(np.modf, [x], None, "same_kind")[0])
    whole = np.trunc(x)
    return np.copysign(select(np.isinf(x), 0, x - whole), x), whole


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    """Not one operation, because it runs the user's functions."""
    is_listed = type(condlist) in (list, tuple)
    masks = list(condlist) if is_listed else [condlist] * (np.ndim(condlist) == 1)
    is_usual = all(
        type(a) is Array and a._trace and a.ndim and a.shape == x.shape for a in (x, *masks)
    )
    if not (is_usual and masks and len(funclist) - len(masks) in (0, 1)):
        return outside(np.piecewise, (x, condlist, funclist, *args), kwargs, "np.piecewise")
    masks = [mask.astype(bool) for mask in masks]
    if len(funclist) > len(masks):
        masks.append(~reduce(operator.or_, masks))
    result = zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif mask.any():  # NumPy does not call it on nothing
            result[mask] = piece(x[mask], *args, **kwargs)
    return result


DISPATCH[np.piecewise] = _piecewise
