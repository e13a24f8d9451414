"""Random products, attention and `tf.mma`. `TILEFOUNDRY_FUZZ=100:600` runs those seeds instead."""

import os
import re
from random import Random

import ml_dtypes
import numpy as np
import pytest
from support import BF16, assert_same, is_float, quietly, twins, whole_numbers

import tilefoundry as tf
from tilefoundry import atoms
from tilefoundry._jit.products import attention, gemm

SEEDS = range(*map(int, os.environ.get("TILEFOUNDRY_FUZZ", "12").split(":")))
DTYPES = [BF16, BF16, BF16, "f2", "f2", "f4", "f4", "f8", "i1", "u1", "i2", "i4", "i8", "?"]
EXTENTS = [2, 5, 8, 16, 24, 33, 64, 64, 72, 100, 128, 136, 200, 256]


def scattered(rng, values):
    """The same values with other strides, amid NaNs that must not reach a result."""
    order, steps, margins = list(range(values.ndim)), [1] * values.ndim, [(0, 0)] * values.ndim
    if rng.random() < 0.4:
        order = rng.choice(
            [order[::-1], [*order[:-2], *order[:-3:-1]], rng.sample(order, len(order))]
        )
    if rng.random() < 0.25:
        steps[rng.randrange(values.ndim)] = rng.choice([-1, 2, -2])
    if rng.random() < 0.6:
        unit = rng.choice([1, 8, 8])
        for axis in range(values.ndim)[-2:]:
            spare = -values.shape[order[axis]] % unit
            margins[axis] = (unit * rng.randrange(2), spare + unit * rng.randrange(2))
    extents = [values.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    shape = [n + sum(margin) for n, margin in zip(extents, margins, strict=True)]
    memory = np.full(shape, np.nan if is_float(values.dtype) else 99, values.dtype)
    inner = memory[tuple(slice(a, a + n) for n, (a, _) in zip(extents, margins, strict=True))]
    view = inner[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = values
    return view


def repeated(rng, array):
    """Now and then, with a stride of zero."""
    first = array[(slice(None),) * rng.randrange(array.ndim) + (slice(1),)]
    return np.broadcast_to(first, array.shape) if rng.random() < 0.1 else array


def mm(a, b):
    """ml_dtypes would give float32."""
    return (a @ b).astype(a.dtype, copy=False)


def small(x):
    return np.minimum(np.maximum(x, np.zeros((), x.dtype)), np.full((), 3).astype(x.dtype))


PROLOGUES = [
    *["{}"] * 8,
    "({0} * {0})",
    "({} + one)",
    "small({})",
    "{}[..., ::-1, :]",
    "{}.copy()",
    "np.roll({}, 3, -1)",
    "np.triu({})",
    "np.ones_like({})",
    "({0} * {0}[..., :1])",
    "({0} + {0}.max(-1, keepdims=True))",
    "np.concatenate([{0}[..., 1:, :], {0}[..., :1, :]], -2)",
    "np.pad({0}[..., 1:], [(0, 0)] * ({0}.ndim - 1) + [(1, 0)])",
]
BODIES = [
    "return mm(A, B)",
    "return mm(A, B) + c",
    "return mm(A, B) * c[..., :1] + c[..., :1, :]",
    "return mm(A, B).astype('f8'), mm(A, B) > one",
    "p = mm(A, B); return p, p + c, small(p).astype('f4')",
    "p = mm(A, B); return p + p[..., ::-1, :]",
    "p = small(mm(A, B)); return p, p.astype('f4').sum(-1), p.max(-2)",
    "return mm(A, B).mT.copy()",
    "return mm(A, B)[..., ::-1, ::-1] + c",
    "return mm(A, B)[..., 1:, ::2] + one",
    "return mm(A, B).reshape(-1) + one",
    "return mm(A, B).mT.reshape(c.shape) + c",
    "return np.tril(mm(A, B))",
    "return np.concatenate([mm(A, B), c, mm(a, b)], -1)",
    "return np.stack([mm(A, B), c], -1)",
    "return np.pad(mm(A, B), 1)",
    "return mm(A, B) * mm(a, b)",
    "return mm(x := A, x.mT), mm(b.mT, b)",
    "return mm(small(mm(A, B)), b.mT)",
    "return mm(a.mT, small(mm(A, B) + c))",
    "c[...] = mm(A, B)",
    "c += mm(A, B)",
    "c[..., ::-1, :] += mm(A, B)",
    "c[...] = mm(A, B) + c[..., ::-1]",
    "c[..., 1:, :] = mm(A, B)[..., 1:, :]",
    "c[..., :-1] = mm(A, B[..., 1:]) + c[..., 1:]",
    "np.matmul(A, B, out=c, casting='unsafe')",
    "np.copyto(c, mm(A, B), where=c > one)",
    "p = mm(A, B); old = c.copy(); c[...] = p; return old + p",
    "p = mm(c.mT, A); c[...] = one; return p + one",
    "x = c + one; c[...] = one; return mm(x, b.mT), mm(c, b.mT)",
    "c[..., 0, :] = one; return mm(c, b.mT)",
    "c[...] = mm(c, small(mm(b.mT, B)))",
    "x = a + one; p = mm(x, B); x[..., 0] = one; return p + mm(x, b)",
    "p = mm(A, B); p[..., 0] = one; p[..., 1, :] += one; return p",
    "for _ in tf.range(3):\n  c[...] = small(mm(small(mm(c, b.mT)), B))",
    "x = c\n for _ in tf.range(2):\n  x = small(mm(small(mm(x, b.mT)), B))\n return x",
    "for t in tf.range(2):\n  c += mm(a[..., t : t + K - 1], b[..., t : t + K - 1, :])",
    "for t in tf.tiles(K, 64):\n  c += mm(a[..., t], b[..., t, :])",
    "for t in tf.tiles(c.shape[-2], 64):\n  c[..., t, :] = mm(a[..., t, :], B)",
    "for t in tf.range(3):\n  with tf.when(t != 1):\n   c += mm(A, B)",
    "with tf.when(c.reshape(-1)[0] > 0):\n  c[...] = mm(A, B)",
]


def compiled(parameters, body, **names):
    names |= {"np": np, "tf": tf, "mm": mm, "small": small, "softmax": softmax}
    exec(f"def program({parameters}):\n {body}", names)
    print(body)
    return names["program"]


def without_signed_zeros(arrays):
    arrays = arrays if isinstance(arrays, tuple | list) else [arrays]
    return [x + x.dtype.type(0) for x in arrays if x is not None]


@pytest.mark.parametrize("seed", SEEDS)
def test_products(run, monkeypatch, seed):
    """Whole numbers make the sums exact in any order."""
    rng, numbers = Random(seed), np.random.default_rng(seed)
    for limit in ("_LEAST_TILED", "_LEAST_PREPARED", "_LEAST_SPLIT"):
        if rng.random() < 0.6:  # so that small products take the ways of large ones
            monkeypatch.setattr(gemm, limit, 0)
    dtype, (m, n, k) = np.dtype(rng.choice(DTYPES)), rng.choices(EXTENTS, k=3)
    batches = rng.choice([((), ())] * 5 + [((2,), (2,)), ((3,), ()), ((), (2,)), ((2, 1), (2,))])
    if rng.random() < 0.12:
        m, n, k = min(m, 33), min(n, 72), rng.choice([1024, 1100, 2051])
    elif dtype == "f4" and rng.random() < 0.4:
        m, n, k = (max(extent, 128) for extent in (m, n, k))

    def operand(*shape):
        values = numbers.integers(0 if dtype.kind in "ub" else -2, 3, shape).astype(dtype)
        if is_float(dtype) and rng.random() < 0.2:
            values.flat[rng.choice([0, -1])] = rng.choice([np.nan, np.inf, -np.inf])
        return scattered(rng, values)

    a, b = repeated(rng, operand(*batches[0], m, k)), repeated(rng, operand(*batches[1], k, n))
    arguments = a, b, operand(*np.broadcast_shapes(*batches), m, n)
    left, right = (rng.choice(PROLOGUES).format(name) for name in "ab")
    body = BODIES[(seed * 11) % len(BODIES)].replace("A", left).replace("B", right)
    names = {"one": dtype.type(1), "K": k}
    program = compiled("a, b, c", body, **names)
    print(dtype, [(x.shape, x.strides) for x in arguments])
    eager = compiled("a, b, c", re.sub(r"with tf.when(.*):", r"if \1:", body), **names)
    copies, ours, theirs = twins(arguments)
    with quietly():
        expected, actual = eager(*copies), run(program, *arguments)
        assert_same(without_signed_zeros(actual), without_signed_zeros(expected))
        assert_same(without_signed_zeros(ours), without_signed_zeros(theirs), name="memory")


LOGITS = [
    "s",
    "s",
    "np.where(j <= i, s, -np.inf)",
    "np.where(j <= i + (KEYS - ROWS), s, -np.inf)",
    "np.where(j <= i + (KEYS - ROWS), s, -1e30)",
    "np.where(j > i + EDGE, s, -np.inf)",
    "np.where((j <= i + EDGE) & (j > i - EDGE), s, -np.inf)",
    "np.where(j < EDGE, s, -np.inf)",
    "np.where(j // 16 <= i // 16, s, -np.inf)",
    "np.where(j % 7 < 3, s, -np.inf)",
    "np.where(i < EDGE, s, -np.inf)",
    "np.where(j <= EDGE * np.arange(1, s.shape[1] + 1)[:, None, None], s, -np.inf)",
    "np.where(bias > 0, s, -np.inf)",
    "np.where(bias[..., :1, :] > 0, s, np.finfo('f4').min)",
    "s + bias",
    "s * -3",
    "np.where(j <= i, 2 * np.tanh(s) + bias, -np.inf)",
]
ENDINGS = [
    *["return o"] * 3,
    "return o.swapaxes(1, 2).copy()",
    "return o + q[..., :1], o.astype('f8')",
    "return o.astype('f8').mean(-1)",
    "out[...] = o; return out",
    "out += o; return out",
]


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(run, monkeypatch, seed):
    rng, numbers = Random(seed), np.random.default_rng(seed)
    monkeypatch.setattr(attention, "_LEAST_KEYS_IN_A_PART", rng.choice([32, 512]))
    dtype = np.dtype(rng.choice([BF16, BF16, "f2", "f4", "f8"]))
    rows, keys = rng.choice([1, 1, 3, 17, 64, 70, 130, 200]), rng.choice([2, 9, 64, 129, 300])
    depth, width = rng.choices([1, 8, 20, 32, 64, 64, 80, 96, 128, 160, 256], k=2)
    batch, heads, group = rng.choice([(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 3), (1, 2, 2)])

    def operand(*shape):
        return scattered(rng, numbers.standard_normal(shape).astype(dtype))

    q, out = (operand(batch, heads * group, rows, n) for n in (depth, width))
    k, v = (repeated(rng, operand(batch, heads, keys, n)) for n in (depth, width))
    bias = operand(1, rng.choice([1, heads * group]), rows, keys)
    body = (
        "i, j = np.arange(ROWS)[:, None], np.arange(KEYS)\n"
        f" k, v = np.repeat(k, {group}, 1), np.repeat(v, {group}, 1)\n"
        f" s = (q @ k.mT).astype(np.result_type(q.dtype, 'f4')) * {depth**-0.5}\n"
        f" o = mm(softmax({rng.choice(LOGITS)}).astype(v.dtype), v)\n"
        f" {rng.choice(ENDINGS)}"
    )
    program = compiled(
        "q, k, v, bias, out", body, ROWS=rows, KEYS=keys, EDGE=rng.choice([1, 20, 64, 150])
    )
    arguments = q, k, v, bias, out
    print(dtype, [(x.shape, x.strides) for x in arguments])
    with quietly():
        expected, actual = program(*(x.astype("f8") for x in arguments)), run(program, *arguments)
    tolerance = float(ml_dtypes.finfo(dtype).eps) * (8 if dtype.itemsize == 2 else 64)
    for ours, exact in zip(*map(without_signed_zeros, (actual, expected)), strict=True):
        np.testing.assert_allclose(ours.astype("f8"), exact, tolerance, tolerance)


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


MMAS = [
    tf.TiledMma(atoms.wgmma("bf16", 64)),
    tf.TiledMma(atoms.wgmma("f16", 32), (2, 1, 1)),
    tf.TiledMma(atoms.wgmma("bf16", 16), (1, 2, 1)),
    tf.TiledMma(atoms.wgmma("bf16", 24), (1, 1, 2)),
    tf.TiledMma(atoms.wgmma("f16", 64, a_storage=tf.rmem)),
    tf.TiledMma(atoms.wgmma("tf32", 16)),
    tf.TiledMma(atoms.mma_sync("bf16"), (2, 2, 1)),
    tf.TiledMma(atoms.mma_sync("f16"), (1, 2, 2)),
    tf.TiledMma(atoms.mma_sync("s8"), (4, 1, 1)),
    tf.TiledMma(atoms.mma_sync("f64"), (2, 2, 1)),
]
KERNEL = """with tf.Mesh(LEVELS, names=("pair", "c", "t")) as m:
  for turn in tf.range(m.pair, 3, 2):
   rows, columns = slice(m.c * M, m.c * M + M), slice(turn * N, turn * N + N)
   acc = {start}
   for k in tf.tiles({bounds}, K, stages={stages}, producer={producer}):
    x, y = {left}, {right}
    {step}
   {end}"""
PARTS = {
    "start": ["np.zeros((M, N), c.dtype)", "c[rows, columns].copy()", "np.ones((M, N), c.dtype)"],
    "bounds": [
        *["a.shape[1]"] * 3,
        "a.shape[1] - 3",
        "8, a.shape[1]",
        "1, a.shape[1]",
        "turn * K",
        "m.c * K + K",
        "m.c * K, 3 * K",
        "turn * 2, turn * 2 + 2 * K",
        "ends[turn] % 4 * K",
    ],
    "stages": [1, 2, 3],
    "producer": [True, True, False],
    "left": [
        *["shared(a[rows, k])"] * 4,
        "shared(a.T[k, rows]).T",
        "shared(a[:, k])[rows]",
        "shared(a[rows, k]) + 1",
        "shared(a[rows, k] + 1)",
        "shared(a[rows, k])[::-1]",
        "shared(a[ends[m.c] % M : ends[m.c] % M + M, k])",
        "a[rows, k]",
    ],
    "right": [
        *["shared(b[k, columns])"] * 4,
        "shared(b.T[columns, k]).T",
        "shared(b[k])[:, columns]",
        "shared(b[k, columns]) + 1",
        "shared(b[k, turn * 8 : turn * 8 + N])",
        "shared(b[k, turn : turn + N])",
        "b[k, columns]",
    ],
    "step": [
        *["acc = tf.mma(x, y, acc, MMA)"] * 4,
        "acc += tf.mma(x, y, None, MMA)",
        "acc = tf.mma(x, y, -acc, MMA)",
        "acc = tf.mma(x, y, acc, MMA) + acc",
        "acc = tf.mma(x, y, acc[::-1], MMA)",
        "acc = tf.mma(x, y, tf.mma(x, y, acc, MMA), MMA)",
        "acc = np.maximum(acc, tf.mma(x, y, None, MMA))",
        "acc = tf.mma(x, y, acc, MMA) + x.astype(c.dtype).sum(1, keepdims=True, dtype=c.dtype)",
        "x = shared(x.copy()); x[0] = 2; acc = tf.mma(x, y, acc, MMA)",
        "acc = tf.mma(x, y, acc, MMA); c[rows, columns] = acc",
        "with tf.when(turn != m.c):\n     acc[...] = tf.mma(x, y, acc, MMA)",
    ],
    "end": [
        *["c[rows, columns] = acc"] * 3,
        "c[rows, columns] += acc",
        "c.T[columns, rows] = acc.T",
        "c[::-1][rows, columns] = acc",
        "c[rows, columns] = acc - acc.max(0) + acc.max(1, keepdims=True)",
        "c[rows, columns][1:, 4:] = acc[1:, 4:]",
        "with tf.when(turn != m.c):\n    c[rows, columns] = acc",
    ],
}


def shared(tile):
    return tf.reshard(tile, storage=tf.smem)


@pytest.mark.parametrize("seed", SEEDS)
def test_kernels(backend, seed):
    rng = Random(seed)
    mma = rng.choice(MMAS)
    m, n, k = (extent * rng.choice([1, 2]) for extent in mma.shape)
    depth = 3 * k + rng.choice([0, 0, 8, 5])
    operands = [
        ((2 * m, depth), mma.atom.a),
        ((depth, 3 * n + 16), mma.atom.b),
        ((2 * m, 3 * n + 16), mma.atom.c),
    ]
    arguments = [
        scattered(rng, whole_numbers(shape, operand.dtype, seed)) for shape, operand in operands
    ]
    arguments.append(np.array([rng.randrange(depth) for _ in range(3)]))
    levels = [tf.Topology("cluster", 2), tf.Topology("cta", 2), tf.Topology("thread", mma.threads)]
    body = KERNEL.format(**{name: rng.choice(choices) for name, choices in PARTS.items()})
    program = compiled("a, b, c, ends", body, M=m, N=n, K=k, MMA=mma, LEVELS=levels, shared=shared)
    print(mma.atom, mma.counts, (m, n, k), [(x.shape, x.strides) for x in arguments])
    # The planner cannot always tell that two accesses to a tile of `c` are by one CTA.
    strict = len(re.findall(r"\bc(?:\.T)?\[|\] \+=", body)) == 1
    copies, ours, theirs = twins(arguments)
    with quietly():
        tf.jit(program, backend="reference")(*copies)
        tf.jit(program, backend=backend, strict=strict)(*arguments)
        assert_same(without_signed_zeros(ours), without_signed_zeros(theirs))
