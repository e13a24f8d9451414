"""Attention as real code writes it, and programs that only look like it."""

from itertools import cycle

import ml_dtypes
import numpy as np
import pytest
from support import quietly

import tilefoundry as tf

B, H, N, D = 2, 2, 40, 32


def soft(s, axis=-1):
    e = np.exp(s - s.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def like_scipy(x):
    top = np.amax(x, axis=-1, keepdims=True)
    e = np.exp(x - np.where(np.isfinite(top), top, 0))
    return e / np.sum(e, axis=-1, keepdims=True)


def in_place(s):
    s -= s.max(-1, keepdims=True)
    np.exp(s, out=s)
    s /= s.sum(-1, keepdims=True)
    return s


def filled(s, mask, value):
    s[np.broadcast_to(mask, s.shape)] = value
    return s


def copied_to(s, mask, value):
    np.copyto(s, value, where=mask)
    return s


def flat(s):
    return soft(s.reshape(-1, s.shape[-1])).reshape(s.shape)


def log_soft(s):
    s = s - s.max(-1, keepdims=True)
    return s - np.log(np.exp(s).sum(-1, keepdims=True))


def shifted(s):
    return np.exp(s - s.max(-1, keepdims=True))


def total(e):
    return e.sum(-1, keepdims=True)


def rotated(x):
    angle = (np.arange(N)[:, None] * 0.9 ** np.arange(D // 2)).astype("f4")
    a, b, cos, sin = x[..., : D // 2], x[..., D // 2 :], np.cos(angle), np.sin(angle)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], -1).astype(x.dtype)


def projected(x, w):
    q, k, v = np.split(x @ w, 3, axis=-1)
    q, k, v = (y.reshape(B, N, H, D).transpose(0, 2, 1, 3) for y in (q, k, v))
    out = soft(q @ k.mT * 0.125) @ v
    return out.transpose(0, 2, 1, 3).reshape(B, N, H * D) @ w[:, :64]


def cached(q, k, v):
    k[:, :, -1], v[:, :, -1] = q[:, :, 0], q[:, :, 1]
    return soft(q[:, :, :1] @ k.mT * 0.125) @ v


def overwritten(q, k, v):
    p = soft(q @ k.mT * 0.125)
    k[...] = 0
    return p @ v


def into_queries(q, k, v):
    q[...] = soft(q @ k.mT * 0.125) @ v
    return q


def layers(q, k, v):
    p = soft(q @ k.mT * 0.125)
    for _ in tf.range(2):
        q = q + soft(q @ k.mT * 0.125) @ v + p @ v
        k *= -1
    return q


def by_head(q, k, v, loop):
    out = np.empty_like(q)
    for h in loop(H):
        out[:, h] = soft(q[:, h] @ k[:, h].mT * 0.125) @ v[:, h]
    return out


# `s` stands for scaled scores, `i` and `j` for positions. `pad` masks all the keys of one batch.
FUSED = """
tf.softmax(s) @ v
like_scipy(s) @ v
in_place(s) @ v
flat(s) @ v
np.exp(log_soft(s)) @ v
soft(q @ k.mT / D**0.5) @ v
soft(q @ k.mT / np.sqrt(D)) @ v
soft(q @ k.mT / np.sqrt(D)).astype(v.dtype) @ v
soft(q * 0.125 @ k.mT) @ v
soft(q * D**-0.25 @ (k * D**-0.25).mT) @ v
soft(q.astype('f4') @ k.astype('f4').mT * 0.125).astype(v.dtype) @ v
soft(np.where(~pad, -1e9, s / np.float64(2))).astype(v.dtype) @ v
soft(np.where(i.astype('i4') - j.astype('i4') >= 0, s, -np.inf)) @ v
soft(np.where((i * 9).astype('i1') >= j.astype('i1') - 100, s, -np.inf)) @ v
soft(s.astype('f4')) @ v
soft(np.where(pad, s / np.float64(2), np.finfo('f8').min)).astype(v.dtype) @ v
(e := shifted(s)) / e.sum(-1, keepdims=True, dtype='f8') @ v
(e := shifted(s) * pad) / total(e) @ v
soft(s.astype('f4')) @ v.astype('f4')
soft(-s) @ v
soft(s.mT, -2).mT @ v
(v.mT @ soft(k @ q.mT * 0.125, -2)).mT
(e := shifted(s)) @ v / total(e)
(e := shifted(s)) @ v * (1 / total(e))
((e := shifted(s)) @ v).astype('f4') / total(e).astype('f4')
(e := shifted(s)) * total(e) ** -1 @ v
(e := np.exp(s - 3)) / total(e) @ v
(e := shifted(s) * (j <= i)) / total(e) @ v
(e := np.where(j <= i, shifted(s), 0)) / total(e) @ v
soft(np.where(np.tril(np.ones((N, N), bool)), s, -np.inf)) @ v
soft(np.where(np.tril(np.ones((N, N))) == 0, -1e4, s)) @ v
soft(np.where(np.tri(N, dtype=bool), s, lowest)) @ v
soft(np.where(j < i, s, lowest)) @ v
soft(np.where(j < i, s, -np.inf)) @ v
soft(np.where(j >= i, s, -np.inf)) @ v
soft(np.where(j == i, -np.inf, s)) @ v
soft(np.where(abs(i - j) < 9, s, -np.inf)) @ v
soft(np.where(i // 8 == j // 8, s, -np.inf)) @ v
soft(np.where((j <= i) | (j < 7), s, -np.inf)) @ v
soft(np.where((j <= i) & pad, s, -np.inf)) @ v
soft(np.where(pad, np.where(j <= i, s, -1e30), -1e30)) @ v
soft(np.where(j <= i, np.where(pad, s, -1e30), -1e30)) @ v
soft(np.where(j <= i, np.where(pad, s, -np.inf), lowest)) @ v
soft(np.where(j <= i, np.where(pad, s, -1e30), -np.inf)) @ v
soft(np.where(j <= i, s + (1 - pad.astype(s.dtype)) * np.float32(-1e30), -1e30)) @ v
soft(np.where(j <= i, np.where(j > 4, s, -1e30), -np.inf)) @ v
soft(np.where(j >= i, np.where(j < 9, s, -1e30), -1e30)) @ v
soft(np.where(j <= i, np.where(j % 3 != 0, s, -1e30), -1e30)) @ v
soft(np.where(pad, s, lowest) + np.triu(np.full((N, N), lowest, s.dtype), 1)) @ v
soft(np.where((i - j).astype('u1') < 5, s, -np.inf)) @ v
soft(s + (1 - np.tri(N, dtype=s.dtype)) * -1e4) @ v
soft(s + (1 - np.tri(N)) * -1e10) @ v
soft(s - 1e4 * (j > i).astype(s.dtype)) @ v
soft(s + np.triu(np.ones((N, N), 'f4'), 1) * -1e9).astype(v.dtype) @ v
soft(s + np.log(np.tri(N, dtype=s.dtype))) @ v
soft(np.where(j <= i, s, -np.inf) * 0.5) @ v
soft(np.where(pad, s, -np.inf)) @ v
soft(np.where(pad, s, lowest)) @ v
soft(np.where(j < pad.sum(-1, keepdims=True), s, -1e4)) @ v
soft(filled(s, j > i, -np.inf)) @ v
soft(copied_to(s, ~pad, -1e4)) @ v
soft(s + (2.0 ** -np.arange(1, H + 1)[:, None, None] * (j - i)).astype(s.dtype)) @ v
soft(s + w[:N, :N]) @ v
soft(30 * np.tanh(s / 30)) @ v
soft(np.clip(s, -1, 1)) @ v
soft(q @ np.repeat(k[:, :1], H, 1).mT * 0.125) @ np.tile(v[:, :1], (1, H, 1, 1))
soft(q @ k[:, :1].mT * 0.125) @ v[:, :1]
soft(q.reshape(B, H, 2, N // 2, D) @ k[:, :, None].mT * 0.125) @ v[:, :, None]
soft(q[0, 0] @ k[0, 0].T * 0.125) @ v
soft(np.dot(q[0, 0], k[0, 0].T) * 0.125).dot(v[0, 0])
soft(q[0, 0, 0] @ k[0, 0].T * 0.125) @ v[0, 0]
soft(k[0, 0] @ q[0, 0, 0] * 0.125) @ v[0, 0]
soft(np.where(pad, s[:, :, -1:], -1e4)) @ v
soft(s) @ v[..., :20]
soft(s) @ v[..., :1]
soft(q[..., 1:8] @ k[..., 1:8].mT) @ v[:, :, ::-1]
soft(rotated(q) @ rotated(k).mT * 0.125) @ v
((p := soft(s)) @ v, p)
(soft(s) @ v, np.log(total(np.exp(s))))
projected(q.transpose(0, 2, 1, 3).reshape(B, N, H * D), w)
cached(q, k, v)
into_queries(q, k, v)
by_head(q, k, v, range)
layers(q, k, v)
by_head(q, k, v, tf.range)
"""
OTHERS = """
overwritten(q, k, v)
soft(s, -2) @ v
soft(s, 1) @ v
soft(s).mT @ v
(e := np.exp(s)) / e.sum(-1)[..., None, :] @ v
(e := np.exp(s)) / e.sum(-2)[..., None] @ v
(e := np.exp(s)) / total(e)[:, ::-1] @ v
(e := np.exp(s)) / e.mean(-1, keepdims=True) @ v
(e := np.exp(s)) / e.max(-1, keepdims=True) @ v
(e := np.exp(s)) / (1 + total(e)) @ v
(e := np.exp(s)) / e.sum(-1, keepdims=True, initial=5) @ v
(e := np.exp(s)) / e.sum(-1, keepdims=True, where=j < 9) @ v
(e := np.exp(s)) / total(e[..., :9]) @ v
(e := np.exp(s))[..., :9] / total(e) @ v[:, :, :9]
(e := np.exp(s)) * (2 / total(e)) @ v
(e := np.exp(s[0, 0, :D])) @ v[0, 0] / e.sum(-1)
(e := np.exp(s)) @ v * total(e)
np.exp(s) / total(np.exp(s * 0.5)) @ v
shifted(s) / total(np.exp(s)) @ v
(e := np.exp(s - s.max(-2, keepdims=True))) / total(e) @ v
(e := np.exp(s - s[..., :1, :])) / total(e) @ v
soft(s / abs(s).max(-1, keepdims=True)) @ v
soft(np.maximum(s - s.max(-1, keepdims=True), -1)) @ v
soft(s + s.mT) @ v
soft(s) * (j <= i) @ v
soft(s) * 2 @ v
soft(s) ** 2 @ v
soft(s)[..., ::-1] @ v
soft(soft(s)) @ v
soft(np.where(j <= i, s, 0)) @ v
soft(np.where(j <= i, s, np.inf)) @ v
soft(s + np.where(j <= i, 0, np.nan).astype(s.dtype)) @ v
np.exp(s - np.log(total(np.exp2(s)))) @ v
(e := shifted(s) * (j - 3).astype(s.dtype)) / total(e) @ v
"""


def program(text):
    names = dict(globals())
    exec(
        "def program(q, k, v, w, pad, lowest):\n"
        " i, j, s = np.arange(N)[:, None], np.arange(N), q @ k.mT * 0.125\n"
        f" return {text}",
        names,
    )
    return names["program"]


def arguments(dtype, wide=None):
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, B, H, N, D))
    w = rng.standard_normal((H * D, 3 * H * D)) / 8
    pad = (np.arange(N) < np.array([[25], [0]]))[:, None, None]
    arrays = (x.astype(dtype).astype(wide or dtype) for x in (q, k, v, w))
    return *arrays, pad, float(ml_dtypes.finfo(dtype).min)


def compare(run, text, dtype):
    """The error against float64 is within twice NumPy's, or a few roundings of the inputs."""
    with quietly():
        results = [
            run(program(text), *arguments(dtype)),
            program(text)(*arguments(dtype)),
            program(text)(*arguments(dtype, "f8")),
        ]
        for ours, theirs, exact in zip(
            *(x if isinstance(x, tuple) else [x] for x in results), strict=True
        ):
            assert ours.shape == theirs.shape
            assert ours.dtype == theirs.dtype
            finite = np.isfinite(exact) & np.isfinite(theirs)
            assert np.isfinite(ours[finite]).all()
            assert np.isnan(ours[np.isnan(exact)]).all()
            errors = [abs(x.astype("f8") - exact)[finite].max(initial=0) for x in (ours, theirs)]
            floor = 4 * float(ml_dtypes.finfo(dtype).eps) * abs(exact[finite]).max(initial=0)
            assert errors[0] <= 2 * errors[1] + floor


def cases(texts):
    """Dtypes take turns, to keep the time down."""
    pairs = zip(texts.strip().splitlines(), cycle(["f2", "f4", "f2"]))
    return [(text, "f4" if "1e30" in text else dtype) for text, dtype in pairs]


@pytest.mark.parametrize(("text", "dtype"), cases(FUSED + OTHERS.lstrip()))
def test_values(run, text, dtype):
    compare(run, text, dtype)


@pytest.mark.parametrize(("text", "dtype"), cases(FUSED))
def test_fusion(text, dtype):
    kernels = tf.jit(program(text)).lower(*arguments(dtype)).kernels
    assert any(kernel.placed.schedule.startswith("attention") for kernel in kernels)
