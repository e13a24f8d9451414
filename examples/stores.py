"""Stores into the caller's arrays: casts, fills, choices, and slices that move with the unit."""

import numpy as np

import tilefoundry as tf

LEVELS = (tf.Topology("cta", 4), tf.Topology("thread", 24))


@tf.jit
def cast_into(x, out):
    """Any length: the last block is masked."""
    with tf.Mesh(LEVELS, names=("c", "t")) as m:
        out[...] = tf.reshard(x, (len(x) @ m.c @ m.t,), tf.rmem)


@tf.jit
def fill(out):
    with tf.Mesh(LEVELS):
        out[...] = 0


@tf.jit
def keep_positive(x):
    """Threads with an odd number also flip the sign."""
    with tf.Mesh(LEVELS, names=("c", "t")) as m:
        mine = tf.reshard(x, (len(x) @ m.c @ m.t,), tf.rmem)
        return np.where(mine > 0, np.where(m.t % 2 == 1, -mine, mine), 0)


@tf.jit
def transpose_tiles(x, out):
    """`x` is a grid of 12 by 8 tiles. Each thread moves one tile to the mirrored place."""
    height, width = x.shape[0] // 12, x.shape[1] // 8
    with tf.Mesh(LEVELS, names=("c", "t")) as m:
        unit = m.c * 24 + m.t
        top, left = unit // 8 * height, unit % 8 * width
        out[left : left + width, top : top + height] = x[top : top + height, left : left + width].T


@tf.jit
def take_rows(table, numbers):
    """A loaded index is checked on the device, and raises IndexError if it is out of bounds."""
    out = np.empty((len(numbers), table.shape[1]), table.dtype)
    with tf.Mesh(tf.Topology("cta", len(numbers)), names="c") as m:
        out[m.c] = table[numbers[m.c]]
    return out


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((36, 40), np.float32)
    print(tf.check(cast_into, x.ravel()[:1001], np.empty(1001, np.float16)))
    print(tf.check(fill, np.ones((5, 77))))
    print(tf.check(keep_positive, x.ravel()))
    print(tf.check(transpose_tiles, x, np.empty((40, 36), np.float32)))
    print(tf.check(take_rows, x, np.array([3, 0, -1, 3])))
