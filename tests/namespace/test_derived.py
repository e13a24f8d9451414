"""The functions that are written over the rest of the namespace."""

import numpy as np
import pytest
from support import (
    BF16,
    assert_same,
    check,
    check_call,
    check_cases,
    check_error,
    special_values,
    whole_numbers,
)

import tilefoundry as tf

# `x` and `y` have shape (4, 6). In floats, `z` is `x` with NaNs, which fill its first row.
EXACT = {
    "nans": """
        np.nansum(z), np.nansum(z, 1, keepdims=True), np.nanprod(z, 0), np.nansum(z, where=y > 0)
        np.nanmax(z, 1), np.nanmin(z, 0), np.nanmax(z), np.fmax.reduce(z), np.fmin.reduce(z, 1)
        np.nanargmax(z, 0), np.nanargmin(z[1:], 1, keepdims=True), np.nanargmax(z)
        np.nanmax(z[0, 0]), np.nansum(z[:0], 0), np.nansum(z, 0, out=np.zeros(6))
    """,
    "reduce": """
        np.logical_xor.reduce(x), np.logical_xor.reduce(x, None), np.bitwise_xor.reduce(x > 0, 1)
        np.bitwise_and.reduce(x > 0), np.bitwise_or.reduce(x > 3, (0, 1), keepdims=True)
    """,
    "grids": """
        np.meshgrid(x[0], y[:, 0]), np.meshgrid(x[0], [1, 2], y[:2], indexing="ij", sparse=True)
        np.meshgrid(x), np.indices((2, 3)), np.indices((2, 3), float, True), np.indices((2,), "u1")
        np.diag(x), np.diag(x, -1), np.diag(x[0]), np.diag(x[0], 2), np.diag(x[:, 0], -1)
        np.diag(x[0, :0], 1), np.linalg.diagonal(x.reshape(2, 3, 4), offset=1)
    """,
    "linspace": """
        np.linspace(x[0, 0], x[0, 1], 7), np.linspace(0.1, x[0], 4, False, True, axis=1)
        np.linspace(0.1, x[0, 1], 23), np.linspace(x[0, 1], 0.7, 23), np.linspace(x[0], y[:, :1], 3)
        np.linspace(x[0], 9, 5, dtype=int), np.linspace(x[0], 1, 1)
        np.linspace(x[0, 0], 1, 0), np.linspace(x[0], x[1], 7)
    """,
    "joining": """
        np.append(x, 1), np.append(x, y, 0), np.append([1.5], x[0, 0]), np.block(x)
        np.block([[x, y], [y[:1], x[0]]]), np.block([x[0], 1, x[0, 0]]), np.block([[[x]], [[y]]])
        np.diff(x, prepend=0), np.diff(x, 2, 0, y[:1], x[0, 0]), np.diff(x, 0, append=1)
        np.ediff1d(x), np.ediff1d(x, x[0, :2], x[1, 1]), np.ediff1d(x[:0], to_begin=x[0])
    """,
    "pad": """
        np.pad(x, 2, "edge"), np.pad(x.T, ((1, 0), (2, 3)), "reflect"), np.pad(x, 1, "wrap")
        np.pad(x[0, :3], (7, 8), "reflect"), np.pad(x[0, :3], (8, 4), mode="symmetric")
        np.pad(x[0, :3], (4, 7), "wrap"), np.pad(x[:1], 2, "reflect")
        np.pad(x, 1, constant_values=(1, 2)), np.pad(x, (1, 2), constant_values=((1, 2), (3, 4)))
        np.pad(x[0], 2, constant_values=(x[1, 0], x[1, 1]))
        np.pad(x, 1, constant_values=[[1], [2]])
    """,
    "gradient": """
        np.gradient(x), np.gradient(z, 0.3, axis=1), np.gradient(x, 2, y[0, 0], edge_order=2)
        np.gradient(z[1], np.arange(6) * 2), np.gradient(x, [0, 1, 3, 7], axis=0, edge_order=2)
        np.gradient(x[0], np.arange(6, dtype="f4") ** 2), np.gradient(x[0, :2], [1, 3])
    """,
    "sums": """
        np.trapezoid(x), np.trapezoid(x, y[:, 0], axis=0), np.trapezoid(x, y)
        np.trapezoid(x[0], dx=0.5), np.linalg.trace(x.reshape(2, 3, 4), offset=1)
        np.cross(x[:, :3], y[0, :3]), np.cross(x[:3], y[:3], axis=0), np.cross(x[0, :3], [1, 2, 3])
        np.linalg.cross(x[:, 3:], y[:, :3])
        [np.linalg.matrix_power(x[:2, :2], n) for n in (0, 1, 2, 3)]
        np.linalg.matrix_power(x.reshape(6, 2, 2) % 2, 6)
    """,
    "convolve": """
        [np.convolve(x[0], y[0, :4], mode) for mode in ("full", "same", "valid")]
        [np.correlate(x[0, :4], y[0], mode) for mode in ("full", "same", "valid")]
        np.convolve(x[0, :3], x[1], "same"), np.convolve(x[0], 2), np.correlate(z[1], x[0])
        np.convolve(np.tile(x.ravel(), 2), np.tile(y[0], 6)), np.convolve(x[0] > 0, y[0] > 2)
        np.convolve(x[0], [np.inf, 1, 2])
    """,
    "formulas": """
        np.polyval([1, 2, 3], x), np.polyval(x[0], 0.3), np.polyval(x[:3], x[0]), np.polyval([], x)
        np.select([x > 2, y > 0], [x, 7.5]), np.select([x[0] > 0], [1.5], y)
        np.select(x > 0, y, -1)
        np.select([x[0, 0] > 0], [x[0, 1]]), np.isposinf(x), np.modf(x), np.modf(x[0, 0])
    """,
    "norms": """
        [np.linalg.norm(x, ord) for ord in (1, -1, np.inf, -np.inf)]
        np.linalg.norm(x.reshape(2, 3, 4), 1, (2, 0), True), np.linalg.matrix_norm(x, ord=1)
        np.linalg.vector_norm(x, ord=np.inf), np.linalg.vector_norm(x, axis=(1, 0), ord=0)
    """,
}
ROUNDED = """
    np.nanmean(z, 1), np.nanmean(z, where=y > 0), np.nanvar(z, 1), np.nanstd(z, 0, keepdims=True)
    np.nanvar(z, 0, ddof=3), np.nanstd(z), np.nanmean(z[1, 0])
    np.average(x), np.average(x, 0, returned=True), np.average(x, weights=y * y, returned=True)
    np.average(x, 1, [1, 2, 3, 4, 5, 6], True, keepdims=True), np.average(x, (1, 0), y.T * y.T)
    np.cov(x[:, :4]), np.cov(x, y, False, True), np.cov(x[0]), np.cov(x[0, :4], ddof=4)
    np.corrcoef(x, rowvar=False), np.corrcoef(x[0, :4], y[0, :4], dtype="f4"), np.corrcoef(x[0])
    np.linalg.vector_norm(x, keepdims=True), np.linalg.matrix_norm(x), np.sinc(x / 3)
    np.logaddexp.reduce(x + 4.0), np.logaddexp.reduce(z + 4.0, 1, keepdims=True)
"""
BAD = """
    np.nanargmax(x * np.nan) | np.nanmax(x[:0]) | np.nanmean(x, dtype=int) | np.nansum(x, 2)
    np.average(x, weights=y[0]) | np.average(x, 0, y[0]) | np.cov(x[None]) | np.cov(x, ddof=0.5)
    np.meshgrid(x, indexing="yx") | np.linspace(x, 1, -1) | np.linspace(x, 1, 2.0)
    np.fill_diagonal(x[0], 1) | np.fill_diagonal(y, 300) | np.append(x, y[0], 0)
    np.block((x, y)) | np.gradient(x[:1]) | np.gradient(x, 1, 2, 3) | np.gradient(x, y[0], axis=0)
    np.gradient(x > 0) | np.ediff1d(y, 0.5) | np.convolve(x, y) | np.correlate(x[0], y[0, :0])
    np.cross(x, y) | np.linalg.cross(x, y) | np.select([x], [y]) | np.select([x > 0], [x, y])
    np.linalg.norm(x, 3) | np.linalg.norm(x[0], "fro") | np.linalg.norm(x[None], 1)
    np.linalg.matrix_norm(x[0]) | np.pad(x, -1, "edge") | np.pad(x, 1, constant_values=(1, 2, 3))
    np.polyval(x[0, 0], x) | np.diff(x, prepend=y[0]) | np.diag(x[None]) | np.block([x, [y]])
"""


def arguments(dtype):
    x = whole_numbers((4, 6), dtype)
    z = x.copy()
    if z.dtype.kind == "f":
        z[0], z[1, 2], z[2, ::2] = np.nan, np.nan, np.nan
    return x, whole_numbers((4, 6), "i1", 1), z


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("group", EXACT)
def test_each_dtype(group, dtype):
    check_cases(EXACT[group], "reference", *arguments(dtype))


@pytest.mark.parametrize("group", EXACT)
def test_kernels(group, backend):
    check_cases(EXACT[group], backend, *arguments("f4"))


@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_statistics_in_each_dtype(dtype):
    check_cases(ROUNDED, "reference", *arguments(dtype), ulps=4)


def test_statistics_in_kernels(backend):
    check_cases(ROUNDED, backend, *arguments("f4"), ulps=4)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_special_values(dtype, backend):
    cases = """
        np.modf(x), np.isposinf(x), np.isneginf(x), np.sinc(x), np.diag(x)
        np.nanmax(y, 1) + 0, np.nanmin(y, 1) + 0, np.nansum(y, 1), np.nanargmax(y[:-1], 1)
    """
    x = special_values(dtype)
    pairs = np.stack(np.meshgrid(x, x), -1).reshape(-1, 2)
    check_cases(cases, backend, x, pairs, ulps=4)


def test_what_only_moves_takes_bfloat16():
    cases = "np.diag(x[0]), np.append(x, x), np.pad(x, 1, 'wrap'), np.meshgrid(x[0], x[1])"
    check_cases(cases, "reference", whole_numbers((4, 6), BF16))


def test_fill_diagonal(backend):
    def fill(x, y, z):
        np.fill_diagonal(x, 0.5)
        np.fill_diagonal(x.T[1:], [7, 8, 9])
        np.fill_diagonal(y, x[0] * 3)
        np.fill_diagonal(z, y.diagonal())

    check(fill, backend, *arguments("f4")[:2], np.zeros((3, 3, 3)))


def test_one_trace_serves_any_ends_and_spacing(backend):
    def sample(x, end):
        return np.linspace(0, end, 6) + np.gradient(x, end), np.linspace(0, end * 5e-324, 9)

    jitted = tf.jit(sample, backend=backend, strict=True)
    for end in (1.5, 2.7):
        check_call(jitted, sample, whole_numbers(6, "f8"), end)


def test_errors_that_depend_on_values(backend):
    def update(x, weights):
        x += np.average(x, weights=weights) + np.nanargmin(x)

    jitted, x = tf.jit(update, backend=backend), np.ones(3)
    check_call(jitted, update, x, np.ones(3))
    with pytest.raises(ZeroDivisionError, match="Weights sum to zero"):
        jitted(x, np.array([1.0, -1, 0]))
    assert_same(x, np.full(3, 2.0))
    with pytest.raises(ValueError, match="All-NaN"):
        jitted(x * np.nan, np.ones(3))


@pytest.mark.parametrize(
    "statement", [s.strip() for line in BAD.strip().splitlines() for s in line.split(" | ")]
)
def test_bad_input(statement):
    bad = eval(compile(f"lambda x, y: {statement}", "user.py", "eval"), {"np": np})
    check_error(bad, *arguments("f4")[:2])


def test_other_arguments_are_left_to_numpy():
    cases = """
        np.linspace(0, 1j, 3).imag.tolist(), np.append(["a"], "b").tolist()
        np.select([np.arange(2) > 0], ["a"], "b").tolist(), np.pad(np.arange(3), 2, "mean")
        np.cov(np.eye(3), fweights=[1, 2, 3]), np.nanmax(np.arange(3.0), initial=9)
        np.linalg.norm(np.eye(2), 2), np.linalg.matrix_power(np.eye(2) * 2, -1)
        np.bitwise_or.reduce(np.arange(5)), np.isposinf(np.ones(2)), np.pad(np.ones(2), 99, "wrap")
        np.kaiser(3, np.linspace(0, 1, 4)[1]), np.unwrap(np.gradient(np.arange(4.0), 0.3))
        np.linalg.inv(np.diag(np.arange(1, 4))), np.linalg.det(np.cov(np.eye(3)[:2]))
    """
    check_cases(cases, "reference")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_fractions_and_exponents(dtype, backend):
    counts = np.array([0, 1, -1, -3, 20, -25, -140, 270, -1060, -1074, 1023, 2090, -(2**40), 2**62])
    cases = "np.frexp(x), np.frexp(x[3]), np.ldexp(x[:, None], y), np.ldexp(x, 3), np.frexp(y)"
    check_cases(cases, backend, special_values(dtype), counts, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i8"])
def test_bitwise_reductions(dtype, backend):
    cases = """
        np.bitwise_xor.reduce(x, None), np.bitwise_and.reduce(x | 6, 1, keepdims=True)
        np.bitwise_or.reduce(x), np.bitwise_and.reduce(x[:0]), np.bitwise_or.reduce(x[0, 0], None)
    """
    check_cases(cases, backend, whole_numbers((3, 7), dtype), strict=True)


def test_arange_needs_no_check_of_its_indices():
    def function(x):
        x[np.arange(1, 9, 2)] += x[np.arange(7, -1, -2)]

    assert not tf.jit(function).lower(np.zeros(8), target="cpu").graph.checks
    check(function, "cpu", np.arange(8.0))


def test_piecewise():
    cases = """
        np.piecewise(x, [x < 0, x > 1], [-1, lambda v: v * v - v.max(), lambda v: v / 4])
        np.piecewise(x[0], x[0] > 99, [lambda v: v.max()]), np.piecewise(x[0, 0], [True], [2])
        np.piecewise(x, (x > 0, x), [lambda v, k: v * k, 0.5], 3)
    """
    for dtype in ("f4", "i2"):
        check_cases(cases, "reference", whole_numbers((4, 6), dtype))
    check_cases("np.piecewise(x, [x < 0], [1, 2])", "cpu", whole_numbers(5), strict=True)
