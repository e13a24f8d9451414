"""Complex elementwise ops, on every pair of special parts."""

import numpy as np
import pytest
from support import check_cases, quietly, special_values

import tilefoundry as tf

DTYPES = ["c8", "c16"]
FUNCTIONS = "abs angle sign sqrt exp log log2 log10 sin cos tan sinh cosh tanh".split()  # noqa: SIM905


def samples(dtype):
    part = np.finfo(dtype).dtype
    overflows = np.log(np.finfo(part).max) * np.array([1.0005, -1.0005, 1.5, 2.02])
    parts = np.concatenate([special_values(part), overflows, [25, np.pi / 2]]).astype(part)
    rng = np.random.default_rng(0)
    ordinary = rng.normal(size=(200, 2))
    pairs = np.stack(np.meshgrid(parts, parts), -1).reshape(-1, 2)
    return np.concatenate([pairs, ordinary, [1, 0] + ordinary / 1e4]).astype(part).view(dtype)[:, 0]


def assert_near(ours, theirs, ulps, name):
    """In units of the larger part. Beside a NaN, C leaves the other part's sign open."""
    assert ours.dtype == theirs.dtype, name
    ours, theirs = (np.stack([x.real, x.imag], -1) for x in (ours, theirs))
    is_open = np.isnan(theirs).any(-1, keepdims=True)
    ours, theirs = (np.where(is_open, abs(x), x) for x in (ours, theirs))
    size = np.where(np.isfinite(theirs), abs(theirs), 0).max(-1, keepdims=True)
    right = (ours == theirs) | (abs(ours - theirs) <= ulps * np.spacing(size / 2) * 2)
    right &= (np.signbit(ours) == np.signbit(theirs)) | ((theirs != 0) & np.isfinite(theirs))
    right |= np.isnan(ours) & np.isnan(theirs)
    assert right.all(), f"{name}: {ours[~right.all(-1)][:3]} is not {theirs[~right.all(-1)][:3]}"


@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_ops(dtype, backend):
    cases = """
        x + y, x - y, x / y, -x, x.conj(), np.reciprocal(x), np.rint(x), x == y, x != y
        np.isnan(x), np.isinf(x), np.isfinite(x), np.logical_xor(x, y), np.nan_to_num(x)
    """
    x = samples(dtype)
    check_cases(cases, backend, x, np.random.default_rng(1).permutation(x))


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions(dtype, backend):
    def function(x):
        return {name: getattr(np, name)(x) for name in FUNCTIONS}

    x = samples(dtype)
    ours = tf.jit(function, backend=backend, strict=True)(x)
    with quietly():
        for name, theirs in function(x).items():
            assert_near(ours[name], theirs, 8, name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_and_powers(dtype, backend):
    def function(x, y, n):
        return x * y, x**2, x**3, x**-2, x**0, x**0.5, x**n, x**y, 2**y

    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(2, 99, 2)).view("c16")[..., 0].astype(dtype)
    x[:9], y[:3] = 0, (0, 2, -1)
    n = rng.integers(-6, 7, 99).astype(dtype)
    ours = tf.jit(function, backend=backend, strict=True)(x, y, n)
    with quietly():
        for position, theirs in enumerate(function(x, y, n)):
            assert_near(ours[position] + 0, theirs + 0, 12, position)
