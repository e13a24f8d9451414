"""In-place updates, overlap, and which results share memory."""

import numpy as np
import pytest
from support import assert_same, check, check_call, whole_numbers

import tilefoundry as tf

UPDATES = [
    "x += y; x *= 2; x -= y",
    "x[1:] = x[:-1]",
    "x[:, :-1] += x[:, 1:]",
    "x[...] = x[::-1, ::-1]",
    "x += x.T",
    "x -= x[0]",
    "x -= x[:, 3:4]",
    "x *= x[5, 5, ...]",
    "x -= x.max(1, keepdims=True)",
    "x -= x.sum(1)",
    "x[0] = x.sum(0)",
    "x[:, 0] = x.sum(1); r = x.sum(1)",
    "x[1:-1, 1:-1] = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]",
    "x[::2], x[1::2] = x[1::2], x[::2]",
    "t = x.copy(); x[...] = y; y[...] = t",
    "r = x + 1; x[...] = 0; r = r + x",
    "r = x.sum(0); x += 1; r = x - r",
    "r = x[2, 3]; x[2, 3] = 50; r = r + x[2, 3]",
    "v = x[3]; x += 1; r = v * 2",
    "r = x * 2; v = r.T; v[0] = 7; r[1] += v[1]",
    "r = x.reshape(-1); r[::7] = 1; r = x.T.reshape(-1); r[::5] = 2",
    "r = x.astype(x.dtype); r += 1; s = x.astype(x.dtype, copy=False); s += 2",
    "r = x.flatten(); r += 1; s = x.ravel(); s += 2; t = x[:, ::2].ravel(); t += 4",
    "r = +x; r += 1; s = x.sum(()); s += 1; t = np.clip(x, None, None); t += 1",
    "r = np.diff(x, 0); r += 1; s = np.roll(x, 0); s += 1; t = np.tile(x, 1); t += 1",
    "r = np.round(x.astype(int)); r += 1; s = np.nan_to_num(x); s += 1",
    "x[x > 1] = 0; y[y[:, 0] < 0] = 9",
    "np.add(x, y, out=x, where=y > 0); np.copyto(y, x.T, where=x < 0)",
    "np.multiply(x[1:], 2, out=x[:-1]); y.fill(3)",
    "np.sum(x, 0, out=x[0]); np.clip(y, -1, 1, out=y)",
    "x @= y",
    "np.matmul(x, y, out=y)",
    "r = x @ y; x += 1; r += x @ y",
    "r = np.zeros_like(x)\n for i in range(1, 6): r[i] = r[i - 1] + x[i]; x[i - 1] = r[i]",
]


@pytest.mark.parametrize("statements", UPDATES)
def test_updates(statements, backend):
    names = {"np": np}
    exec(f"def update(x, y):\n r = None\n {statements}\n return r", names)
    check(names["update"], backend, whole_numbers((70, 70)), whole_numbers((70, 70), seed=1))


def test_overlap_between_arguments_on_later_calls(backend):
    def step(x, y):
        x += y
        y *= 2
        return x + y

    jitted, memory = tf.jit(step, backend=backend), whole_numbers(3000, "i4")
    for a, b in [(0, 1000), (0, 0), (0, 1), (1, 0), (0, 999), (999, 0), (1000, 0), (4, 8), (0, 0)]:
        check_call(jitted, step, memory[a : a + 1000], memory[b : b + 1000])
    check_call(jitted, step, memory[:2000:2], memory[1:2000:2])
    check_call(jitted, step, memory[:1000], memory[999::-1])


def test_a_chain_of_overlapping_arguments(backend):
    def step(x, y, z):
        before = z + 0
        x += 1
        z += y
        return before, y + 0

    memory = whole_numbers(100)
    check(step, backend, memory[:40], memory[30:70], memory[60:])


def test_returned_views_alias_and_copies_do_not(backend):
    def views(x):
        fresh = x + 1
        aliases = x, x.T, x[1:, ::-2], x.reshape(-1), x[0, 0, ...], np.asarray(x), x.diagonal()
        return *aliases, x.copy(), x.T.ravel(), +x, fresh, fresh[1], fresh.T, x + 1

    jitted = tf.jit(views, backend=backend)
    for x in (whole_numbers((4, 6)), whole_numbers((4, 6), seed=1)):
        actual, expected = jitted(x), views(x)
        assert_same(actual, expected)
        assert actual[0] is x
        assert [r.flags.writeable for r in actual] == [r.flags.writeable for r in expected]
        sharing = [[np.shares_memory(a, b) for a in rs for b in rs] for rs in (actual, expected)]
        assert sharing[0] == sharing[1]


def test_a_later_call_leaves_earlier_results_alone(backend):
    jitted = tf.jit(lambda x: ((x + 1)[::2], np.ones(3), np.array([1, 2])), backend=backend)
    x = np.zeros(100_000, "f4")
    first = jitted(x)
    for result in jitted(x + 5):
        result += 1
    assert_same([first, jitted(x)], [jitted.__wrapped__(x)] * 2)


@pytest.mark.parametrize("length", [9, 17, 33, 65])
@pytest.mark.parametrize(
    ("narrow", "wide"), [("f2", "f4"), ("i2", "i4"), ("u1", "i8"), ("i4", "i8")]
)
def test_a_last_lone_element_is_stored_at_its_own_width(backend, length, narrow, wide):
    def update(x, y):
        x[:, :length] = (x[:, :length] + y).astype(narrow)

    check(update, backend, np.ones((8, length + 3), narrow), np.arange(length, dtype=wide))
