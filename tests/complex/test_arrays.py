"""Complex arrays as arguments, results and memory, in NumPy's bits."""

import numpy as np
import pytest
from support import assert_same, check, check_call, check_cases, nvrtc_or_skip, whole_numbers

import tilefoundry as tf


def whole(shape, dtype="c8", seed=0):
    """Sums and products of these are exact in any order. No part is zero, so none is -0.0."""
    parts = whole_numbers((*shape, 2), np.dtype(dtype).type(0).real.dtype, seed) + 0.5
    return parts.view(dtype)[..., 0]


def compiled(function, backend, *arguments):
    return check_call(tf.jit(function, backend=backend, strict=True), function, *arguments)


def assert_equal(function, backend, *arguments):
    """Up to the signs of zeros, which the order of a sum decides."""
    ours = tf.jit(function, backend=backend, strict=True)(*arguments)
    for got, expected in zip(ours, function(*arguments), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_moves_and_casts(backend):
    cases = """
        x.T.copy(), x[::-1, 1::2] + 0, x[1, 2], x[:0] * 2, np.concatenate([x, y[None]])
        np.where(x.real > 0, x, 2j), np.pad(x, 1), x[[2, 0]], x[x.real[0].argmax() % 3] + 0
        x.astype(np.complex128), x.astype(bool), x.astype(np.int16), x.astype(np.float16)
        y.astype(np.complex64), x * y, x + 1j, y * 2j, np.full(3, 1 - 2j), np.zeros_like(x)
        x.conj(), x.real + 0, x.imag.T.copy(), x[0, 0].imag, x == x[0], np.round(x / 4, 1)
    """
    check_cases(cases, backend, whole((3, 5)), whole_numbers(5, "f8"))


def in_place(x, y):
    before, mirrored, real = +x, x.conj(), x.real.copy()
    x *= y
    x[1:] += x[:-1]
    x[x.real > 3] = 1j
    y[::2] = x[0, ::2]
    return before, mirrored, real, x


def through_parts(x, y):
    x.real += y.imag
    x.imag[1:, ::2] = x.real[:-1, ::2]
    y.real, y.imag = y.imag.copy(), y.real * 2
    made = np.empty(x.shape, x.dtype)
    made.real, made.imag = x.imag, 3
    flat = x.real.ravel()  # a copy, because parts are not contiguous
    flat[0] = 9
    return made, made.imag, flat, x.imag[1]


def in_a_loop(x, y):
    z = np.zeros_like(x)
    for i in tf.range(5):
        z = z * 1j + x
        y[i] += z[0, i] * (i + 1j)
        x.imag -= 1
    return z


@pytest.mark.parametrize(
    ("function", "dtype"), [(in_place, "c16"), (through_parts, "c8"), (in_a_loop, "c8")]
)
def test_writes(function, dtype, backend):
    compiled(function, backend, whole((4, 74), dtype)[::-1, 1::2], whole((37,), dtype, 1))


def test_scans_and_scatters(backend):
    def function(x, at):
        sums = np.zeros(4, x.dtype)
        np.add.at(sums, at, x[0])
        x[1, at] = x[2]
        x.imag[0, at] = 2
        return sums, x.cumsum(1), np.cumprod(x[:, :3], 0)

    check(function, backend, whole((3, 50)), np.random.default_rng(0).integers(0, 4, 50))


def test_overlapping_arguments(backend):
    def shift(x, y):
        x += y * 1j

    z = whole((40,))
    compiled(shift, backend, z[1:], z[:-1])


def test_an_argument_that_is_a_part_of_a_written_one_is_refused():
    z = whole((4,))
    with pytest.raises(tf.UnsupportedError, match="share memory"):
        tf.jit(lambda z, real: z.fill(1), backend="cpu")(z, z.real)
    assert_same(z, whole((4,)))


def test_returned_parts_alias():
    z = whole((4,))
    real, imag, made, part = tf.jit(lambda z: (z.real, z.imag[::-1], (w := z + 1), w.imag))(z)
    real[0], imag[0], part[1] = 7, 8, 9
    assert (z[0].real, z[3].imag, made[1].imag) == (7, 8, 9)


def test_fallbacks_see_and_write_parts():
    def function(z):
        z.imag.sort()
        z += np.fft.fft(z)[0]
        known = np.arange(4) * 1j
        shared = np.shares_memory(z.real, z.imag), np.shares_memory(z, z.imag)
        return np.median(z.real), z.imag.tolist(), z.real.strides, np.trim_zeros(known.imag), shared

    check(function, "reference", whole((4,), "c16"))


def test_results_of_fallbacks_are_traced():
    plan = tf.jit(lambda x: np.fft.fft(x) * x + 1j, backend="cpu").lower(np.ones(8))
    assert plan.kernels


def test_numbers_are_run_time_values():
    traces = []

    def function(x, c):
        return x * c + c * c, x.real * c, x * np.real(c) + c.imag

    jitted = tf.jit(function, backend="cpu", strict=True)
    for kind in (complex, np.complex64, np.complex128):
        for c in (1.5 + 3j, -2.5 + 0.25j, complex(np.inf, 3)):
            check_call(jitted, function, whole((4,)), kind(c))
            traces.append(tf.cache.stats().compiles)
    assert traces[0::3] == traces[2::3]


def test_a_python_complex_is_no_float():
    def function(x):
        x[0] = 1j

    with pytest.raises(TypeError):
        tf.jit(function, backend="cpu")(np.zeros(2))


def test_reductions(backend):
    def function(x):
        sums = x.sum(), x.sum(0), x[:, :64].mean(1), x[:4, :64].var(0), np.vdot(x, x[::-1])
        return *sums, x[:3, :2].prod(), x[:, :5].prod(1), x[:0].prod(0), x.any()

    assert_equal(function, backend, whole((6, 70), "c16"))


def products(a, b):
    batched = np.einsum("bik,bjk->bij", a.reshape(2, 20, 24), b.T.reshape(2, 9, 24))
    return (
        a @ b,
        b.T @ a.conj().T,
        a @ b[:, 0],
        a[0] @ b,
        a.real @ b,
        a[:2, :3] @ b[:3, :2],
        batched,
    )


def test_products(backend):
    assert_equal(products, backend, whole((40, 24)), whole((24, 18), seed=1))


def test_a_large_product_is_one_call_of_blas():
    plan = tf.jit(lambda a, b: a @ b).lower(whole((64, 64)), whole((64, 64)), target="cpu")
    assert str(plan).count("BLAS product of (64, 128) and (128, 128)") == len(plan.kernels) == 1


def in_a_mesh(x, y):
    with tf.Mesh((tf.Topology("cta", 2), tf.Topology("thread", 32)), (2, 32), ("c", "t")) as m:
        mine = tf.reshard(x[m.c], (64 @ m.t,), tf.rmem)
        staged = tf.zeros(64, x.dtype, storage=tf.smem)
        staged[...] = mine * 1j
        y[m.c] = staged[::-1] * mine.conj() + mine.sum()


def test_meshes(backend):
    x, y = whole((2, 64)), whole((2, 64), seed=1)
    tf.jit(in_a_mesh, backend=backend, strict=True)(x, y)
    np.testing.assert_array_equal(y, x[:, ::-1] * 1j * x.conj() + x.sum(1, keepdims=True))


def test_check():
    def function(x, y):
        x.imag += 1
        return np.exp(x * y) / y, x.real, (x @ y).sum()

    assert tf.check(function, whole((3, 8)), whole((8,), seed=1)).ok


def test_nvrtc_compiles_the_kernels():
    nvrtc_or_skip()
    plan = tf.jit(lambda a, b: np.tanh(a @ b) ** a[0, 0]).lower(
        *[whole((64, 64))] * 2, target="sm_90a"
    )
    assert all(kernel.cubin for kernel in plan.kernels)


def scaled(z):
    z.imag *= 2
    return z * 1j, z.real


def test_tensors():
    torch = pytest.importorskip("torch")
    z, jitted = whole((5,)), tf.jit(scaled)
    tensor = torch.tensor(z)
    assert_same([x.numpy() for x in (*jitted(tensor), tensor)], [*scaled(z), z])
    with pytest.raises(TypeError, match="resolve_conj"):
        jitted(tensor.conj())


def test_our_own_arrays():
    z = whole((5,))
    array = tf.asarray(z.copy())
    array.real[1:] += 1
    z.real[1:] += 1
    ours = (*tf.jit(scaled)(array), array, array.conj(), array.imag)
    assert_same(list(map(np.asarray, ours)), [*scaled(z), z, z.conj(), z.imag])
