"""The smallest hand-placed kernel: 16 CTAs of 256 threads square 32,768 numbers."""

import numpy as np

import tilefoundry as tf

LEVELS = (tf.Topology("cta", 16), tf.Topology("thread", 256))


@tf.func(topologies=LEVELS)
def square(a: tf.Tensor[(16, 2048), "f32"]) -> tf.Tensor[(16, 2048), "f32"]:  # noqa: F821
    grid = tf.Layout(shape=(16, 256), strides=(256, 1))
    with tf.Mesh(topology=list(LEVELS), layout=grid, names=("c", "t")) as m:
        mine = tf.reshard(a, layout=(16 @ m.c, 2048 @ m.t), storage=tf.rmem)
        return tf.reshard(tf.mul(mine, mine), layout=(16 @ m.c, 2048 @ m.t), storage=tf.gmem)


if __name__ == "__main__":
    print(tf.check(square, np.random.default_rng(0).standard_normal((16, 2048), np.float32)))
