"""Times matrix products and attention on a GPU, beside the vendor's kernels and the other JITs.

python benchmarks/products.py [gemm] [ladder] [shapes] [epilogue] [attention]
"""

import statistics
import sys
from functools import partial
from pathlib import Path

import contenders
import numpy as np
import torch
from by_hand import microseconds
from programs import attend, linear_gelu
from run import seconds_a_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tilefoundry as tf

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from gemm import MMA
from gemm import gemm as by_hand

# (batch, m, n, k, whether the right operand is stored transposed, as a layer's weights are)
SHAPES = [
    (1, 8192, 6144, 4096, True),
    (1, 8192, 14336, 4096, True),
    (1, 8192, 4096, 14336, True),
    (1, 16384, 768, 768, True),
    (1, 16384, 3072, 768, True),
    (1, 16384, 768, 3072, True),
    (1, 2048, 50257, 768, True),
    (1, 2048, 2048, 2048, False),
    (1, 1024, 4096, 4096, False),
    (1, 512, 512, 65536, False),
    (1, 5000, 3000, 7000, False),
    (1, 4097, 4095, 4099, False),
    (1, 3001, 1001, 2001, False),
    (1, 1, 14336, 4096, True),
    (1, 16, 14336, 4096, True),
    (1, 32, 4096, 14336, True),
    (1, 128, 8192, 8192, False),
    (64, 1024, 1024, 128, True),
    (64, 1024, 128, 1024, False),
    (512, 256, 256, 256, False),
]


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda", dtype=dtype)


def error(actual, expected):
    return float((actual.double() - expected).norm() / expected.norm())


def report(name, ours, theirs, peer, target, flops):
    ratio = theirs / ours
    line = f"{name:34}{ours:9.1f} us {flops / ours / 1e6:5.0f} TFLOP/s"
    line += f"  {peer:14}{theirs:9.1f} us  {ratio:.2f}x"
    print(line + "  under target" * (ratio < target), flush=True)
    return ratio


def time_product(name, function, a, b, target):
    rows = slice(-200, None)
    expected = a[..., rows, :].double() @ b.double()
    found, allowed = (error(product[..., rows, :], expected) for product in (function(a, b), a @ b))
    assert found <= 2 * allowed + 1e-14, f"{name} is off by {found}, and cuBLAS by {allowed}"
    ours, theirs = microseconds(partial(function, a, b), partial(torch.matmul, a, b))
    return report(name, ours, theirs, "cuBLAS", target, 2 * a.numel() * b.shape[-1])


@tf.jit
def matmul(a, b):
    return a @ b


def gemm():
    for n in (4096, 8192):
        a, b = normal(n, n), normal(n, n)
        time_product(f"bfloat16 {n}^3", matmul, a, b, 0.95)
        time_product(f"bfloat16 {n}^3, by hand", by_hand, a, b, 0.95)
    for dtype, target in ((torch.float32, 1.5), (torch.float64, 0.9)):
        a, b = (normal(4096, 4096, dtype=dtype) for _ in range(2))
        time_product(f"{dtype} 4096^3".removeprefix("torch."), matmul, a, b, target)


def ladder():
    """The steps of docs/tensor-cores.md. With many multiprocessors, each CTA has one tile."""
    a, b, warps = (
        normal(4096, 4096),
        normal(4096, 4096),
        tf.TiledMma(tf.atoms.mma_sync("bf16"), (2, 4, 1)),
    )
    options = {"multiprocessors": 10**6, "pair": 1, "stages": 1, "producer": False}
    for name, change in (
        ("mma.sync", {"mma": warps}),
        ("WGMMA", {"mma": MMA}),
        ("three stages", {"stages": 3}),
        ("a producer", {"producer": True}),
        ("persistent CTAs", {"multiprocessors": 132}),
        ("clusters", {"pair": 2}),
    ):
        options |= change
        time_product(name, partial(by_hand, **options), a, b, 0)


def operands(batch, m, n, k, transposed):
    a, b = normal(batch, m, k), normal(batch, n, k).mT if transposed else normal(batch, k, n)
    return a.squeeze(0), b.squeeze(0)


def shapes():
    ratios = [
        time_product(" x ".join(map(str, s[:4])) + " T" * s[4], matmul, *operands(*s), 0.6)
        for s in SHAPES
    ]
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}x (target 0.9)")


def beside_jits(name, program, inputs, peers, target, flops):
    ours = partial(tf.jit(partial(program, contenders.NUMPY)), *inputs)
    runs = [(ours, lambda _: torch.cuda.synchronize())]
    for peer in peers:
        theirs = [peer.load(x.float().cpu().numpy(), "bfloat16") for x in inputs]
        runs.append((partial(peer.compile(partial(program, peer.dialect)), *theirs), peer.wait))
    ours, *theirs = (1e6 * t for t in seconds_a_call(runs))
    report(name, ours, min(theirs), peers[np.argmin(theirs)].name, target, flops)


def epilogue():
    x, w, bias = normal(16384, 1024), normal(1024, 4096), normal(4096)
    expected = torch.nn.functional.gelu(x.double() @ w.double() + bias, approximate="tanh")
    assert error(tf.jit(linear_gelu)(contenders.NUMPY, x, w, bias), expected) < 4e-3
    beside_jits(
        "linear_gelu",
        linear_gelu,
        (x, w, bias),
        contenders.peers(True)[:1],
        1.2,
        2 * x.numel() * 4096,
    )


def attention(with_jits=True):
    for name, rows, keys, size, causal, target in (
        ("attention_4k", 4096, 4096, 128, False, 0.85),
        ("causal", 4096, 4096, 128, True, 0.8),
        ("head size 64", 4096, 4096, 64, False, 0.8),
        ("one token", 1, 65536, 64, False, 0),
    ):
        q, k, v = (normal(4 if rows > 1 else 1, 16, n, size) for n in (rows, keys, keys))
        ours = partial(tf.jit(partial(attend, contenders.NUMPY, causal=causal)), q, k, v)
        expected = scaled_dot_product_attention(
            *(x[:1, :2].double() for x in (q, k, v)), is_causal=causal
        )
        assert error(ours()[:1, :2], expected) < 4e-3, name
        flops = 4 * q.numel() * keys / (1 + causal)
        peer, kind = (
            ("cuDNN", SDPBackend.CUDNN_ATTENTION)
            if rows > 1
            else ("flash", SDPBackend.FLASH_ATTENTION)
        )
        with sdpa_kernel(kind):
            times = microseconds(
                ours, partial(scaled_dot_product_attention, q, k, v, is_causal=causal)
            )
        report(name, *times, peer, target, flops)
        if name == "attention_4k" and with_jits:
            beside_jits(name, attend, (q, k, v), contenders.peers(True), 3, flops)


if __name__ == "__main__":
    for part in (gemm, ladder, shapes, epilogue, attention):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
