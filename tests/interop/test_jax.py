"""JAX arrays as arguments and results."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import BF16, whole_numbers

import tilefoundry as tf

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests need the GPU too
jax = pytest.importorskip("jax")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def put(request):
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("needs a JAX with CUDA")
    return lambda x: jax.device_put(x, device)


def same(ours, theirs, beside):
    assert isinstance(ours, jax.Array) and ours.device == beside.device
    assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


@pytest.mark.parametrize("dtype", ["f4", BF16])
def test_results_are_jax_arrays(put, dtype):
    def f(x, k):
        return x * x, (x + k).T, x[1:, ::-2], x.max(), x[:0], x, x > 0

    jitted = tf.jit(f)
    for k in (1, 2):
        x = put(whole_numbers((3, 4), dtype, seed=k))
        for pair in zip(jitted(x, k), f(x, k), strict=True):
            same(*pair, x)


def test_nothing_is_copied(put, monkeypatch):
    x, exported = put(whole_numbers((8, 16))), []
    ours = tf.asarray(x, copy=False)
    assert ours._address == x.unsafe_buffer_pointer()
    with pytest.raises(ValueError, match="read-only"):
        ours[0] = 1
    convert = jax.dlpack.from_dlpack
    monkeypatch.setattr(jax.dlpack, "from_dlpack", lambda a: exported.append(a) or convert(a))
    assert tf.jit(lambda x: x + 1)(x).unsafe_buffer_pointer() == exported[0]._address


def test_arrays_are_immutable(put):
    def f(x):
        first, row = x, x[0]
        x += 1
        second = x
        x *= 2
        row -= 1
        updates = x.at[1, 1:].set(7), x.at[:, 0].add(first[:, 1]), x.sum().at[...].max(99)
        return first, second, x, row, *updates, x.at[np.array([0, 0, 2])].add(1)

    host = whole_numbers((3, 4))
    x = put(host.copy())
    for pair in zip(tf.jit(f)(x), f(x), strict=True):
        same(*pair, x)
    with pytest.raises(TypeError, match="immutable"):
        tf.jit(lambda x: x[0].__setitem__(0, 1))(x)
    with pytest.raises(ValueError, match="read-only"):
        tf.jit(lambda x: np.add(x, 1, out=x))(x)
    same(x, host, x)


def test_numpy_arrays_beside_them_stay_mutable(put):
    def f(x):
        total = np.zeros((2, 4), "f4")
        row = total[0]
        row += x
        return total

    host = whole_numbers(4)
    same(tf.jit(f)(x := put(host)), f(host), x)


def test_64_bit_results(put):
    f, x = tf.jit(lambda x: (x.sum(), x / 3)), put(np.array([1, 2**30], "i4"))
    for pair in zip(f(x), (np.int32(2**30 + 1), np.float32([1 / 3, 2**30 / 3])), strict=True):
        same(*pair, x)
    x = put(np.array([2**30, 2**30], "i4"))
    with pytest.raises(OverflowError, match="x64"):
        f(x)
    with jax.enable_x64():
        for pair in zip(f(x), f.__wrapped__(np.asarray(x)), strict=True):
            same(*pair, x)


def test_captured_arrays_fallbacks_and_types(put):
    host = whole_numbers((3, 4))
    weights = put(host[0])

    @tf.jit
    def f(x):
        assert isinstance(x, jax.Array) and not isinstance(x, np.ndarray)
        return np.median(x * weights, axis=0) if x.sum() < 99 else None

    same(f(put(host)), np.median(host * host[0], axis=0), weights)


def test_temporaries_and_results_that_wait_in_a_queue(put):
    f, x = tf.jit(lambda x: x + 1), put(np.zeros((1024, 1024), "f4"))
    for _ in range(20):
        x = f(x + 1) + 1
    same(x, np.full((1024, 1024), 60, "f4"), x)


def test_a_tracer_is_refused():
    f, x = tf.jit(lambda x: x.sum(), backend="reference"), jax.numpy.ones(3)
    f(x)
    for transform in (jax.jit, jax.grad, jax.vmap):
        for function in (f, tf.asarray):
            with pytest.raises(TypeError, match="JAX tracer"):
                transform(function)(x)
