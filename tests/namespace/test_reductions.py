"""Reductions: every schedule, the special values, and the accuracy of sums."""

from itertools import combinations

import numpy as np
import pytest
from support import BF16, NUMPY_DTYPES, check, check_cases, special_values, whole_numbers

import tilefoundry as tf

LONG = [(300_007,), (3, 270_001), (70_001, 3), (1031, 129), (2, 40_000, 5), (5, 33_000)]


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_every_reducer_on_special_values(dtype, backend):
    x = np.random.default_rng(0).choice(special_values(dtype), (37, 9))
    cases = ["x.max(1) + False, x.min(1) + False, x.argmax(1), x.argmin(1), x.all(1), x.any(1)"]
    cases += ["x.max(0) + False, x.argmin(0), y.sum(0), y.prod(1), y.mean(1), y.sum(), y.max()"]
    check_cases(
        cases,
        backend,
        x,
        np.sign(whole_numbers((37, 8), "i1")).astype(dtype) if dtype.kind != "u" else x[:, :8] % 7,
    )


@pytest.mark.parametrize("order", ["C", "F"])
def test_any_axes(order, backend):
    x = np.asarray(whole_numbers((3, 17, 2, 35)), order=order)
    every = [axes for count in range(5) for axes in combinations(range(4), count)]
    check_cases([f"x.sum({axes})" for axes in every], backend, x)


@pytest.mark.parametrize("shape", LONG, ids=str)
def test_long_reductions(shape, backend):
    axis = int(np.argmax(shape))
    x = whole_numbers(shape)
    x.flat[[x.size // 2, -1]] = 9
    check_cases(f"x.sum({axis}), x.argmax({axis}), (x - 20).max({axis}), x.argmin()", backend, x)


@pytest.mark.parametrize("length", [1, 2, 7, 24, 33, 255, 1001, 4097])
def test_rows_that_use_their_own_total(length, backend):
    def centred(x):
        lowered = x - x.max(-1, keepdims=True)
        return lowered * lowered.sum(-1, keepdims=True), x[0] - x[0].sum()

    check(centred, backend, whole_numbers((5, length + 1))[:, 1:])


@pytest.mark.parametrize("length", [5, 100, 300_007])
def test_the_first_of_ties_and_of_nans_wins(length, backend):
    x = np.zeros((5, length), "f4")
    x[0, [length // 3, -1]] = 1
    x[1, [1, length // 2, -1]] = np.inf, np.nan, np.nan
    x[2], x[3, 0], x[4, -1] = -np.inf, -0.0, np.nan
    check_cases("x.argmax(1), x.argmin(1), x.max(1) + 0, x.argmax(), x.T.argmax()", backend, x)


def test_infinities_and_zeros_in_sums(backend):
    x = np.full((4, 5000), -0.0, "f4")
    x[0, 7], x[1, [7, -1]], x[2] = np.inf, (np.inf, -np.inf), 3e38
    check_cases("x.sum(1), x[:, :1].sum(1), x[3].sum(()), x[:, :3].sum(1)", backend, x)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1 << 20,), 0), ((9, 20_001), 1), ((50_001, 7), 0), ((300, 300), 0)]
)
@pytest.mark.parametrize("dtype", [np.dtype("f2"), BF16, np.dtype("f4")], ids=str)
def test_accuracy(shape, axis, dtype, backend):
    def moments(x):
        return x.sum(axis), x.mean(axis), x.var(axis)

    x = np.random.default_rng(0).uniform(0.03, 0.06, shape).astype(dtype)
    jitted = tf.jit(moments, backend=backend)
    ulp = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23}[dtype.name]
    for ours, again, exact in zip(jitted(x), jitted(x), moments(x.astype("f8")), strict=True):
        assert ours.dtype == dtype and ours.tobytes() == again.tobytes()
        np.testing.assert_allclose(ours.astype("f8"), exact, rtol=4 * ulp)


def test_options(backend):
    cases = """
        x.sum(dtype="f8"), y.sum(dtype="i1"), y.sum(0, dtype="f4"), x.sum(1, dtype="i4")
        x.sum(-1, initial=5), x.max(0, initial=2), y.min(initial=-100), y.prod(1, initial=2)
        x.sum(1, where=y > 0), x.max(1, where=y > 0, initial=-9), (x > 0).all(0, where=y > 3)
        x.argmax(keepdims=True), x.argmin(1, keepdims=True), x.sum((1, 0), keepdims=True)
        np.add.reduce(x), np.maximum.reduce(y, 1), np.logical_or.reduce(y, None)
        np.add.reduce(y), np.add.reduce(x > 0), np.multiply.reduce(y, 1)
        np.ptp(x, 0), np.count_nonzero(x, 1), np.trace(y), np.trace(x, 1), np.count_nonzero(x)
        x.sum(0, out=np.zeros(8)), y.sum(0, out=np.zeros(8, "i2")), x.max(0, out=np.zeros(8))
        (y * 30).sum(0, out=np.zeros(8, "f4")), x.argmax(0, out=np.zeros(8, int))
        (x + 0.5).sum(0, out=np.zeros(8, int)), (y * 30).sum(1, out=np.zeros(4, "u1"))
        (y * 30).sum(0, out=np.zeros(8, "i1")), (y > 0).sum(0, out=np.zeros(8, bool))
        np.full(300, 100, "i1").sum(out=np.zeros((), "f4")), (y * 30).prod(0, out=np.zeros(8, "i2"))
        y.mean(0), y.mean(dtype="f4"), y.var(0), y.mean(0, dtype=int), x.mean(0, out=np.zeros(8))
        x[0, 0].sum(), x[0, 0, ...].max(), x[0, 0].argmax(), x[0, 0].mean(), x[0, 0].sum(0)
    """
    check_cases(cases, backend, whole_numbers((4, 8)), whole_numbers((4, 8), "i1", 1))


def test_statistics(backend):
    cases = """
        x.var(), x.std(0), x.var(1, ddof=1), np.var(x, correction=1), x.var(0, ddof=9)
        x.mean(1, where=y > 0), x.var(1, where=y > 0), y.std(), (y > 0).mean(), (y > 0).var(0)
        np.linalg.norm(x), np.linalg.norm(y, axis=1), np.linalg.norm(x, 1, 0, True)
        np.linalg.norm(x[0], np.inf), np.linalg.norm(x[0], 0), np.linalg.norm(x[0], 3)
        x.var(dtype="f8"), x.astype("f8").var(dtype="f4")
    """
    check_cases(cases, backend, whole_numbers((4, 8)), whole_numbers((4, 8), "i1", 1), ulps=4)


def test_empty(backend):
    cases = """
        x.sum(), x.sum(0), x.sum(1), x.prod(0), x.all(), x.any(0), x.mean(0), x.var(0)
        x.max(1), x.argmax(1), x.max(0, initial=3), np.linalg.norm(x), x.T @ x, x @ x.T
    """
    check_cases(cases, backend, np.zeros((0, 3), "f4"))


@pytest.mark.parametrize("shape", [(1001, 601), (3, 2700, 67), (9000, 1000)])
def test_large_arrays_down_their_columns(shape):
    cases = "x.sum(-2), x.max(-2), x.argmin(-2), (x > 0).all(-2), x - x.min(-2, keepdims=True)"
    check_cases(cases, "cpu", whole_numbers(shape))
