"""A long `for` is rolled into a loop, or else unrolled and cut into alike pieces."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, check_call, whole_numbers

import tilefoundry as tf
from tests.tracing.programs import (
    check_on_device,
    check_outcome,
    device_library,
    function_of,
    lines_of,
)

HANDFUL = 12


def arguments(seed, size=24):
    return whole_numbers(size, "f8", seed), whole_numbers(size, "i8", seed + 50)


def kernels(function, *arguments):
    plan = tf.jit(function, backend="cpu").lower(*arguments)
    return len({kernel.source for kernel in plan.kernels})


ROLLED = """
    for i in range(1, 24):; > x[i] += x[i - 1] * y[i]; return i
    for i in reversed(range(23)):; > y[i] ^= y[i + 1] + i; return y * i
    for _ in range(40):; > x, y = y - x, x + 0.0; return x, y
    t = 0.0; for _ in range(30):; > x += math.sqrt(t); > t += 0.1; return t
    n = 3; for _ in range(30):; > y += n; > n += 2; return n
    s = x * 0; for row in np.outer(x, y):; > s = s - row; return s
    for i in range(24):; > y[i] = y[:i].sum() % 7; > x[i:] += 1
    v = x.reshape(6, 4)[y.argmax() % 6]; y[:] = float(x[0]); for i in range(20):; > v += i
    for i in range(20):; > x[x > i % 3] -= 1; > y[0] += y[y > 0].sum() % 3
"""
BODIES = """
    x += i / 7 + i // -4 + -i % 5 + (i > 3) + (i > 3) * True + ~(i & 3)
    x += 2**-i | x += 2**i | x += 2 ** (4 * i) | x += (1 << 3 * i) % 7 | x += (i - 5) ** -1
    x += (-1) ** i | y += (-1) ** i | y += i >> (i - 3) | x += 1 / (i - 9) | x += 0.0 ** (9 - i)
    x = x + (i - 9.0) ** 0.5 * 0 | x += 1e30**i | x += math.exp(i * 99) * 0 | x += math.log(i) * 0
    x += round(i / 2) + int(-i / 3) + math.floor(-i / 3) + divmod(i, 5)[1] + abs(3 - i)
    x += max(i, 5) + min(i / 2, 4) | x += [1, 2, 3][i % 3] | x += {9: 1}.get(i, 0)
    x += len(str(i)) | x += hasattr(i, "bit_length") + hasattr(i / 2, "hex")
    x += isinstance(i, int) + (type(i) is int) + isinstance(i / 2, float) + (i in (20, 21))
    x += (i > 3) is True | x += False is not (i / 2 < 3) | t = i == 9; x += t is False
    x += i.bit_length() | x += (i / 2).is_integer() | x += i and 2 | x += np.float32(i) / 3
    x += y.astype("i1") + i * 9 | x += y.astype("u1") * (9 - i) | x += y.astype("i1") < i * 50
    x += x.astype("f4") * (i / 7) | x += y.astype("f2") + i / 3 | y[i] = -i / 3 | y[i] = 1e18 * i
    x += np.full(24, i).astype("i1") * np.sqrt(i)
    x += (2**53 + i) / 3 | x += 2**53 + i == 2.0**53 | x += (i * 10**17 + 1) / (i + 3)
    x[i + 3] = 1 | x[-i] += i | x[i - 3 :] += 1 | x[:-i] += 1 | x[i : i + 3] += 1 | x[::i + 1] += 1
    x[:i] = x[:i][::-1].copy() | x[1 : i + 1] += x[:i] | x[i] = x[i:].max() | x[i] = x[:i].min()
    y[i] = x[i:].argmin() | x[i] = len(x[i:]) | x[i:] = np.cumsum(y[i:]) % 5 | x[:i] = y[i:]
    x[i] = (1 / y[:i] > 0).sum() | x[i] = x[: i + 1][-1] | np.negative(x[:i], out=x[:i])
    x[:i][y[:i] > 0] = i | x[i] = np.where(y[i:] > 0, 1, 2).sum() | x[i] = np.all(y[:i] > -4)
    if i % 7 == 6:; > x *= 2 | if i == 20:; > break | if x[i] > 0:; > continue; x -= 1
    try:; > x += 1 / (i - 9); except ZeroDivisionError:; > x += 1
    try:; > x += x[i + 5]; except IndexError:; > x *= 2
    t += 0.25; try:; > x += 1 / (t - 5); except ZeroDivisionError:; > x *= 2
    x += i * 2**30 * 2**30 * 2**30 % 7 | y[i] = x[i] / (x[i] - x[i]) | y.view("i1")[i] = y[i] * 99
    t += 1; x += t | t = 1 - t; x += t | t = t * 3 + 1; x += t % 7 | t += i; x += t
    t += 0.1; x += t > 1 | t += x[i]; x[0] = t | t += float(x[i]) | t = max(t, x[i])
    t += np.float32(0.1); x += t | t += 2**59; x += t % 7 | t = t * 1e30 + 1.0; x[0] = t > 9
    t = [t, i] | t = x[i:] | t = x[i] | x = np.roll(x, i) | x = np.append(x, i) | t += 1j
"""
AFTERWARDS = """
    return json.dumps([i, t]) | print(end=""); return i, t | raise KeyError(i)
    return f"{i} {t:.2f} {t!r}" | return x[:i], [0] * i | return isinstance(t, float), type(i)
    return i**30, t // 0.5 | return np.fft.fftshift(x * t) | return {i: t} | return x.tobytes()
    return i << 70, i * 2**62, 10**30 // i
"""


def parts_of(text):
    return [part for line in lines_of(text) for part in line.split(" | ")]


@pytest.mark.parametrize("text", lines_of(ROLLED))
def test_rolled_loops(text, backend, traces):
    function = function_of(text)
    jitted = tf.jit(function, backend=backend)
    for seed in range(2):
        traces.clear()
        check_call(jitted, function, *arguments(seed))
    assert not traces
    assert "unrolled" not in str(jitted.lower(*arguments(0)))


@pytest.mark.parametrize("body", parts_of(BODIES))
def test_the_counter_and_numbers_mean_what_they_do_in_python(body):
    body = "; >".join(body.split("; "))
    function = function_of(f"t = 0; for i in range(24):; >{body}; return x, t, i")
    jitted = tf.jit(function, backend="reference")
    for seed in range(2):
        check_outcome(jitted, function, *arguments(seed))


@pytest.mark.parametrize("text", parts_of(AFTERWARDS))
def test_what_follows_a_rolled_loop(text):
    function = function_of(f"t = 0.0; for i in range(24):; > x += t; > t += 0.1; {text}")
    jitted = tf.jit(function, backend="reference")
    for seed in range(2):
        check_outcome(jitted, function, *arguments(seed))


@pytest.mark.parametrize("body", ["x[i + 5] += 1", "x += 1 / (i - 9)", "x += i.no_such_name"])
def test_an_exception_that_is_caught_outside_the_loop(body):
    function = function_of(f"try:; > for i in range(24):; >> {body}; except Exception:; > return i")
    check_call(tf.jit(function, backend="reference"), function, *arguments(0))


def is_set(flag):
    match flag:
        case True:
            return 1
    return 0


def test_a_helper_tests_the_identity_of_a_comparison_after_the_loop():
    def function(x):
        for i in range(24):
            x += 1
            is_late = i > 3
        return x * is_set(is_late)

    check_call(tf.jit(function, backend="reference"), function, np.zeros(3))


def test_python_state(play, backend):
    def story(jit):
        model = SimpleNamespace(t=0.0, steps=0, u=np.arange(4.0), log=[])

        @jit
        def advance(model, dt):
            for _ in range(25):
                model.u = model.u * 0.5 + model.t
                model.t += dt
                model.steps += 1
            model.log[:] = [model.t]

        for dt in (0.1, 0.25, 0.1):
            yield advance(model, dt), model

    play(story, backend=backend)


def test_an_error_in_a_late_trip_harms_nothing(backend):
    jitted = tf.jit(function_of("for i in range(24):; > x[y[i]] += 1"), backend=backend)
    x, y = arguments(0)
    y[20] = 99
    with pytest.raises(IndexError):
        jitted(x, y)
    assert_same(x, arguments(0)[0])


def test_overlapping_arguments(backend):
    function = function_of("for i in range(1, 20):; > x[i] += y[i - 1]; > y[i:] -= 1")
    jitted = tf.jit(function, backend=backend)
    for start in (20, 0, 3, 20):
        memory = whole_numbers(40, "f8", start)
        check_call(jitted, function, memory[:20], memory[start : start + 20])


def driven(u):
    t = 0.0
    for _ in range(10_000):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[0] = math.sin(t)
        t += 0.01
    return u + t


def test_ten_thousand_steps():
    assert kernels(driven, np.zeros(50)) <= HANDFUL
    actual = tf.jit(driven, backend="cpu")(np.zeros(50))
    np.testing.assert_allclose(actual, driven(np.zeros(50)), 1e-12)


def test_a_loop_that_cannot_be_rolled_is_cut_into_alike_pieces():
    def function(x):
        for scale in [0.5, 2] * 300:
            x = np.roll(x, 1) * scale + 1
        return x

    assert kernels(function, np.zeros(50)) <= HANDFUL
    check_call(tf.jit(function, backend="cpu"), function, whole_numbers(50, "f8"))


def triangular_solve(a):
    x = np.ones(len(a))
    for i in range(len(a)):
        x[i] = (x[i] - a[i, :i] @ x[:i]) / a[i, i]
    return x


def cholesky(a):
    for j in range(len(a)):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        a[j + 1 :, j] = (a[j + 1 :, j] - a[j + 1 :, :j] @ a[j, :j]) / a[j, j]
    return np.tril(a)


def lu(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a + 0


def durbin(a):
    r = a[0, 1:] / a[0, 0]
    y, alpha, beta = np.zeros_like(r), -r[0], 1.0
    y[0] = alpha
    for k in range(1, len(r)):
        beta *= 1 - alpha * alpha
        alpha = -(r[k] + np.flip(r[:k]) @ y[:k]) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


FACTORISATIONS = [triangular_solve, cholesky, lu, durbin]


def definite(size, seed=0):
    a = np.random.default_rng(seed).random((size, size))
    return a + a.T + 2 * size * np.eye(size)


@pytest.mark.parametrize("function", FACTORISATIONS)
def test_slices_of_changing_length(function, backend):
    jitted = tf.jit(function, backend=backend)
    for seed in range(2):
        ours, theirs = definite(20, seed), definite(20, seed)
        np.testing.assert_allclose(jitted(ours), function(theirs), 1e-12, 1e-14)
        np.testing.assert_allclose(ours, theirs, 1e-12, 1e-14)


@pytest.mark.parametrize("function", FACTORISATIONS)
def test_slices_of_changing_length_take_a_handful_of_kernels(function):
    assert kernels(function, definite(200)) <= 20


def test_earlier_calls_change_no_bits():
    function = function_of("for i in range(y):; > x = np.tanh(x) + x.sum() / 99; return x")
    x, jitted = np.random.default_rng(0).random(50, "f4"), tf.jit(function)
    for trips in (3, 40, 17):
        jitted(x, trips)
    assert_same(jitted(x, 20), tf.jit(function)(x, 20))


def insertion_sort(a):
    x = a[0]
    for i in range(1, len(x)):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1
    return x * 2


def test_tensors_of_a_function_that_runs_in_numpy():
    torch = pytest.importorskip("torch")
    library = SimpleNamespace(put=torch.tensor, get=np.asarray, type=torch.Tensor)
    jitted = tf.jit(insertion_sort)
    for seed in range(2):
        check_on_device(jitted, insertion_sort, library, definite(60, seed))
    assert "undecorated" in str(jitted.lower(torch.tensor(definite(60))))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["torch", "cupy"])
class TestDeviceArrays:
    @pytest.mark.parametrize("function", FACTORISATIONS)
    def test_slices_of_changing_length(self, name, function):
        jitted, library = tf.jit(function), device_library(name)
        for seed in range(2):
            check_on_device(jitted, function, library, definite(40, seed), rtol=1e-12)

    def test_ten_thousand_steps(self, name):
        check_on_device(tf.jit(driven), driven, device_library(name), np.zeros(50), rtol=1e-11)

    def test_a_function_that_runs_on_host_copies(self, name):
        jitted, library = tf.jit(insertion_sort), device_library(name)
        for seed in range(2):
            check_on_device(jitted, insertion_sort, library, definite(60, seed))
        assert "undecorated" in str(jitted.lower(library.put(definite(60))))
