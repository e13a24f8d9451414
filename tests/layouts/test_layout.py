"""Evaluation of layouts and swizzles on integers, arrays and index expressions."""

import itertools
import pickle

import numpy as np
import pytest

import tilefoundry as tf
from tilefoundry._jit.layouts.index import as_expr, counter
from tilefoundry._jit.layouts.mesh import Mesh
from tilefoundry.layout import Layout, Swizzle, composition

NESTED = Layout(((2, 3), (4, (1, 2))), ((1, 8), (2, (7, -24))))
SWIZZLES = [
    Swizzle(bits, base, sign * (bits + gap))
    for bits, base, gap, sign in itertools.product(range(4), (0, 3), (0, 2), (1, -1))
]


def test_default_strides_are_row_major_over_the_leaves():
    assert Layout(shape=(16, 256)).strides == (256, 1)
    assert Layout(((2, 3), 4)).strides == ((12, 4), 1)
    assert Layout.column_major(((2, 3), 4)).strides == ((1, 2), 6)


def test_one_integer_counts_the_first_entry_fastest():
    points = itertools.product(range(2), range(4), range(3), range(2))
    for index, (d, c, b, a) in enumerate(points):
        offset = a + 8 * b + 2 * c - 24 * d
        row, column = a + 2 * b, c + 4 * d
        assert NESTED((a, b), (c, (0, d))) == NESTED(row, (c, d)) == offset
        assert NESTED(row, column) == NESTED((row, column)) == NESTED(index) == offset
        assert NESTED.coordinate(index) == (row, column)
        assert NESTED.offsets()[row, column] == offset


def test_measures():
    assert (NESTED.size, NESTED.rank, NESTED.depth, NESTED.extents) == (48, 2, 3, (6, 8))
    assert NESTED.cosize == NESTED.offsets().max() + 1
    assert NESTED.modes[0] == Layout((2, 3), (1, 8))
    assert (Layout(()).size, Layout(())()) == (1, 0)


def test_spellings_of_one_layout_are_equal_and_hash_alike():
    spellings = [Layout(8, 2), Layout([8], [2]), Layout(((8,),), 2), Layout(np.array([8]), (2,))]
    assert set(spellings) == {pickle.loads(pickle.dumps(spellings[0]))}


@pytest.mark.parametrize("layout", [NESTED, composition(Swizzle(2, 1, 3), Layout((8, 24)))])
def test_arrays_and_expressions_agree_with_integers(layout):
    rows, columns = layout.extents
    expected = [[layout(i, j) for j in range(columns)] for i in range(rows)]
    i, j = np.indices(layout.extents)
    assert layout(i, j).tolist() == layout.offsets().tolist() == expected
    symbolic = layout(counter("i", rows).expr, counter("j", columns).expr)
    assert symbolic.evaluate({"i": i, "j": j}).tolist() == expected


def test_an_array_may_run_past_the_end():
    assert Layout((2, 2), (1, 10))(np.arange(6)).tolist() == [0, 1, 10, 11, 20, 21]


@pytest.mark.parametrize("swizzle", SWIZZLES, ids=str)
def test_a_swizzle_is_the_xor_of_two_bit_fields(swizzle):
    offsets = np.arange(2 * swizzle.period)
    mask = ((1 << swizzle.bits) - 1) << swizzle.base
    shift = swizzle.shift
    moved = (offsets >> shift) & mask if shift > 0 else (offsets & mask) << -shift
    assert np.array_equal(swizzle(offsets), offsets ^ moved)
    assert np.array_equal(swizzle(swizzle(offsets)), offsets)
    assert np.array_equal(swizzle(offsets) // swizzle.period, offsets // swizzle.period)
    symbolic = as_expr(swizzle(counter("i", len(offsets)).expr))
    assert np.array_equal(symbolic.evaluate({"i": offsets}), offsets ^ moved)
    assert (symbolic.lo, symbolic.hi) == (0, len(offsets) - 1)


def test_the_lanes_of_a_swizzled_vector_stay_adjacent():
    tile = composition(Swizzle(3, 3, 3), Layout((64, 64)))
    row, vector, lane = counter("row", 64), counter("vector", 8), counter("lane", 8)
    assert tile(row.expr, 8 * vector.expr + lane.expr).stride(lane) == 1


def test_a_swizzle_may_raise_the_cosize():
    assert composition(Swizzle(1, 0, 1), Layout(3)).cosize == 4


@pytest.mark.parametrize(
    ("attempt", "kind", "message"),
    [
        (lambda: Layout((2, 0)), ValueError, "positive extents"),
        (lambda: Layout(((2, 3), 4), (1, 6)), ValueError, "one stride for each"),
        (lambda: Layout((2, ())), ValueError, "cannot be empty"),
        (lambda: Layout((2.0, 3)), TypeError, "extent must be an integer"),
        (lambda: Layout("ab"), TypeError, "extent must be an integer"),
        (lambda: Layout((2, 3))(1, 1, 1), IndexError, "does not fit"),
        (lambda: Layout((2, 3))((0, 1), 1), IndexError, "does not fit"),
        (lambda: Layout((2, 3))(2, 0), IndexError, "out of range"),
        (lambda: Layout((2, 3))(-1), IndexError, "out of range"),
        (lambda: Layout((2, 3))(0.5, 1), TypeError, "must be an integer"),
        (lambda: Layout((2, 3))([0, 1]), TypeError, "must be an integer"),
        (lambda: Mesh((tf.Topology("thread", 48),), NESTED), ValueError, "flat layout"),
        (lambda: Swizzle(3, 0, 2), ValueError, "do not overlap"),
        (lambda: Swizzle(1, -1, 2), ValueError, "not a swizzle"),
        (lambda: Swizzle(1.5, 0, 2), TypeError, "bits must be an integer"),
    ],
)
def test_bad_input(attempt, kind, message):
    with pytest.raises(kind, match=message) as caught:
        attempt()
    assert isinstance(caught.value, tf.TileFoundryError)
    assert caught.value.location.file == __file__
