"""Times the reference evaluator and `tf.check` on 132 x 256 units and a million elements.

The targets are one second and ten. The kernel cache starts empty, so a check includes its compiles.
"""

import os
import tempfile
import time

import numpy as np

import tilefoundry as tf

LEVELS = (tf.Topology("cta", 132), tf.Topology("thread", 256))


def elementwise(x):
    with tf.Mesh(LEVELS, names=("c", "t")) as m:
        mine = tf.reshard(x.reshape(-1), (x.size @ m.c @ m.t,), tf.rmem)
        return np.tanh(mine) * mine + m.t


def row_norms(x):
    with tf.Mesh(LEVELS, names=("c", "t")) as m:
        mine = tf.reshard(x, (x.shape[0] @ m.c, x.shape[1] @ m.t), tf.rmem)
        return mine * tf.rsqrt(np.mean(mine * mine, axis=-1, keepdims=True))


def total(x):
    """Each unit sums its own slice in a loop, and the shares are then combined."""
    flat = x.reshape(-1)
    with tf.Mesh(LEVELS, names=("c", "t")) as m:
        share = np.float32(0)
        for start in tf.range(0, x.size, 132 * 256):
            share = share + flat[start + m.c * 256 + m.t]
        return tf.all_gather(tf.all_gather(share, m.t), m.c).sum()


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main():
    x = np.random.default_rng(0).standard_normal((132, 8192), np.float32)
    print(f"{x.size} elements\n{'kernel':14}{'reference':>10}{'check':>10}")
    with tempfile.TemporaryDirectory() as os.environ["TILEFOUNDRY_CACHE_DIR"]:
        for function in (elementwise, row_norms, total):
            reference = seconds(tf.jit(function, backend="reference"), x)
            check = seconds(tf.check, tf.jit(function, strict=True), x)
            print(f"{function.__name__:14}{reference:8.2f} s{check:8.2f} s")


if __name__ == "__main__":
    main()
