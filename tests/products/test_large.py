"""Shapes too large to simulate are planned for every card."""

import os
from random import Random

import numpy as np
import pytest
from support import BF16

import tilefoundry as tf
from tilefoundry._jit.target import target_named

SEEDS = range(*map(int, os.environ.get("TILEFOUNDRY_FUZZ", "8").split(":")))
TARGETS = ["sm_90a", "sm_80", "sm_90a", "sm_86", "sm_90a", "sm_100"]


def matrices(rng, dtype, batch, rows, columns):
    """Their memory is never touched."""
    shape = (*batch, rows, columns)
    order = list(range(len(shape)))
    first = rng.choice([None, None, -2, -3][: len(shape) + 1])
    if first:
        order[first], order[first + 1] = order[first + 1], order[first]
    spare = rng.choice([0, 0, 1, 64])
    *outer, last = (shape[axis] for axis in order)
    return np.empty((*outer, last + spare), dtype)[..., spare:].transpose(order)


def planned(seed, function, *arguments):
    print([(x.dtype, x.shape, x.strides) for x in arguments])
    target = target_named(TARGETS[seed % len(TARGETS)])
    plan = tf.jit(function).lower(*arguments, target=target.name)
    assert all(kernel.shared_bytes <= target.shared_bytes for kernel in plan.kernels)
    assert all(kernel.source for kernel in plan.kernels)
    return plan


@pytest.mark.parametrize("seed", SEEDS)
def test_products(seed):
    rng = Random(seed)
    dtype = rng.choice([BF16, BF16, "f2", "f4", "f8", "i1"])
    m, n, k = rng.choices([3, 16, 77, 128, 768, 1000, 2048, 4096, 4097], k=3)
    left, right = rng.choice([((), ()), ((6,), (6,)), ((2, 4), (2, 1)), ((1, 3), (4, 1))])
    function = rng.choice(
        [
            lambda a, b: a @ b,
            lambda a, b: (np.tanh(p := (a @ b).astype("f4")), p, p.astype("f8"), p.mT.copy()),
            lambda a, b: a * a @ b + a[..., :1],
        ]
    )
    planned(seed, function, matrices(rng, dtype, left, m, k), matrices(rng, dtype, right, k, n))


@pytest.mark.parametrize("seed", SEEDS)
def test_attention_needs_linear_memory(seed):
    rng = Random(seed)
    rows, keys = rng.choice([1, 4, 77, 4096, 16384]), rng.choice([77, 4097, 16384])
    depth, width = rng.choices([16, 40, 64, 72, 96, 128, 192, 256], k=2)
    heads, is_causal, dtype = rng.choice([1, 8]), rng.random() < 0.5, rng.choice([BF16, "f2"])

    def attention(q, k, v):
        s = q @ k.mT / np.sqrt(depth)
        if is_causal:
            s = np.where(np.tri(rows, keys, keys - rows, bool), s, -np.inf)
        return tf.softmax(s).astype(v.dtype) @ v

    q = matrices(rng, dtype, (2, 8), rows, depth)
    k, v = (matrices(rng, dtype, (2, heads), keys, n) for n in (depth, width))
    plan = planned(seed, attention, q, k, v)
    assert any(kernel.placed.schedule.startswith("attention") for kernel in plan.kernels)
    assert plan.scratch_bytes <= 4 * (q.nbytes + k.nbytes + v.nbytes) + (1 << 25)
