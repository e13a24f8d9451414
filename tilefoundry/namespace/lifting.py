"""The operations that work on a ragged array at its greatest size."""

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import UnsupportedDtypeError
from tilefoundry._jit.errors import BadValueError
from tilefoundry.array import DISPATCH, Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace import scattering
from tilefoundry.namespace.counting import counts_where
from tilefoundry.namespace.derived import Unhandled
from tilefoundry.namespace.elementwise import select
from tilefoundry.namespace.fallback import LackingError
from tilefoundry.namespace.gathering import gathered, is_basic
from tilefoundry.namespace.masking import is_mask, masked, write_through
from tilefoundry.namespace.ragged import (
    Chosen,
    Extent,
    Extents,
    Length,
    Ragged,
    ragged,
    ragged_of,
    settled,
    view_of,
)
from tilefoundry.namespace.registry import operation
from tilefoundry.namespace.repeating import leaves
from tilefoundry.namespace.shrinking import UnalignedError, assign, indexed
from tilefoundry.tracing.scalars import pinned

# Few elements may be chosen, so work at the greatest size must stay near that of the choosing.
_MOST_GROWTH = 16
Rule = Callable[..., Any]
RULES: dict[Any, Rule] = {}


def _rule(*functions: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update({function: partial(rule, function) for function in functions})
        return rule

    return register


def _ragged(value: Any) -> Ragged:
    if (ours := ragged_of(value)) is None:
        raise UnalignedError
    return ours


def _full(value: Any) -> Any:
    return ours.full if (ours := ragged_of(value)) else value


def _axes(value: Any) -> list[tuple[Extent | None, int]]:
    if ours := ragged_of(value):
        return list(zip(ours.extents, ours.full.shape, strict=True))
    if type(value) in (list, tuple):
        raise UnalignedError
    return [(None, size) for size in getattr(value, "shape", ())]


def _broadcast(operands: Sequence[Any]) -> Extents:
    described = [_axes(operand)[::-1] for operand in operands]
    extents, sizes = list[Extent | None](), list[int]()
    for position in range(max(map(len, described))):
        axes = [axes[position] for axes in described if position < len(axes)]
        extent = next((extent for extent, _ in axes if extent), None)
        if extent and not all(extent.is_same(x) if x else size == 1 for x, size in axes):
            raise UnalignedError
        extents.append(extent)
        sizes.append(max(size for _, size in axes))
    largest = max(prod(size for _, size in axes) for axes in described)
    chosen = sum(type(extent) is Chosen for extent in extents)
    if chosen > 1 or (
        chosen and (prod(sizes) > _MOST_GROWTH * largest or Length in map(type, extents))
    ):
        raise UnalignedError
    return tuple(extents[::-1])


def _same(ours: Extents, theirs: Extents) -> bool:
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(x.is_same(y) if x else y is None for x, y in pairs)


def _mapped(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    (out,) = out if type(out := kwargs.pop("out", None)) is tuple else (out,)
    extents = _broadcast([*args, *kwargs.values(), out])
    fulls, named = map(_full, args), {name: _full(value) for name, value in kwargs.items()}
    if out is None:
        result = function(*fulls, **named)
        if type(result) is not Array or any(result is _full(x) for x in args):
            raise UnalignedError
        return ragged(result, extents)
    if not _same((ours := _ragged(out)).extents, extents):
        raise UnalignedError
    assign(ours, function(*fulls, **named, out=ours.full.copy()))
    return out


@_rule(
    *(np.astype, np.copy, np.nan_to_num, np.isclose, np.sinc, np.angle),
    *(np.zeros_like, np.ones_like, np.empty_like),
)
def _elementwise(function: Any, *args: Any, **kwargs: Any) -> Any:
    if "shape" in kwargs:
        raise UnalignedError
    return _mapped(DISPATCH[function], *args, **kwargs)


@_rule(np.where, np.clip, np.round, np.full_like)
def _with_operands(function: Any, *args: Any, **kwargs: Any) -> Any:
    operands = {np.where: 3, np.clip: 3}.get(function, 2)
    if any(x is not None for x in args[operands:]) or (function is np.where and len(args) < 3):
        raise UnalignedError  # the next is `out`
    return _elementwise(function, *args, **kwargs)


def _refuse_integer_power(exponent: Any) -> None:
    """An element that does not exist could be negative."""
    if ragged_of(exponent) and exponent.dtype.kind == "i":
        raise UnalignedError


@_rule(operator.pow)
def _power(function: Any, base: Any, exponent: Any) -> Any:
    _refuse_integer_power(exponent)
    return _mapped(DISPATCH[function], base, exponent)


@_rule("ufunc")
def _ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if ufunc is np.matmul and not options:
        return _product(ufunc, *inputs)
    if method == "at" and ufunc in scattering.AT and len(inputs) == 3:
        parts, wanted, value = _scattered(*inputs)
        return scattering.accumulate_at(ufunc, inputs[0], tuple(parts), value, wanted)
    if method != "__call__" or ufunc.signature or ufunc.nout > 1:
        raise UnalignedError
    _refuse_integer_power(inputs[-1] if ufunc is np.power else None)
    return _mapped(partial(DISPATCH["ufunc"], ufunc, method), *inputs, **options)


def _reducing(a: Any, axis: Any, keepdims: Any) -> tuple[Ragged, Any, Extents]:
    """What exists along the reduced axes, and the extents that remain."""
    ours, axis = _ragged(a), pinned(axis)
    axes = range(ours.full.ndim) if axis is None else normalize_axis_tuple(axis, ours.full.ndim)
    extents = [
        None if i in axes else x for i, x in enumerate(ours.extents) if keepdims or i not in axes
    ]
    return ours, ours.exists(axes), tuple(extents)


@_rule(np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.nansum, np.nanmean, np.nanstd)
def _reduction(
    function: Any, a: Any, axis: Any = None, *, keepdims: Any = False, **options: Any
) -> Any:
    ours, exists, extents = _reducing(a, axis, keepdims)
    if options.keys() - {"dtype", "ddof"}:
        raise UnalignedError
    options |= {} if exists is True else {"where": exists}
    return ragged(DISPATCH[function](ours.full, axis, keepdims=keepdims, **options), extents)


def _filled(ours: Ragged, exists: Any, neutral: Any) -> Any:
    return ours.full if exists is True else select(exists, ours.full, ours.full.dtype.type(neutral))


@_rule(np.max, np.amax, np.min, np.amin, np.argmax, np.argmin)
def _extreme(function: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    ours, exists, extents = _reducing(a, axis, keepdims)
    if exists is not True:
        counts = "arg" in function.__name__
        if ours.full.dtype.kind == "c" or (
            counts and ((ours.full.ndim > 1 and axis is None) or Chosen in map(type, ours.extents))
        ):
            raise UnalignedError
        cause = f"zero-size array to reduction operation {function.__name__}, which has no identity"
        if not all(x.length.lo if type(x) is Length else not x for x in ours.extents):
            p.refuse_if(p.read(~exists.any()), BadValueError, cause)
    neutral = dtypes.extremes(ours.full.dtype)["min" in function.__name__]
    return ragged(
        DISPATCH[function](_filled(ours, exists, neutral), axis, keepdims=keepdims), extents
    )


@_rule(np.count_nonzero)
def _count(function: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    ours, exists, extents = _reducing(a, axis, keepdims)
    return ragged(DISPATCH[function](_filled(ours, exists, 0), axis, keepdims=keepdims), extents)


@_rule(np.linalg.norm)
def _norm(function: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    ours, exists, extents = _reducing(x, axis, keepdims)
    if ord is not None:
        raise UnalignedError
    return ragged(DISPATCH[function](_filled(ours, exists, 0), None, axis, keepdims), extents)


@_rule(np.cumsum, np.cumprod)
def _scan(function: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if axis is None and _ragged(a).full.ndim > 1:
        raise UnalignedError
    ours, exists, _ = _reducing(a, axis, False)
    full = _filled(ours, exists, function is np.cumprod)
    return ragged(DISPATCH[function](full, axis, dtype), ours.extents)


@_rule(np.dot, np.matmul)
def _product(function: Any, a: Any, b: Any) -> Any:
    left, right = _axes(a), _axes(b)
    if not (0 < len(left) <= 2 and 0 < len(right) <= 2):
        raise UnalignedError
    summed, extents = left[-1][0], tuple(extent for extent, _ in left[:-1] + right[1:])
    is_chosen = any(type(extent) is Chosen for extent, _ in left + right)
    if not _same((summed,), (right[0][0],)) or (is_chosen and len(left) + len(right) == 4):
        raise UnalignedError
    if summed:
        ours, theirs = _ragged(a), _ragged(b)
        a, b = (
            _filled(ours, ours.exists([len(left) - 1]), 0),
            _filled(theirs, theirs.exists([0]), 0),
        )
    return ragged(DISPATCH[function](_full(a), _full(b)), extents)


@_rule(np.bincount)
def _bincount(function: Any, x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    ours = _ragged(x)
    if x.ndim != 1 or (weights is not None and not _same(_ragged(weights).extents, ours.extents)):
        raise UnalignedError
    return counts_where(ours.full, _full(weights), minlength, ours.exists())


@_rule(np.outer)
def _outer(function: Any, a: Any, b: Any) -> Any:
    if a.ndim != 1 or b.ndim != 1:
        raise UnalignedError
    return a[:, None] * b


@_rule(np.transpose)
def _transposed(function: Any, a: Any, axes: None = None) -> Any:
    if axes is not None:
        raise UnalignedError
    return view_of(a, _ragged(a).full.T, _ragged(a).extents[::-1], function)


@_rule(np.flip)
def _flipped(function: Any, m: Any) -> Any:
    return m[(slice(None, None, -1),) * m.ndim]


@_rule(np.real, np.imag)
def _part(function: Any, val: Any) -> Any:
    if val.dtype.kind != "c":
        raise UnalignedError
    return view_of(val, function(_ragged(val).full), _ragged(val).extents, function)


def _parts(key: Any) -> tuple[Any, ...]:
    return tuple(pinned(key if type(key) is tuple else (key,)))


def _is_plain(part: Any) -> bool:
    return is_basic(part) or type(part) is int or (type(part) is Array and not part.ndim)


def _ragged_key(array: Any, key: Any) -> tuple[list[Any], Extents, Any]:
    """Indices that do not exist become 0. Also gives the result's extents, and what exists."""
    parts = _parts(key)
    places = [place for place, part in enumerate(parts) if not is_basic(part)]
    is_adjacent = places[-1] - places[0] < len(places)
    if (
        ragged_of(array)
        or any(x is None or x is ... or is_mask(x) for x in parts)
        or not is_adjacent
    ):
        raise UnalignedError
    common, after = _broadcast([parts[place] for place in places]), array.ndim - places[-1] - 1
    indices, exists = list(parts), None
    for place in places:
        if ours := ragged_of(parts[place]):
            indices[place], exists = _filled(ours, mask := ours.exists(), 0), mask
    counts = {sum(map(bool, x.extents)) for x in map(ragged_of, parts) if x}
    if exists is None or counts != {1} or sum(map(bool, common)) > 1:
        raise UnalignedError
    each = array.size // max(1, prod(array.shape[places[0] : places[-1] + 1]))
    if each * exists.size > _MOST_GROWTH * max(exists.size, array.size):
        raise UnalignedError
    return indices, (*[None] * places[0], *common, *[None] * after), exists[(..., *[None] * after)]


def _scattered(array: Any, key: Any, value: Any) -> tuple[list[Any], Any, Any]:
    if not any(map(ragged_of, _parts(key))):
        raise UnalignedError
    parts, extents, exists = _ragged_key(array, key)
    axes = _axes(value)[::-1]
    for (theirs, size), ours in zip(axes, extents[::-1], strict=False):
        if not (theirs.is_same(ours) if theirs else size == 1 or not ours):
            raise UnalignedError
    if len(axes) > len(extents):
        raise UnalignedError
    return parts, exists, _full(value)


@_rule(operator.getitem)
def _getitem(function: Any, array: Any, key: Any) -> Any:
    parts = _parts(key)
    if (ours := ragged_of(array)) is None:
        if not any(map(ragged_of, parts)):
            raise UnalignedError
        indices, extents, _ = _ragged_key(array, key)
        return ragged(gathered(array, indices), extents)
    if all(map(_is_plain, parts)):
        return view_of(array, *indexed(ours.full, ours.extents, parts), lambda whole: whole[key])
    (extent, *rest), mask = ours.extents, _ragged(key)
    if not (is_mask(key) and type(extent) is Chosen and _same(mask.extents, (extent,))):
        raise UnalignedError
    return ragged(ours.full.copy(), (Chosen(extent.mask() & mask.full), *rest))


@_rule(np.take)
def _take(function: Any, a: Any, indices: Any, axis: Any = None) -> Any:
    array = p.as_array(a if axis is not None else np.ravel(a))
    axis = normalize_axis_index(operator.index(axis or 0), array.ndim)
    return _getitem(function, array, (*[slice(None)] * axis, indices))


def fill(destination: Any, value: Any) -> None:
    if not _same((ours := _ragged(destination)).extents, _broadcast([destination, value])):
        raise UnalignedError
    assign(ours, p.converted(_full(value), ours.full.dtype))


@_rule(operator.setitem)
def _setitem(function: Any, array: Any, key: Any, value: Any) -> None:
    parts = _parts(key)
    if all(map(_is_plain, parts)):
        view = array[parts if any(x is ... for x in parts) else (*parts, ...)]
        if ragged_of(view) or ragged_of(value):
            return fill(view, value)
        return p.write(view, p.converted(value, view.dtype))
    if ours := ragged_of(array):
        if not is_mask(key) or not _same(_ragged(key).extents, ours.extents) or _axes(value):
            raise UnalignedError
        return fill(array, np.where(key, p.converted(value, array.dtype), array))
    if any(map(is_mask, parts)):
        return write_through(masked(array, parts), value)
    indices, exists, values = _scattered(array, key, value)
    scattering.scatter(array, indices, p.converted(values, array.dtype), None, exists)


@operation
def _attempt(rule: Rule, args: Any, kwargs: Any) -> Any:
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        return NotImplemented
    try:
        return rule(*args, **kwargs)
    except (UnalignedError, Unhandled, LackingError, UnsupportedDtypeError):
        return NotImplemented


def lifted(function: Any, args: Any, kwargs: Any) -> Any:
    """NotImplemented if the function is to be called as usual. Its operands are then settled."""
    found = [leaf for leaf in leaves((*args, *kwargs.values())) if ragged_of(leaf)]
    result = (
        _attempt(RULES[function], args, kwargs) if found and function in RULES else NotImplemented
    )
    if result is not NotImplemented:
        return result
    for array in found:
        settled(array)
    return NotImplemented


DISPATCH["lifted"] = lifted
