"""einsum and the other products, against NumPy; and the kernels that they become."""

import numpy as np
import pytest
from support import BF16, NUMPY_DTYPES, assert_same, check, check_cases, check_error, whole_numbers

import tilefoundry as tf

SPELLINGS = """
    np.einsum('bij,bjk->bik', x, y)
    np.einsum('bij,bjk', x, y)
    np.einsum(' b i j , b j k -> k b i ', x, y)
    np.einsum(b'bij,cjk->ckbi', x, y)
    np.einsum('aZb', x)
    np.einsum('...ij,...jk', x, y)
    np.einsum('...ij,...jk->k...i', x[:, None], y)
    np.einsum('i...j,j...->...i', x, z[:, :1])
    np.einsum('bij,bjk->ik', x[:1], y)
    np.einsum('bij,bjk->bik', x[..., :1], y)
    np.einsum('bij,bjk->', x, y)
    np.einsum('bij,bij->b', x, x[::-1])
    np.einsum('bij,jj->bi', x, z)
    np.einsum('ii', z)
    np.einsum('iij->j', x[:, :2])
    np.einsum('bij->jb', x)
    np.einsum('i,j', z[0], z[1])
    np.einsum('ij,ij,ij->ij', z, z.T, z)
    np.einsum('bij,jl,blk->bik', x, z, y)
    np.einsum('ij,jk,kl,lm,mn,ni', z, z > 2, z > 1, z > 2, z > 1, z > 2)
    np.einsum(',ij', z[0, 0], z)
    np.einsum('ij,', z, 2)
    np.einsum('', z[0, 0, ...])
    np.einsum('i,i', z[0], [1, 2, 3, 4])
    np.einsum('ij,jk', z[:, :0], z[:0])
    np.einsum('ij,jk', z[:0], z)
    np.einsum(x, [0, 30, 2], y, [0, 2, 3])
    np.einsum(x, [..., 1, 2], y, [..., 2, 3], [3, ..., 1])
    np.einsum(z, (np.int64(1), 1))
    np.einsum('bij,bjk->kib', x, y, optimize=True)
    np.einsum('bij,jl,blk->bik', x, z, y, optimize='optimal')
    np.einsum('bij,jl,blk->bik', x, z, y, optimize=['einsum_path', (1, 2), (0, 1)])
    np.einsum('bij,bjk->bik', x, y, dtype='f8')
    np.einsum('bij,bjk->bik', x, y, dtype='i2', casting='unsafe')
    np.einsum('bij,bjk->kbi', x, y).ravel('K')
    np.einsum('bij,bjk->kbi', x, y, order='C').ravel('K')
    np.einsum('bij,bjk->bik', x, y, order='F').ravel('K')
    np.einsum_path('bij,jl,blk->bik', x, z, y)
"""
RELATIVES = """
    np.vecdot(x, z[0])
    np.vecdot(z[0], z[1])
    np.vecdot(x, y[:, :3, :1], axis=1, keepdims=True)
    np.vecdot(z, z.T, axis=0, dtype='f8')
    np.linalg.vecdot(x, z[:3], axis=-2)
    np.linalg.tensordot(x, y, axes=([0, 2], [0, 1]))
    np.linalg.outer(z[0], x[0, :, 0])
    np.linalg.multi_dot([x[0], z])
    np.linalg.multi_dot([x[0], z, y[1]])
    np.linalg.multi_dot([z[0], z, y[0], y[1, 0]])
    np.linalg.multi_dot((x[0], z, z[1]))
    np.kron(x, z)
    np.kron(z[0], y[0].T)
    np.kron(z, 2)
"""
if hasattr(np, "matvec"):
    RELATIVES += "np.matvec(x, z[:2])\nnp.matvec(z, x)\nnp.vecmat(z[0], y)\nnp.vecmat(x, z)"


def operands(dtype):
    shapes = (2, 3, 4), (2, 4, 5), (4, 4)
    return [whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("dtype", ["f4", "i1"])
@pytest.mark.parametrize("cases", [SPELLINGS, RELATIVES], ids=["einsum", "relatives"])
def test_spellings(backend, cases, dtype):
    check_cases(cases, backend, *operands(dtype))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_dtypes(dtype):
    check_cases(SPELLINGS + RELATIVES.lstrip(), "reference", *operands(dtype))


def test_small_integers_wrap_and_booleans_do_not_count(backend):
    cases = """
        np.einsum('ij->i', x)
        np.einsum('ij,kj', x, x)
        np.einsum('ij->', y)
        np.einsum('ij,kj', y, y)
        np.einsum('ij,kl->ik', x, z)
        np.einsum('ij,ij,ij->i', x, x, z)
        np.einsum('ij,kj', y, z, optimize=True)
    """
    x = whole_numbers((3, 9), "i1") * 30
    check_cases(cases, backend, x, x > 0, whole_numbers((3, 9)))


def test_halves_are_not_rounded_between_factors(backend):
    big, small = np.full((2, 2), 512, "f2"), np.full((2, 2), 2**-12, "f2")
    check_cases(["np.einsum('ij,ij,ij->ij', x, x, y)"], backend, big, small)


def test_bfloat16_follows_float16(backend):
    x, y, _ = operands(BF16)
    actual = tf.jit(lambda x, y: np.einsum("bij,bjk", x, y), backend=backend)(x, y)
    assert_same(actual, np.einsum("bij,bjk", x.astype("f4"), y.astype("f4")).astype(BF16))


def test_views_alias(backend):
    def function(z):
        np.einsum("ii->i", z)[1:] += 1
        np.einsum("ij->ji", z, dtype="f8")[0] = 7
        return np.einsum("ii->i", z[::-1]), np.einsum("ij,->ij", z, np.float32(1))

    z = whole_numbers((4, 4))
    (view, copy), _ = check(function, backend, z)
    assert np.shares_memory(view, z) and not np.shares_memory(copy, z)


def test_out(backend):
    def function(small, wide, z):
        assert np.einsum("ij,kj", small, small, out=wide[:3, :3]).shape == (3, 3)
        np.einsum("ij->i", small[:1], out=wide[3])
        np.einsum("ij->", z * 0.5, out=wide[0, 3, ...], casting="unsafe")
        np.vecdot(small, small, out=wide[:3, 4])
        return np.einsum("ij,jk", z, z, out=z)

    small = whole_numbers((3, 9), "i1") * 30
    check(function, backend, small, np.ones((4, 5), "i4"), whole_numbers((4, 4)))


@pytest.mark.parametrize("seed", range(8))
def test_random_contractions(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        extents = dict(
            zip("abcdE", rng.choice([1, 2, 3, 33], 5, p=[0.2, 0.35, 0.35, 0.1]), strict=True)
        )
        words = [
            "".join(rng.choice([*extents], rng.integers(4))) for _ in range(rng.integers(1, 5))
        ]
        used = sorted(set("".join(words)))
        text = ",".join(words) + "->" + "".join(rng.permutation(used)[: rng.integers(5)])
        arrays = []
        for word in words:
            own = extents | ({word[0]: 1} if word and rng.random() < 0.2 else {})
            array = whole_numbers([own[letter] for letter in word], "i2", rng.integers(99))
            arrays.append(array.copy(rng.choice(["C", "F"])))
        check(lambda text, *xs: np.einsum(text, *xs), "reference", text, *arrays)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.einsum("ij,jk", x, x),
        lambda x: np.einsum("ii", x),
        lambda x: np.einsum("ii", x[:1]),
        lambda x: np.einsum("i", x),
        lambda x: np.einsum("ij,jk", x),
        lambda x: np.einsum("ij->k", x),
        lambda x: np.einsum("ij->ii", x),
        lambda x: np.einsum("i$", x),
        lambda x: np.einsum("..i", x),
        lambda x: np.einsum("...i->i", x),
        lambda x: np.einsum(x, [0, 52]),
        lambda x: np.einsum(x, [0, 1.5]),
        lambda x: np.einsum(x),
        lambda x: np.einsum("ij->i", x, dtype="i4"),
        lambda x: np.einsum("ij->i", x, out=x[0]),
        lambda x: np.einsum("ij->i", x, out=x[0, :1]),
        lambda x: np.einsum("ij->i", x, out=x),
        lambda x: np.einsum("ij->j", x, out=np.zeros(4, "i4")),
        lambda x: np.einsum("ij->i", x, order="Z"),
        lambda x: np.vecdot(x, x.T),
        lambda x: np.vecdot(x, x[:, :1]),
        lambda x: np.vecdot(x, 1),
        lambda x: np.vecdot(x, x, axis=2),
        lambda x: np.linalg.outer(x, x),
        lambda x: np.linalg.multi_dot([x]),
        lambda x: np.linalg.multi_dot([x, x, x]),
        lambda x: np.linalg.multi_dot([x, x[0], x]),
    ],
)
def test_errors(function):
    check_error(function, whole_numbers((3, 4)))


def test_steps_that_would_wrap_by_their_order_are_refused():
    x = whole_numbers((3, 3), "i1")
    with pytest.raises(tf.UnsupportedError, match="Cast the operands"):
        tf.jit(lambda x: np.einsum("ij,jk,kl", x, x, x * 0.5, optimize=True), strict=True)(x)


def schedules(function, *arguments):
    plan = tf.jit(function).lower(*arguments, target="sm_90a")
    return [kernel.placed.schedule.split()[0] for kernel in plan.kernels]


@pytest.mark.parametrize(
    "text",
    [
        "mk,kn->mn",
        "km,nk->nm",
        "bmk,bnk->bmn",
        "bmk,kn->bmn",
        "kn,bmk->bmn",
        "mbk,nbk->bmn",
        "bmk,khd->bmhd",
        "bmk,hkd->bhmd",
        "bmhd,hdn->bmn",
    ],
)
def test_a_pair_is_one_tiled_kernel(text):
    def function(x, y):
        return np.einsum(text, x, y)

    def made(dtype, **extents):
        words = text.split("->")[0].split(",")
        return [whole_numbers([extents[x] for x in word], dtype, len(word)) for word in words]

    check(function, "simulator", *made("f2", b=2, m=40, n=48, k=32, h=2, d=32))
    assert schedules(function, *made(BF16, b=4, m=2048, n=2048, k=256, h=8, d=64)) == ["product"]


def test_a_chain_is_contracted_in_a_good_order():
    a, v = np.zeros((2048, 2048), "f4"), np.zeros(2048, "f4")
    plan = tf.jit(lambda a, v: np.einsum("ij,jk,k", a, a, v)).lower(a, v)
    assert plan.scratch_bytes < a.nbytes // 8


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("bhqd,bhkd->bhqk", "bhqk,bhkd->bhqd"),
        ("bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd"),
        ("bqhd,bkhd->bqhk", "bkhd,bqhk->bqhd"),
        ("bqhd,bkhd->bhkq", "bhkq,bkhd->bqhd"),
        ("bqhgd,bkhd->bhgqk", "bhgqk,bkhd->bqhgd"),
        ("bqhgd,bkhd->bqhgk", "bqhgk,bkhd->bqhgd"),
        ("bhgqd,bhkd->bhgqk", "bhgqk,bhkd->bhgqd"),
        ("bqhd,bkd->bhqk", "bhqk,bkd->bqhd"),
    ],
)
def test_attention_is_one_kernel(first, second, is_causal):
    (*words, scores), extents = first.replace("->", ",").split(","), {"q": 80, "k": 136, "d": 64}

    def positions(letter):
        return np.arange(extents[letter]).reshape([-1 if x == letter else 1 for x in scores])

    def attention(q, k, v):
        s = np.einsum(first, q, k).astype(np.result_type(q, np.float32)) / 8
        s = np.where(positions("q") >= positions("k"), s, -np.inf) if is_causal else s
        e = np.exp(s - s.max(scores.index("k"), keepdims=True))
        weights = (e / e.sum(scores.index("k"), keepdims=True)).astype(v.dtype)
        return np.einsum(second, *((weights, v) if second.startswith(scores) else (v, weights)))

    rng = np.random.default_rng(0)
    shapes = ([extents.get(letter, 2) for letter in word] for word in (*words, words[1]))
    arrays = [rng.standard_normal(shape).astype("f2") for shape in shapes]
    assert schedules(attention, *arrays) == ["attention"]
    actual = tf.jit(attention, backend="simulator")(*arrays)
    expected = attention(*(x.astype("f8") for x in arrays))
    np.testing.assert_allclose(actual.astype("f8"), expected, rtol=2e-3, atol=2e-3)
