"""The 8-bit floats, bit for bit against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from support import DTYPES, FLOAT8, check_cases, is_float, quietly, special_values, whole_numbers

import tilefoundry as tf

pytestmark = pytest.mark.parametrize("dtype", FLOAT8, ids=str)


@pytest.fixture(
    params=["reference", "cpu", "simulator", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def backend(request):
    return request.param


def every(dtype):
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def assert_bits(function, backend, *arguments):
    """Those of NaNs too."""
    with quietly():
        expected = function(*arguments)
    for ours, theirs in zip(tf.jit(function, backend=backend)(*arguments), expected, strict=True):
        assert ours.dtype == theirs.dtype
        bits = f"u{ours.itemsize}"
        np.testing.assert_array_equal(ours.view(bits), theirs.view(bits), str(ours.dtype))


def edges(source, dtype):
    """Each value of `dtype` and each tie, with their neighbours in `source`."""
    if source.itemsize <= 2 and source.kind != "b":
        return every(source)
    with quietly():
        values = every(dtype).astype("f8")
        values = np.unique(values[np.isfinite(values)])
        beyond = 2 * values[-1] - values[-2]
        values = np.array([-beyond, *values, beyond])
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(source)
        if is_float(source):
            near = [np.nextafter(points, end) for end in (-np.inf, np.inf)]
            near.append(-np.array([np.nan], source))
        else:
            near = [] if source.kind == "b" else [points - 1, points + 1]
    return np.concatenate([points, *near, special_values(source)])


def test_casts_from(backend, dtype):
    assert_bits(lambda x: [x.astype(other) for other in DTYPES + FLOAT8], backend, every(dtype))


def test_casts_to(backend, dtype):
    sources = [edges(source, dtype) for source in DTYPES]
    assert_bits(lambda xs: [x.astype(dtype) for x in xs], backend, sources)


def test_moves_keep_every_bit(backend, dtype):
    def moves(x, fill):
        y = np.zeros_like(x)
        y[1::2, 3:] = x[::2, :-3]
        y[0, :2] = fill
        chosen = np.where(np.eye(16, dtype=bool), x.T, x)
        return y, chosen, x.T.copy(), x[::-1, 1:], np.concatenate([x, y]), np.pad(x, 1), np.tril(x)

    assert_bits(moves, backend, every(dtype).reshape(16, 16), 1.0625 + 1e-12)


def test_arithmetic(backend, dtype):
    cases = """
        x + y, x - y, x * y, x / y, -x, +x, abs(x), x * 0.3, 2 - x, x * y + x
        x == y, x != y, x < y, x <= y, x > y, x >= y, x > 1.7, np.where(x > 0, x, 0)
        np.isnan(x), np.isinf(x), np.isfinite(x), np.signbit(x), x.any(), np.count_nonzero(x)
        x * z, x + z.astype('f2'), x + z.astype(tf.bfloat16), x[3] + y[70]
    """
    check_cases(cases, backend, every(dtype), every(dtype)[:, None], np.full(1, 0.3, "f4"))


def test_products(backend, dtype):
    x, y = whole_numbers((40, 32), dtype), whole_numbers((32, 48), dtype, 1)
    cases = """
        x @ y, np.dot(x, y), np.dot(x[0], x[1]), x @ y.astype('f2')
        x.sum(0, dtype='f4'), np.einsum('ij,jk', x, y, dtype='f4')
    """
    check_cases(cases, backend, x, y)


@pytest.mark.parametrize(
    "function",
    [np.exp, np.sum, np.max, np.argmax, np.mean, np.var, np.round, tf.softmax, lambda x: x**2],
)
def test_other_arithmetic_asks_for_a_cast(dtype, function):
    with pytest.raises(tf.UnsupportedError, match="Cast first"):
        tf.jit(lambda x: function(x), backend="cpu")(np.ones(4, dtype))


def test_short_names_and_eager_arrays(dtype):
    name = "e4m3" if dtype == ml_dtypes.float8_e4m3fn else "e5m2"
    x = np.linspace(-3, 3, 50, dtype="f4")
    assert np.asarray(tf.cast(tf.asarray(x), name)[::2]).tobytes() == x.astype(dtype)[::2].tobytes()


def test_check(dtype):
    x = np.linspace(-12, 12, 999, dtype="f4")
    tf.check(tf.jit(lambda x: (np.exp(x).astype(dtype), x.astype(dtype) * 2)), x)


def test_torch(backend, dtype):
    torch = pytest.importorskip("torch")
    x = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype.name))
    x = x.cuda() if backend == "cuda" else x
    same, wide = tf.jit(lambda x: (x[1::2].copy(), x.astype("f4")), backend=backend)(x)
    assert same.dtype == x.dtype and same.view(torch.uint8).tolist() == list(range(1, 256, 2))
    np.testing.assert_array_equal(wide.cpu().numpy(), x.cpu().float().numpy())
