"""Product, softmax, product is one online kernel, however it is spelled."""

import numpy as np
import pytest
from support import BF16

import tilefoundry as tf


def normal(shape, dtype, seed):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def wide(x):
    return x.astype("f4") if x.itemsize == 2 else x


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def scores(q, k):
    return wide(q @ k.swapaxes(-1, -2)) * q.shape[-1] ** -0.5


def apart(s):
    rows, columns = s.shape[-2:]
    return np.arange(rows)[:, None] + (columns - rows) - np.arange(columns)


def plain(q, k, v):
    return softmax(scores(q, k)).astype(v.dtype) @ v


def divided_last(q, k, v):
    s = scores(q, k)
    e = np.exp(s - np.max(s, -1)[..., None])
    return (wide(e.astype(v.dtype) @ v) / e.sum(-1, keepdims=True)).astype(v.dtype)


def by_logarithm(q, k, v):
    s = scores(q, k)
    top = s.max(-1, keepdims=True)
    return np.exp(s - (top + np.log(np.exp(s - top).sum(-1, keepdims=True)))).astype(v.dtype) @ v


def by_reciprocal(q, k, v):
    s = wide(k @ q.swapaxes(-1, -2)).swapaxes(-1, -2)
    e = np.exp2((s - s.max(-1, keepdims=True)) / 8)
    return (e * (1 / e.sum(-1, keepdims=True))).astype(v.dtype) @ v


def unshifted(q, k, v):
    e = np.exp(q @ k.swapaxes(-1, -2) * 0.125)
    return e / e.sum(-1, keepdims=True) @ v


def causal(q, k, v):
    s = scores(q, k)
    return softmax(np.where(apart(s) >= 0, s, -np.inf)).astype(v.dtype) @ v


def causal_by_addition(q, k, v):
    s = scores(q, k)
    return softmax(s + np.triu(np.full(s.shape[-2:], -np.inf, s.dtype), 1)).astype(v.dtype) @ v


def sliding_and_capped(q, k, v):
    s = 5 * np.tanh(scores(q, k) / 5)
    return softmax(np.where((apart(s) < 0) | (apart(s) > 70), -1e30, s)).astype(v.dtype) @ v


def biased(q, k, v):
    s = scores(q, k)
    return softmax(s + wide(q[..., :1]) * wide(k[..., None, :, 1])).astype(v.dtype) @ v


def grouped(q, k, v):
    return plain(q, np.repeat(k[:, :1], 2, 1), np.repeat(v[:, :1], 2, 1))


def heads_last(q, k, v):
    return np.ascontiguousarray(plain(q, k, v).swapaxes(1, 2)).reshape(len(q), q.shape[2], -1) * 2


def compare(run, function, rows, keys, size, dtype=BF16, batch=(1, 2)):
    q, k, v = (normal((*batch, n, size), dtype, seed) for seed, n in enumerate((rows, keys, keys)))
    actual, expected = run(function, q, k, v), function(*(x.astype("f8") for x in (q, k, v)))
    assert (actual.dtype, actual.shape) == (np.dtype(dtype), expected.shape)
    tolerance = {"bfloat16": 1e-2, "float16": 2e-3, "float32": 2e-6, "float64": 1e-13}[
        actual.dtype.name
    ]
    np.testing.assert_allclose(actual.astype("f8"), expected, rtol=tolerance, atol=tolerance)
    return [kernel.placed.schedule.split()[0] for kernel in tf.jit(function).lower(q, k, v).kernels]


@pytest.mark.parametrize(
    "function",
    [
        plain,
        divided_last,
        by_logarithm,
        by_reciprocal,
        unshifted,
        causal,
        causal_by_addition,
        sliding_and_capped,
        biased,
        grouped,
        heads_last,
    ],
)
def test_spellings(run, function):
    assert compare(run, function, 200, 300, 64) == ["attention"]


@pytest.mark.parametrize("dtype", [BF16, "f2", "f4", "f8"])
@pytest.mark.parametrize(("rows", "keys", "size"), [(256, 256, 128), (33, 70, 40)])
def test_sizes(run, dtype, rows, keys, size):
    assert compare(run, causal, rows, keys, size, dtype) == ["attention"]


@pytest.mark.parametrize("function", [plain, causal, grouped])
def test_one_token_splits_its_keys(run, function):
    assert compare(run, function, 1, 2100, 64) == ["attention", "columns"]


def test_one_query_of_one_element(run):
    compare(run, plain, 1, 9, 1)


def test_memory_grows_linearly():
    q = np.zeros((1, 2, 32768, 128), BF16)
    assert tf.jit(plain).lower(q, q, q).scratch_bytes == 0


@pytest.mark.parametrize("function", [causal, causal_by_addition, sliding_and_capped])
def test_masked_tiles_are_skipped(function):
    q = np.zeros((8, 2, 1024, 128), BF16)
    kernel = tf.jit(function).lower(q, q, q).kernels[-1]
    assert " while " in str(kernel.kernel)


@pytest.mark.parametrize("function", [causal, causal_by_addition])
@pytest.mark.parametrize("spoilt", [1, 2])
@pytest.mark.parametrize("keys", [200, 700])
def test_what_is_not_finite_under_a_mask_gives_numpys_nans(run, function, spoilt, keys):
    arrays = [normal((1, 2, keys, 32), BF16, seed) for seed in range(3)]
    arrays[spoilt][0, 1, -1, 3] = np.nan if spoilt == 1 else np.inf
    with np.errstate(invalid="ignore"):
        expected = function(*(x.astype("f8") for x in arrays))
    np.testing.assert_allclose(run(function, *arrays).astype("f8"), expected, atol=2e-2)


@pytest.mark.parametrize("rounded", ["weights", "product"])
def test_a_rounding_to_8_bits_is_kept(rounded):
    def attend(q):
        def round_if(what, x):
            return x.astype(tf.float8_e4m3fn).astype("f4") if what == rounded else x

        e = np.exp(q @ q.T)
        return round_if("product", round_if("weights", e) @ q) / e.sum(-1, keepdims=True)

    plan = tf.jit(attend).lower(np.zeros((256, 64), "f4"))
    assert not any(k.placed.schedule.startswith("attention") for k in plan.kernels)
