"""Matrix products in which each thread, or each warp, stages its own slice in shared memory."""

import numpy as np

import tilefoundry as tf

CTAS = tf.Topology("cta", 4)


def multiply_block(a, b, start, out, rows, columns):
    """The units that agree on `rows` share one tile of `a`. `columns` differ by unit."""
    left = tf.reshard(a[rows], storage=tf.smem)
    right = tf.reshard(b[:, columns].T, storage=tf.smem)
    # The initial values are common to the CTA, and reach the slice of every unit.
    acc = tf.zeros((len(left), len(right)), a.dtype, storage=tf.smem)
    acc[...] = start
    for depth in tf.tiles(a.shape[1], 8):
        acc += left[:, depth] @ right[:, depth].T
    out[rows, columns] = acc


def share(extent, parts, number):
    size = extent // parts
    return slice(number * size, number * size + size)


@tf.jit
def by_thread(a, b, start):
    """`start + a @ b` on 4 CTAs of 10 threads."""
    out = np.empty((len(a), b.shape[1]), a.dtype)
    with tf.Mesh([CTAS, tf.Topology("thread", 10)], names=("c", "t")) as m:
        multiply_block(a, b, start, out, share(len(a), 4, m.c), share(b.shape[1], 10, m.t))
    return out


@tf.jit
def by_thread_grid(a, b, start):
    """The threads form a grid of 2 by 5."""
    out = np.empty((len(a), b.shape[1]), a.dtype)
    with tf.Mesh([CTAS, tf.Topology("thread", 10)], (4, 2, 5), names=("c", "i", "j")) as m:
        multiply_block(a, b, start, out, share(len(a), 8, m.c * 2 + m.i), share(b.shape[1], 5, m.j))
    return out


@tf.jit
def by_nested_threads(a, b, start):
    out = np.empty((len(a), b.shape[1]), a.dtype)
    with tf.Mesh(CTAS, names="c") as grid, tf.Mesh(tf.Topology("thread", 2), names="i") as half:
        rows = share(len(a), 4, grid.c)
        with tf.Mesh(tf.Topology("thread", 5), names="j") as team:
            multiply_block(a, b, start, out, rows, share(b.shape[1], 10, half.i * 5 + team.j))
    return out


@tf.jit
def by_warp(a, b, start):
    """The 32 threads of a warp copy and compute its slice together."""
    out = np.empty((len(a), b.shape[1]), a.dtype)
    with tf.Mesh([CTAS, tf.Topology("warp", 5)], names=("c", "w")) as m:
        multiply_block(a, b, start, out, share(len(a), 4, m.c), share(b.shape[1], 5, m.w))
    return out


@tf.jit
def pipelined(a, b, tile=32, stages=3):
    """`a @ b`. Tiles of both operands are copied asynchronously, `stages - 1` trips ahead."""
    (height, depth), width = a.shape, b.shape[1]
    out = np.empty((height, width), a.dtype)
    shape = (height // tile, width // tile, 8, 8)
    levels = [tf.Topology("cta", shape[0] * shape[1]), tf.Topology("thread", 64)]
    with tf.Mesh(levels, shape, names=("i", "j", "y", "x")) as m:
        rows, columns = share(height, shape[0], m.i), share(width, shape[1], m.j)
        acc = tf.zeros((tile, tile), a.dtype, layout=(tile @ m.y, tile @ m.x), storage=tf.rmem)
        for step in tf.tiles(depth, tile, stages=stages):
            left = tf.reshard(a[rows, step], storage=tf.smem)
            right = tf.reshard(b[step, columns], storage=tf.smem)
            left = tf.reshard(left, (tile @ m.y, left.shape[1]))
            right = tf.reshard(right, (len(right), tile @ m.x))
            acc += left @ right
        out[rows, columns] = acc
    return out


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((32, 50), np.float32), rng.standard_normal((50, 160), np.float32)
    for function in (by_thread, by_thread_grid, by_nested_threads, by_warp):
        print(tf.check(function, a, b, np.float32(1)))
    print(tf.check(pipelined, a, b, tile=16))
