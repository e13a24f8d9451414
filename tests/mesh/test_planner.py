"""What the region planner decides, and programs that it once got wrong."""

import numpy as np
import pytest
from support import assert_same, whole_numbers

import tilefoundry as tf
from tilefoundry._jit.kernel import ir


def mesh(ctas, threads):
    return tf.Mesh([tf.Topology("cta", ctas), tf.Topology("thread", threads)], names=("c", "t"))


def kernels(function, *arguments):
    return [launch.kernel for launch in tf.jit(function).lower(*arguments).kernels]


def statements(kernel, kind):
    return [s for _, s in ir.walk(kernel.body) if isinstance(s, kind)]


def test_buffers_with_disjoint_lifetimes_share_space(run):
    def apart(x, y):
        with mesh(1, 32):
            y[...] = tf.reshard(x, storage=tf.smem)[::-1]
            return tf.reshard(x * 2, storage=tf.smem)[::-1] + 1

    def together(x, y):
        with mesh(1, 32):
            y[...] = tf.reshard(x, storage=tf.smem) + tf.reshard(x * 2, storage=tf.smem)[::-1]

    x, y = whole_numbers(256), np.zeros(256, "f4")
    assert kernels(apart, x, y)[0].shared_bytes == x.nbytes
    assert kernels(together, x, y)[0].shared_bytes == 2 * x.nbytes
    assert_same([run(apart, x, y), y], [x[::-1] * 2 + 1, x[::-1]])


def test_too_much_in_registers_is_refused():
    def hold(x):
        with mesh(1, 2) as m:
            return tf.reshard(x, (len(x) @ m.t,), tf.rmem) + 1

    assert kernels(hold, whole_numbers(8192))
    with pytest.raises(tf.LimitError, match="hold 16388 bytes of this value; the limit is 16384"):
        kernels(hold, whole_numbers(8194))


def rotate(x):
    with mesh(4, 8) as m:
        for _ in tf.range(5):
            x = tf.reshard(x, (32 @ m.c @ m.t,), tf.rmem)[::-1] * 2
    return x


def test_a_region_that_no_launch_can_follow_falls_back_with_a_note(run):
    x = whole_numbers(32, "i4")
    assert_same(run(rotate, x, strict=False), x[::-1] * 32)
    text = str(tf.jit(rotate).lower(x))
    assert "The scheduler placed this mesh, because its CTAs exchange data inside a loop" in text
    assert "with mesh(4, 8) as m:" in text


def test_strict_refuses_the_fallback():
    with pytest.raises(tf.TileFoundryError, match=r"(?s)inside a loop.*With strict=False"):
        tf.jit(rotate, backend="simulator", strict=True)(whole_numbers(32, "i4"))


def test_a_cta_leaves_a_loop_after_its_last_trip(run):
    def prefix_sums(x):
        out = np.empty_like(x)
        with mesh(6, 8) as m:
            total = tf.zeros(8, x.dtype, layout=(8 @ m.t,), storage=tf.rmem)
            for i in tf.range(m.c + 1):
                total += x[i]
            out[m.c] = total
        return out

    x = whole_numbers((6, 8), "i4")
    assert_same(run(prefix_sums, x), x.cumsum(0, "i4"))
    (kernel,) = kernels(prefix_sums, x)
    assert [bool(loop.guard) for loop in statements(kernel, ir.Loop) if loop.collective] == [True]


@pytest.mark.parametrize(("order", "row"), [((1, 0), 33), ((0, 1), 32)])
def test_a_tile_is_padded_only_if_read_across_its_rows(run, order, row):
    def staged(x):
        with mesh(1, 32) as m:
            tile = tf.reshard(x, storage=tf.smem)
            return tf.reshard(tile.transpose(order), (32, 32 @ m.t), tf.rmem)

    x = whole_numbers((32, 32))
    assert_same(run(staged, x), x.transpose(order))
    assert kernels(staged, x)[0].shared_bytes == 32 * row * 4


def test_no_barrier_where_none_is_needed():
    def private(x):
        with mesh(2, 32) as m:
            mine = tf.reshard(x, (2 @ m.c, 128 @ m.t), tf.rmem)
            for _ in tf.range(4):
                mine = mine * 2 - mine.max(1, keepdims=True)
            return mine

    def exchanged(x):
        with mesh(2, 32) as m:
            return tf.reshard(x, (2 @ m.c, 128), tf.smem)[:, ::-1] + 1

    for function, barriers in ((private, 0), (exchanged, 1)):
        (kernel,) = kernels(function, whole_numbers((2, 128)))
        assert len(statements(kernel, ir.Barrier)) == barriers


def test_a_bad_loaded_index_leaves_written_arguments_unharmed(run):
    def scatter(x, rows, out):
        with mesh(3, 8) as m:
            x[m.c] += 1
            out[rows[m.c]] = x[m.c]

    x, out = np.zeros((3, 8), "f4"), np.zeros((4, 8), "f4")
    with pytest.raises(IndexError, match="out of bounds"):
        run(scatter, x, np.array([0, 4, 1]), out)
    assert not x.any() and not out.any()
    run(scatter, x, np.array([0, -1, 1]), out)
    assert x.all() and out.all(1).tolist() == [True, True, False, True]


def test_padding_does_not_read_the_holes_of_a_ragged_tile(run):
    def padded(x):
        with mesh(1, 4) as m:
            return np.pad(tf.reshard(x, (5 @ m.t, 3), tf.smem), 2)

    x = whole_numbers((5, 3))
    assert_same(run(padded, x), np.pad(x, 2))


def test_masked_registers_of_an_empty_buffer_are_not_read(run):
    def filled(x, out):
        with mesh(1, 8) as m:
            mine = tf.empty((4, 3), x.dtype, layout=(4, 3 @ m.t), storage=tf.rmem)
            mine[:1], mine[1:] = x[:1], x[1:]
            out[...] = mine

    x, out = whole_numbers((4, 3)), np.zeros((4, 3), "f4")
    run(filled, x, out)
    assert_same(out, x)


def test_a_partly_written_buffer_becomes_varying(run):
    def filled(out):
        with mesh(1, 3) as m:
            mine = tf.empty(2, out.dtype, storage=tf.rmem)
            mine[0], mine[1] = 7, m.t
            out[m.t] = mine

    run(filled, out := np.zeros((3, 2), "i4"))
    assert out.tolist() == [[7, 0], [7, 1], [7, 2]]


def test_stores_to_loaded_places_keep_their_order(run):
    def twice(first, second, out):
        with mesh(4, 1) as m:
            out[first[m.c]] = 1
            out[second[m.c]] = 2

    arguments = np.arange(4), np.arange(4)[::-1] + 1, np.zeros(5, "i4")
    run(twice, *arguments)
    assert arguments[2].tolist() == [1, 2, 2, 2, 2]
    stores = [
        sum(
            s.location.line > twice.__code__.co_firstlineno
            for s in statements(k, ir.Store)
            if s.access.buffer.size == 5 and s.access.buffer.dtype == "i4"
        )
        for k in kernels(twice, *arguments)
    ]
    assert sorted(filter(None, stores)) == [1, 1]


def test_a_carry_whose_owners_change_does_not_meet_a_coordinate(run):
    def gathered(x, out, adds):
        with mesh(1, 4) as m:
            mine = tf.reshard(x, (4 @ m.t,), tf.rmem)
            for _ in tf.range(3):
                mine = tf.reshard(mine * 2, (4,))
            out[m.t] = mine + m.t if adds else mine[::-1].sum()

    def started_whole(x):
        with mesh(1, 4) as m:
            total = np.zeros(4, x.dtype)
            for _ in tf.range(3):
                total = total + tf.reshard(x, (4 @ m.t,), tf.rmem) + m.t
            return total + m.t

    x, out = np.arange(4), np.zeros((4, 4), int)
    run(gathered, x, out, False)
    assert_same([out, run(started_whole, x)], [np.full((4, 4), 48), x * 7])
    with pytest.raises(ValueError, match="in the same way on every trip"):
        run(gathered, x, out, True)


def test_a_total_over_ctas_reaches_other_threads(run):
    def total(x):
        with mesh(3, 16) as m:
            return tf.partial(tf.reshard(x, (64 @ m.t,), tf.rmem)[::-1], m.c)

    x = whole_numbers(64, "i4")
    assert_same(run(total, x), x[::-1] * 3)


def test_a_reduction_forgets_the_splits_of_an_earlier_mesh(run):
    def total(x):
        with mesh(4, 12) as m:
            mine = tf.reshard(x, (33 @ m.t,), tf.smem)
        with mesh(1, 8):
            return mine.sum(keepdims=True)

    x = whole_numbers(33, "i8")
    assert_same(run(total, x), x.sum(keepdims=True))


def test_participants_store_alike_to_a_loaded_place(run):
    def mark(place, out):
        with mesh(3, 8) as m, m[1:, 5:]:
            out[place[0]] = 7

    run(mark, np.array([2]), out := np.zeros(4, "i4"))
    assert out.tolist() == [0, 0, 7, 0]


def test_a_value_is_computed_before_its_placed_source_changes(run):
    def overtaken(x):
        with mesh(1, 4):
            mine = tf.reshard(x, storage=tf.smem)
            doubled = mine * 2
            mine[1:] = 0
            return doubled[:, None] + mine

    x = np.arange(1, 6)
    assert_same(run(overtaken, x), x[:, None] * 2 + (x == 1))


def test_units_that_data_masks_do_not_race_with_the_one_that_stores(run):
    def chosen(flags, out):
        with mesh(2, 4) as m, tf.when(flags[m.c, m.t]):
            out += m.t

    run(chosen, np.arange(8).reshape(2, 4) == 6, out := np.ones(3, "i4"))
    assert out.tolist() == [3, 3, 3]


def test_a_long_store_to_a_loaded_start_outside_any_mesh(run):
    def place(x, start, out):
        for i in tf.range(3):
            out[start[i] * 134 : start[i] * 134 + 134] = x

    x, out = whole_numbers(134, "f2"), np.zeros(402, "f2")
    run(place, x, np.ones(3, int), out)
    assert_same(out, np.pad(x, 134))


def test_a_view_read_before_and_after_a_store_keeps_its_values(run):
    def overtaken(x, before, after):
        with mesh(1, 4):
            doubled = x * 2
            before[...] = doubled[::-1] + 1
            x[...] = 0
            after[...] = doubled[::-1] + 2

    x, before, after = np.arange(8), np.zeros(8, int), np.zeros(8, int)
    run(overtaken, x, before, after)
    assert_same([before, after], [np.arange(15, 0, -2), np.arange(16, 0, -2)])


def test_other_ctas_read_a_value_with_a_ragged_inner_factor(run):
    def totals(x, out):
        with tf.Mesh(tf.Topology("cta", 3), names="c") as m:
            mine = tf.reshard(x, (8, (3, 8 @ m.c)), tf.rmem)
            out[m.c] = mine.sum(0)[m.c * 2 : m.c * 2 + 2]

    x, out = whole_numbers((8, 24), "i8"), np.zeros((3, 2), "i8")
    run(totals, x, out)
    assert_same(out.ravel(), x.sum(0)[:6])


def test_a_partly_written_buffer_becomes_varying_twice(run):
    def filled(out):
        with mesh(2, 3) as m:
            mine = tf.empty(2, out.dtype, storage=tf.rmem)
            mine[0], mine[1] = m.c, m.t
            out[m.c, m.t] = mine

    run(filled, out := np.zeros((2, 3, 2), "i8"))
    assert_same(out, np.indices((2, 3)).transpose(1, 2, 0))


def test_the_check_of_a_store_keeps_the_units_of_an_inner_mesh(run):
    def scatter(x, rows, out):
        with tf.Mesh(tf.Topology("thread", 2), names="i") as outer:
            with tf.Mesh(tf.Topology("thread", 4), names="j") as inner:
                mine = tf.reshard(x, (4 @ inner.j,), tf.rmem)
            out[rows[outer.i]] = mine

    run(scatter, np.arange(4), np.array([2, 0]), out := np.zeros((3, 4), int))
    assert_same(out, np.outer([1, 0, 1], np.arange(4)))
