"""A function that reads values or calls a pure library runs in pieces, which later calls repeat."""

import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, check_call, whole_numbers

import tilefoundry as tf
from tests.tracing.programs import (
    check_on_device,
    check_outcome,
    device_library,
    function_of,
    lines_of,
)

SEEDS = (0, 1, 2, 3, 4, 5, 0, 3)


def arguments(seed, size=6):
    return whole_numbers(size, "f8", seed), whole_numbers(size, "i8", seed + 50)


REPEATED = """
    x += 1; if x.sum() > 5:; > x *= 2; > return x + y; y -= 1; return x - y
    n = 0; while x.max() < 20:; > x += abs(y) + 1; > n += 1; return n, x * n
    x[1:] += x[:-1]; s = float(x.sum()); y[0] = 7; return x * s, s / 3, s > 2
    k = y.max().item(); x -= k; return k // 2, x / math.sqrt(abs(k) + 1)
    y[::2] += 1; k = int(y[0]) % 3; x[k:] = 0; return x[:k] + 1
    x += 1; z = np.linalg.solve(np.eye(6) * 2, x); x -= z; return z if z[0] > 0 else x
    v = x[::2]; v += 1; if y[0] > 0:; > v = x[1::2]; v *= 3; return v
    v = x.reshape(3, 2)[y.argmax() % 3]; y[:] = 0; s = float(x[0]); v += 1; return v + s
    v = x.reshape(3, 2)[y.argmax() % 3]; y[:] = 0; s = float(x[0]); return v, v[x.argmin() % 2]
    np.add.at(x, y % 6, 1); if x[0] > 0:; > x[y % 6] = 5; return x + 0
    x[x > 0] = 9; t = x[y > 0]; return t * 2 if t.sum() > 9 else t
"""
OTHERS = """
    x += 1; try:; > s = 1 / float(x[0]); except ZeroDivisionError:; > s = -1.0; return x * s
    x += 1; try:; > s = math.sqrt(x[0]); except ValueError:; > s = -1.0; return x * s
    x += 1; try:; > return np.linalg.inv(np.diag(x)); except np.linalg.LinAlgError:; > return x
    x += 1; if x[0] > 0:; > x *= 2; > raise KeyError; return x
    x += 1; assert x[1] > 0; return x[int(y[0]) * 2]
    x += 1; return {0: x, 1: y}.get(int(y[0]), 5), [x, y][bool(x[0] > 0)], f"{x[1]:.1f}"
    s = float(x[0] * 0); return math.copysign(1, s), x * s, round(float(x[1]) / 2)
    k = int(y[0]); return k**40, k / 3, y.astype("i1") + k * 40
    s = x[0].item(); return x.astype("f4") * s, x.astype("f4") * x[0], isinstance(s, float)
    x += 1; t = np.trim_zeros(x); t += 1; return np.union1d(x, y), len(t)
    a, b = np.frexp(x); a += b; w = np.fft.fftshift(x); w += 1; return a, w
    q, r = divmod(int(y[0]), 3); return x * q + r, max(float(x[0]), 1), min(x[0], x[1])
    k = y[0].item(); return x[y.argmax() % 2 + k], y[(y + k) % 6]
    k = y[0].item(); for i in range(20):; > x[(i + k) % 6] += (i + k) / 4 + (i > k)
    x += 1; s = float(x[0]); return json.dumps([s, int(y[0]), bool(y[1])])
"""


@pytest.mark.parametrize("text", lines_of(REPEATED))
def test_a_path_is_traced_once(text, backend, traces):
    function = function_of(text)
    jitted = tf.jit(function, backend=backend)
    for _ in range(2):
        traces.clear()
        for seed in SEEDS:
            check_call(jitted, function, *arguments(seed))
    assert not traces


@pytest.mark.parametrize("text", lines_of(OTHERS))
@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_hits_misses_and_exceptions(text, backend):
    function = function_of(text)
    jitted = tf.jit(function, backend=backend)
    for seed in (*range(12), *range(12)):
        check_outcome(jitted, function, *arguments(seed))


def test_python_state_changes_once_for_each_call(play, backend):
    def story(jit):
        state, total = SimpleNamespace(calls=0, s1=1.0, last=None, sums=np.zeros(6)), 0.0

        @jit
        def f(x, *, s0):
            nonlocal total
            state.calls += 1
            state.sums += x
            if x.sum() > 0:
                total += float(x.max())
                state.last = x * state.s1 * s0
            return total

        for seed in SEEDS:
            state.s1 = float(seed)
            yield f(arguments(seed)[0], s0=2.0), state, total

    play(story, backend=backend)


def test_state_that_only_a_late_piece_reads_is_guarded(play):
    def story(jit):
        state, x = SimpleNamespace(step=np.negative, k=2), np.ones(3)

        @jit
        def f(x):
            x += 1
            return state.step(x)[: state.k] if x[0] > 0 else x

        for state.step, state.k in [(np.negative, 2), (np.square, 2), (np.square, 1)] * 2:
            yield f(x), x

    play(story)


def test_a_miss_in_a_late_piece_undoes_every_write(backend):
    text = "x[2] += 1; if y[0] > 0:; > x[:4] *= 2; if y[1] > 0:; > x[::-2] -= 3; y += int(y[2] > 0)"
    function = function_of(text)
    jitted = tf.jit(function, backend=backend)
    for signs in ([1, 1, 1], [1, 1, 0], [1, 0, 0], [0, 1, 0], [1, 1, 1]):
        check_call(jitted, function, np.arange(6.0), np.array(signs))


@pytest.mark.parametrize("last", ["x[y]", "x[y] if x[y][0] else x", "x + np.ones(y[0])"])
def test_an_error_in_a_late_piece_harms_nothing(last, backend):
    function = function_of(f"x += 1; if x[0] > 0:; > x *= 2; return {last}")
    jitted = tf.jit(function, backend=backend)
    for index in (9, 1, 9, 1):
        x, y = np.arange(4.0), np.array([index])
        if index == 1:
            check_call(jitted, function, x, y)
            continue
        with pytest.raises((IndexError, ValueError)):
            jitted(x, y)
        assert_same(x, np.arange(4.0))


def test_arguments_that_overlap_on_some_calls(backend):
    function = function_of("x += 1; if y[0] > 0:; > y *= 2; x -= y; return float(y[1]) + x")
    jitted = tf.jit(function, backend=backend)
    for seed, start in enumerate([6, 0, 2, 6, 2, 0, 6, 2]):
        memory = whole_numbers(12, "f8", seed)
        check_call(jitted, function, memory[:6], memory[start : start + 6])


def test_threads(backend):
    function = function_of(lines_of(REPEATED)[1])
    jitted = tf.jit(function, backend=backend)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check_call(jitted, function, *arguments(n % 6)), range(24)))


def test_a_miss_leaves_the_elements_of_other_threads_alone(monkeypatch):
    from tilefoundry.tracing.undo import Undo

    def restore(self, usual=Undo.restore):
        thread = threading.Thread(target=grid[:, 2:].fill, args=[7])
        thread.start()
        thread.join()
        usual(self)

    jitted = tf.jit(function_of("x += 1; return x * 2 if y[0] else x * 3"), backend="cpu")
    jitted(np.zeros((3, 4))[::-1, :2], np.ones(1))
    grid = np.zeros((3, 4))
    monkeypatch.setattr(Undo, "restore", restore)
    jitted(grid[::-1, :2], np.zeros(1))
    assert grid.tolist() == [[1, 1, 7, 7]] * 3


def test_strict_allows_reads_but_no_fallbacks():
    function = function_of(lines_of(REPEATED)[1])
    check_call(tf.jit(function, strict=True), function, *arguments(0))
    with pytest.raises(tf.UnsupportedError):
        tf.jit(function_of("return np.fft.fft(x)"), strict=True)(*arguments(0))


@pytest.mark.parametrize("size", [100, 3000, 40_000])
def test_earlier_calls_change_no_bits(size):
    text = "while x.max() > 1:; > x = np.tanh(x) * 0.1 + x * 0.5; return np.exp(x), x.sum()"
    function, x = function_of(text, "x"), np.random.default_rng(0).random(size, "f4")
    first, jitted = tf.jit(function)(x * 9), tf.jit(function)
    for scale in (1, 1000, 3, 1e9):
        jitted(x * scale)
    for _ in range(2):
        assert_same(jitted(x * 9), first)


def test_memory_stays_flat_in_a_long_while_loop():
    text = "while x[0] < y[0]:; > x = x + 1; return x"
    jitted, x = tf.jit(function_of(text), backend="cpu"), np.zeros(100_000)
    jitted(x, np.array([3]))
    gc.collect()
    tracemalloc.start()
    try:
        for _ in range(2):  # traced, then repeated
            assert jitted(x, np.array([150]))[-1] == 150
        assert x.nbytes < tracemalloc.get_traced_memory()[1] < 15 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["torch", "cupy"])
class TestDeviceArrays:
    @pytest.mark.parametrize("line", [0, 5, 7, 9, 10])
    def test_hits_and_misses(self, name, line, traces):
        function, library = function_of(lines_of(REPEATED)[line]), device_library(name)
        jitted = tf.jit(function)
        for _ in range(2):
            traces.clear()
            for seed in SEEDS:
                check_on_device(jitted, function, library, *arguments(seed), rtol=1e-14)
        assert not traces

    def test_an_error_in_a_late_piece_harms_nothing(self, name):
        library = device_library(name)
        jitted = tf.jit(function_of("x += 1; if x[0] > 0:; > x *= 2; return x[y]"))
        for _ in range(2):
            with pytest.raises(IndexError):
                jitted(x := library.put(np.arange(4.0)), library.put(np.array([9])))
            assert_same(library.get(x), np.arange(4.0))


def test_no_piece_runs_before_a_call_that_is_undecorated_anyway(monkeypatch):
    def relax(x, end):
        t = 0.0
        while t < end:
            x *= 0.5
            x += 1
            t += 1.0
        return x

    monkeypatch.setattr("tilefoundry.tracing.pace._PATIENCE_IF_KEPT", 500 * 250_000)
    jitted = tf.jit(relax)
    check_call(jitted, relax, np.ones(4000), 400.0)
    monkeypatch.setattr("tilefoundry.tracing.undo.Undo.save", None)
    monkeypatch.setattr("tilefoundry.function.Trace", None)
    check_call(jitted, relax, np.ones(4000), 400.0)


def test_counting_many_labels_compiles_nothing_for_each_count():
    def sizes(labels):
        return np.bincount(labels * 3)

    jitted = tf.jit(sizes)
    check_call(jitted, sizes, np.arange(300_000) % 1000)
    before = tf.cache.stats()
    check_call(jitted, sizes, np.arange(300_000) % 1001)
    after = tf.cache.stats()
    assert (after.compiles, after.disk_hits) == (before.compiles, before.disk_hits)


def test_a_solver_that_mostly_streams_its_matrix_is_left_to_numpy():
    def power(a, x):
        while x @ x > 1e-3:
            x = a @ x
        return x

    plan = tf.jit(power).lower(np.eye(1200) / 9, np.ones(1200), target="cpu")
    assert "undecorated" in plan.notes[0]
