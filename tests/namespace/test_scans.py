"""Running sums, products and extremes, along any axis and at any length."""

import numpy as np
import pytest
from support import BF16, assert_same, check_call, check_cases, special_values, whole_numbers

import tilefoundry as tf

CASES = """
    x.cumsum(), x.cumsum(0), x.cumsum(1), x.cumsum(-1), x.T.cumsum(1), x[::-1, ::2].cumsum(0)
    np.maximum.accumulate(x), np.minimum.accumulate(x, -1), np.cumprod(np.sign(x) + (x == 0), 1)
    (x > 0).cumsum(2), np.logical_or.accumulate(x > 3, 1), np.cumsum(x, 1, np.float64) / 2 + x
    np.cumulative_sum(x, axis=1, include_initial=True), np.nancumsum(x, 0), x[:, :1].cumsum(1)
    x.cumsum(1).cumsum(2), x.cumsum(2).cumsum(2).max(0), x.cumsum(2)[..., ::-1], x[:0].cumsum(1)
"""


@pytest.mark.parametrize("dtype", ["f4", "i1", "u8"])
def test_cases(backend, dtype):
    check_cases(CASES, backend, whole_numbers((3, 37, 70), dtype))


@pytest.mark.parametrize(
    "shape, axis",
    [(9001, 0), ((3, 5003), 1), ((700, 5), 0), ((2, 301, 33), 1), ((90, 3), 1), ((40, 1001), 1)],
)
def test_lengths(backend, shape, axis):
    def running(x):
        np.cumsum(x, axis, out=x)
        return np.maximum.accumulate(x, axis) - x

    x = whole_numbers(shape, "f8")
    check_call(tf.jit(running, backend=backend, strict=True), running, x)


@pytest.mark.parametrize("dtype", ["?", "i1", "f4", "i8"])
def test_chunks_wait_for_the_totals_before_them(backend, dtype):
    x = whole_numbers((2, 40_003 if backend == "simulator" else 3_000_001), dtype)
    check_cases("np.cumsum(x, 1, x.dtype), np.maximum.accumulate(x[0].cumsum())", backend, x)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", [(5_000_011,), (1_000_003, 3)])
def test_a_long_sum_is_no_less_accurate_than_numpys(backend, shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    exact, ours = x.cumsum(0, np.float64), tf.jit(lambda x: x.cumsum(0), backend=backend)(x)
    assert abs(ours - exact).max() <= abs(x.cumsum(0) - exact).max()


def test_special_values(backend):
    x = np.random.default_rng(0).choice(special_values("f4"), (50, 9))
    check_cases("np.maximum.accumulate(abs(x), 1), np.cumsum(np.full_like(x, -0.0), 1)", backend, x)


def test_halves_are_summed_in_float32(backend):
    x = whole_numbers(3000, BF16) + BF16.type(4)
    assert_same(tf.jit(np.cumsum, backend=backend)(x), x.astype("f4").cumsum().astype(BF16))


def test_check_admits_any_order():
    x = np.random.default_rng(0).standard_normal((4, 5000), np.float32)
    assert tf.check(lambda x: (x.cumsum(1), np.cumprod(1 + x / 99, 0)), x)


def test_a_zero_is_not_lost_to_factors_that_overflow_after_it(backend):
    x = np.full((3, 5000), 1.5, "f4")
    x[:, 3], x[1, 4000], x[2, 2] = 0, np.inf, np.nan
    check_cases("np.cumprod(x, 1), np.prod(x, 1)", backend, x)
