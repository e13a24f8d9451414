"""Each schedule is chosen by structure, and gives NumPy's answer at even and odd sizes."""

import numpy as np
import pytest
from support import check_call, nvrtc_or_skip, whole_numbers

import tilefoundry as tf
from tilefoundry._jit.graph.node import Kind, ordered


def schedules(function, *arguments, target="sm_90a"):
    return [k.placed.schedule for k in tf.jit(function).lower(*arguments, target=target).kernels]


def check(function, backend, *arguments):
    check_call(tf.jit(function, backend=backend, strict=True), function, *arguments)


def jacobi(u):
    u = u + 0
    for _ in range(5):
        u[1:-1, 1:-1] = u[1:-1, 1:-1] + u[:-2, 1:-1] - u[2:, 1:-1] + u[1:-1, :-2] - u[1:-1, 2:]
    return u


def corners(u):
    for _ in range(4):
        u[1:-1, 2:-1] += u[:-2, :-3] - u[2:, 3:]


def two_grids(a, b):
    for _ in range(21):
        b[1:-1] = np.maximum(a[:-2], a[2:]) - 1
        a[1:-1] = np.minimum(b[:-2], b[2:]) + b[1:-1] // 2


def walls(u):
    for step in range(19):
        u[1:-1, 1:-1] = np.maximum(u[:-2, 1:-1], u[1:-1, 2:]) - step % 2
        u[0], u[:, -1] = 3, u[:, 1]
    return u.sum()


def fields(e, h):
    for _ in range(3):
        h[:-1, :-1] += e[1:, :-1] - e[:-1, 1:]
        e[1:, 1:] -= h[:-1, 1:] - h[1:, :-1]
    return e * h


def shrinking(u):
    for _ in range(4):
        u = u[:-2, 1:-1] - u[2:, 1:-1] + u[1:-1, :-2] * 2 - u[1:-1, 2:] + u[1:-1, 1:-1]
    return u


def volume(u):
    mid = slice(1, -1)
    for _ in range(3):
        u[mid, mid, mid] += u[2:, mid, mid] - u[mid, :-2, mid] + u[mid, mid, 2:] - u[:-2, :-2, :-2]


def periodic(u):
    for _ in range(3):
        u = np.roll(u, 1, 0) - np.roll(u, -2, 1) + np.roll(u, (3, 1), (0, 1))
    return u


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize(
    "function, shape",
    [(f, (203, 171)) for f in (jacobi, corners, walls, fields, shrinking, periodic)]
    + [(two_grids, (9001,)), (volume, (21, 30, 70))],
)
def test_time_steps(backend, function, shape, dtype):
    shape = (
        shape
        if backend == "simulator"
        else (shape[0] * (16 if len(shape) == 1 else 3), *(3 * n for n in shape[1:]))
    )
    count = function.__code__.co_argcount
    check(function, backend, *(whole_numbers(shape, dtype, seed) for seed in range(count)))


def test_steps_leave_the_gaps_of_a_strided_argument_alone(backend):
    check(corners, backend, whole_numbers((150, 160))[:, 3:-2])


@pytest.mark.parametrize("target", ["sm_90a", "cpu"])
def test_several_steps_share_a_pass(target):
    assert schedules(jacobi, np.empty((2048, 2048), "f4"), target=target) == ["stencil"]


def test_steps_store_only_what_the_function_stores():
    def steps(u):
        u[1:-100] = u[:-101] + u[2:-99]
        u[2:-100] = u[1:-101] - u[3:-99]

    u = whole_numbers(5000)
    check(steps, "cpu", u)
    (write,) = tf.jit(steps).lower(u).graph.writes
    stores = [node for node in ordered([write]) if node.kind is Kind.UPDATE]
    assert max(store.detail.address.hi for store in stores) == len(u) - 101


def nearest(x, c):
    return ((x[:, None] - c) ** 2).sum(-1).argmin(1)


def forces(x, c):
    apart = c - x[:, None]
    return (apart * np.maximum(9 - (apart * apart).sum(-1), 0)[..., None]).sum(1)


def extremes(x, c):
    apart = abs(x[:, :1] - c[:, 0])
    return apart.max(1), apart.argmax(1), apart.sum(1)


@pytest.mark.parametrize("function", [nearest, forces, extremes])
@pytest.mark.parametrize("rows, columns", [(2048, 64), (2051, 77)])
def test_pairs(backend, function, rows, columns):
    x, c = whole_numbers((rows, 3)), whole_numbers((columns, 3), seed=1)
    x[5, 0], c[9:, 1] = np.nan, np.where(function is nearest, np.inf, 1)
    assert schedules(function, x, c)[0] == "pairs"
    check(function, backend, x, c)


def layers(x, w):
    for _ in range(3):
        h = np.clip(x @ w, -2, 2)
        x = x + h - h.max(-1, keepdims=True)
    return x


def scattered_steps(x, w):
    x[1:] += x[:-1].sum(0)
    w[:, 0] = x.T[: len(w)].max(1)
    return (w - w.mean()).min(0), x[::-1] * w[0, 0]


@pytest.mark.parametrize(
    "function, rows, width", [(layers, 32, 128), (layers, 19, 45), (scattered_steps, 9, 32)]
)
def test_small_kernels_become_one(backend, function, rows, width):
    x, w = whole_numbers((rows, width)), whole_numbers((width, width), seed=1)
    assert schedules(function, x, w) == ["bands"]
    check(function, backend, x, w)


@pytest.mark.parametrize("shape", [(192, 192), (2, 250, 250), (301, 301)])
def test_mirrored_tiles(backend, shape):
    check(lambda a: a - 2 * a.mT, backend, whole_numbers(shape))


def rotated(x):
    a, b = x[:, :40], x[:, 40:]
    return np.concatenate([a * 2 - b, b * 3 + a], 1).astype("f2")


def interleaved(x):
    return np.stack([x[:, 0] + x[:, 1], x[:, 0] * 2, -x[:, 2]], 1)


def bordered(x):
    y = x * 2
    y[1:-1, 1:-1] = x[2:, 1:-1] - x[1:-1, :-2]
    return y + 1


@pytest.mark.parametrize("function", [rotated, interleaved, bordered])
def test_an_array_of_pieces_is_made_in_one_pass(backend, function):
    assert schedules(function, np.empty((99_999, 80), "f4")) == ["elementwise"]
    check(function, backend, whole_numbers((301, 80)))


def test_a_few_elements_of_a_computed_array_need_no_temporary(backend):
    def picked(x, labels):
        shifted = x * 2 - x.max(1, keepdims=True)
        return shifted.sum(1) - shifted[np.arange(len(x)), labels % 70]

    x, labels = whole_numbers((300, 70)), np.arange(300) * 7
    assert tf.jit(picked).lower(x, labels).scratch_bytes < x.nbytes // 4
    check(picked, backend, x, labels)


def long_rows(x):
    shifted = x - x.max(1, keepdims=True)
    return shifted - shifted.sum(1, keepdims=True), x.argmin(1)


@pytest.mark.parametrize("length", [16384, 20001])
def test_long_rows_are_held_across_a_cluster(backend, length):
    x = whole_numbers((3, length))
    (kernel,) = tf.jit(long_rows).lower(x).kernels
    assert kernel.kernel.cluster > 1
    check(long_rows, backend, x)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_variance_in_the_pass_of_its_mean(backend):
    x = np.random.default_rng(0).standard_normal((70_001, 64), np.float32)
    x[:, 1] += 1e5
    x[0, 2], x[:, 3], x[7, 4], x[0, 5] = 1e6, 0.1, np.inf, np.nan
    ours = tf.jit(lambda x: x.var(0), backend=backend)(x)
    with np.errstate(invalid="ignore"):
        # A float32 mean near 1e5 may be off by one ULP, whose square is 6e-5.
        np.testing.assert_allclose(ours, x.var(0, np.float64), 7e-5, 1e-15)


def test_they_compile():
    nvrtc_or_skip()
    x = np.empty((2051, 3), "f4")
    for function, *arguments in [
        (jacobi, np.empty((999, 999))),
        (forces, x, x),
        (long_rows, np.empty((600, 30001), "f4")),
    ]:
        for target in ("sm_80", "sm_90a"):
            assert all(k.cubin for k in tf.jit(function).lower(*arguments, target=target).kernels)


def centred(x):
    return x - x.max(axis=1, keepdims=True)


def test_warps_past_the_last_row_leave_at_once(backend):
    x = whole_numbers((101, 203), "f4")
    check(centred, backend, x)
    large = np.empty((30001, 1001), "f2")
    assert ")) return;" in tf.jit(centred).lower(large, target="sm_90a").kernels[0].source
