"""`tf.*` functions and `tf.Array`, outside `tf.jit`."""

import numpy as np
import pytest
from support import BF16, assert_same, whole_numbers

import tilefoundry as tf

EXPRESSIONS = [
    "xp.add(x, 1)",
    "2 - x * x",
    "xp.sum(x, axis=0)",
    "x.max()",
    "x.T[1:, ::-1]",
    "xp.reshape(x, (2, -1))",
    "xp.matmul(x, x.T)",
    "xp.where(x > 0, x, 0)",
    "xp.concat([x, x], axis=1)",
    "xp.zeros((2, 3), dtype=xp.int32)",
    "xp.arange(5)",
    "xp.astype(x, xp.float64)",
    "xp.permute_dims(x, (1, 0))",
    "xp.atan2(x * 0, 1)",
    "xp.bitwise_invert(x > 0)",
    "xp.divmod(x, 3)[1]",
    "np.abs(x) + np.ones(6, 'f4')",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_eager_operations(expression):
    x = whole_numbers((4, 6))
    actual = eval(expression, {"xp": tf, "np": np, "x": tf.asarray(x)})
    assert type(actual) is tf.Array
    assert_same(np.asarray(actual), np.asarray(eval(expression, {"xp": np, "np": np, "x": x})))


def test_results_have_the_type_of_the_arguments():
    x = whole_numbers((4, 6))
    assert_same((tf.mul(x, x), tf.sum(x), tf.cast(x, "bf16")), (x * x, x.sum(), x.astype(BF16)))
    assert type(tf.jit(lambda x: x + 1)(tf.asarray(x))) is tf.Array


def test_asarray_shares_memory_unless_it_must_copy():
    x = np.zeros((2, 3), "f4")
    shared, copied = tf.asarray(x), tf.asarray(x, copy=True)
    row = shared[1]
    row += 1
    shared[0, ::2] = 5
    assert x.tolist() == [[5, 0, 5], [1, 1, 1]] and not np.asarray(copied).any()
    with pytest.raises(ValueError, match="copy"):
        tf.asarray(x, "f64", copy=False)


def test_short_dtype_names_count_bits():
    x = tf.asarray([1, 2], "i8")
    made = [
        x,
        tf.zeros(2, "i8"),
        tf.astype(x, "i8"),
        tf.sum(x, dtype="i8"),
        tf.add(x, x, dtype="i8"),
    ]
    made += [tf.ones_like(x, "i8"), tf.full(2, 1, dtype="i8"), tf.vstack([x], dtype="i8")]
    assert [array.dtype for array in made] == [np.int8] * len(made)


def test_reading_values():
    x = tf.asarray([1.5, 2.5])
    assert (float(x.sum()), x.tolist(), bool(x[0] < 2), x[1].item()) == (4, [1.5, 2.5], True, 2.5)
    assert repr(x) == "Array([1.5, 2.5], dtype=float64, device='cpu')"


def test_functions_that_numpy_lacks(backend):
    x = np.array([[-200, 0, 1, 200], [1, 2, 3, -np.inf]], "f4")
    ours = tf.jit(lambda x: (tf.softmax(x), tf.sigmoid(x), tf.rsqrt(x * x)), backend=backend)(x)
    e = np.exp(x.astype("f8"))
    with np.errstate(divide="ignore"):
        exact = e / e.sum(-1, keepdims=True), e / (1 + e), 1 / abs(x)
    assert_same(ours, tuple(value.astype("f4") for value in exact), ulps=4)
