"""Times the hand-placed examples on a GPU, beside a copy and PyTorch's flash attention.

python benchmarks/by_hand.py
"""

import sys
from functools import partial
from pathlib import Path

import torch
from run import copy_rate, seconds_a_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import rms_norm, scaled_dot_product_attention

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from decode_attention import decode
from rmsnorm import rmsnorm

RMSNORM_SHARE_OF_COPY = 0.88


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def microseconds(*calls):
    return [
        1e6 * t for t in seconds_a_call([(f, lambda _: torch.cuda.synchronize()) for f in calls])
    ]


def assert_close(actual, expected):
    error = float((actual.double() - expected).norm() / expected.norm())
    assert error < 4e-3, f"off by {error}"


def time_rmsnorm(rate):
    x, weight = normal(16384, 5120), normal(5120)
    expected = rms_norm(x.double(), weight.shape, weight.double(), 1e-6)
    assert_close(rmsnorm(x, weight), expected)
    (ours,) = microseconds(partial(rmsnorm, x, weight))
    share = 2e6 * x.nbytes / rate / ours
    print(
        f"RMSNorm: {ours:.1f} us, {share:.0%} of a copy"
        + "  under target" * (share < RMSNORM_SHARE_OF_COPY)
    )


def time_decode():
    q, k, v = normal(16, 64), normal(16, 65536, 64), normal(16, 65536, 64)
    scores = torch.einsum("hd,hkd->hk", q.double(), k.double()) / 8
    expected = torch.einsum("hk,hkd->hd", scores.softmax(-1), v.double())
    flash = partial(scaled_dot_product_attention, q[None, :, None], k[None], v[None])
    assert_close(decode(q, k, v), expected)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        ours, theirs = microseconds(partial(decode, q, k, v), flash)
    print(
        f"Split-K decode: {ours:.1f} us; flash {theirs:.1f} us" + "  under target" * (ours > theirs)
    )


if __name__ == "__main__":
    time_rmsnorm(copy_rate(gpu=True))
    time_decode()
