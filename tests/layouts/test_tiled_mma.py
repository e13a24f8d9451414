"""A TiledMma's partitions multiply matrices, and agree with its TV layouts."""

import numpy as np
import pytest

import tilefoundry as tf
from tilefoundry import atoms
from tilefoundry._jit.layouts.index import counter
from tilefoundry._jit.layouts.placement import Storage
from tilefoundry._jit.layouts.tiled_mma import TiledMma
from tilefoundry.layout import Layout, Swizzle, composition

FMA = TiledMma(atoms.fma("f32"), (2, 3, 4))
every_tiling = pytest.mark.parametrize(
    "mma",
    [
        FMA,
        TiledMma(atoms.fma("i32")),
        TiledMma(atoms.mma_sync("bf16"), (2, 2, 1)),
        TiledMma(atoms.mma_sync("tf32"), (1, 3, 2)),
        TiledMma(atoms.mma_sync("f64"), (3, 1, 2)),
        TiledMma(atoms.mma_sync("s8"), (2, 1, 3)),
        TiledMma(atoms.wgmma("f16", 24), (2, 1, 1)),
        TiledMma(atoms.wgmma("e4m3", 8, a_storage=Storage.RMEM), (1, 2, 2)),
    ],
    ids=lambda mma: f"{mma.atom.mnemonic} {mma.counts}",
)


def test_threads_along_k_share_their_part_of_c():
    for t in range(24):
        assert FMA.layout_c_tv(t, 0) == t % 6
        assert FMA.partition_c(Layout.column_major((2, 3)), t) == [t % 6]
        assert FMA.position(t) == (0, t % 2, t // 2 % 3, t // 6)
        assert FMA.thread_layout(*FMA.position(t)) == t


@every_tiling
def test_partitions_agree_with_the_tv_layouts(mma):
    m, n, k = mma.shape
    for tv, partition, shape in (
        (mma.layout_a_tv, mma.partition_a, (m, k)),
        (mma.layout_b_tv, mma.partition_b, (n, k)),
        (mma.layout_c_tv, mma.partition_c, (m, n)),
    ):
        offsets = partition(Layout.column_major(shape), np.arange(mma.threads))
        assert np.array_equal(np.transpose(offsets), tv.offsets())
        assert set(tv.offsets().flat) == set(range(shape[0] * shape[1]))


@every_tiling
def test_each_element_of_c_has_one_holder_for_each_k(mma):
    held, ks = mma.layout_c_tv.offsets(), mma.position(np.arange(mma.threads)).k
    for k in range(mma.counts[2]):
        assert np.array_equal(held[ks == k], held[ks == 0])
        assert sorted(held[ks == k].flat) == list(range(mma.shape[0] * mma.shape[1]))


def run_atom(atom, a_values, b_values):
    """What the instruction gives each thread, from what each thread gives it."""
    m, n, k = atom.shape
    a, b = np.zeros(m * k), np.zeros(n * k)
    a[atom.a.layout_tv.offsets()], b[atom.b.layout_tv.offsets()] = a_values, b_values
    c = a.reshape(m, k, order="F") @ b.reshape(n, k, order="F").T
    return c.ravel("F")[atom.c.layout_tv.offsets()]


@every_tiling
def test_the_partitions_multiply_matrices_of_several_tiles(mma):
    rows, columns, steps = 2, 3, 2
    m, n, k = np.multiply(mma.shape, (rows, columns, steps))
    a_layout = composition(Swizzle(2, 1, 3), Layout((m, k)))
    b_layout, c_layout = Layout((n, k), (1, n + 3)), Layout((m, n))
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, layout.cosize) for layout in (a_layout, b_layout))
    c, threads = np.zeros(m * n), np.arange(mma.threads)

    def by_tile(offsets, down, across):
        return np.reshape(offsets, (across, down, -1, mma.threads)).transpose(1, 0, 3, 2)

    a_at = by_tile(mma.partition_a(a_layout, threads), rows, steps)
    b_at = by_tile(mma.partition_b(b_layout, threads), columns, steps)
    c_at = by_tile(mma.partition_c(c_layout, threads), rows, columns)
    for team in threads.reshape(-1, mma.atom.threads):
        for i, j, step in np.ndindex(rows, columns, steps):
            c[c_at[i, j, team]] += run_atom(
                mma.atom, a[a_at[i, step, team]], b[b_at[j, step, team]]
            )
    assert np.array_equal(c.reshape(m, n), a[a_layout.offsets()] @ b[b_layout.offsets()].T)


@every_tiling
def test_a_symbolic_thread_gets_the_same_offsets(mma):
    layout, threads = Layout((2 * mma.shape[0], mma.shape[1])), np.arange(mma.threads)
    symbolic = mma.partition_c(layout, counter("thread", mma.threads).expr)
    for offset, expected in zip(symbolic, mma.partition_c(layout, threads), strict=True):
        assert np.all(offset.evaluate({"thread": threads}) == expected)


def test_it_is_a_value():
    assert len({FMA, TiledMma(atoms.fma(np.float32), [2, 3, 4])}) == 1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: TiledMma(atoms.fma, (1, 1, 1)), "needs an atom"),
        (lambda: TiledMma(FMA.atom, (2, 2)), "three positive counts"),
        (lambda: TiledMma(FMA.atom, (2, 0, 1)), "three positive counts"),
        (lambda: FMA.position(24), "out of range"),
        (lambda: FMA.layout_c_tv(0, 1), "out of range"),
        (lambda: FMA.layout_tv("d"), "unknown operand"),
        (lambda: FMA.partition_c(Layout((2, 3)), 24), "out of range"),
        (lambda: FMA.partition_b(Layout((4, 3)), 0), r"two modes \(n, k\)"),
        (lambda: FMA.partition_c(Layout(6), 0), "do not fill"),
        (lambda: FMA.partition_c((2, 3), 0), "expected a Layout"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(tf.TileFoundryError, match=message):
        attempt()
