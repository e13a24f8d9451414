"""The states of a value, moving slices and conditions, against NumPy."""

import numpy as np
import pytest
from support import assert_same, whole_numbers

import tilefoundry as tf

MESH = tf.Mesh([tf.Topology("cta", 3), tf.Topology("thread", 4)], names=("c", "t"))
UNITS = np.arange(4)[:, None]


@pytest.fixture
def x():
    return whole_numbers((12, 8))


@pytest.fixture
def placed(run, x):
    """The result of `body(x, m)` in `MESH`."""

    def program(body, x):
        with MESH as m:
            return body(x, m)

    return lambda body: run(program, body, x)


@pytest.fixture
def by_thread(placed):
    return lambda body: placed(lambda x, m: tf.all_gather(body(x, m.t), m.t))


def test_split_values_act_as_whole_ones(placed, x):
    def uses(a):
        views = a[1:] - a[:-1], a.reshape(8, 12) + 1, a[::-1] + a, np.pad(a, 1)
        return *views, a.sum(), a.argmax(), a.max(0), (a > 3).any(1), 0 + a.T @ a

    assert_same(
        placed(lambda x, m: uses(tf.reshard(x, (12 @ m.t, 8 @ m.c), tf.rmem))), uses(x.copy())
    )


def test_which_unit_holds_what(placed):
    def owners(x, m):
        flat = np.zeros(96, "f4")
        layouts = [(96 @ m.c @ m.t,), (96 @ m.t @ m.c,), ((6, 4 @ m.t, 4),), (6, 4 @ m.t, 4)]
        return [tf.reshard(flat, layout, tf.rmem) + m.t for layout in layouts]

    at = np.arange(96, dtype="f4")
    assert_same(placed(owners), [at // 8 % 4, at // 24, at // 4 % 4, at // 4 % 4])


def test_partial_values(placed, x):
    def shares(x, m):
        mine = x[m.c * 4 + m.t]
        total = tf.partial(tf.partial(mine, m.t) * 2 + 1, m.c)
        top = tf.partial(tf.partial(mine, m.c, "max"), m.t, "max")
        least = abs(tf.partial(x[m.t], m.t, "min"))
        return total, tf.reshard(top, (8 @ m.t,)), least, tf.partial(x[0], m.t)

    assert_same(placed(shares), (x.sum(0) * 2 + 3, x.max(0), abs(x[:4].min(0)), x[0] * 4))


def test_participants(placed, x):
    def some(x, m):
        with m[..., 1:3] as part:
            return tf.partial(x[part.t], part.t), tf.reshard(x, (12 @ part.t, 8)).sum(0)

    def adds(x, m):
        row = x[0] * 1
        with m[:, :2]:
            row = row + 1
        return tf.all_gather(row, m.t)

    assert_same(placed(some), (x[:2].sum(0), x.sum(0)))
    assert_same(placed(adds), x[0] + (UNITS < 2))


def test_a_value_passes_to_another_mesh(run, x):
    def twice(x):
        with MESH as (c, t):
            tile = tf.reshard(x, (12 @ c, 8 @ t), tf.smem)
        with tf.Mesh(tf.Topology("warp", 2), names="w") as m:
            return tf.reshard(tile, (12, 8 @ m.w)) * 2

    assert_same(run(twice, x), x * 2)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, t: x[-t] + x[t - 2] + x[::-1][t] + x[t + 4 : t : -2].sum(0) + x[t * t],
        lambda x, t: x[min(t * 4, 9) : min(t * 4, 9) + 3].sum(0) + x[12 // (t + 1) - 1],
        lambda x, t: x[int(x[t, 0])] + x[np.argmax(x[t])],
        lambda x, t: np.pad(x, ((1, 1), (0, 0)))[t * 3 : t * 3 + 5],
        lambda x, t: x[t] + np.float32(t) + float(t) + int(t / 2) + np.float16(x[t]),
        lambda x, t: x[t] + np.int32(t),
        lambda x, t: x[t] + ((t > 0) + (t > 1)) + -(t > 2) + divmod(t, 2)[0],
        lambda x, t: np.arange(t, t + 8),
    ],
)
def test_a_coordinate_acts_as_a_python_integer(by_thread, x, body):
    assert_same(by_thread(body), np.stack([body(x, t) for t in range(4)]))


def test_shared_and_private_arrays(placed, x):
    def exchange(x, m):
        shared = tf.empty((4, 8), "f32", storage=tf.smem)
        own = tf.zeros(8, "f32", storage=tf.rmem)
        shared[m.t], own[m.t] = x[m.t], 1
        return tf.all_gather(shared[m.t - 1] + own, m.t)

    assert_same(placed(exchange), np.roll(x[:4], 1, 0) + np.eye(4, 8, dtype="f4"))


def test_a_common_store_happens_once(placed, x):
    before = x.copy()
    placed(lambda x, m: x.__iadd__(1))
    assert_same(x, before + 1)


def test_when_guards_stores_assignments_and_bounds(by_thread, x):
    def guarded(x, t):
        stored, state = np.zeros(8, "f4"), {"assigned": np.zeros(8, "f4")}
        with tf.when(t * 5 < 12):
            for k in range(2):
                source = x
                stored += source[t * 5 + k]
        with tf.when(~(t < 2)):
            for k in range(3):
                source = x[k]
                state["assigned"] = state["assigned"] + source
        return stored + state["assigned"]

    stored = np.stack([x[0:2].sum(0), x[5:7].sum(0), x[10:12].sum(0), np.zeros(8, "f4")])
    assert_same(by_thread(guarded), stored + np.where(UNITS < 2, 0, x[:3].sum(0)))


def test_when_on_data_in_a_loop(by_thread, x):
    def search(x, t):
        best, at, positive = -np.inf, 0, np.zeros((), int)
        for i in tf.range(12):
            with tf.when(x[i, t] > best):
                best, at = x[i, t], i.copy()
            with tf.when(x[i, t] > 0):
                positive += 1
        return at * 100 + positive

    assert_same(by_thread(search), (x.argmax(0) * 100 + (x > 0).sum(0))[:4])


def test_when_ends_in_any_surroundings(by_thread, x):
    def surrounded(x, t):
        def add(acc):
            with tf.when(t < 2):
                acc += x[t]

        acc, k = np.zeros(8, "f4"), 0
        add(acc)
        while k < 2:
            k += 1
            with tf.when(t < 2), tf.when(t >= 0):
                if k == 1:
                    acc = acc + x[t]
        try:
            with tf.when(t < 2):
                acc += x[t]
        finally:
            acc += 1
        return acc

    assert_same(by_thread(surrounded), np.where(UNITS < 2, x[:4] * 3, 0) + 1)


def test_a_view_may_be_updated_under_a_condition_and_stored_back(placed, x):
    def doubles(x, m):
        row = x[m.t]
        with tf.when(m.t < 2):
            row = row * 2
        x[m.t] = row

    expected = np.concatenate([x[:2] * 2, x[2:]])
    placed(doubles)
    assert_same(x, expected)


def test_a_tree_of_guarded_stores(run, x):
    def tree(x):
        with tf.Mesh(tf.Topology("thread", 8), names="t") as m:
            rows = tf.reshard(x[:8], storage=tf.smem)
            for level in tf.range(3):
                with tf.when(m.t < 4 >> level):
                    rows[m.t] += rows[m.t + (4 >> level)]
            return rows[0].copy()

    assert_same(run(tree, x), x[:8].sum(0))


def test_a_returned_view_at_a_loaded_index_aliases(run, x):
    x[7, 0] = 9
    run(lambda x: x[x[:, 0].argmax(), ::-1], x)[...] = np.arange(8)
    assert_same(x[7], np.arange(8, dtype="f4")[::-1])


def test_only_participants_store_to_a_buffer_made_among_them(run):
    def program(out):
        with tf.Mesh(tf.Topology("thread", 8), names="t") as m, m[:4]:
            tile = tf.zeros(8, "i32", storage=tf.smem)
            tile[m.t] = 1
            out[...] = tile

    run(program, out := np.full(8, -1, "i4"))
    assert_same(out, np.repeat(np.array([1, 0], "i4"), 4))
