"""State that cannot be guarded, and code that is not traced."""

import copy
import functools
import json
import os
import random
import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import tilefoundry as tf
from tests.tracing.stories import X, uncached


@uncached
def test_random_generators_clocks_and_environment(jit):
    rng, old = np.random.default_rng(0), np.random.RandomState(0)
    normal, counter = old.normal, iter(range(99))
    np.random.seed(0)
    random.seed(0)
    for function in (
        lambda x, s: x + rng.normal(0, s, x.shape),
        lambda x, s: x + normal() * s,
        lambda x, s: x + np.random.rand(4),
        lambda x, s: x * random.uniform(0, s),
        lambda x, s: x + next(counter),
        lambda x, s: x * (time.time() > 0) + len(os.environ.get("NO_SUCH_NAME", "")),
    ):
        f = jit(function)
        yield f(X, 1.0), f(X, 1.0), f(X, 2.0)


@uncached
def test_generators_that_write_arrays(jit):
    rng = np.random.default_rng(0)
    np.random.seed(0)

    @jit
    def f(x):
        y, local = x * 2, np.random.default_rng(rng)
        local.shuffle(y)
        np.random.shuffle(x)
        noise = rng.normal(x)
        noise += rng.permutation(y)
        return noise, rng.random(out=y) is y, y, local is rng, isinstance(rng, np.random.Generator)

    x = np.arange(12.0).reshape(6, 2)
    yield f(x), f(x), x


@uncached
def test_generators_made_inside(jit):
    @jit
    def f(x):
        y, rng = x * 2, np.random.Generator(np.random.PCG64(0))
        for source in (rng, np.random.RandomState(1), rng.spawn(2)[1], copy.deepcopy(rng)):
            source.shuffle(y)
        return y, type(rng) is np.random.Generator, isinstance(rng, np.random.Generator | None)

    yield f(np.arange(12.0).reshape(6, 2))


def test_a_shuffle_that_would_lose_rows_is_refused():
    class Sampler:
        def __init__(self):
            self.rng = np.random.default_rng(0)

    with pytest.raises(tf.UnsupportedError, match=r"(?s)cannot shuffle.*Sampler\(\).rng"):
        tf.jit(lambda x: Sampler().rng.shuffle(x), backend="cpu")(np.eye(3))


@uncached
def test_code_that_is_not_traced_gets_plain_numbers(jit):
    class Table(dict):
        __getattr__ = dict.__getitem__

    state = SimpleNamespace(calls=0, counts=Counter(), table=Table(w=np.ones(4)))

    @jit
    def f(x, k):
        state.calls += 1
        x += k
        state.counts["k"] += k
        return x * state.table.w, json.dumps(k), repr([x, x[0]])

    x = X.copy()
    for k in (1.5, 2.5, 3):
        yield f(x, k), state.counts, state.calls


@uncached
def test_library_objects_with_state(jit):
    polynomial = np.poly1d([1.0, 2.0])
    f = jit(lambda x: x * polynomial(2.0))
    yield f(X)
    polynomial[0] = 5
    yield f(X)


@uncached
def test_array_shared_with_an_object_that_is_not_traced(jit):
    class Loader(dict):
        def refill(self):
            self["buffer"] += 1

        def total(self):
            return float(self["buffer"].sum())

    buffer = np.ones(4)
    loader = Loader(buffer=buffer[:])

    @jit
    def f(x):
        before = x * 2
        loader.refill()
        x *= 3
        return before + x + loader.total()

    yield f(buffer), f(buffer), buffer


@uncached
def test_memoised_helper(jit):
    @functools.lru_cache
    def twice(k):
        return k * 2

    f = jit(lambda j, x, k: x * twice(k) + j)
    g = jit(lambda k, j, x: x * twice(k) + j)
    yield f(10.0, X, 1.5), f(20.0, X, 1.5), g(1.5, 30.0, X), X * twice(1.5)


@uncached
def test_reading_values(jit):
    @jit
    def f(x, tolerance):
        steps = 0
        while x.max() > tolerance:
            x, steps = x / 2, steps + 1
        return (x if x[0] > 0.1 else -x), steps, float(x.sum()), f"{x.min():.3f}"

    yield f(X, 1.0), f(X, 0.1), f(X * 9, 1.0)


def test_prints_on_every_call(capsys):
    def f(x, k):
        print("at", k, x * k, x.sum())
        return x

    outputs = []
    for function in (f, tf.jit(f, backend="reference")):
        for k in (1.5, 1.5, 2):
            function(X, k)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "function",
    [lambda x: x + RNG.random(), lambda x: print(1), lambda x: f"{x.sum()}"],
)
def test_strict_refuses_fallbacks(function):
    with pytest.raises(tf.UnsupportedError, match="every call") as caught:
        tf.jit(function, strict=True)(X)
    assert caught.value.location.file == __file__


@pytest.mark.parametrize("function", [lambda x: lambda: x + 1, lambda x: (y for y in x)])
def test_code_that_would_run_after_the_trace_is_refused(function):
    with pytest.raises(tf.UnsupportedError, match="cannot leave"):
        tf.jit(function)(X)


def test_a_write_that_untraced_code_would_miss_is_refused():
    state = SimpleNamespace(k=1)
    read = functools.lru_cache(0)(lambda: state.k)

    @tf.jit(backend="cpu")
    def f(x):
        state.k = 2
        return x * read()

    with pytest.raises(tf.UnsupportedError, match="shares with code that is not traced"):
        f(X)


def test_kernels_stay_cached_when_traces_do_not():
    f = tf.jit(lambda x: x * RNG.random() + RNG.random(4), backend="cpu")
    f(X)
    before = tf.cache.stats().compiles
    assert len({f(X).tobytes() for _ in range(5)}) == 5
    assert tf.cache.stats().compiles == before
