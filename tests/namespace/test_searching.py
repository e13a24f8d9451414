"""Searches, counts, histograms and distinct values."""

import numpy as np
import pytest
from support import (
    assert_same,
    check_cases,
    check_compiled,
    check_error,
    special_values,
    whole_numbers,
)

import tilefoundry as tf
from tilefoundry.namespace.counting import counts_where


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f8"])
def test_searches(backend, dtype):
    values = special_values(dtype)
    cases = """
        np.searchsorted(x, y), x.searchsorted(y, "right"), x[:1].searchsorted(y), x.searchsorted(1)
        np.isin(y, x[::3]), np.isin(y, x[:2], invert=True)
    """
    check_compiled(cases, backend, np.sort(np.repeat(values, 2)), values)


def test_digitize_and_interp(backend):
    x = np.concatenate([special_values("f8"), np.random.default_rng(0).normal(0, 3, 50)])
    cases = """
        np.digitize(x, y), np.digitize(x, y[::-1], right=True), np.digitize(x, [1])
        np.interp(x, y, z), np.interp(x, y[1:4], [1, 2, 7], -1, 9), np.interp(0.3, y, z)
    """
    edges = np.array([-np.inf, -3, -1, 0, 0, 1.5, 2.5, 7])
    check_compiled(cases, backend, x, edges, np.array([1, 0.3, np.inf, np.inf, 2, -0.0, 0.7, 0.1]))


def test_bincount(backend):
    cases = "np.bincount(x), np.bincount(x, y, 12), np.bincount(x, minlength=3), np.bincount(x > 2)"
    check_cases(cases, backend, whole_numbers(300, "u1"), whole_numbers(300, "f4", 1))


def test_bincount_reads_nothing_if_the_range_is_known():
    x = whole_numbers(50, "i8")
    counts = tf.jit(lambda x: np.bincount(x % 7, minlength=7), strict=True)(x)
    assert_same(counts, np.bincount(x % 7, minlength=7))


@pytest.mark.parametrize("least", [0, 9])
@pytest.mark.parametrize("minlength", [0, 8])
def test_bincount_under_a_mask(least, minlength):
    x, weights = whole_numbers(50, "i8"), whole_numbers(50, "f8", 1)
    counts = tf.jit(lambda x, w: counts_where(x, w, minlength, x >= least), backend="cpu")
    assert_same(counts(x, weights), np.bincount(x[x >= least], weights[x >= least], minlength))


def check_histograms(backend, dtype):
    edges = np.linspace(-3.3, 70.1, 38).astype("f4")
    x = np.concatenate([edges, *(np.nextafter(edges, end) for end in (-99, 99))]).astype(dtype)
    cases = """
        np.histogram(x, 37, (-3.3, 70.1)), np.histogram(x, 37), np.histogram(x * 0, 3)
        np.histogram(x, 5, (0, 50), weights=y), np.histogram(x, [0, 1, 1, 7.5, 70], density=True)
        np.histogram2d(x, y, (5, [-2, 0, 4])), np.histogram2d(x, y, 3, [(0, 9), (-1, 3)], weights=y)
    """
    check_compiled(cases, backend, x, whole_numbers(x.shape))


def test_histograms(backend):
    check_histograms(backend, "f4")


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_histograms_in_other_dtypes(dtype):
    check_histograms("reference", dtype)


@pytest.mark.parametrize(("dtype", "scale"), [("i2", 30), ("i8", 2**61 - 1), ("f4", 1)])
def test_unique(backend, dtype, scale):
    x = whole_numbers((6, 9), dtype) * scale
    x[0, :3] = np.nan if dtype == "f4" else 0
    check_cases("np.unique(x, True, True, True), np.unique_counts(x)", backend, x)


def test_errors():
    x = whole_numbers(9, "i8")
    check_error(lambda x: np.bincount(x), x)
    check_error(lambda x: np.bincount(x, minlength=99), x)
    check_error(lambda x: np.bincount(abs(x), x[1:]), x)
    check_error(lambda x: np.searchsorted(x, x, "up"), x)
    check_error(lambda x: np.digitize(x, x), x)
    check_error(lambda x: np.histogram(x, x), x)
    check_error(lambda x: np.histogram(x, 0), x)
    check_error(lambda x: np.histogram(x, 3, (2, 1)), x)
    check_error(lambda x: np.histogram(x / 0), x)
