"""Meshes over any levels. Each function adds to an element the number of the unit that holds it."""

import numpy as np

import tilefoundry as tf

CTAS, WARPS, THREADS = tf.Topology("cta", 3), tf.Topology("warp", 2), tf.Topology("thread", 32)


@tf.jit
def ctas_and_threads(x):
    """Neither extent need divide evenly: the last blocks are short, or empty."""
    rows, columns = x.shape
    with tf.Mesh([CTAS, THREADS], names=("c", "t")) as m:
        mine = tf.reshard(x, (rows @ m.c, columns @ m.t), tf.rmem)
        return mine + (m.c * 32 + m.t)


@tf.jit
def three_levels(x):
    rows, columns = x.shape
    with tf.Mesh([CTAS, WARPS, THREADS], names=("c", "w", "t")) as m:
        mine = tf.reshard(x, (rows @ m.c, columns @ m.w @ m.t), tf.rmem)
        return mine + (m.c * 64 + m.w * 32 + m.t)


@tf.func(topologies=(CTAS, THREADS))
def nested(x):
    """Each CTA stages its rows, and its threads then take a part each."""
    rows, columns = x.shape
    with tf.Mesh("cta", names="c") as grid:
        tile = tf.reshard(x, (rows @ grid.c, columns), tf.smem)
        with tf.Mesh("thread", names="t") as block:
            mine = tf.reshard(tile, (rows @ grid.c, columns @ block.t), tf.rmem)
            return mine + (grid.c * 32 + block.t)


@tf.jit
def permuted(x):
    """Adjacent threads take different rows: `r` has stride 1."""
    rows, columns = x.shape
    layout = tf.Layout((4, 8, 3), strides=(1, 4, 32))
    with tf.Mesh([CTAS, THREADS], layout, names=("r", "k", "c")) as m:
        mine = tf.reshard(x, (rows @ m.r, columns @ m.c @ m.k), tf.rmem)
        return mine + (m.r + m.k * 4 + m.c * 32)


@tf.jit
def some_units(x, out):
    """Only threads 8 to 19 of CTA 1 take part."""
    rows, columns = x.shape
    with tf.Mesh([CTAS, THREADS], names=("c", "t")) as m, m[1, 8:20] as part:
        mine = tf.reshard(x, (rows @ part.c, columns @ part.t), tf.rmem)
        out[...] = mine + (m.c * 32 + m.t)


if __name__ == "__main__":
    x = np.zeros((7, 100), np.float32)
    for function in (ctas_and_threads, three_levels, nested, permuted):
        print(tf.check(function, x))
    print(tf.check(some_units, x, np.empty_like(x)))
