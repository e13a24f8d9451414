"""A row common to all the rows of a large array of odd length is read once by each thread."""

import numpy as np
import pytest

import tilefoundry as tf
from tilefoundry._jit.kernel import ir


def scaled(x, gain, out):
    out[...] = x * gain


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("shape", "dtype"), [((4507, 1001), "i2"), ((1403, 2333), "f4")])
def test_every_element(backend, shape, dtype):
    rng = np.random.default_rng(0)
    x, gain = (rng.integers(1, 99, s).astype(dtype) for s in (shape, shape[1]))
    out = np.full(shape, -1, dtype)
    tf.jit(scaled, backend=backend)(x, gain, out)
    np.testing.assert_array_equal(out, x * gain)


def test_one_load():
    x, gain = np.empty((30001, 1001), "f2"), np.empty(1001, "f2")
    (kernel,) = tf.jit(lambda x, gain: x * gain).lower(x, gain, target="sm_90a").kernels
    loads = [s for s in ir.accesses(kernel.kernel.body) if s.access.buffer.size == gain.size]
    assert len(loads) == 1
