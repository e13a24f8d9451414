"""RMSNorm by hand. The mean is over a Split axis, so it includes the exchange between units."""

import math

import numpy as np

import tilefoundry as tf


@tf.jit
def rmsnorm(x, weight, threads=128, rows_in_cta=1, ctas_in_row=1):
    """A row has `threads` threads in each of `ctas_in_row` CTAs.

    Up to 32 threads exchange by shuffles, more through shared memory, and CTAs between kernels.
    """
    rows, length = x.shape
    blocks = math.ceil(rows / rows_in_cta)
    levels = [
        tf.Topology("cta", blocks * ctas_in_row),
        tf.Topology("thread", rows_in_cta * threads),
    ]
    shape = (blocks, ctas_in_row, rows_in_cta, threads)
    with tf.Mesh(levels, shape, names=("block", "part", "row", "t")) as m:
        # Where the length allows, adjacent threads take adjacent vectors of 16 bytes.
        lanes, units = 16 // x.itemsize, ctas_in_row * threads
        along = length @ m.part @ m.t
        if length % (units * lanes) == 0:
            along = (length // (units * lanes), units @ m.part @ m.t, lanes)
        h = tf.cast(tf.reshard(x, (rows @ m.block @ m.row, along), tf.rmem), "f32")
        scale = tf.rsqrt(np.mean(h * h, axis=-1, keepdims=True) + 1e-6)
        return tf.cast(h * scale * tf.cast(weight, "f32"), x.dtype)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((64, 5120), np.float32), rng.standard_normal(5120, np.float32)
    print(tf.check(rmsnorm, x, weight))
    print(rmsnorm.lower(x, weight, ctas_in_row=4))
