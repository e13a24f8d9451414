"""Any strides, alignment and byte order going in; NumPy's memory order coming out."""

import numpy as np
import pytest
from support import assert_same, check_call, check_cases, whole_numbers

import tilefoundry as tf


def misaligned(x):
    memory = np.zeros(x.nbytes + 1, np.uint8)
    array = memory[1:].view(x.dtype).reshape(x.shape)
    array[...] = x
    return array


def field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: x[::2, ::3],
    "offset": lambda x: x[1:, 1:],
    "column": lambda x: x[:, 5:6],
    "empty": lambda x: x[:0],
    "misaligned": misaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "field": field,
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 9),
}


def read(x):
    return x * 2 + np.ones(x.shape, "f4"), x.sum(0), x.sum(1), x.T @ x + 0


def write(x):
    x += 1
    x[..., 0] = x.sum(1)
    return x


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arguments(layout, backend):
    x = LAYOUTS[layout](whole_numbers((37, 70)))
    assert_same(tf.jit(read, backend=backend)(x), read(x))
    if x.flags.writeable:
        jitted, expected = tf.jit(write, backend=backend), np.array(x)
        for _ in range(2):
            assert jitted(x) is x
            assert_same(x, write(expected))


@pytest.mark.parametrize("dtype", ["i1", "f2", "f8"])
def test_one_function_at_every_alignment(dtype, backend):
    def shift(x, y):
        x += y

    jitted = tf.jit(shift, backend=backend)
    x, y = whole_numbers(1100, dtype), whole_numbers(1100, dtype, 1)
    for a, b in [(0, 0), (1, 0), (3, 5), (8, 7), (15, 15)]:
        check_call(jitted, shift, x[a : a + 1027], y[b : b + 1027])


@pytest.mark.parametrize("shape", [(16, 16), (65, 130), (3, 33, 100), (128, 64)], ids=str)
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_transposed_operands(shape, dtype, backend):
    x = whole_numbers(shape, dtype)
    y = whole_numbers(x.mT.shape, dtype, 1)
    check_cases("x + y.mT, x.mT.copy(), y.mT[..., ::-1, :] > x", backend, x, y)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 0, 2), (1, 2, 0)], ids=str)
def test_results_have_numpys_memory_order(axes):
    cases = """
        x + 1, x + y, y + x, x * y[0], -x[::-1], x > 0, np.where(x > 0, x, 1), np.clip(x, 0, 1)
        x.copy(), np.copy(x), x.copy("F"), x.astype("f8"), np.array(x), np.ascontiguousarray(x)
        np.zeros_like(x), np.ones(x.shape, order="F"), np.full_like(x, 2, order="A")
        x.sum(0), x.max(1), x.argmax(1), x.mean(2, keepdims=True), x.var(1), x.reshape(4, -1)
        np.concatenate([x, x], 1), np.stack([x, x]), np.roll(x, 1, 0), np.diff(x), x @ x.mT
        np.repeat(x, 2, 1), np.round(x, 1), np.triu(x), np.nan_to_num(x), x ** 2, x ** 0
    """
    x = whole_numbers((4, 4, 4)).transpose(axes)
    actual, expected = check_cases(cases, "reference", x, whole_numbers((4, 4, 4)))

    def strides(results):
        return [[s for s, n in zip(r.strides, r.shape, strict=True) if n > 1] for r in results]

    for line in expected:
        assert strides(actual[line]) == strides(expected[line]), line


@pytest.mark.parametrize("step", [1, -1])
def test_offsets_past_2_to_the_31(step):
    def update(x):
        x += 1
        return x * 2, x.sum(0), x.sum(1), x.T.copy(), x.argmax()

    # Only the pages that are touched are ever allocated.
    x = np.zeros((9, 1 << 29), np.int8)[::step, -70:]
    x[...] = expected = whole_numbers(x.shape, "i1")
    assert_same(tf.jit(update, backend="cpu")(x), update(expected))
    assert_same(x, expected)


def test_positions_past_2_to_the_31():
    def last(x):
        return np.arange(1 << 33)[-4:] + np.broadcast_to(x, (1 << 31, 4)).reshape(-1)[-4:]

    assert_same(tf.jit(last, backend="cpu")(np.arange(4)), (1 << 33) - 4 + 2 * np.arange(4))
