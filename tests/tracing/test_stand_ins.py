"""Python's own machinery takes a stand-in for the value that it stands for."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Sized
from types import SimpleNamespace
from typing import SupportsIndex

import numpy as np
import pytest

import tilefoundry as tf
from tests.tracing.programs import function_of
from tests.tracing.stories import Pair, X, cached, uncached


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: np.ndarray


@cached
def test_type_checks(jit):
    @jit
    def f(v):
        match v:
            case np.ndarray():
                matched = "array"
            case float():
                matched = "float"
            case _:
                matched = "other"
        kinds = (np.ndarray, float, int, np.floating, list, tuple, Frozen, str)
        return matched, [isinstance(v, k) for k in kinds], type(v), v.__class__, np.isscalar(v)

    for v in (X, np.array(1.0), 1.0, 1, True, np.float32(1), [X], Pair(1, 2), Frozen(X), None):
        yield f(v)
    yield jit(lambda x: (type(x.sum()), isinstance(x[0], float), callable(x)))(X)


@cached
def test_special_methods_of_numbers_and_arrays(jit):
    names = ("__index__", "__len__", "__iter__", "__array__", "__array_interface__", "shape")
    kinds = (SupportsIndex, Iterable, Sized, Hashable, tf.Array)

    @jit
    def f(v):
        present = [(hasattr(v, name), getattr(v, "__len__", None) is None) for name in names]
        return present, [isinstance(v, kind) for kind in kinds]

    yield f(1.5), f(2), f(np.float32(1)), f(X), jit(lambda x: f(x.sum()))(X)


@cached
def test_tables_keyed_by_id(jit):
    items = [X.copy(), SimpleNamespace(), []]
    table = {id(item): k for k, item in enumerate(items, 2)}
    f = jit(lambda item: X * table.get(id(item), 0))
    yield [f(item) for item in (*items, X, SimpleNamespace(), *items)]


@uncached
def test_views_of_buffers_and_settings_of_numpy(jit):
    buffer = bytearray(4)

    @jit
    def f(x):
        counts = np.frombuffer(buffer, np.uint8)
        counts += 1
        return x * counts

    g = jit(lambda x: x * np.get_printoptions()["precision"])
    for precision in (3, 4):
        with np.printoptions(precision=precision):
            yield f(X), bytes(buffer), g(X)


def test_trapping_floating_point_errors_is_refused():
    def f(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(tf.UnsupportedError, match="cannot trap"):
        tf.jit(f, backend="cpu")(X)
    with pytest.raises(FloatingPointError):
        tf.jit(f)(np.zeros(3))


@pytest.mark.parametrize(
    "text",
    [
        "z = x * 2; z.shape = (2, -1); return z",
        "x += 1; x.shape = (2, -1); return x",
        "return x.flags.c_contiguous, x.base is None",
        "z = x + 1; z.resize(9, refcheck=False); return z",
        "return set(x)",
        "return x.any() is np.True_, np.False_ is (x[0] > 1)",
    ],
)
def test_what_cannot_be_traced_runs_undecorated(text, play):
    def story(jit):
        function = jit(function_of(text))
        for _ in range(2):
            yield function(np.arange(4.0), None)

    play(story, backend="auto")
    with pytest.raises(tf.UnsupportedError):
        play(story, backend="reference")


@uncached
def test_single_dispatch(jit):
    @functools.singledispatch
    def g(x):
        return x + 1

    g.register(np.ndarray, lambda x: x * 5)
    yield jit(lambda x: g(x))(X)


def test_the_methods_that_only_scalars_have(play):
    def story(jit):
        text = "return x[1].is_integer(), x.sum().hex(), y[2].bit_count(), hasattr(x, 'hex')"
        function = jit(function_of(text))
        for step in (1.0, 0.5):
            yield function(np.arange(4) * step, np.arange(4) * int(6 * step))

    play(story)
