"""Softmax in plain NumPy, run as one fused kernel. Run it twice to see the cache at work."""

import timeit

import numpy as np

import tilefoundry as tf


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


fused_softmax = tf.jit(softmax)  # or write @tf.jit above the function


def milliseconds(function, x, repeat):
    return 1000 * min(timeit.repeat(lambda: function(x), number=1, repeat=repeat))


def main():
    x = np.random.default_rng(0).standard_normal((2048, 4096), dtype=np.float32)
    first_call = milliseconds(fused_softmax, x, repeat=1)
    np.testing.assert_allclose(fused_softmax(x), softmax(x), rtol=1e-5)
    print(f"softmax of {x.shape[0]} x {x.shape[1]} {x.dtype}: the result matches NumPy")

    plain, fused = milliseconds(softmax, x, repeat=5), milliseconds(fused_softmax, x, repeat=5)
    print(f"NumPy        {plain:7.1f} ms")
    print(f"tilefoundry  {fused:7.1f} ms, a speed-up of {plain / fused:.1f}x")
    print(f"first call   {first_call:7.1f} ms")

    stats = tf.cache.stats()
    print(f"cache: {stats.compiles} compiled, {stats.disk_hits} loaded from disk")
    if stats.compiles:
        print("Run this again: the kernel will come from the cache.")


if __name__ == "__main__":
    main()
