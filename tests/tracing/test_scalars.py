"""Numbers are run-time values for as long as they only feed arithmetic."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from support import check_call

import tilefoundry as tf

X = np.arange(1, 7, dtype=np.float32)


def test_a_thousand_values_trace_and_compile_once(backend, traces):
    def step(x, dt, state):
        state.time += dt
        return x + 0.5 * dt**2 * x / math.sqrt(1 + dt) - max(dt, 1e-9) + state.time * state.n

    f = tf.jit(step, backend=backend)
    ours, theirs = SimpleNamespace(time=0.0), SimpleNamespace(time=0.0)
    compiles = set()
    for n in range(1, 1001 if backend != "simulator" else 21):
        ours.n = theirs.n = n
        np.testing.assert_array_equal(f(X, 1 / n, ours), step(X, 1 / n, theirs), strict=True)
        compiles.add(tf.cache.stats().compiles)
    assert (traces, len(compiles), ours) == (["step"], 1, theirs)


def test_a_converted_number_compiles_once():
    f = tf.jit(lambda x, dt: x * np.float32(dt) + float(dt), backend="cpu")
    compiles = set()
    for dt in np.linspace(0.11, 0.43, 20).tolist():
        np.testing.assert_array_equal(f(X, dt), f.__wrapped__(X, dt), strict=True)
        compiles.add(tf.cache.stats().compiles)
    assert len(compiles) == 1


def guarded_division(x, k):
    try:
        return x * (1 / k)
    except ZeroDivisionError:
        return x


NUMBERS = [0, 2, 3, -1, 0.0, -0.0, 2.5, True, np.float64(2), np.int8(3), 2**40, np.inf, np.nan]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x * k,
        lambda x, k: x.astype(np.int8) + k,
        lambda x, k: x if k else -x,
        lambda x, k: x + 1 if 0 < k <= 2 else x,
        lambda x, k: x[:k] * 2,
        lambda x, k: x[+k] * 2,
        lambda x, k: x * math.copysign(1, k),
        lambda x, k: x * {2: 5, 0: 6}.get(k, 7),
        lambda x, k: (f"{k!r} {k:5}", str(k), "%s" % k),  # noqa: UP031
        lambda x, k: (k + 1, -k, k**2, divmod(k, 2), round(k), int(k)),
        lambda x, k: x * sum(range(k % 5)),
        lambda x, k: x * len([0] * (k % 3)),
        guarded_division,
    ],
)
def test_every_number_gives_pythons_answer(play, function):
    def story(jit):
        f = jit(function)
        for k in NUMBERS * 2:
            try:
                with np.errstate(all="ignore"):
                    yield f(X, k)
            except (TypeError, IndexError, ValueError, OverflowError) as error:
                yield [isinstance(error, kind) for kind in (TypeError, IndexError, OverflowError)]

    play(story)


@pytest.mark.parametrize(
    "text",
    [
        "np.mgrid[0:n, 0 : 1 : n * 1j][1] * dt + np.ogrid[:n, :n][1]",
        "np.r_[0:n] * dt",
        "x * float(dt), x * np.float32(dt)",
        "np.array([[1, dt], [0, -dt]]) * x[0], np.array((dt, n), 'f4')",
        "np.ndarray((n,), dtype='f4')[:0] * dt",
    ],
)
def test_old_idioms_keep_a_float_a_run_time_value(text, traces):
    function = eval(f"lambda x, n, dt: ({text})")
    jitted = tf.jit(function, backend="reference")
    for dt in (0.1, 0.2, 0.3):
        check_call(jitted, function, np.arange(3.0), 3, dt)
    assert len(traces) == 1
