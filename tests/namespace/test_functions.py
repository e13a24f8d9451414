"""NumPy's functions and methods, as programs spell them."""

import numpy as np
import pytest
from support import NUMPY_DTYPES, check, check_cases, special_values, whole_numbers

CASES = {
    "indexing": """
        x[1], x[-1, 2], x[1, 2, ...], x[..., None], x[::-1, 1::2], x[9:], x[:, -100:100]
        x[np.int8(1)], x[()], x[1, 2][()], x[1, 2][...], x[1, 2][None], x[1, 2, ...][()]
        list(x), len(x), x.shape, x.size, np.ndim(x), np.size(x, 1), np.isscalar(x[0, 0])
    """,
    "views": """
        x.T, x.mT, x.swapaxes(0, 1), np.moveaxis(x[None], 0, -1), x.transpose(1, 0)
        x[:1].squeeze(), x[:1, :1].squeeze(), np.expand_dims(x, (0, 2)), np.flip(x), np.rot90(x)
        x.reshape(2, -1), x.T.reshape(3, 8), x.reshape(3, 8, order="F"), x.T.reshape(-1, order="A")
        x.ravel("F"), x.T.ravel("K"), x[::-1].ravel("K"), x.T.flatten(), x.T.flatten("A")
        x.diagonal(1), x.diagonal(-9), np.broadcast_to(x, (2, 4, 6)), np.broadcast_arrays(x, y[0])
        np.split(x, 2), np.array_split(x, 4, 1), np.hsplit(x, [1, 9]), np.unstack(x, axis=1)
        np.atleast_3d(x), np.atleast_1d(x[0, 0], y)
        np.lib.stride_tricks.sliding_window_view(x, 3, 1)
    """,
    "scalars": """
        x.sum().T, x.sum().reshape(()), x.sum().reshape(1), x.sum().squeeze(), x.sum().ravel()
        x[1, 2, ...].T, np.flip(x[1, 2, ...]), np.expand_dims(x[1, 2], 0), x[1, 2, ...] + 1
        np.broadcast_to(x[1, 2], (3,)), np.broadcast_to(x[1, 2], ()), np.asarray(x[1, 2])
        x[1, 2].astype("f8"), x[1, 2, ...].astype("f8"), x[1, 2].copy(), np.copy(x[1, 2])
        np.where(x[0, 0], 1, 2), np.clip(x[0, 0], 0, 1), np.round(x[0, 0]), np.round(y[0, 0])
        np.round(y[0, 0, ...]), np.round(x[0, 0, ...], 1), np.round(y[0, 0, ...], -1)
        x[0, 0] ** 2, x[0, 0, ...] ** 0, np.zeros_like(x[0, 0]), np.nan_to_num(y[0, 0, ...])
        np.tile(x[0, 0], 2), np.repeat(x[0, 0], 2), np.roll(x[0, 0], 1)
        np.stack([x[0, 0], y[0, 0]])
        y[0, 0] < 1000, np.imag(x[0, 0]), np.real(x[0, 0]), np.isclose(x[0, 0], 1)
        np.repeat(x[0, 0], 2, -1), x.sum().T + x, x + 2**70, y < 2**70, np.flip(x[0, 0])
    """,
    "creation": """
        np.zeros(3), np.ones((2, 3), "i1"), np.full((2,), 7), np.full(2, 1.5, "i4"), np.zeros(())
        np.full((4, 6), x[0]), np.full(3, x[0, 0]), np.full_like(y, 2.7), np.full(2, True)
        np.ones_like(x, shape=(2, 2)), np.zeros_like(y, "f2"), np.zeros((0, 2)), np.ones([2])
        np.arange(5), np.arange(7, 1, -2), np.arange(3, 1), np.arange(0, 1, 0.1)
        np.arange(4, dtype="f4")
        np.arange(stop=3), np.arange(2, step=1, stop=9), np.arange(np.int32(3))
        np.linspace(0, 1, 7)
        np.eye(3), np.eye(2, 4, 1, "i4"), np.identity(2), np.tri(3, k=-1), np.tril(x, 1), np.triu(y)
        np.tril(x[0]), np.triu(x[0], 1), np.array([x[0, 0], 1]), np.array([[x[0, 0]], [y[0, 0]]])
        np.array([x[0], y[0]], "f2"), np.array(x, ndmin=3), np.array([1, 2.5]), np.asarray(y, "f4")
        np.asarray(x.T, order="C"), np.asfortranarray(x), np.array([y[0, 0], True]), np.array(2**63)
    """,
    "joining": """
        np.concatenate([x, y]), np.concatenate((x, y[:, :0], x), -1), np.concatenate([x, y], None)
        np.concatenate(x), np.concatenate([x[0], [1, 2]]), np.concatenate([y, y], dtype="f4")
        np.stack([x, y], -1), np.vstack([x, y[0]]), np.hstack([x[0], 1]), np.dstack([x, y])
        np.column_stack([x, y[:, 0]]), np.roll(x, 7), np.roll(x, (1, -2), (0, 1))
        np.roll(x, 1, (0, 0))
        np.tile(x, 2), np.tile(x[0], (2, 1, 2)), np.tile(x, 0), np.repeat(x, 3), np.repeat(x, 2, 0)
        np.diff(x), np.diff(y, 2, 0), np.diff(x > 0), np.diff(x, 9), np.roll(x[:0], 1)
    """,
    "elementwise": """
        np.clip(x, y, 2), np.clip(y, -1000, 1000), np.clip(x, 3, 1), x.clip(max=1), y.clip(0.5)
        np.clip(x > 0, False, True), np.clip(y, x[0], None), np.clip(x, np.nan, 1)
        np.round(x / 3, 2), np.round(x * 37, -1), np.round(y * 13, -1), np.round(y, 1), np.rint(y)
        np.where(x, y, x), np.where(y[0] > 0, 1, x), np.where(True, x, y), np.add.outer(x[0], y[0])
        np.add(y, y, dtype="f8"), np.add(x, 1, dtype="i4", casting="unsafe")
        np.divide(y, 3, dtype="f4")
        np.less(x, y, out=np.zeros((4, 6))), np.add(x[0], 1, out=np.zeros((4, 6)))
        np.add(x, [1] * 6)
        np.isclose(x, y), np.isclose(y, 1, atol=1), np.allclose(x, x), np.nan_to_num(x / y, nan=5)
        x ** -1, abs(x) ** 0.5, y ** 3, y ** 2.0, 2 ** abs(y), y ** True, (x > 0) ** 2, (x > 0) ** 3
        x.real, x.imag, x.conj(), np.logical_and(x, 2), np.logical_or(y, 1000), np.logical_xor(x, y)
        np.power(x, np.float64(2)), np.maximum(y, 1.5), np.float_power(y, 2), np.copysign(1, y)
    """,
    "products": """
        x @ y.T, x[0] @ y[0], x @ y[0], x[:, 0] @ y, np.dot(x, y.T), np.dot(x[0], y[0])
        np.dot(x, 2)
        np.inner(x, y), np.outer(x, y[0]), np.vdot(x, y), np.tensordot(x, y), np.tensordot(x, y, 0)
        np.tensordot(x, y, ([0], [0])), np.dot(x.reshape(2, 2, 6), y.reshape(2, 6, 2)), y.dot(y.T)
        x.reshape(2, 1, 2, 6) @ y.reshape(2, 6, 2), x[:, :1] @ y[:1], x[:1, :1] @ y[:1, :1]
        (x[:1, :1] * 0) @ -abs(x[:1, :1]), np.matmul(y, y.T, dtype="f4"), np.dot(x[0, 0], y[0, 0])
    """,
}


@pytest.mark.parametrize("area", CASES)
@pytest.mark.parametrize("runner", ["cpu", "simulator", "reference"])
def test_functions(area, runner):
    check_cases(CASES[area], runner, whole_numbers((4, 6)), whole_numbers((4, 6), "i1", 1))


@pytest.mark.gpu
@pytest.mark.parametrize("area", CASES)
def test_functions_on_the_gpu(area):
    test_functions(area, "cuda")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_special_values(dtype, backend):
    cases = """
        np.clip(x, -1, 1), np.clip(x, 0, 1) + 0, np.clip(x, x[::-1], 2) + 0, np.nan_to_num(x)
        x ** 2, x ** -1, x ** 0, x ** 1, np.round(x), np.round(x, 1), np.round(x, -1)
        np.isclose(x[:, None], x), np.isclose(x, x, equal_nan=True), np.where(x, x, -x)
    """
    check_cases(cases, backend, special_values(dtype))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_matmul_in_every_dtype(dtype, backend):
    x, y = whole_numbers((33, 50), dtype), whole_numbers((50, 19), dtype, 1)
    check_cases("x @ y", backend, x, y)


def test_matmul_of_views(backend):
    cases = """
        x @ y, x.mT @ x, x[::-1, ::-1] @ y[::-1], x[0, :, ::2] @ y[::2], (x + 1) @ (y * 2) - 1
        x @ np.broadcast_to(y[0], y.shape), x.reshape(-1) @ x.reshape(-1), y.T @ x[0, 0]
    """
    check_cases(cases, backend, whole_numbers((3, 40, 130)), whole_numbers((130, 17), seed=1))


def test_float32_products_keep_all_their_bits(backend):
    x = np.random.default_rng(0).standard_normal((64, 64)).astype("f4")
    check_cases("x @ y", backend, x, np.eye(64, dtype="f4"))


def test_long_chains_compile_in_reasonable_time(backend):
    def shuffled(x):
        for step in range(24):  # inlined throughout, the index would double in size at each step
            x = x.T.reshape([(35, 12), (15, 28), (14, 30)][step % 3]) + 1
        return x

    check(shuffled, backend, whole_numbers((20, 21)))
