"""Python's own protocols on traced arrays, and questions with a Python answer."""

import pickle

import numpy as np
import pytest
from support import assert_same, check, check_call, check_cases, check_error, whole_numbers

import tilefoundry as tf


def test_an_integer_scalar_repeats_a_sequence():
    def repeat(x):
        items = alias = [1, 2]
        items *= x[0]
        count = x[1]
        count *= (3,)
        repeated = [1, 2] * x[0], x[1] * (1, 2), "ab" * x.sum(), alias, count
        return repeated, [1, 2] * x, [1, 2] * x[0, ...], x[0] * range(2)

    jitted = tf.jit(repeat, backend="reference")
    for counts in ([2, 3], [0, 1]):
        check_call(jitted, repeat, np.array(counts))
    check_error(lambda x: [1, 2] * x[0], np.ones(2))


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f8"])
def test_comparing_with_none(dtype, backend):
    cases = ["x == None", "None != x.T", "x[0, 0] == None", "np.not_equal(x[0, 0, ...], None)"]
    check_cases(cases, backend, whole_numbers((2, 3), dtype))


def test_iterable_and_array_equal():
    cases = """
        np.iterable(x), np.iterable(x[0]), np.iterable(x[0, ...]), np.iterable([x]), np.iterable(1)
        np.array_equal(x, x + 0), np.array_equal(x, x + 1), np.array_equal(x, x[None])
        np.array_equal(y, y), np.array_equal(y, y, equal_nan=True), np.array_equal(x, y, True)
        np.array_equal(x, [1, 2]), np.array_equal([x[0], 2], x), np.array_equal(x, None)
        np.array_equal(["a"], ["a"]), np.array_equal(x[:0], []), np.array_equal(x[0], 1)
    """
    check_cases(cases, "reference", np.array([1, 2]), np.array([1, np.nan]))


@pytest.mark.parametrize("name", ["shape", "dtype", "strides", "real", "imag", "flat"])
def test_assigning_an_attribute_is_refused(name):
    with pytest.raises(tf.UnsupportedError, match=f"assigning the array attribute '{name}'"):
        tf.jit(lambda x: setattr(x + 1, name, None), backend="reference")(np.ones(2))


def test_hashing():
    check_error(lambda x: {x: 1}, np.ones(2))
    with pytest.raises(tf.UnsupportedError, match=r"hashing[\s\S]*item"):
        tf.jit(lambda x: {x[0]: 1}, backend="reference")(np.ones(2))


@pytest.mark.parametrize("protocol", [2, 5])
def test_pickling(protocol):
    def round_trip(x):
        y, scalar = pickle.loads(pickle.dumps((x.T + 1, x.sum()), protocol))
        y += 1
        return y, scalar

    x = whole_numbers((2, 3))
    check(round_trip, "reference", x)
    loaded, before = pickle.loads(pickle.dumps(tf.asarray(x).T, protocol)), x.T.copy()
    x += 1
    assert type(loaded) is tf.Array
    assert_same(np.asarray(loaded), before)


def test_another_librarys_ufunc_is_not_called_numpys():
    gamma = pytest.importorskip("scipy.special").gamma
    with pytest.raises(tf.UnsupportedError, match=r"^the ufunc gamma is not supported"):
        tf.jit(lambda x: gamma(x), strict=True)(np.ones(2))
