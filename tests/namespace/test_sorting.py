"""Sorts, partitions, quantiles and top-k. On the CPU even the order of ties is NumPy's."""

import numpy as np
import pytest
from support import (
    BF16,
    assert_same,
    check,
    check_cases,
    check_compiled,
    check_error,
    nvrtc_or_skip,
    special_values,
    whole_numbers,
)

import tilefoundry as tf
from tilefoundry._jit.sorting import expand, merging


def awkward(shape, dtype):
    return np.random.default_rng(0).choice(special_values(dtype), shape)


@pytest.fixture
def short_runs(monkeypatch):
    """Small arrays then take several merges."""
    monkeypatch.setattr(merging, "_FREE_COMPARISONS", 0)
    monkeypatch.setattr(merging, "_FREE_SEARCHES", 0)
    monkeypatch.setattr(merging, "_LEAST_LONGEST_RUN", 8)


@pytest.mark.parametrize("dtype", ["?", "i8", "f2", "f8"])
def test_stable_sorts(backend, short_runs, dtype):
    cases = "np.sort(x, stable=True), x.argsort(kind='stable'), np.sort(x[:, ::-9], 0, 'stable')"
    check_compiled(cases, backend, awkward((3, 103), dtype))


@pytest.mark.parametrize("dtype", ["i1", "f4"])
def test_radix_sorts(backend, monkeypatch, dtype):
    monkeypatch.setattr(expand, "_LEAST_RADIX_LENGTH", 0)
    monkeypatch.setattr(expand, "_LEAST_RADIX_SIZE_PER_BYTE", 0)
    check_compiled(
        "np.sort(x, stable=True), x.argsort(stable=True)", backend, awkward((2, 300), dtype)
    )


def test_sorts_along_any_axis(backend):
    cases = """
        np.sort(x, None), np.sort(x.T, 1), x.argsort(0), np.sort(x[:, :1], 1), np.sort(x[:0])
        np.partition(x, 2)[..., 2], x.argpartition([1, -1], 1)[:, 1], x[:1].argsort(0)
        np.lexsort((x, x // 300)), np.lexsort(x[0] % 3), np.sort(x.T).ravel('K')
    """
    check_compiled(
        cases, backend, np.random.default_rng(0).permutation(1200).reshape(4, 6, 50) * 1.0
    )


def test_ties_and_partitions_are_numpys_on_the_cpu():
    cases = "np.sort(x), x.argsort(), np.partition(x, 70), x.argpartition((3, 200)), x.T.argsort()"
    check_compiled(cases, "cpu", awkward((3, 700), "f4"))


def test_sorting_in_place(backend):
    def function(x):
        before = x + 1
        x[::2].sort(0)
        x[1, :2].partition(1)
        ordered = np.sort(x)
        ordered[0] = 7
        return before, ordered, np.sort(x)

    check(function, backend, whole_numbers((7, 9)))


def test_sorting_in_a_loop(backend):
    def function(x):
        for i in tf.range(4):
            x[i] = np.sort(x[i] + x[0])

    x = whole_numbers((4, 9))
    expected = x.copy()
    for i in range(4):
        expected[i] = np.sort(expected[i] + expected[0])
    tf.jit(function, backend=backend, strict=True)(x)
    assert_same(x, expected)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_quantiles(backend, dtype):
    x = (np.random.default_rng(0).random((5, 4, 41)) * 200).astype(dtype)
    x[1, 2, 3] = np.nan if dtype == "f4" else 0
    cases = """
        np.median(x, 0), np.median(x, (0, 1), keepdims=True), np.median(x, -1), np.median(x[0])
        np.quantile(x, 0.33, 2), np.percentile(x, [0, 12.5, 99, 100], 2), np.quantile(x, 1, 1)
        [np.quantile(x, 0.61, 2, method=m) for m in ("lower", "higher", "nearest", "midpoint")]
        np.nanmedian(x, 2), np.percentile(x[0], 100)
        np.quantile(x, [[0.2], [0.9]], 0, keepdims=True)
    """
    check_compiled(cases, backend, x)


def test_networks_of_every_length():
    x = np.random.default_rng(0).random((200, 32))
    cases = [f"np.quantile(x[:, :{n}], np.linspace(0, 1, {n}), 1)" for n in range(1, 33)]
    check_compiled(cases, "reference", x)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("k", "dtype"), [(3, "f4"), (2, "u1"), (11, BF16), (12, "i8")])
def test_topk(backend, k, dtype, largest):
    x = awkward((12, 40), dtype)
    x[1:, 0] = x[:, 1] = special_values(dtype)[-1]
    ranks = np.unique(x.astype("f4") if dtype == BF16 else x, return_inverse=True)[1]
    indices = np.argsort(-ranks if largest else ranks, 0, stable=True)[:k]
    found = tf.jit(lambda x: tf.topk(x, k, 0, largest), backend=backend, strict=True)(x)
    assert_same(found, (np.take_along_axis(x, indices, 0), indices))


def test_complex_input_is_left_to_numpy():
    x = whole_numbers((3, 40)) + 1j * whole_numbers((3, 40), seed=1)
    check_cases(
        "np.sort(x), np.median(x), np.unique(x), np.sort(x.imag), np.delete(x, 1)", "cpu", x
    )


def test_errors():
    x = whole_numbers((3, 4))
    check_error(lambda x: np.sort(x, 2), x)
    check_error(lambda x: np.sort(x, kind="best"), x)
    check_error(lambda x: x.argpartition(4), x)
    check_error(lambda x: np.quantile(x, 1.5), x)
    check_error(lambda x: np.lexsort((x[0], x[:, 0])), x)
    check_error(lambda x: x.sort(), np.broadcast_to(x, (3, 4)))
    with pytest.raises(ValueError, match="k is 5"):
        tf.topk(x, 5)


def test_check_admits_any_order_of_ties():
    def function(x):
        return x.argsort(), np.partition(x, 9), np.sort(np.exp(x)), np.exp(x).argsort()

    assert tf.check(function, whole_numbers((2, 300)))


def test_positions_need_no_check():
    assert not tf.jit(lambda x: x[x.argsort()]).lower(np.zeros(99), target="cpu").graph.checks


@pytest.mark.parametrize(("length", "dtype"), [(20_000, "f4"), (600_000, "f2")])
def test_kernels_compile(length, dtype):
    nvrtc_or_skip()
    plan = tf.jit(lambda x: x.argsort()).lower(np.zeros(length, dtype), target="sm_90a")
    assert all(kernel.cubin for kernel in plan.kernels)
