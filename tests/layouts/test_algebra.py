"""The laws of the algebra at every point, and its refusals against exhaustive search."""

import itertools
import random

import numpy as np
import pytest

import tilefoundry as tf
from tilefoundry import layout as algebra
from tilefoundry.layout import Layout, LayoutError, Swizzle

TRIALS = 600


@pytest.fixture
def rng():
    return random.Random(0)


def values(layout):
    return layout(np.arange(layout.size)).tolist()


def nest(rng, leaves):
    layout = Layout.of_leaves(leaves)
    while layout.rank > 1 and rng.random() < 0.4:
        start = rng.randrange(layout.rank - 1)
        layout = algebra.group(layout, start, start + 2)
    return layout


def arbitrary(rng, most=3, strides=(0, 1, 1, 2, 2, 3, 4, 6, 8, 12)):
    count = rng.randint(1, most)
    return nest(rng, [(rng.choice((1, 2, 2, 3, 4, 6)), rng.choice(strides)) for _ in range(count)])


def one_to_one(rng, gaps=(1, 1, 2, 3)):
    leaves, span = [], 1
    for _ in range(rng.randint(1, 3)):
        leaves.append((rng.randint(1, 4), span * rng.choice(gaps)))
        span = leaves[-1][0] * leaves[-1][1]
    rng.shuffle(leaves)
    return nest(rng, leaves)


def attempt(operation, *arguments):
    try:
        return operation(*arguments)
    except LayoutError:
        return None


def factorings(n):
    if n == 1:
        yield ()
    for first in range(2, n + 1):
        if n % first == 0:
            yield from ((first, *rest) for rest in factorings(n // first))


def is_layout(offsets, extents):
    """Whether any way to factor `extents` has strides that give `offsets`."""
    for parts in itertools.product(*map(factorings, extents)):
        shape = [n for part in parts for n in part]
        strides = [offsets[int(np.prod(shape[:axis]))] for axis in range(len(shape))]
        if np.array_equal(np.dot(strides, np.indices(shape).T[..., None]).ravel(), offsets):
            return True
    return False


def copies_cover(offsets, size):
    free = set(range(size))
    while free:
        start = min(free)
        copy = {start + offset for offset in offsets}
        if len(copy) < len(offsets) or not copy <= free:
            return False
        free -= copy
    return True


def test_coalesce_keeps_the_function_and_leaves_nothing_to_merge(rng):
    for _ in range(TRIALS):
        layout = arbitrary(rng, 4, strides=(-2, -1, 0, 1, 2, 3, 4, 6))
        flat = algebra.coalesce(layout)
        assert values(flat) == values(algebra.flatten(layout)) == values(layout)
        assert flat.depth == 1 and (1 not in flat.shape or flat == Layout(1, 0))
        assert all(b.stride != a.extent * a.stride for a, b in itertools.pairwise(flat.leaves))
        assert np.array_equal(algebra.coalesce(layout, by_mode=True).offsets(), layout.offsets())


def test_composition_is_right_or_does_not_exist(rng):
    found = refused = 0
    while min(found, refused) < TRIALS:
        outer, inner = arbitrary(rng, 4, strides=range(-2, 9)), arbitrary(rng)
        result = attempt(algebra.composition, outer, inner)
        if inner.cosize > outer.size:
            assert result is None
        elif result is None:
            refused += 1
            wanted = outer(np.array(values(inner)))
            assert not is_layout(wanted, [leaf.extent for leaf in inner.leaves]), (outer, inner)
        else:
            found += 1
            assert np.array_equal(result.offsets(), outer(inner.offsets())), (outer, inner)
            assert is_layout(values(result), [leaf.extent for leaf in inner.leaves])


def test_composition_where_two_carries_cancel():
    assert algebra.composition(Layout((2, 2, 2), (1, 3, 5)), Layout(3, 3)) == Layout(3, 4)


def test_composition_refuses_modes_that_are_right_only_one_at_a_time():
    outer = Layout((2, 2), (1, 10))
    assert algebra.composition(outer, Layout(2, 1)) == Layout(2, 1)
    with pytest.raises(LayoutError, match=r"offset 10 at the coordinate \(1, 1\)"):
        algebra.composition(outer, Layout((2, 2), (1, 1)))


def test_large_layouts_are_not_enumerated():
    n = 1 << 30
    tiles = algebra.zipped_divide(Layout((n, n)), (128, 64))
    assert tiles == Layout(((128, 64), (n // 128, n // 64)), ((n, 1), (128 * n, 64)))
    assert algebra.right_inverse(Layout((n, n))) == Layout((n, n))
    assert attempt(algebra.composition, Layout((n, n)), Layout((n, n), (1, 1))) is None


def test_complement_covers_the_range_or_nothing_does(rng):
    found = 0
    for _ in range(3 * TRIALS):
        layout, size = arbitrary(rng, strides=(1, 2, 3, 4, 6, 8)), rng.choice((7, 12, 24, 48, 72))
        rest = attempt(algebra.complement, layout, size)
        assert (rest is not None) == copies_cover(values(layout), size), (layout, size)
        if rest is not None:
            found += 1
            assert values(rest) == sorted(values(rest))
            assert sorted(values(algebra.concatenate(layout, rest))) == list(range(size))
    assert found > TRIALS // 2


def test_complement_ignores_broadcasts_and_defaults_to_the_least_size():
    assert algebra.complement(Layout((3, 4), (0, 2))) == Layout(2, 1)


def test_inverses(rng):
    for _ in range(TRIALS):
        for layout, must_invert in ((arbitrary(rng), False), (one_to_one(rng), True)):
            right, left = algebra.right_inverse(layout), attempt(algebra.left_inverse, layout)
            assert [layout(i) for i in values(right)] == list(range(right.size))
            if must_invert:
                assert right.size not in values(layout)
            if must_invert or left is not None:
                assert [left(offset) for offset in values(layout)] == list(range(layout.size))


def test_left_inverse_of_padded_rows():
    assert algebra.left_inverse(Layout((4, 8), (1, 5))) == Layout((5, 8), (1, 4))


def test_divide_picks_the_tile_and_reaches_each_element_once(rng):
    found = 0
    while found < TRIALS // 2:
        layout, tile = arbitrary(rng, 4), one_to_one(rng)
        result = attempt(algebra.logical_divide, layout, tile)
        if result is not None:
            found += 1
            starts = values(algebra.complement(tile, layout.size))
            assert np.array_equal(result.offsets(), layout(np.add.outer(values(tile), starts)))
            assert sorted(values(result)) == sorted(values(layout))


def test_divides_by_mode_cut_a_matrix_as_numpy_does(rng):
    for _ in range(50):
        m, n, rows, columns, batch = (rng.randint(2, 4) for _ in range(5))
        layout = Layout((m * rows, n * columns, batch), rng.sample(range(1, 99), 3))
        tiles = layout.offsets().reshape(rows, m, columns, n, batch).transpose(1, 3, 0, 2, 4)
        assert np.array_equal(algebra.flat_divide(layout, (m, n)).offsets(), tiles)
        assert np.array_equal(algebra.logical_divide(layout, (m, n)).offsets(), layout.offsets())
        assert np.array_equal(algebra.composition(layout, (m, n)).offsets(), tiles[:, :, 0, 0])
        zipped, tiled = algebra.zipped_divide(layout, (m, n)), algebra.tiled_divide(layout, (m, n))
        assert zipped.shape == ((m, n), (rows, columns, batch))
        assert tiled.shape == ((m, n), rows, columns, batch)
        assert values(zipped) == values(tiled) == tiles.ravel("F").tolist()


def test_product_makes_disjoint_copies(rng):
    found = 0
    while found < TRIALS // 2:
        block, pattern = one_to_one(rng), one_to_one(rng)
        result = attempt(algebra.logical_product, block, pattern)
        if result is not None:
            found += 1
            span = block.size * algebra.complement(block).size
            starts = algebra.complement(block, span * pattern.cosize)(np.array(values(pattern)))
            assert np.array_equal(result.offsets(), np.add.outer(values(block), starts))
            assert len(set(values(result))) == result.size


def test_blocked_and_raked_products_are_kronecker_sums(rng):
    def kronecker(slow, fast):
        return np.kron(slow, np.ones_like(fast)) + np.kron(np.ones_like(slow), fast)

    for _ in range(TRIALS // 3):
        block, pattern = one_to_one(rng, gaps=(1,)), arbitrary(rng)
        rank = max(block.rank, pattern.rank)
        inside, starts = (
            layout.offsets().reshape(layout.extents + (1,) * (rank - layout.rank))
            for layout in (block, pattern)
        )
        starts = starts * block.size
        blocked = algebra.blocked_product(block, pattern)
        raked = algebra.raked_product(block, pattern)
        assert np.array_equal(blocked.offsets(), kronecker(starts, inside))
        assert np.array_equal(raked.offsets(), kronecker(inside, starts))


def test_products_by_mode():
    block, tiler = Layout((2, 5), (5, 1)), (Layout(3, 5), Layout(4, 6))
    logical = algebra.logical_product(block, tiler)
    assert logical == Layout(((2, 3), (5, 4)), ((5, 10), (1, 30)))
    assert algebra.zipped_product(block, tiler) == Layout(((2, 5), (3, 4)), ((5, 1), (10, 30)))
    assert algebra.tiled_product(block, tiler) == Layout(((2, 5), 3, 4), ((5, 1), 10, 30))


def test_operations_act_under_a_swizzle():
    swizzle, plain = Swizzle(3, 3, 3), Layout((8, 64))
    for operation, argument in (
        (algebra.composition, Layout((4, 4), (8, 2))),
        (algebra.zipped_divide, (4, 16)),
        (algebra.select, (1, 0)),
        (algebra.tile_to_shape, (32, 128, 3)),
    ):
        result = operation(algebra.composition(swizzle, plain), argument)
        assert np.array_equal(result.offsets(), swizzle(operation(plain, argument).offsets()))


@pytest.mark.parametrize(
    ("operation", "arguments", "kind", "message"),
    [
        (algebra.composition, (Layout(4), Layout(3, 2)), LayoutError, "reaches outside"),
        (algebra.composition, (Layout(4), Layout(2, -1)), LayoutError, "reaches outside"),
        (algebra.composition, (Layout((4, 6)), 6), LayoutError, "runs of 4"),
        (algebra.composition, (Layout(4), (2, 2)), ValueError, "the tiler has 2"),
        (algebra.composition, (Layout(4), Swizzle(1, 0, 1)), TypeError, "expected a Layout"),
        (algebra.complement, (Layout(4), 10), LayoutError, "multiple of 4"),
        (algebra.complement, (Layout((2, 2), (1, 1)),), LayoutError, "exactly once"),
        (algebra.complement, (Layout(2, -1),), LayoutError, "exactly once"),
        (algebra.left_inverse, (Layout(2, 0),), LayoutError, "cannot invert"),
        (algebra.logical_divide, (Layout(10), 4), LayoutError, "cannot divide 10:1 by 4:1"),
        (algebra.logical_product, (Layout(4, 2), 3), LayoutError, "cannot repeat"),
        (algebra.tile_to_shape, (Layout((8, 8)), (12, 8)), LayoutError, "do not fill"),
        (algebra.select, (Layout(4), (1,)), ValueError, "cannot select"),
        (algebra.group, (Layout(4), 0, 2), ValueError, "cannot group"),
        (algebra.coalesce, ((2, 3),), TypeError, "expected a Layout"),
    ],
)
def test_refusals(operation, arguments, kind, message):
    with pytest.raises(kind, match=message) as caught:
        operation(*arguments)
    assert isinstance(caught.value, tf.TileFoundryError)
    assert caught.value.location.file == __file__
