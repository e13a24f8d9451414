"""What a call promises its caller: lifetimes, threads, processes, refusals and messages."""

import copy
import gc
import inspect
import multiprocessing
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilefoundry as tf
from tilefoundry.tracing import trace

X = np.arange(6.0)


@pytest.mark.parametrize("size", [6, 70_000])
def test_a_later_call_never_changes_an_earlier_result(backend, size):
    def f(x):
        return (x + 1)[1:], np.zeros(3), np.array([1.0, 2.0])

    ours = tf.jit(f, backend=backend)
    results = [ours(np.full(size, float(i))) for i in range(3)]
    for scribbled in ours(np.zeros(size)):
        scribbled[...] = -1
    results.append(ours(np.full(size, 3.0)))
    for i, result in enumerate(results):
        for got, expected in zip(result, f(np.full(size, float(i))), strict=True):
            assert_array_equal(got, expected, strict=True)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    ("wrap", "function"),
    [
        (lambda x: x, lambda x: x + 1),
        (lambda x: x, lambda x: x + 1 if x.sum() > 0 else x - 1),
        (lambda x: {"a": [x]}, lambda d: d["a"][0] + 1),
        (lambda x: SimpleNamespace(a=x), lambda s: s.a + 1),
        (lambda x: lambda: x, lambda get: get() + 1),
    ],
)
@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
def test_arguments_and_results_are_not_kept_alive(no_collector, wrap, function, dtype):
    f = tf.jit(function, backend="reference")
    for _ in range(2):
        x = X.astype(dtype)
        references = weakref.ref(x), weakref.ref(f(wrap(x)))
        del x
        assert [reference() for reference in references] == [None, None]


def test_a_plan_does_not_keep_its_arguments(no_collector):
    x = X.copy()
    reference, plan = weakref.ref(x), tf.jit(lambda x: x + 1).lower(x)
    del x
    assert plan.kernels and reference() is None


def centred(x, k):
    return (x - x.sum(0)) * k + x.max()


def integers(seed, shape=(300, 200)):
    return np.random.default_rng(seed).integers(-99, 99, shape)


def test_concurrent_calls(backend):
    f, shape = tf.jit(centred, backend=backend), (20, 30) if backend == "simulator" else (2000, 300)

    def work(seed):
        x = integers(seed, shape)
        expected = centred(x, seed)
        for _ in range(5):
            assert_array_equal(f(x, seed), expected, strict=True)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


@tf.jit(backend="cpu")
def doubled(x):
    return x * 2


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_the_cpu_works_in_a_forked_child():
    large, new = np.arange(3e6), np.arange(7, dtype=np.int16)
    doubled(large)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results = pool.map_async(doubled, [large, new]).get(60)
    assert_array_equal(results[0], large * 2, strict=True)
    assert_array_equal(results[1], new * 2, strict=True)


class Model:
    def __init__(self):
        self.k, self.fast = 2, tf.jit(self.scale, backend="reference")

    def scale(self, x):
        return x * self.k


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_follow_their_own_object(clone):
    model = Model()
    model.fast(X)
    other = clone(model)
    other.k = 3
    assert_array_equal([model.fast(X), other.fast(X)], [X * 2, X * 3])
    assert clone(doubled) is doubled


def test_a_decorated_function_looks_like_the_original():
    assert (doubled.__name__, str(inspect.signature(doubled))) == ("doubled", "(x)")


ODD = ['a"b', "x\n#error injected", "*/ }", "\\", "é∑", "'); 1/0 #", "{0}%s", "??/", ""]


@pytest.mark.parametrize("text", ODD)
def test_names_stay_text(backend, text):
    scope = {"__name__": text}
    source = "def f(o, d, name, **k): setattr(o, name, getattr(o, name) + d[name]); return k"
    exec(compile(source, text, "exec"), scope)
    scope["f"].__name__ = text
    f = tf.jit(scope["f"], backend=backend)
    state = type(text, (), {})()
    setattr(state, text, X)
    for _ in range(2):
        assert f(state, {text: X}, text, **{text: text}) == {text: text}
    assert_array_equal(getattr(state, text), 3 * X)


@pytest.mark.parametrize("text", ODD[:5])
def test_names_stay_text_in_cuda(text):
    function = eval(compile("lambda x: x + 1", text, "eval"))
    function.__name__ = text
    (kernel,) = tf.jit(function).lower(X).kernels
    assert kernel.cubin.startswith(b"\x7fELF")
    assert "#error" not in kernel.source


def test_a_long_trace_is_refused_with_the_figure_and_the_limit(monkeypatch):
    monkeypatch.setattr(trace, "MOST_OPERATIONS", 50)

    @tf.jit(strict=True)
    def f(x):
        while True:
            x = x + 1

    with pytest.raises(tf.LimitError, match=r"(?s)51 operations; the limit is 50.*x = x \+ 1"):
        f(X)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("special", [lambda: np.ma.masked_less(X, 2), lambda: np.matrix(X)])
def test_subclasses_with_their_own_meaning_are_refused(special):
    state = SimpleNamespace(a=X)
    f = tf.jit(lambda x: x * state.a, backend="reference")
    f(X)
    with pytest.raises(TypeError, match="own meaning"):
        f(special())
    state.a = special()
    with pytest.raises(TypeError, match="own meaning"):
        f(X)


def mismatch(x):
    return x + x[1:]


def out_of_range(x):
    return x[6]


def unsupported(x):
    return np.linalg.eigvals(x * x[:, None])


def bad_axis(x):
    return x.sum(axis=3)


@pytest.mark.parametrize(
    ("helper", "kind"),
    [
        (mismatch, ValueError),
        (out_of_range, IndexError),
        (unsupported, NotImplementedError),
        (bad_axis, np.exceptions.AxisError),
    ],
)
def test_errors_show_the_users_line_and_harm_nothing(helper, kind):
    @tf.jit(strict=True)
    def f(x):
        x += 1
        return helper(x)

    x = X.copy()
    with pytest.raises(kind) as caught:
        f(x)
    lines, first = inspect.getsourcelines(helper)
    assert isinstance(caught.value, tf.TileFoundryError)
    assert f'"{__file__}", line {first + 1}\n    {lines[1].strip()}' in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert_array_equal(x, X)
