"""A bfloat16 matrix product for Hopper, at the speed of the vendor's."""

import numpy as np

import tilefoundry as tf

# Two consumer warpgroups take 64 rows each of a tile of 128 by 256.
MMA = tf.TiledMma(tf.atoms.wgmma("bf16", 256), (2, 1, 1))
HEIGHT, WIDTH, DEPTH = 128, 256, 64


def corner(number, down, across):
    """Tiles are numbered down bands of up to 8, so that those in progress share operands."""
    band = max(n for n in range(1, 9) if down % n == 0)
    return number // (band * across) * band + number % band, number // band % across


@tf.jit
def gemm(a, b, multiprocessors=132, pair=2, stages=3, producer=True, mma=MMA):
    """`a @ b`. An H100 has 132 multiprocessors."""
    (rows, depth), columns = a.shape, b.shape[1]
    if rows % (pair * HEIGHT) or columns % WIDTH or depth % DEPTH:
        raise ValueError(f"{a.shape} and {b.shape} are not whole tiles")
    down, across = rows // (pair * HEIGHT), columns // WIDTH
    clusters = min(multiprocessors // pair, down * across)
    out = np.empty((rows, columns), a.dtype)
    levels = [
        tf.Topology("cluster", clusters),
        tf.Topology("cta", pair),
        tf.Topology("warpgroup", 2),
    ]
    with tf.Mesh(levels, names=("cluster", "cta", "consumer")) as m:
        # CTAs stay for many tiles, so the next one's operands arrive while this one is stored.
        for number in tf.range(m.cluster, down * across, clusters):
            i, j = corner(number, down, across)
            top, left = (i * pair + m.cta) * HEIGHT, j * WIDTH
            acc = tf.zeros((HEIGHT, WIDTH), "f32")
            for k in tf.tiles(depth, DEPTH, stages=stages, producer=producer):
                tile_a = tf.reshard(a[top : top + HEIGHT, k], storage=tf.smem)
                # Both CTAs of a cluster want this one, so each fetches half of it for the two.
                tile_b = tf.reshard(b[k, left : left + WIDTH], storage=tf.smem)
                acc = tf.mma(tile_a, tile_b, acc, mma)
            out[top : top + HEIGHT, left : left + WIDTH] = acc
    return out


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((256, 256)).astype(tf.bfloat16) for _ in range(2))
    print(tf.check(gemm, a, b))
    print(gemm.lower(a, b))
