"""Other libraries' arrays on the host, and machines whose GPU cannot be used."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilefoundry as tf
from tilefoundry._jit.backends import select

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def update(x, y):
    x[1:, ::2] += y[:-1, 1::2]
    return x.T, (x * y).sum(0)


def test_torch_tensors_are_used_in_place(torch, backend):
    f, x, expected = tf.jit(update, backend=backend), torch.tensor(X), X.copy()
    for _ in range(2):
        view, sums = f(x, X)
        assert (type(view), type(sums), view.data_ptr()) == (type(x), type(x), x.data_ptr())
        assert_array_equal(sums.numpy(), update(expected, X)[1], strict=True)
        assert_array_equal(view.numpy(), expected.T, strict=True)


def test_torch_tensors_look_like_tensors(torch):
    class Untraced:
        def sees_tensor(self, x):
            return isinstance(x, torch.Tensor)

    def kinds(x):
        match x:
            case torch.Tensor():
                matched = True
            case _:
                matched = False
        seen = [Untraced().sees_tensor(x), torch.is_tensor(x), x.__class__]
        return matched, seen, isinstance(x, torch.Tensor), isinstance(x, np.ndarray)

    for x in (torch.ones(2), X):
        assert tf.jit(kinds)(x) == kinds(x)


def test_torch_functions_refuse_traced_arrays(torch):
    with pytest.raises(TypeError, match="must be Tensor, not Array"):
        tf.jit(lambda x: torch.exp(x))(torch.ones(2))


def test_gradients_are_never_dropped_silently(torch):
    f, x = tf.jit(lambda x: x * 2, backend="reference"), torch.ones(3, requires_grad=True)
    with torch.no_grad():
        assert f(x).tolist() == [2, 2, 2]
    with pytest.raises(TypeError, match="gradients"):
        f(x)


def test_autograd_learns_of_a_write(torch):
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    tf.jit(lambda x: x.fill(2), backend="reference")(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_tensors_that_are_not_dense_are_refused(torch):
    f = tf.jit(lambda x: x * 2, backend="reference")
    f(torch.ones(3))
    for tensor in (torch.ones(3).to_sparse(), torch.ones(3, device="meta")):
        with pytest.raises(TypeError, match="not supported"):
            f(tensor)


def test_our_own_arrays(backend):
    x, expected = tf.asarray(X.copy()), X.copy()
    view, sums = tf.jit(update, backend=backend)(x, X)
    assert type(view) is type(sums) is tf.Array
    assert_array_equal(np.asarray(sums), update(expected, X)[1], strict=True)
    assert_array_equal(np.asarray(x), expected, strict=True)


def test_a_gpu_without_nvrtc_gives_one_warning(monkeypatch, request):
    pytest.importorskip("cuda.bindings")
    from tilefoundry._cuda_runtime import device, nvrtc

    def missing():
        raise RuntimeError("Failure finding libnvrtc.so")

    monkeypatch.setattr(device, "count", lambda: 1)
    monkeypatch.setattr(device, "device", lambda ordinal: SimpleNamespace(capability=90))
    monkeypatch.setattr(nvrtc, "nvrtc", SimpleNamespace(nvrtcVersion=missing))
    monkeypatch.setattr(select, "estimated_gain", lambda graph: 1.0)
    for memoised in (nvrtc.version, select.gpu_is_usable):
        memoised.cache_clear()
        request.addfinalizer(memoised.cache_clear)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for x in (X, X[0]):
            assert_array_equal(tf.jit(lambda x: x + 1)(x), x + 1, strict=True)
    (warning,) = caught
    assert "cu13" in str(warning.message)


def test_asking_for_a_gpu_that_is_not_there():
    if select.gpu_is_usable():
        pytest.skip("there is a GPU")
    with pytest.raises(tf.DeviceError, match="no usable NVIDIA GPU"):
        tf.jit(lambda x: x + 1, backend="cuda")(X)
