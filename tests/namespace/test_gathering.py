"""Reading through arrays of integers is compiled, with NumPy's values, memory order and errors."""

import numpy as np
import pytest
from support import check, check_call, check_cases, check_error, whole_numbers

import tilefoundry as tf

CASES = """
    x[y], x[:, y], x[..., y], x[y, :, z], x[y, z], x[1, y], x[-1, :, z], x[None, y, ..., z]
    x[[0, 2], [1, -1]], x[range(3)], x[y[0, 0], z], x[::-1, 1:][y % 4, y % 3], x.T[z], (x * 2)[z]
    x[y].sum(1), x[z, z, z].max(), x[z][z % 3], np.arange(9)[y], x[np.arange(3), :, z], x[[z[0], 1]]
    np.take(x, y), x.take(z, axis=1), np.take(x, y * 9, -1, mode='wrap'), np.take(x, 3)
    np.take(x, y * 9, 0, mode='clip'), np.take_along_axis(x, x.argmax(1, keepdims=True), 1)
"""


def arguments(dtype="i8"):
    rng = np.random.default_rng(0)
    return whole_numbers((5, 6, 7)), *(rng.integers(-5, 5, s).astype(dtype) for s in ((4, 3), 3))


@pytest.mark.parametrize("dtype", ["i8", "i1"])
def test_cases(backend, dtype):
    check_cases(CASES, backend, *arguments(dtype))


def test_an_embedding_needs_no_fallback(backend):
    def embed(table, tokens):
        return table[tokens] * 2

    table, tokens = whole_numbers((300, 96)), np.random.default_rng(0).integers(0, 300, (7, 33))
    check_call(tf.jit(embed, backend=backend, strict=True), embed, table, tokens.astype("u2"))


def test_writes_around_it(backend):
    def shuffle(x, order):
        before = x[order]
        x[:] = x[order] + 1
        x[1:] += x[order[:-1]]
        order[:] = order[order]
        before[0] = x[order][1]
        return before, x[order]

    order = np.random.default_rng(0).permutation(700)
    check_call(tf.jit(shuffle, backend=backend, strict=True), shuffle, whole_numbers(700), order)


@pytest.mark.parametrize("seed", range(150))
def test_random_keys(seed):
    rng = np.random.default_rng(seed)

    def shuffled(array):
        return array.transpose(rng.permutation(array.ndim))

    def index(common):
        shape = [n if rng.random() < 0.7 else 1 for n in common]
        return np.asarray(
            rng.integers(-1, 1, shape) * rng.integers(0, 2), order=rng.choice([*"CF"])
        )

    x = shuffled(whole_numbers(rng.integers(1, 5, rng.integers(1, 5)), seed=seed))
    common = rng.integers(1, 4, rng.integers(1, 3))
    basics = [slice(None), slice(None, None, -2), 0, -1]
    key = [index(common) if rng.random() < 0.4 else basics[rng.integers(4)] for _ in x.shape]
    key = key[: rng.integers(1, len(key) + 1)]
    key[rng.integers(len(key))] = index(common)
    for extra in (None, ...):
        if rng.random() < 0.3:
            key.insert(rng.integers(len(key) + 1), extra)

    def read(x):
        return x[tuple(key)]

    backend = "cpu" if seed % 10 == 0 else "reference"
    ours, theirs = check_call(tf.jit(read, backend=backend, strict=True), read, x)
    assert ours.ravel("K").tolist() == theirs.ravel("K").tolist()
    assert ours.flags.c_contiguous == theirs.flags.c_contiguous


@pytest.mark.parametrize("wrong", [5, -6, 2**40])
def test_out_of_bounds(backend, wrong):
    jitted, x = tf.jit(lambda x, i: x[:, i], backend=backend), whole_numbers((3, 5))
    np.testing.assert_array_equal(jitted(x, np.array([4, -5])), x[:, [4, 0]])
    with pytest.raises(IndexError, match="axis 1 with size 5"):
        jitted(x, np.array([0, wrong]))


def test_bad_keys():
    check_error(lambda x, y, z: x[y, y.T], *arguments())
    check_error(lambda x, y, z: x[z, z, z, z], *arguments())
    check_error(lambda x, y, z: x[[1, 5]], *arguments())


@pytest.mark.parametrize("fill", ["z", "3.0", "z + x[0, 0]", "np.float32(z)"])
def test_one_number_as_a_whole_operand(backend, fill):
    cases = f"""
        x @ np.full(100, {fill}), np.full((64, 100), {fill}) @ x, np.full(9, {fill})[y]
        np.broadcast_to({fill}, (100, 100)) @ x, np.broadcast_to({fill}, (9, 4))[y]
        np.full(9, {fill})[y[0]], np.broadcast_to({fill}, 9)[y[0]]
    """
    check_cases(cases, backend, whole_numbers((100, 100), "f8"), np.array([1, 8, 0]), 2.0)


def test_an_integer_beside_an_array_of_indices(backend):
    check(lambda x, v: x[1, v], backend, whole_numbers((3, 33)), np.arange(17))
