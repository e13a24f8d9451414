"""The layout algebra. Each operation keeps its law at every point, or raises `LayoutError`.

A tiler is a layout, an integer `n` (the layout `n:1`), or a tuple of tilers, one for each of the
first modes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from itertools import zip_longest
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

from tilefoundry._jit.errors import BadTypeError, BadValueError, LayoutError
from tilefoundry._jit.layouts.index import ceil_div
from tilefoundry._jit.layouts.layout import Layout, Leaf
from tilefoundry._jit.layouts.nested import integer, nested_like
from tilefoundry._jit.layouts.swizzle import Swizzle, SwizzledLayout

Tiler: TypeAlias = "Layout | int | Sequence[Tiler]"
AnyLayout = TypeVar("AnyLayout", Layout, SwizzledLayout)
_Arguments = ParamSpec("_Arguments")


class _KeepsSwizzle(Protocol[_Arguments]):
    def __call__(
        self, layout: AnyLayout, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> AnyLayout: ...


def _keeping_swizzle(
    operation: Callable[Concatenate[Layout, _Arguments], Layout],
) -> _KeepsSwizzle[_Arguments]:
    """Lets `operation` take a swizzled layout: it acts on the layout under the swizzle."""

    @wraps(operation)
    def apply(layout: Any, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        if isinstance(layout, SwizzledLayout):
            return SwizzledLayout(layout.swizzle, operation(layout.layout, *args, **kwargs))
        return operation(_plain(layout), *args, **kwargs)

    return cast("_KeepsSwizzle[_Arguments]", apply)


def _plain(layout: Any) -> Layout:
    if not isinstance(layout, Layout):
        raise BadTypeError(f"expected a Layout, not {layout!r}")
    return layout


def checked(layout: Any) -> Layout | SwizzledLayout:
    return layout if isinstance(layout, SwizzledLayout) else _plain(layout)


@contextmanager
def _explained(attempt: str) -> Iterator[None]:
    """Names the operation that the user asked for when a step inside it fails."""
    try:
        yield
    except LayoutError as error:
        raise LayoutError(f"cannot {attempt}: {error.cause}", error.remedy) from None


# Measures and regrouping


def size(layout: Layout | SwizzledLayout) -> int:
    """The number of coordinates."""
    return checked(layout).size


def cosize(layout: Layout | SwizzledLayout) -> int:
    """One more than the greatest offset."""
    return checked(layout).cosize


def concatenate(*layouts: Layout) -> Layout:
    """The layout whose modes are `layouts`."""
    modes = list(map(_plain, layouts))
    return Layout([mode.shape for mode in modes], [mode.strides for mode in modes])


@_keeping_swizzle
def flatten(layout: Layout) -> Layout:
    """The same function, with no nesting."""
    return Layout.of_leaves(layout.leaves)


@_keeping_swizzle
def select(layout: Layout, modes: Sequence[int]) -> Layout:
    """The given modes, in the given order. `select(matrix, (1, 0))` transposes."""
    if any(not 0 <= integer(mode, "a mode's number") < layout.rank for mode in modes):
        raise BadValueError(f"cannot select modes {modes} of {layout}, which has {layout.rank}")
    return concatenate(*(layout.modes[mode] for mode in modes))


@_keeping_swizzle
def group(layout: Layout, start: int, stop: int) -> Layout:
    """The same function, with the modes from `start` up to `stop` nested into one."""
    if not 0 <= integer(start, "start") < integer(stop, "stop") <= layout.rank:
        raise BadValueError(f"cannot group modes {start}:{stop} of {layout}")
    modes = layout.modes
    return concatenate(*modes[:start], concatenate(*modes[start:stop]), *modes[stop:])


@_keeping_swizzle
def coalesce(layout: Layout, *, by_mode: bool = False) -> Layout:
    """The same function of one integer, with the fewest modes. `by_mode` keeps the rank."""
    if by_mode:
        return concatenate(*map(coalesce, layout.modes))
    merged: list[Leaf] = []
    for leaf in layout.leaves:
        if merged and leaf.stride == merged[-1].extent * merged[-1].stride:
            merged[-1] = Leaf(merged[-1].extent * leaf.extent, merged[-1].stride)
        elif leaf.extent > 1:
            merged.append(leaf)
    return Layout.of_leaves(merged)


# Composition


@overload
def composition(outer: Layout, inner: Tiler) -> Layout: ...
@overload
def composition(outer: Swizzle | SwizzledLayout, inner: Tiler) -> SwizzledLayout: ...
def composition(outer: Layout | Swizzle | SwizzledLayout, inner: Tiler) -> Layout | SwizzledLayout:
    """The layout that takes the coordinates of `inner` and gives `outer(inner(coordinate))`.

    >>> print(composition(Layout((6, 2), (8, 2)), Layout((4, 3), (3, 1))))
    ((2, 2), 3):((24, 2), 8)
    """
    if isinstance(outer, Swizzle):
        return SwizzledLayout(outer, _as_layout(inner))
    if isinstance(outer, SwizzledLayout):
        return SwizzledLayout(outer.swizzle, composition(outer.layout, inner))
    return _by_mode(_compose, _plain(outer), inner)


def _compose(outer: Layout, inner: Layout) -> Layout:
    with _explained(f"compose {outer} with {inner}"):
        if inner.cosize > outer.size or any(n > 1 and step < 0 for n, step in inner.leaves):
            raise LayoutError(f"the second reaches outside the first's {outer.size} coordinates")
        flat = coalesce(outer)
        runs = [list(_even_runs(flat, leaf)) for leaf in inner.leaves]
        parts = [Layout.of_leaves((n, flat(step)) for n, step in leaf) for leaf in runs]
        result = Layout(
            nested_like(inner.shape, (part.shape for part in parts)),
            nested_like(inner.shape, (part.strides for part in parts)),
        )
        if _can_carry(flat, [run for leaf in runs for run in leaf]):
            # Carries may cancel, so only a wrong point settles it. The last is the likeliest.
            for index in reversed(range(inner.size)):
                if result(index) != flat(inner(index)):
                    raise LayoutError(
                        f"no strides give the offset {flat(inner(index))} at the coordinate "
                        f"{inner.coordinate(index)} as well as the offsets before it"
                    )
        return result


def _even_runs(flat: Layout, leaf: Leaf) -> Iterator[Leaf]:
    """Factors `leaf` into the longest runs along which the offsets of `flat` are evenly spaced."""
    extent, step = leaf
    while extent > 1:
        digits = zip(flat.coordinate(step), flat.shape, strict=True)
        length = min([extent, *(ceil_div(radix, digit) for digit, radix in digits if digit)])
        while length < extent and flat(length * step) == length * flat(step):
            length += 1
        if extent % length:
            raise LayoutError(
                f"along {leaf.extent}:{leaf.stride} the offsets are evenly spaced in runs of "
                f"{length}, which does not divide {extent}"
            )
        yield Leaf(length, step)
        extent, step = extent // length, step * length


def _can_carry(flat: Layout, runs: Sequence[Leaf]) -> bool:
    """Whether steps along `runs` can add up past the end of a mode. If not, `flat` is linear."""
    return any(
        sum((length - 1) * flat.coordinate(step)[mode] for length, step in runs) >= radix
        for mode, radix in enumerate(flat.shape)
    )


def _as_layout(tiler: Any) -> Layout:
    if isinstance(tiler, Layout):
        return tiler
    if not hasattr(tiler, "__index__"):
        raise BadTypeError(f"expected a Layout or an integer, not {tiler!r}")
    return Layout(tiler, 1)


def _tiled_modes(layout: Layout, tilers: Sequence[Tiler]) -> list[tuple[Layout, Tiler]]:
    if not 0 < len(tilers) <= layout.rank:
        raise BadValueError(f"{layout} has {layout.rank} modes, but the tiler has {len(tilers)}")
    return list(zip(layout.modes, tilers, strict=False))


def _by_mode(operation: Callable[[Layout, Layout], Layout], layout: Layout, tiler: Tiler) -> Layout:
    if not isinstance(tiler, tuple | list):
        return operation(layout, _as_layout(tiler))
    done = [_by_mode(operation, mode, part) for mode, part in _tiled_modes(layout, tiler)]
    return concatenate(*done, *layout.modes[len(done) :])


# Complement and inverses


def _by_stride(layout: Layout) -> list[tuple[Leaf, int]]:
    """The leaves longer than 1, by rising stride, each with the integer that takes a step on it."""
    counting = Layout.column_major(layout.shape)
    pairs = zip(layout.leaves, counting.leaves, strict=True)
    moving = [(leaf, count.stride) for leaf, count in pairs if leaf.extent > 1]
    return sorted(moving, key=lambda pair: pair[0].stride)


def _gaps(layout: Layout) -> tuple[list[Leaf], int]:
    """The modes that fill the holes between the offsets, and the length that is then covered."""
    gaps, span = [], 1
    for (extent, stride), _ in _by_stride(layout):
        if stride < 0 or stride % span:
            raise LayoutError(
                f"copies of {layout} cannot cover a range exactly once, "
                f"because its stride {stride} is not a positive multiple of {span}"
            )
        if stride:
            gaps.append(Leaf(stride // span, span))
            span = extent * stride
    return gaps, span


def complement(layout: Layout, size: int | None = None) -> Layout:
    """Where copies of `layout` start, in rising order, so as to cover `range(size)` exactly once.

    `size` defaults to the least that works. Modes of stride 0 are ignored.

    >>> print(complement(Layout(4, 2), 24))
    (2, 3):(1, 8)
    """
    gaps, span = _gaps(_plain(layout))
    size = span if size is None else integer(size, "the size to cover")
    if size < 1 or size % span:
        raise LayoutError(
            f"copies of {layout} cover a multiple of {span} offsets, never {size}",
            f"Pad the size to a multiple of {span}, and mask the excess.",
        )
    return coalesce(Layout.of_leaves([*gaps, (size // span, span)]))


def right_inverse(layout: Layout) -> Layout:
    """The layout with `layout(result(i)) == i`, for the offsets 0, 1, ... that its modes chain."""
    chain, reached = [], 1
    for (extent, stride), step in _by_stride(_plain(layout)):
        if stride == reached:
            chain.append((extent, step))
            reached *= extent
    return coalesce(Layout.of_leaves(chain))


def left_inverse(layout: Layout) -> Layout:
    """The layout with `result(layout(i)) == i`. Each stride must divide the next larger one."""
    digits, last, last_step = [], Leaf(1, 1), 0
    for leaf, step in _by_stride(_plain(layout)):
        if leaf.stride < last.extent * last.stride or leaf.stride % last.stride:
            raise LayoutError(
                f"cannot invert {layout}: its stride {leaf.stride} is not a multiple of "
                f"{last.stride} that is at least {last.extent * last.stride}"
            )
        digits.append((leaf.stride // last.stride, last_step))
        last, last_step = leaf, step
    return coalesce(Layout.of_leaves([*digits, (last.extent, last_step)]))


# Divides and products. Each gives a tile and a rest; the variants only group them differently.


def _divide(layout: Layout, tile: Layout) -> Layout:
    with _explained(f"divide {layout} by {tile}"):
        return _compose(layout, concatenate(tile, complement(tile, layout.size)))


def _repeats(block: Layout, pattern: Layout) -> Layout:
    """Where each copy of `block` starts, with the modes of `pattern`."""
    with _explained(f"repeat {block} by {pattern}"):
        gaps, span = _gaps(block)
        return _compose(Layout.of_leaves([*gaps, (pattern.cosize, span)]), pattern)


def _multiply(block: Layout, pattern: Layout) -> Layout:
    return concatenate(block, _repeats(block, pattern))


def _tile_and_rest(
    operation: Callable[[Layout, Layout], Layout], layout: Layout, tiler: Tiler
) -> tuple[Layout, Layout]:
    if not isinstance(tiler, tuple | list):
        tile, rest = operation(layout, _as_layout(tiler)).modes
        return tile, rest
    pairs = [_tile_and_rest(operation, mode, part) for mode, part in _tiled_modes(layout, tiler)]
    tiles, rests = zip(*pairs, strict=True)
    return concatenate(*tiles), concatenate(*rests, *layout.modes[len(pairs) :])


@_keeping_swizzle
def logical_divide(layout: Layout, tiler: Tiler) -> Layout:
    """Splits the layout, or each mode that has a tiler, into (place in the tile, which tile)."""
    return _by_mode(_divide, layout, tiler)


@_keeping_swizzle
def zipped_divide(layout: Layout, tiler: Tiler) -> Layout:
    """`logical_divide`, grouped as `((tile_m, tile_n), (rest_m, rest_n, ...))`."""
    return concatenate(*_tile_and_rest(_divide, layout, tiler))


@_keeping_swizzle
def tiled_divide(layout: Layout, tiler: Tiler) -> Layout:
    """`logical_divide`, grouped as `((tile_m, tile_n), rest_m, rest_n, ...)`."""
    tile, rest = _tile_and_rest(_divide, layout, tiler)
    return concatenate(tile, *rest.modes)


@_keeping_swizzle
def flat_divide(layout: Layout, tiler: Tiler) -> Layout:
    """`logical_divide`, grouped as `(tile_m, tile_n, rest_m, rest_n, ...)`."""
    tile, rest = _tile_and_rest(_divide, layout, tiler)
    return concatenate(*tile.modes, *rest.modes)


@_keeping_swizzle
def logical_product(block: Layout, tiler: Tiler) -> Layout:
    """Repeats the block, or each mode that has a tiler, as (place in the block, which copy)."""
    return _by_mode(_multiply, block, tiler)


@_keeping_swizzle
def zipped_product(block: Layout, tiler: Tiler) -> Layout:
    """`logical_product`, grouped as `((block_m, block_n), (copy_m, copy_n, ...))`."""
    return concatenate(*_tile_and_rest(_multiply, block, tiler))


@_keeping_swizzle
def tiled_product(block: Layout, tiler: Tiler) -> Layout:
    """`logical_product`, grouped as `((block_m, block_n), copy_m, copy_n, ...)`."""
    tile, rest = _tile_and_rest(_multiply, block, tiler)
    return concatenate(tile, *rest.modes)


def _paired(first: Layout, second: Layout) -> Layout:
    pairs = zip_longest(first.modes, second.modes)
    return concatenate(*(concatenate(*(m for m in pair if m is not None)) for pair in pairs))


@_keeping_swizzle
def blocked_product(block: Layout, pattern: Layout) -> Layout:
    """Copies of `block` side by side: mode `i` is (mode `i` of the block, which copy)."""
    return _paired(block, _repeats(block, _as_layout(pattern)))


@_keeping_swizzle
def raked_product(block: Layout, pattern: Layout) -> Layout:
    """Copies of `block` interleaved: mode `i` is (which copy, mode `i` of the block)."""
    return _paired(_repeats(block, _as_layout(pattern)), block)


@_keeping_swizzle
def tile_to_shape(block: Layout, shape: Sequence[int]) -> Layout:
    """The blocked product that fills `shape`, with copies stored along the first mode first."""
    extents = Layout(shape).extents
    pairs = list(zip_longest(extents, block.extents, fillvalue=1))
    if len(extents) < block.rank or any(whole % part for whole, part in pairs):
        raise LayoutError(f"blocks of shape {block.extents} do not fill the shape {extents}")
    copies = Layout.column_major([whole // part for whole, part in pairs])
    return coalesce(blocked_product(block, copies), by_mode=True)
