"""`tf.Tensor` annotations are checked, even when they are kept as text."""

from __future__ import annotations

import numpy as np
import pytest

import tilefoundry as tf

X = np.ones((2, 3), np.float32)
Matrix = tf.Tensor[(2, 3), "f32"]
jit = tf.jit(backend="reference")


@pytest.mark.parametrize(
    ("bad", "kind"), [(X.T, ValueError), (X.astype(float), TypeError), (1.0, TypeError)]
)
def test_arguments(bad, kind):
    rows = 2

    @jit
    def f(x: tf.Tensor[(rows, 3), np.float32], *rest: Matrix, k: Unknown = 1) -> Matrix:  # noqa: F821
        return x * k

    np.testing.assert_array_equal(f(X, X, k=2), X * 2, strict=True)
    for call in (lambda: f(bad), lambda: f(x=bad), lambda: f(X, bad), jit(lambda: f(bad))):
        with pytest.raises(kind, match="the argument") as caught:
            call()
        assert caught.value.location.file == __file__


def test_results():
    @jit
    def f(x, make) -> tuple[Matrix, int]:
        return make(x)

    f(X, lambda x: (x, 1))
    with pytest.raises(ValueError, match="item 0 of the result has shape"):
        f(X, lambda x: (x.T, 1))
    with pytest.raises(TypeError, match="tuple of 2"):
        f(X, lambda x: x)


def test_a_malformed_annotation_is_not_ignored():
    @jit
    def f(x: tf.Tensor[2, 3]):
        return x

    with pytest.raises(TypeError, match="a shape and a dtype"):
        f(X)
