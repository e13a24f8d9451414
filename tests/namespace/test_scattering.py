"""Writes through arrays of integers: the last of several wins, or all accumulate."""

import numpy as np
import pytest
from support import check_call, check_error, whole_numbers

import tilefoundry as tf

WRITES = """
    x[y] = 7; x[:, z] = x[:, :3] + 1; x[y, :, y[::-1]] = np.arange(12).reshape(4, 3, 1)
    x[1, z] += 2; x[..., y] = y; x.T[z, z] = x[0, :3, :1]; x[[0, 2], [1, -1]] = [[1], [2]]
    x[np.arange(5), z[0]] = 3; x[::-1, 1:][y % 4, y % 3] = x[0, 0]; x[[0, 1]] = x[[1, 0]]
    np.add.at(x, y, 1); np.subtract.at(x, (y, y), x[0, 0]); np.maximum.at(x, (..., z), x[..., :3])
    np.minimum.at(x[0, 0], y, y.astype(x.dtype)); np.multiply.at(x, z, x.dtype.type(2))
    np.put_along_axis(x, x.argmax(1, keepdims=True), 9, 1); np.put(x, y * 3, 5)
    np.add.at(x[0, 0], np.broadcast_to(z[0], 40), 1)
"""


@pytest.mark.parametrize("dtype", ["f4", "i8", "i2"])
@pytest.mark.parametrize("line", WRITES.strip().splitlines(), ids=range(7))
def test_writes(backend, line, dtype):
    names, rng = {"np": np}, np.random.default_rng(0)
    exec(f"def write(x, y, z): {line}", names)
    indices = (rng.integers(-5, 5, shape) for shape in ((4, 3), 3))
    jitted = tf.jit(names["write"], backend=backend, strict=True)
    check_call(jitted, names["write"], whole_numbers((5, 6, 7), dtype), *indices)


@pytest.mark.parametrize("bins", [5, 20_000])
def test_many_values_for_each_element(backend, bins):
    def tally(index, weights):
        total, last, seen = np.zeros((bins, 2)), np.zeros(bins), np.zeros(bins, bool)
        np.add.at(total, index, weights)
        last[index] = weights[:, 0]
        np.logical_or.at(seen, index, weights[:, 1] > 3)
        return total, last, seen

    index = np.random.default_rng(0).integers(0, bins, 70_001)
    weights = whole_numbers((len(index), 2), "f8")
    check_call(tf.jit(tally, backend=backend, strict=True), tally, index, weights)


def test_subnormals_are_not_flushed(backend):
    def add(x, index, values):
        np.add.at(x, index, values)

    values = np.full(9, 1e-42, np.float32)
    check_call(tf.jit(add, backend=backend), add, np.zeros(4, "f4"), np.arange(9) % 4, values)


def test_bad_input_harms_nothing():
    def write(x, index, values):
        x += 1
        x[index] = values

    check_error(write, np.zeros(4), np.array([1, 4]), np.ones(2))
    check_error(write, np.zeros(4), np.array([1, 2]), np.ones(3))


def test_check_admits_any_order():
    def add(x, index, values):
        np.add.at(x, index, values)

    rng = np.random.default_rng(0)
    assert tf.check(add, np.zeros(9, "f4"), rng.integers(0, 9, 5000), rng.random(5000, "f4"))
