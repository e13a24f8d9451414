"""With no GPU, NVRTC still compiles each kind of tiled kernel."""

import gemm
import numpy as np
import pytest
from support import BF16, nvrtc_or_skip

import tilefoundry as tf


def layer(x, w):
    return np.tanh(x @ w) if x.dtype.kind != "i" else x @ w


def causal(q, k):
    s = np.where(np.tri(len(q), len(k), len(k) - len(q), bool), q @ k.T, -np.inf)
    return tf.softmax(s) @ k


def compiled(function, target, *arguments):
    nvrtc_or_skip()
    plan = tf.jit(function).lower(*arguments, target=target)
    return [kernel for kernel in plan.kernels if kernel.cubin]


@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_90a"])
@pytest.mark.parametrize("dtype", [BF16, "f4", "f8", "i1", "i4"])
def test_products(target, dtype):
    kernels = compiled(layer, target, np.empty((4096, 512), dtype), np.empty((512, 2048), dtype))
    assert kernels[-1].placed.schedule.startswith("product")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(("rows", "dtype"), [(1, BF16), (2048, "f2"), (256, "f4")])
def test_attention(target, rows, dtype):
    kernels = compiled(causal, target, np.empty((rows, 64), dtype), np.empty((2048, 64), dtype))
    assert any(kernel.placed.schedule.startswith("attention") for kernel in kernels)


@pytest.mark.parametrize(
    ("target", "mma"),
    [("sm_90a", gemm.MMA), ("sm_80", tf.TiledMma(tf.atoms.mma_sync("bf16"), (2, 4, 1)))],
)
def test_the_example(target, mma):
    a = np.empty((512, 512), BF16)
    (kernel,) = compiled(lambda a, b: gemm.gemm(a, b, mma=mma), target, a, a)
    assert kernel.placed.by_hand and mma.atom.mnemonic in kernel.source
