"""Draws from NumPy's generators are repeated with no trace, and happen once."""

import numpy as np
import pytest

import tilefoundry as tf
from tilefoundry.namespace import drawing
from tilefoundry.tracing.undo import Undo

GENERATORS = [np.random.default_rng, np.random.RandomState]


@pytest.mark.parametrize("make", GENERATORS)
def test_later_calls_are_not_traced(make, traces):
    def step(x, rng, scale):
        for _ in range(20):
            x += rng.normal(0, scale, size=x.shape)
        return x * rng.random(), rng.choice(5, 3), rng.random()

    jitted = tf.jit(step, backend="reference")
    for seed in range(3):
        traces.clear()
        ours, theirs = (f(np.zeros(3), make(seed), seed + 0.5) for f in (jitted, step))
        assert repr(ours) == repr(theirs)
    assert not traces


def test_the_global_generator(traces):
    jitted = tf.jit(lambda x: x + np.random.randn(3), backend="reference")
    np.random.seed(0)
    drawn = [jitted(np.zeros(3)) for _ in range(3)]
    assert np.array_equal(drawn, np.random.RandomState(0).randn(3, 3))
    assert len(traces) == 1


def branches(x, rng):
    x += rng.standard_normal(x.shape)
    return x.sum() // 1e9 if x[0] > x[1] else x[:3] * rng.random()


def indexes(x, rng):
    return x[rng.choice(9) :][:2] + rng.standard_normal()


def ends_untraced(x, rng):
    x += rng.random(x.shape)
    rng.shuffle(x)
    return str(x[0]), rng.choice(["a", "b"], 2)


def catches(x, rng):
    try:
        return x[:2] + rng.normal(0, rng.random() - 0.5)
    except ValueError:
        return rng.random()


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("make", GENERATORS)
@pytest.mark.parametrize("function", [branches, indexes, ends_untraced, catches])
def test_a_call_that_starts_again_draws_once(function, make, backend, play):
    def story(jit):
        jitted, rng = jit(function), make(0)
        for _ in range(8):
            yield jitted(np.zeros(11), rng)
        yield rng.standard_normal()

    play(story, backend=backend)


def test_numbers_that_another_thread_drew_are_not_given_again():
    rng, undo = np.random.default_rng(0), Undo()
    drawn = [drawing._draw("random", (), undo, rng), rng.random()]
    undo.restore()
    assert rng.random() not in drawn


@pytest.mark.parametrize("read", ["f'{y.mean():.3f}'", "y[: (y > 0.5).sum()]"])
def test_nothing_is_drawn_for_a_call_that_runs_undecorated(read, monkeypatch):
    function = eval(f"lambda x, rng: (lambda y: {read})(x + rng.random(len(x)))")
    jitted = tf.jit(function)
    jitted(np.zeros(50_000), np.random.default_rng(0))
    monkeypatch.setattr(drawing, "_state", None)
    ours, theirs = (f(np.zeros(50_000), np.random.default_rng(1)) for f in (jitted, function))
    assert np.array_equal(ours, theirs)


def test_results_are_of_the_arguments_library():
    jitted = tf.jit(lambda x, rng: (rng.random(3), x + 1), backend="reference")
    for seed in range(2):
        drawn, _ = jitted(tf.zeros(3), np.random.default_rng(seed))
        assert type(drawn) is tf.Array
        assert drawn.tolist() == np.random.default_rng(seed).random(3).tolist()


@pytest.mark.parametrize("size", [None, 1])
def test_a_loop_that_accepts_or_rejects_is_left_to_numpy(size):
    def search(x, rng):
        for _ in range(3):
            if (x * (rng.random(size) - 0.5)).sum() > 0:
                x = x * 2
        return x

    plan = tf.jit(search).lower(np.ones(600_000), np.random.default_rng(0), target="cpu")
    assert "undecorated" in plan.notes[0]
