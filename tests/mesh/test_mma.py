"""`tf.mma`, producers and clusters. Whole numbers make the sums exact."""

import gemm
import numpy as np
import pytest
from support import BF16, assert_same, whole_numbers

import tilefoundry as tf
from tilefoundry import atoms


def operands(m, n, k, dtype):
    return whole_numbers((m, k), dtype), whole_numbers((k, n), dtype, seed=1)


def exact(a, b, dtype):
    return (0 + a.astype("f8") @ b.astype("f8")).astype(dtype)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"multiprocessors": 4},
        {"pair": 1, "multiprocessors": 5},
        {"producer": False, "pair": 1},
        {"stages": 1},
        {"producer": False, "mma": tf.TiledMma(atoms.mma_sync("bf16"), (2, 4, 1))},
    ],
)
def test_the_example(run, options):
    a, b = operands(256, 768, 256, BF16)
    assert_same(run(gemm.gemm, a, b, **options), exact(a, b, BF16))


def test_the_example_uses_the_whole_machine():
    a = np.zeros((4096, 4096), BF16)
    (kernel,) = gemm.gemm.lower(a, a).kernels
    assert (kernel.kernel.mesh.ctas, kernel.kernel.threads, kernel.kernel.cluster) == (132, 384, 2)
    assert all(
        call in kernel.source for call in (" fetch<1>(tile", " fetch<2>(tile", " drain(tile")
    )
    assert kernel.shared_bytes // 1024 == 3 * 48 + 64


MMAS = [
    tf.TiledMma(atoms.fma("f32"), (2, 3, 4)),
    tf.TiledMma(atoms.fma("i32"), (4, 8, 1)),
    tf.TiledMma(atoms.mma_sync("bf16"), (2, 2, 1)),
    tf.TiledMma(atoms.mma_sync("f16", (16, 8, 8)), (1, 2, 2)),
    tf.TiledMma(atoms.mma_sync("f16", accumulator="f16")),
    tf.TiledMma(atoms.mma_sync("tf32"), (2, 1, 1)),
    tf.TiledMma(atoms.mma_sync("s8", b_dtype="u8"), (1, 2, 1)),
    *(tf.TiledMma(atoms.mma_sync("f64", shape), (2, 1, 1)) for shape in [(8, 8, 4), (16, 8, 16)]),
    tf.TiledMma(atoms.wgmma("f16", 24)),
    tf.TiledMma(atoms.wgmma("bf16", 64), (1, 2, 1)),
    tf.TiledMma(atoms.wgmma("bf16", 32), (1, 1, 2)),
    tf.TiledMma(atoms.wgmma("bf16", 32, a_storage=tf.rmem), (2, 1, 1)),
    tf.TiledMma(atoms.wgmma("f16", 16, accumulator="f16")),
    tf.TiledMma(atoms.wgmma("tf32", 16)),
    tf.TiledMma(atoms.wgmma("e4m3", 16, b_dtype="e5m2")),
    tf.TiledMma(atoms.wgmma("e5m2", 8, a_storage=tf.rmem)),
]


@pytest.mark.parametrize("mma", MMAS, ids=lambda mma: f"{mma.atom.mnemonic}{mma.counts}")
@pytest.mark.parametrize("storage", [None, tf.smem])
def test_every_atom(run, mma, storage):
    def product(a, b, start):
        with tf.Mesh(tf.Topology("thread", mma.threads)):
            a, b = (tf.reshard(x, storage=storage) for x in (a, b))
            return tf.mma(a, b, start, mma), tf.mma(a, b, None, mma)

    (m, n, k), atom = (2 * extent for extent in mma.shape), mma.atom
    a, b = whole_numbers((m, k), atom.a.dtype), whole_numbers((k, n), atom.b.dtype, seed=1)
    start, expected = whole_numbers((m, n), atom.c.dtype, seed=2), exact(a, b, atom.c.dtype)
    assert_same([x + 0 for x in run(product, a, b, start)], [start + expected, expected])


def test_each_warpgroup_may_have_its_own_tiles(run):
    mma = tf.TiledMma(atoms.wgmma("bf16", 64))

    def product(a, b):
        out = np.empty((len(a), len(b)), "f4")
        with tf.Mesh([tf.Topology("cta", 2), tf.Topology("warpgroup", 2)], names=("c", "g")) as m:
            acc = np.zeros((64, 64), "f4")
            for k in tf.tiles(a.shape[1], 32, stages=2, producer=True):
                left = tf.reshard(a[m.c * 128 : m.c * 128 + 128, k], storage=tf.smem)
                right = tf.reshard(b[:, k], storage=tf.smem)
                acc = tf.mma(left[m.g * 64 : m.g * 64 + 64], right.T, acc, mma)
            out.reshape(2, 2, 64, 64)[m.c, m.g] = acc
        return out

    a, b = operands(256, 64, 160, BF16)
    assert_same(run(product, a, b.T.copy()), exact(a, b, "f4"))


def test_the_last_tile_may_be_short(run):
    def product(a, b):
        with tf.Mesh(tf.Topology("warpgroup", 1)):
            acc = np.zeros((64, 32), "f4")
            for k in tf.tiles(len(b), 32, stages=2, producer=True):
                x, y = (tf.reshard(tile, storage=tf.smem) + 1 for tile in (a[:, k], b[k]))
                acc = tf.mma(x, y, acc, tf.TiledMma(atoms.wgmma("bf16", 32)))
            return acc

    a, b = operands(64, 32, 101, BF16)
    assert_same(run(product, a, b), exact(a + 1, b + 1, "f4"))


def flash(q, k, v):
    scoring = tf.TiledMma(atoms.wgmma("bf16", 64))
    weighing = tf.TiledMma(atoms.wgmma("bf16", 64, a_storage=tf.rmem))
    with tf.Mesh(tf.Topology("warpgroup", 1)):
        q = tf.reshard(q, storage=tf.smem)
        top, total = np.full((64, 1), -np.inf, "f4"), np.zeros((64, 1), "f4")
        acc = np.zeros((64, 64), "f4")
        for part in tf.tiles(len(k), 64, stages=2, producer=True):
            s = tf.mma(q, tf.reshard(k[part], storage=tf.smem).T, None, scoring) / 8
            new = np.maximum(top, s.max(1, keepdims=True))
            p, decay = np.exp(s - new), np.exp(top - new)
            top, total = new, total * decay + p.sum(1, keepdims=True)
            values = tf.reshard(v[part], storage=tf.smem)
            acc = tf.mma(p.astype(BF16), values, acc * decay, weighing)
        return acc / total


def test_a_softmax_between_products_stays_in_registers(run):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((n, 64)).astype(BF16) for n in (64, 320, 320))
    p = np.exp(exact(q, k.T, "f8") / 8)
    np.testing.assert_allclose(
        run(flash, q, k, v), p / p.sum(1)[:, None] @ v.astype("f8"), atol=3e-3
    )
    (kernel,) = tf.jit(flash).lower(q, k, v).kernels
    assert len([buffer for buffer in kernel.kernel.shared if not buffer.swizzle]) == 1  # barriers


def test_a_card_without_the_atom_is_told_so():
    a, b = operands(256, 256, 256, BF16)
    assert "sm_80 does not have the atom" in str(gemm.gemm.lower(a, b, target="sm_80"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, mma: tf.mma(a, a[:, :12], None, mma), "not a multiple"),
        (lambda a, mma: tf.mma(a, a[:16], None, mma), r"needs shapes \(m, k\)"),
        (lambda a, mma: tf.mma(a, a.astype("f4"), None, mma), "b has dtype float32"),
        (lambda a, mma: tf.mma(a, a, a, mma), "acc has dtype bfloat16"),
        (lambda a, mma: tf.mma(a, a, None, mma.atom), "needs a tf.TiledMma"),
    ],
)
def test_bad_input(call, message):
    def program(a):
        with tf.Mesh(tf.Topology("warp", 1)):
            return call(a, tf.TiledMma(atoms.mma_sync("bf16")))

    with pytest.raises(tf.TileFoundryError, match=message):
        tf.jit(program, backend="reference")(np.zeros((32, 32), BF16))


def test_overlapping_windows_are_refused(run):
    def program(x):
        with tf.Mesh(tf.Topology("thread", 4), names="t") as m:
            x[m.t : m.t + 2] = m.t

    with pytest.raises(ValueError, match="store to the same element"):
        run(program, np.zeros(5))
