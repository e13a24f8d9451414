"""The hand-placed examples, in several sizes, against NumPy."""

import decode_attention
import meshes
import numpy as np
import pytest
import rmsnorm
import square
import staged_matmul
import stores
from support import BF16, assert_same, whole_numbers

import tilefoundry as tf


def normal(shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def owners(extent, units):
    return np.arange(extent) // -(-extent // units)


def test_square(run):
    a = normal((16, 2048))
    assert_same(run(square.square, a), a * a)


@pytest.mark.parametrize("shape", [(12, 192), (7, 100), (1, 5)])
def test_every_level_has_its_part(run, shape):
    x, (rows, columns) = whole_numbers(shape), shape
    by_cta = owners(rows, 3)[:, None]
    for function, units in (
        (meshes.ctas_and_threads, by_cta * 32 + owners(columns, 32)),
        (meshes.nested, by_cta * 32 + owners(columns, 32)),
        (meshes.three_levels, by_cta * 64 + owners(columns, 64)),
        (meshes.permuted, owners(rows, 4)[:, None] + owners(columns, 24) * 4),
    ):
        assert_same(run(function, x), x + units.astype("f4"), name=function.__name__)
    out = np.full(shape, np.nan, "f4")
    run(meshes.some_units, x, out)
    assert_same(out, x + (40 + owners(columns, 12)).astype("f4"))


@pytest.mark.parametrize(
    ("shape", "threads", "rows_in_cta", "ctas_in_row"),
    [
        ((9, 64), 8, 1, 1),
        ((9, 100), 8, 4, 1),
        ((5, 1024), 128, 1, 1),
        ((7, 999), 96, 3, 1),
        ((6, 70), 10, 2, 1),
        ((3, 2048), 64, 1, 4),
        ((5, 1001), 40, 2, 3),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", BF16])
def test_rmsnorm(run, shape, threads, rows_in_cta, ctas_in_row, dtype):
    x, weight = normal(shape, dtype), normal(shape[1], dtype, 1)
    h = x.astype("f8")
    expected = h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-6) * weight.astype("f8")
    actual = run(rmsnorm.rmsnorm, x, weight, threads, rows_in_cta, ctas_in_row)
    assert_same(actual, expected.astype(dtype), ulps=6 if dtype == "f4" else 1)


@pytest.mark.parametrize("length", [96, 1001, 5])
def test_casts_fills_and_choices(run, length):
    x, out = normal(length), np.full(length, np.nan, "f2")
    run(stores.cast_into, x, out)
    assert_same(out, x.astype("f2"))
    run(stores.fill, out[1:])
    assert_same(out, np.where(np.arange(length) == 0, x, 0).astype("f2"))
    flipped = np.where(owners(length, 96) % 2, -x, x)
    assert_same(run(stores.keep_positive, x), np.where(x > 0, flipped, 0))


@pytest.mark.parametrize("shape", [(12, 8), (36, 40), (48, 64)])
def test_moving_slices(run, shape):
    x, out = normal(shape), np.full(shape[::-1], np.nan, "f4")
    run(stores.transpose_tiles, x, out)
    assert_same(out, x.T)
    numbers = np.array([3, 0, -1, 3, 11], "i4")
    assert_same(run(stores.take_rows, x, numbers), x[numbers])
    with pytest.raises(IndexError, match=f"out of bounds for axis 0 with size {len(x)}"):
        run(stores.take_rows, x, numbers + len(x) - 11)


@pytest.mark.parametrize(
    ("heads", "context", "size", "workers", "block", "dtype"),
    [
        (2, 1024, 64, 4, 32, "f4"),
        (3, 560, 24, 3, 16, "f4"),
        (1, 128, 64, 8, 64, "f4"),
        (2, 2048, 64, 2, 128, BF16),
    ],
)
def test_decode_attention(run, heads, context, size, workers, block, dtype):
    q = normal((heads, size), dtype)
    k, v = (normal((heads, context, size), dtype, seed) for seed in (1, 2))
    scores = np.einsum("hd,hkd->hk", q.astype("f8"), k.astype("f8")) / np.sqrt(size)
    weights = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    expected = np.einsum("hk,hkd->hd", weights, v.astype("f8"))
    actual = run(decode_attention.decode, q, k, v, workers, block)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual.astype("f8"), expected, atol=1e-6 if dtype == "f4" else 1e-3)


@pytest.mark.parametrize("name", ["by_thread", "by_thread_grid", "by_nested_threads", "by_warp"])
@pytest.mark.parametrize(("height", "depth", "width"), [(8, 5, 10), (16, 44, 40), (32, 32, 30)])
def test_staged_matmul(run, name, height, depth, width):
    a, b = whole_numbers((height, depth)), whole_numbers((depth, width), seed=1)
    assert_same(run(getattr(staged_matmul, name), a, b, np.float32(3)), 3 + a @ b)


@pytest.mark.parametrize(("depth", "stages"), [(128, 3), (72, 2), (32, 4), (50, 3)])
def test_pipelined_matmul(run, depth, stages):
    a, b = whole_numbers((32, depth)), whole_numbers((depth, 48), seed=1)
    assert_same(run(staged_matmul.pipelined, a, b, 16, stages), 0 + a @ b)


def test_each_thread_has_a_slice_and_common_data_one_buffer():
    a, b = whole_numbers((16, 32)), whole_numbers((32, 40))
    (kernel,) = staged_matmul.by_thread.lower(a, b, np.float32(0)).kernels
    assert kernel.shared_bytes == 4 * (4 * 32 + 10 * 4 * 32 + 10 * 4 * 4)


def test_a_footprint_past_the_limit_is_refused_with_its_buffers():
    a, b = whole_numbers((16, 512)), whole_numbers((512, 120))
    with pytest.raises(
        tf.LimitError, match=r"(?s)limit on sm_90a is 232448.*245760 bytes, line 13"
    ):
        staged_matmul.by_thread.lower(a, b, np.float32(0))


def test_stages_make_copies_asynchronous():
    (kernel,) = staged_matmul.pipelined.lower(
        whole_numbers((32, 256)), whole_numbers((256, 32))
    ).kernels
    assert "copy_async<4>(" in kernel.source and "wait_group 1" in kernel.source
