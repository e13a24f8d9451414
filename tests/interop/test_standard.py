"""`tf.*` against array-api-strict, and as other libraries use it."""

import inspect
import os
import re
import subprocess
import sys
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilefoundry as tf

strict = pytest.importorskip("array_api_strict")

DATA = {
    "x": np.array([[0.5, 0.25, 0.75], [0.25, 0.125, 0.25]]),
    "v": np.array([3.0, 1.0, 3.0, 2.0]),
    "m": np.array([[2.0, 1.0], [1.0, 3.0]]),
    "i": np.array([2, 0, 1]),
}
CALLS = """
asarray([1, 2], dtype=xp.int8, device=x.device, copy=True); from_dlpack(x, copy=True)
arange(1, stop=7, step=2, dtype=xp.int32, device=x.device); eye(2, 3, k=1, device=x.device)
empty(shape=(0, 2), device=x.device); empty_like(x[:0, :], dtype=xp.int8, device=x.device)
full(shape=(2,), fill_value=3, device=x.device); full_like(x, fill_value=2, device=x.device)
ones(shape=2, dtype=xp.bool, device=x.device); ones_like(i, device=x.device)
zeros(shape=(), device=x.device); zeros_like(x, dtype=xp.uint8, device=x.device)
linspace(0, 1, num=4, endpoint=False, dtype=xp.float32, device=x.device)
meshgrid(v, v[:2], indexing="ij"); tril(x, k=1); triu(x, k=1)
astype(x, xp.float32, copy=False, device=x.device); broadcast_arrays(x, x[0, :])
broadcast_to(i, shape=(2, 3)); broadcast_shapes((2, 1), (3,))
can_cast(i, xp.int8); can_cast(xp.int8, xp.int16); finfo(x).eps; iinfo(xp.int8).min
isdtype(dtype=x.dtype, kind=("integral", "real floating")); isdtype(i.dtype, xp.int8)
result_type(x, xp.float32, 1.0) == xp.float64
clip(x, min=0.2, max=0.6); clip(i, 1); real(x); imag(xp.fft.fft(v)); round(v / 2)
take(x, i, axis=1); take_along_axis(v, i); matmul(m, x); tensordot(m, x, axes=1)
matrix_transpose(x); vecdot(x, x, axis=-2); concat([x, x], axis=None); expand_dims(x, axis=1)
flip(x, axis=1); moveaxis(x, 0, 1); permute_dims(x, axes=(1, 0)); repeat(i, i, axis=0)
reshape(x, shape=(3, 2), copy=True); roll(x, shift=1, axis=1); squeeze(x[:1, :], axis=0)
stack([v, v], axis=1); tile(i, (2, 1)); unstack(x, axis=1); where(x > 0.3, x, 0.0)
argmax(x, axis=1, keepdims=True); argmin(x); nonzero(i); count_nonzero(i, axis=0, keepdims=True)
searchsorted(v, v, side="right", sorter=xp.argsort(v)); searchsorted(v[1:3], 2.0)
unique_all(v); unique_counts(v); unique_inverse(v); sort(xp.unique_values(v))
isin(i, i[:2]); argsort(v, descending=True); argsort(x, axis=0, stable=True)
sort(x, axis=1, descending=True); cumulative_sum(x, axis=1, include_initial=True)
cumulative_prod(i, dtype=xp.float32); max(x, axis=0, keepdims=True); min(x); mean(x, axis=(0, 1))
prod(i, dtype=xp.int8); sum(x, axis=-1); std(x, correction=1); var(x, axis=0, correction=0.5)
all(x > 0, axis=0); any(i); diff(v, n=2, prepend=v[:1], append=v[:1])
linalg.cholesky(m, upper=True); linalg.cross(x, x * x, axis=-1); linalg.det(m); linalg.eigh(m)
linalg.diagonal(x, offset=1); linalg.eigvalsh(m); linalg.inv(m); linalg.matmul(m, x)
linalg.matrix_norm(x, keepdims=True, ord=2); linalg.matrix_power(m, -2); linalg.outer(v, v)
linalg.matrix_rank(x, rtol=0.5); linalg.matrix_transpose(x); linalg.pinv(x, rtol=1e-9)
linalg.qr(x, mode="complete"); linalg.slogdet(m); linalg.solve(m, x); linalg.svdvals(x)
linalg.svd(x, full_matrices=False); linalg.tensordot(m, x, axes=1); linalg.vecdot(x, x, axis=-1)
linalg.trace(x, offset=1, dtype=xp.float32); linalg.vector_norm(x, axis=0, ord=1)
fft.fft(v, n=3, norm="ortho"); fft.ifft(xp.fft.rfft(v)); fft.irfft(xp.fft.rfft(v), n=4)
fft.fftn(xp.fft.rfftn(x), s=(2, 2), axes=(0, 1)); fft.ifftn(xp.fft.rfftn(x))
fft.irfftn(xp.fft.rfftn(x)); fft.hfft(xp.fft.ihfft(v)); fft.fftshift(x, axes=1); fft.ifftshift(v)
fft.fftfreq(4, d=0.5, dtype=xp.float32, device=x.device); fft.rfftfreq(5)
"""
CALLS = [f"xp.{call}" for call in re.split(r"; |\n", CALLS.strip())]
CALLS += ["x.mT.to_device(x.device)", "v[v > 1]", "v[i]", "2 ** i", "x.__array_namespace__().pi"]


def standard_names():
    for prefix, module in (("", strict), ("linalg.", strict.linalg), ("fft.", strict.fft)):
        ours = (name for name in module.__all__ if not re.search("(?i)strict|Device", name))
        yield from (prefix + name for name in ours)


def member(module, name):
    return reduce(getattr, name.split("."), module)


def test_every_name_takes_the_standard_arguments():
    assert tf.__array_api_version__ == np.__array_api_version__ or np.__version__ < "2.3"
    for name in standard_names():
        ours, theirs = member(tf, name), member(strict, name)
        if inspect.isfunction(theirs):
            given = inspect.signature(theirs).parameters.values()
            args = [p.name for p in given if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)]
            named = {p.name: None for p in given if p.name not in args}
            try:
                inspect.signature(ours).bind(*args, **named)
            except TypeError as error:
                pytest.fail(f"{name}: {error}")


def evaluated(call, xp, put):
    return eval(call, {"xp": xp, **{name: put(x.copy()) for name, x in DATA.items()}})


def compare(ours, theirs, device="cpu"):
    if isinstance(theirs, tuple | list):
        assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
        for pair in zip(ours, theirs, strict=True):
            compare(*pair, device)
    elif hasattr(theirs, "__dlpack__"):
        expected = np.from_dlpack(theirs)
        assert type(ours) is tf.Array and ours.device == device
        assert_allclose(np.asarray(ours), expected, rtol=1e-12, atol=1e-15, strict=True)
    else:
        assert ours == theirs


def expected_of(call):
    # The standard leaves the transform of real numbers open.
    call = call.replace("fft.fft(v", "fft.fft(xp.astype(v, xp.complex128)")
    return evaluated(call, strict, strict.asarray)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("call", CALLS)
def test_outside_a_trace(call, device):
    ours = evaluated(call, tf, lambda x: tf.asarray(x, device=device))
    has_no_array = call == "xp.fft.rfftfreq(5)"
    compare(ours, expected_of(call), "cpu" if has_no_array else device)


@pytest.mark.parametrize("call", CALLS)
def test_inside_a_trace(call):
    f = tf.jit(eval(f"lambda x, v, m, i: {call}", {"xp": tf}), backend="reference")
    ours = f(*(tf.asarray(x.copy()) for x in DATA.values()))
    compare(ours, expected_of(call))


def test_elementwise_functions():
    names = [name for name in strict.__all__ if isinstance(getattr(np, name, None), np.ufunc)]
    assert len(names) > 50
    for name in sorted(set(names) - {"matmul", "conj"}):
        x = DATA["i" if "bitwise" in name else "x"] + (name == "acosh")
        x = x > 0.3 if "logical" in name else x
        given = [x, x[::-1]][: len(inspect.signature(getattr(strict, name)).parameters)]
        ours = tf.jit(getattr(tf, name), backend="reference")(*map(tf.asarray, given))
        compare(ours, getattr(strict, name)(*map(strict.asarray, given)))


def test_inspection():
    info, theirs = tf.__array_namespace_info__(), np.__array_namespace_info__()
    assert info.capabilities().keys() == strict.__array_namespace_info__().capabilities().keys()
    assert info.default_dtypes(device="cpu") == theirs.default_dtypes()
    assert info.dtypes(kind=("bool", "integral")) == theirs.dtypes(kind=("bool", "integral"))
    assert info.default_device() == info.devices()[0] == tf.zeros(1).device
    assert tf.isdtype(tf.bfloat16, "real floating") and tf.finfo(tf.bfloat16).bits == 16
    x = tf.asarray([1])
    assert x.__array_namespace__(api_version="2023.12") is tf
    with pytest.raises(ValueError, match="version"):
        x.__array_namespace__(api_version="1999.12")
    with pytest.raises(ValueError, match="unknown device"):
        tf.zeros(1, device="tpu")
    with pytest.raises(tf.UnsupportedError, match="runs on cpu"):
        tf.jit(lambda x: x.to_device("cuda"))(x)


def test_einops():
    einops, standard = map(pytest.importorskip, ("einops", "einops.array_api"))
    import tilefoundry.einops  # noqa: F401

    def f(module, x):
        y = module.rearrange(x, "a (b c) -> c a b", b=2)
        return y, module.reduce(y, "c a b -> a", "max"), module.repeat(x, "a b -> (2 a) b")

    x = np.arange(12.0).reshape(3, 4)
    for module in (einops, standard):
        jitted = tf.jit(lambda x, module=module: f(module, x), backend="reference")
        for results in (f(module, tf.asarray(x)), jitted(tf.asarray(x))):
            compare(results, f(einops, x))


def test_array_api_extra():
    xpx = pytest.importorskip("array_api_extra")

    def f(x):
        updated = xpx.at(x, (0, slice(1, None))).add(1, copy=True)
        return xpx.cov(x), xpx.pad(x, 1), xpx.nunique(x), xpx.create_diagonal(x[0, :]), updated

    expected = f(strict.asarray(DATA["x"]))
    for function in (f, tf.jit(f, backend="reference")):
        compare(function(tf.asarray(DATA["x"])), expected)


SCIPY = """
import numpy as np, tilefoundry as tf
from scipy import integrate, special, stats
x = np.array([[0.5, 0.25, 0.75], [0.25, 0.125, 0.5]])
for f in (special.softmax, special.logsumexp, special.gammaln, stats.zscore, integrate.trapezoid):
    ours = f(tf.asarray(x))
    assert type(ours) is tf.Array, (f, ours)
    np.testing.assert_allclose(np.asarray(ours), f(x), strict=True)
"""


def test_scipy():
    pytest.importorskip("scipy", "1.16")
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", SCIPY], env=environment, check=True, timeout=300)


@pytest.mark.gpu
def test_devices():
    host = tf.asarray(DATA["x"])
    assert "cuda:0" in tf.__array_namespace_info__().devices()
    for x in (host.to_device("cuda"), tf.astype(host, tf.float64, device="cuda")):
        assert x.device == "cuda:0" and x.to_device("cuda:0") is x
        assert tf.ones_like(x, device="cpu").device == x.to_device("cpu").device == "cpu"
        assert_array_equal(np.asarray(x), DATA["x"], strict=True)
