"""What a call leaves behind when it raises."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilefoundry as tf


@pytest.mark.parametrize("strict", [False, True])
def test_writes_before_an_exception_stay(play, backend, strict):
    def story(jit):
        state, x, total = SimpleNamespace(calls=0, log=[]), np.arange(4.0), 0

        @jit
        def f(x, k):
            nonlocal total
            state.calls += 1
            x[1:] += x[:-1]
            try:
                if k < 0:
                    raise ValueError("negative", k)
                return x * (1 / k) + {1: 0, 2: 0}[k] + len(range(k))
            finally:
                total += k
                state.log[:] = [x.sum()]

        for k in (1, -1, 2, 0, 3, 2.0, 1):
            try:
                yield f(x, k)
            except (ValueError, ZeroDivisionError, KeyError, TypeError) as error:
                yield type(error), error.args
            yield x, state, total

    play(story, backend=backend, strict=strict)


def test_an_exception_carries_real_arrays(play):
    class Diverged(Exception):
        def __init__(self, values):
            super().__init__("diverged", values.max())
            self.values = values

    def story(jit):
        @jit
        def f(x):
            raise Diverged(x * 2)

        with pytest.raises(Diverged) as caught:
            f(np.arange(4.0))
        yield caught.value.args, caught.value.values

    play(story)


def test_bad_input_changes_nothing():
    state, x, rng = SimpleNamespace(calls=0), np.arange(4.0), np.random.default_rng(0)

    @tf.jit(backend="cpu")
    def f(x):
        state.calls += 1
        x += rng.random()
        return x + np.ones(3)

    with pytest.raises(ValueError, match="broadcast"):
        f(x)
    assert state.calls == 0
    assert_array_equal(x, np.arange(4.0))


def test_bad_input_after_a_piece_has_run_changes_nothing():
    state, x = SimpleNamespace(calls=0), np.arange(4.0)

    @tf.jit(backend="cpu")
    def f(x):
        state.calls += 1
        x += 1
        if x[0] > 0:
            x *= 2
        return x + np.ones(3)

    with pytest.raises(ValueError, match="broadcast"):
        f(x)
    assert state.calls == 0
    assert_array_equal(x, np.arange(4.0))


def test_bad_input_after_an_effect_that_cannot_be_undone_leaves_what_numpy_leaves(play):
    def story(jit):
        state, x = SimpleNamespace(calls=0), np.arange(4.0)

        @jit
        def f(x):
            state.calls += 1
            x += 1
            print(x)
            x *= 2
            return x + np.ones(3)

        with pytest.raises(ValueError, match="broadcast"):
            f(x)
        yield x, state

    play(story)


def test_lowering_changes_nothing():
    log, x = [], np.arange(4.0)

    @tf.jit
    def f(x):
        log.append(1)
        x += 1
        raise RuntimeError

    with pytest.raises(RuntimeError):
        f.lower(x)
    assert not log
    assert_array_equal(x, np.arange(4.0))
