"""Attention for one new token, with the context split over the CTAs of each head."""

import numpy as np

import tilefoundry as tf


def absorb(state, q, keys, values):
    """The running (maximum, sum, accumulator) of a softmax, after one more window of keys."""
    top, total, acc = state
    scores = (tf.cast(keys, "f32") * q).sum(-1)
    new_top = np.maximum(top, scores.max())
    weights, decay = np.exp(scores - new_top), np.exp(top - new_top)
    update = (weights[:, None] * tf.cast(values, "f32")).sum(0)
    return new_top, total * decay + weights.sum(), acc * decay + update


def combine(state, axis):
    """One state from those of all the units along a mesh axis."""
    top, total, acc = (tf.all_gather(part, axis) for part in state)
    scale = np.exp(top - top.max())
    return top.max(), (total * scale).sum(), (acc * scale[:, None]).sum(0)


@tf.jit
def decode(q, k, v, workers=32, block=256):
    """`q` is (heads, size); `k` and `v` are (heads, context, size). `block` divides the context."""
    heads, context, size = k.shape
    out = np.empty_like(q)
    with tf.Mesh(tf.Topology("cta", heads * workers), (heads, workers), names=("h", "w")) as m:
        query = tf.cast(q[m.h], "f32") * size**-0.5
        # A finite start keeps a worker that gets no window from computing inf - inf.
        state = np.finfo("f4").min, np.float32(0), np.zeros(size, np.float32)
        for t in tf.range(0, context - m.w * block, workers * block):
            base = t + m.w * block
            state = absorb(state, query, k[m.h, base : base + block], v[m.h, base : base + block])
        _, total, acc = combine(state, m.w)
        out[m.h] = acc / total
    return out


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal(s, np.float32) for s in [(4, 64), *[(4, 4096, 64)] * 2])
    print(tf.check(decode, q, k, v, workers=8))
    print(decode.lower(q, k, v, workers=8))
