"""Reading and assigning through `array[key]`."""

import operator
from contextlib import suppress
from typing import Any

from tilefoundry._jit.dtypes import BOOL
from tilefoundry._jit.errors import BadIndexError
from tilefoundry.array import Array
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.derived import Unhandled
from tilefoundry.namespace.elementwise import select
from tilefoundry.namespace.gathering import gathered
from tilefoundry.namespace.lifting import fill
from tilefoundry.namespace.masking import is_mask, masked, read_through, write_through
from tilefoundry.namespace.ragged import ragged
from tilefoundry.namespace.registry import implements, outside, unsupported
from tilefoundry.namespace.scattering import scatter
from tilefoundry.namespace.shrinking import UnalignedError, changes_length, indexed
from tilefoundry.namespace.windows import is_moving, moved_window
from tilefoundry.tracing.scalars import pinned


def _is_advanced(part: Any) -> bool:
    is_mask = isinstance(part, bool) or getattr(part, "dtype", None) == BOOL
    return is_mask or isinstance(part, list | tuple | range) or getattr(part, "ndim", 0) > 0


def _parts(key: Any) -> tuple[Any, ...]:
    return tuple(pinned(key if isinstance(key, tuple) else (key,)))


def _basic_view(array: Array, parts: tuple[Any, ...]) -> Array:
    if any(type(part) is Array and part.dtype.kind not in "iu" for part in parts):
        raise BadIndexError("arrays used as indices must be of integer (or boolean) type")
    if any(map(is_moving, parts)):
        array, parts = moved_window(array, parts)
    parts = tuple(operator.index(part) if hasattr(part, "__index__") else part for part in parts)
    # The ellipsis makes NumPy give a view where it would have read an element.
    return p.view(
        array, lambda ghost: ghost[parts if any(x is ... for x in parts) else (*parts, ...)]
    )


def _shrinking(array: Array, parts: tuple[Any, ...]) -> Any:
    """A ragged view, if a slice changes its length in a loop that is being rolled."""
    retreats = p.current_trace().retreats
    if not retreats.rolling or not any(map(changes_length, parts)):
        return None
    if retreats.runs_in_numpy():  # where masked work at the greatest size would lose to NumPy's
        retreats.leave("the length of a slice changes from trip to trip", even_rehearsing=True)
    with suppress(UnalignedError):
        return ragged(*indexed(array, (None,) * array.ndim, parts))
    return None


@implements(operator.getitem)
def getitem(array: Array, key: Any) -> Any:
    parts = _parts(key)
    if any(map(_is_advanced, parts)):
        try:
            return (
                read_through(masked(array, parts))
                if any(map(is_mask, parts))
                else gathered(array, parts)
            )
        except Unhandled as reason:
            what = f"indexing with an array {reason}"
        return outside(operator.getitem, (array, key), {}, what)
    if (view := _shrinking(array, parts)) is not None:
        return view
    result = _basic_view(array, parts)
    if result.shape or any(part is ... for part in parts):
        result._is_scalar = False
        return result
    element = p.cast(result, result.dtype)
    element._is_scalar = True
    return element


@implements(operator.setitem)
def setitem(array: Array, key: Any, value: Any) -> None:
    parts = _parts(key)
    is_advanced = any(map(_is_advanced, parts))
    # NumPy takes its own scalars as Python's only in this case.
    value = p.converted(value, array.dtype, array.dtype.kind == "i" and not is_advanced)
    if is_advanced:
        try:
            if any(map(is_mask, parts)):
                return write_through(masked(array, parts), value)
            if len(parts) == 1 and getattr(key, "dtype", type(key)) == BOOL and value.size == 1:
                return p.write(array, select(key, value.reshape(()), array))
            return scatter(array, parts, value)
        except Unhandled as reason:
            raise unsupported(f"assigning through an array {reason}") from None
    if (view := _shrinking(array, parts)) is not None:
        with suppress(UnalignedError):
            return fill(view, value)
    p.write(array if array._is_scalar else _basic_view(array, parts), value)
