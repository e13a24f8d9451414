"""What is not compiled runs in NumPy, and a function that tracing would slow runs undecorated."""

import sys
import weakref

import numpy as np
import pytest
from support import assert_same, check_call, whole_numbers

import tilefoundry as tf
from tilefoundry.tracing import pace, trace


def function_of(text, **names):
    names["np"], names["tf"] = np, tf
    body = text.replace("; ", "\n ")
    exec(compile(f"def f(x, y):\n {body}", "user.py", "exec"), names)
    return names["f"]


def arguments(seed=0):
    return whole_numbers((4, 4), "f8", seed) + 9 * np.eye(4), whole_numbers(4, "i8", seed + 1)


def check_twice(function, backend="reference", make=arguments):
    jitted = tf.jit(function, backend=backend)
    for seed in (0, 2):
        check_call(jitted, function, *make(seed))


CASES = """
    return np.linalg.solve(x + 1, y * 2.0) * 2
    w, v = np.linalg.eigh(x + x.T); return w + 1, v * 2
    return np.linalg.slogdet(x * 2), np.linalg.det(x) * x
    u, i, _ = np.intersect1d(x * 2, y, return_indices=True); return u * i, len(u)
    return x[y > -9, [0, 1, 2, 3]] * 2, x[[]] + 1
    x[y > -9, y % 4] = x[0] * 2; return x + 1
    t = x * 2; np.place(t[0], y > 0, [7, 8]); np.putmask(t, x > 1, x); return t + x
    before = x + 1; np.place(x, x > 0, [7, 8]); return before, x + 1
    x += 1; np.put(x, [0, 55], [7, 8], "wrap"); x *= 2; np.fill_diagonal(x[::-1], 0)
    np.divide.at(x, y % 4, 2); np.subtract.accumulate(x, 0, out=x); return x - 1
    return np.ldexp(x[::-1], 1, out=x) is x
    v = np.diag(x); x += 1; return v * 2
    v = np.trim_zeros(x[0]); v += 1; return x + 0
    v = x[y.argmax()]; np.place(v, v > 0, 7); return np.frexp(v), x + 0
    v = x.view(np.int64); x += 1; w = v + 0; v[0] = 0; return w, x * 2
    v = np.ones(4); w = v.view(np.int64); v += y; return w + 0
    i = x.flat; t = x + 1; i[3] = 100; x += 1; return t, i[3], x * 2
    m = np.ma.asarray(x); x += 1; return float(m.sum())
    return x.strides, x.tobytes(), x.take([1, 22], mode="clip"), x.compress([True], 0)
    return np.add(x, 1, order="F"), np.nan_to_num(x, copy=False) is x, np.linalg.norm(x, "nuc")
    return np.fft.irfft(np.fft.rfft(x * 2) * x[:, :3]).real + x
    z = x + np.clongdouble(1j) * y; z *= x; z.real += 1; return (abs(z) * z).astype(complex) + x
    z = np.zeros(4, complex); z[:2] = x[0, :2]; z += y; return z, x.astype(complex)
    x[0] = (y * 1j).imag; return x.sum(dtype=complex), x[0, 0] * 2j, x.astype(str).tolist()
    return np.apply_along_axis(lambda row: np.sum(row * y), 0, x + 1) * 2
    rows = list(x + 1); np.random.default_rng(0).shuffle(rows); return rows
    return np.piecewise(x, [x > 0], [lambda v: v * 2, 1]) + 1
"""


@pytest.mark.parametrize("text", [line.strip() for line in CASES.strip().splitlines()])
@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_results_are_numpys(text, backend):
    check_twice(function_of(text), backend)


def test_kernels_around_a_fallback(backend):
    check_twice(function_of("x += 1; s = np.linalg.solve(x * 2, y); x *= s; return s + 1"), backend)


def test_overlapping_arguments():
    def make(seed):
        x = whole_numbers(9, "f8", seed)
        return x[:6], x[3:]

    text = "t = y + 1; np.place(x, x > 0, [7, 8]); y += 1; return t, np.frexp(x)"
    check_twice(function_of(text), make=make)


def test_scipy():
    scipy = pytest.importorskip("scipy")
    for text in [
        "return scipy.linalg.solve(x + 1, y) * 2, scipy.special.gammaln(x * x + 1) + 1",
        "return scipy.linalg.lu_factor(x.T, 1)[0] * 2",
        "scipy.ndimage.uniform_filter(x + 1, 2, output=x); return x * 2",
        "return scipy.optimize.fsolve(lambda v: x @ v - y, y * 1.0).round(6) + 1",
        "return scipy.stats.linregress(x[0], x[1]).slope * x",
        "return scipy.sparse.csr_array(x) @ (y + 1) + 1",
        "return x * scipy.sparse.csr_matrix(x), (y + 1) @ scipy.sparse.csr_array(x) + 1",
    ]:
        check_twice(function_of(text, scipy=scipy))
    product = function_of("return np.multiply(x, scipy.sparse.csr_matrix(x))", scipy=scipy)
    with pytest.raises(tf.TileFoundryError):  # not the ufunc's array of objects
        tf.jit(product, backend="reference")(*arguments())


@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_uncompiled_dtypes_in_arguments_and_captured_arrays(backend):
    def make(seed):
        x, y = arguments(seed)
        return x.astype("i8").astype("m8[s]"), y

    def views(seed):
        x, _ = make(seed)
        return x, x.view("i8")

    text = "x *= y + 1; return x.astype(float) * y, x // k, abs(x)"
    check_twice(function_of(text, k=np.arange(1, 5).astype("m8[s]")), backend, make)
    function = function_of("y += 1; t = y * 2; x *= 2; return t, y + 0, x + 0")
    assert_same(tf.jit(function, backend=backend)(*views(0)), function(*views(0)))


def test_the_bytes_of_a_byte_swapped_argument_are_refused():
    with pytest.raises(tf.UnsupportedError, match="tobytes"):
        tf.jit(lambda x: x.tobytes(), backend="reference")(np.ones(2, ">f8"))


def test_errors_keep_their_type():
    jitted = tf.jit(function_of("return np.linalg.inv(x * 0)"), backend="reference")
    with pytest.raises(np.linalg.LinAlgError):
        jitted(*arguments())
    x, y = arguments()
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        tf.jit(function_of("np.place(x, x > 0, 7)"), backend="reference")(x, y)


def test_results_have_the_arguments_library():
    torch = pytest.importorskip("torch")
    function, (x, y) = (
        function_of("np.place(x, x > 0, 7); return np.linalg.inv(x + 20 * np.eye(4))"),
        arguments(),
    )
    tensor = torch.tensor(x)
    result = tf.jit(function)(tensor, y)
    assert type(result) is torch.Tensor and tensor._version
    assert_same((result.numpy(), tensor.numpy()), (function(x, y), x))


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "tilefoundry"])
def test_device_arrays(library):
    module, (x, y) = pytest.importorskip(library), arguments()
    options = {"device": "cuda"} if module is tf else {}
    ours = [module.asarray(a, **options) for a in (x, y)]
    function = function_of(
        "x += 9 * np.eye(4); np.place(x, x < 0, 2); return np.linalg.solve(x, y) + 1"
    )
    result = tf.jit(function)(*ours)
    assert type(result) is type(ours[0])
    np.testing.assert_allclose(result.tolist(), function(x, y))
    assert ours[0].tolist() == x.tolist()


PIECES = "x += 1; s = np.linalg.solve(x, y); x *= 2; u = np.linalg.eigvalsh(x); return s + u"


def test_the_plan_lists_fallbacks_and_harms_nothing():
    x, y = arguments()
    plan = tf.jit(function_of(PIECES), backend="cpu").lower(x, y, target="cpu")
    assert 'np.linalg.solve:\n  File "user.py", line 3' in str(plan)
    assert 'np.linalg.eigvalsh:\n  File "user.py", line 5' in str(plan)
    assert len(plan.kernels) == 3
    z = x + 1j
    tf.jit(function_of("x *= 2; np.place(y, y > 0, 7)")).lower(z, y)
    assert_same((x, y, z), (*arguments(), x + 1j))


def test_check_covers_the_pieces_and_harms_nothing():
    x, y = arguments()
    tf.check(function_of("np.place(y, y > 0, 7); " + PIECES), x, y)
    assert_same((x, y), arguments())


@pytest.mark.parametrize("text", ["np.linalg.inv(x)", "x.astype(str)", "x.tobytes()"])
def test_where_a_fallback_is_refused(text):
    with pytest.raises(tf.TileFoundryError, match="not supported") as error:
        tf.jit(function_of(text), strict=True)(*arguments())
    assert error.value.location == ("user.py", 2)
    for block in ("with tf.when(x[0, 0] > 0)", "for _ in tf.range(3)"):
        with pytest.raises(tf.TileFoundryError, match="not supported"):
            tf.jit(function_of(f"{block}: {text}"), backend="reference")(*arguments())


def test_a_loop_in_pieces_lets_go_of_its_arrays():
    seen = []

    def noted(values):
        seen.append(weakref.ref(result := values + 1))
        return result

    def loop(x):
        for _ in range(20):
            x = np.apply_over_axes(lambda a, _: noted(a), x * 1, 0)
        return sum(result() is not None for result in seen)

    assert tf.jit(loop, backend="reference")(np.ones(3)) < 4


class TestUndecorated:
    @staticmethod
    def traced(function, *args):
        begin, count = trace.Trace.__init__, []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(trace.Trace, "__init__", lambda *a: count.append(1) or begin(*a))
            function(*args)
        return bool(count)

    def test_effects_happen_once(self, capsys):
        calls, rng = [], np.random.default_rng(0)

        @tf.jit
        def step(rng, x, dt):
            calls.append(dt)
            x += dt
            print("step")
            return np.linalg.inv(x) + rng.random()

        x = np.eye(2)
        for dt in range(6):
            step(rng, x, float(dt))
        assert calls == list(range(6)) and x[0, 1] == 15
        assert capsys.readouterr().out == "step\n" * 6
        assert "undecorated" in str(step.lower(rng, x, 1.0))

    def test_small_arrays_are_traced_once(self):
        f, rng = tf.jit(lambda rng, x, dt: x * dt + rng.random()), np.random.default_rng(0)
        assert [self.traced(f, rng, np.eye(2), dt) for dt in (1.0, 2.0)] == [True, False]

    def test_another_path_is_still_compiled(self):
        f = tf.jit(lambda x, inverse: np.linalg.inv(x) if inverse else x + 1)
        f(np.eye(2), True)
        assert self.traced(f, np.eye(2), False)

    def test_a_function_that_names_tilefoundry_is_traced(self):
        jitted = tf.jit(function_of("print(end=''); return tf.zeros(4, 'f32') + y"))
        assert type(jitted(*arguments())) is np.ndarray
        assert self.traced(jitted, *arguments())

    def test_large_arrays_stay_fused(self, monkeypatch):
        monkeypatch.setattr(pace, "OPERATION", 1)
        monkeypatch.setattr(pace, "_PIECE", 1)
        monkeypatch.setattr(pace, "LEAST_IN_PIECES", 1)
        jitted = tf.jit(function_of(PIECES))
        assert [self.traced(jitted, *arguments()) for _ in range(3)] == [True, False, False]
        assert "undecorated" not in str(jitted.lower(*arguments()))

    def test_a_long_loop_leaves_the_trace_midway(self):
        def count(x):
            y, n = x * 2, 0
            print(end="")  # from here on, the call cannot start again
            for i in range(300):
                if y[i] > 0:
                    y[i + 1] -= 1
                    x[:2] += y[i : i + 2]
                    n += 1
            return n, y

        jitted, x = tf.jit(count), whole_numbers(4 * pace.OPERATION)
        for _ in range(2):
            check_call(jitted, count, x)
        assert "NumPy runs the later ones" in str(jitted.lower(x))

    def test_earlier_calls_change_no_bits(self):
        jitted = tf.jit(lambda x: np.tanh(np.trim_zeros(x)))
        x = np.random.default_rng(0).random(4 * pace.OPERATION, "f4")
        first = jitted(x)
        for n in range(1, 6):
            jitted(x * (np.arange(x.size) > n))
        assert jitted(x).tobytes() == first.tobytes()

    def test_past_the_operation_limit(self, monkeypatch):
        monkeypatch.setattr(trace, "MOST_OPERATIONS", 50)
        function = function_of("for _ in [0] * 99: x += y")
        check_twice(function, "auto")
        assert "limit of 50" in str(tf.jit(function).lower(*arguments()))

    def test_an_argument_is_not_kept_alive(self):
        jitted, x = tf.jit(lambda x: np.linalg.inv(x)), np.eye(2)
        before = sys.getrefcount(x)
        jitted(x)
        assert sys.getrefcount(x) == before
