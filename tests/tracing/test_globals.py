"""Globals, closures and helpers are guarded when read, and written on every call."""

import functools
import math

import numpy as np

import tilefoundry as tf
from tests.tracing.stories import X, cached


@cached
def test_globals(jit, module):
    m = module("m", "def f(x): return abs(x) * K + W", K=2.0, W=np.ones(4))
    f = jit(m.f)
    for m.K in (2.0, 3.0, 3, -0.0, True, np.float32(2), np.full(4, 7.0)):
        yield f(X)
    m.W[1] = 9
    yield f(X)
    m.W, m.abs = np.ones((2, 1), np.int8), np.negative
    yield f(X)


@cached
def test_globals_by_computed_name(jit, module):
    text = """
    def f(x): return x * globals().get("K", 1) + sum(v for k, v in globals().items() if k[0] == "Q")
    """
    m = module("m", text)
    f = jit(m.f)
    yield f(X)
    m.K = 4
    yield f(X)
    m.Q1 = 5
    yield f(X)


@cached
def test_helpers_in_other_modules(jit, module):
    lib = module("lib", "def g(x): return x * K + np.zeros(4)", K=2)
    m = module("m", "import lib\nfrom lib import g\ndef f(x): return g(x) + lib.g(x) * lib.K")
    f = jit(m.f)
    yield f(X)
    lib.K = 5
    yield f(X)
    lib.g = lambda x: -x
    yield f(X)
    m.g.__code__ = (lambda x: x * x).__code__
    yield f(X)


@cached
def test_imports_inside(jit, module):
    @jit
    def f(x):
        import numpy as xp
        import settings
        from settings import K

        return xp.ones(4) * x * K + getattr(settings, "B", 0) + vars(settings)["K"]

    settings = module("settings", K=2)
    yield f(X)
    settings.K = 3
    yield f(X)
    settings.B = 1
    yield f(X)
    module("settings", K=8)
    yield f(X)


@cached
def test_module_named_like_a_private_library(jit, module):
    m = module("_math", K=2)
    f = jit(lambda x: x * m.K)
    for m.K in (2, 3):
        yield f(X)


@cached
def test_closures_and_defaults(jit):
    k = 1.0

    def g(x, a=2.0, *, b=X):
        return x * k * a + b + getattr(g, "extra", 0)

    f = jit(g)
    yield f(X)
    k = 5.0
    yield f(X), f(X, 3), f(X, b=1), f(b=X, x=X), f(x=X, b=2 * X)
    g.__defaults__ = (7.0,)
    yield f(X)
    g.__kwdefaults__["b"] = -X
    yield f(X)
    g.extra = 3
    yield f(X)


@cached
def test_writes_to_globals_and_nonlocals(jit, module):
    text = """
    def f(x):
        global N, LAST
        N += 1
        LAST = x * N
        return x + N
    """
    m, total = module("m", text, N=0), 0.0

    @jit
    def f(x):
        nonlocal total
        total = total + m.f(x).sum()
        m.SEEN = True

    for _ in range(4):
        m.SEEN = False
        yield f(X), m.N, m.LAST, total, m.SEEN


@cached
def test_deleted_global_stays_deleted(jit, module):
    text = """
    def f(x):
        global K
        y = x * K
        del K
        return y, "K" in globals()
    """
    m = module("m", text)
    f = jit(m.f)
    for m.K in (2, 3):
        yield f(X), hasattr(m, "K")


@cached
def test_closures_that_share_a_variable_only_later(jit):
    def make(n):
        def bump():
            nonlocal n
            n += 1

        return bump, lambda: n

    f = jit(lambda bump, get: (bump(), X * get()))
    yield f(make(1)[0], make(1)[1]), f(*make(1))


@cached
def test_nested_jit_partials_and_lambdas(jit):
    k = 2

    @jit
    def inner(x, a=1, *, b=0):
        inner.calls += 1
        return x * k * a + b

    @jit
    def outer(x, g):
        local = jit(lambda y: y + x * k)
        return g(local(x)) + jit(functools.partial(inner, b=x))(x) + len(inner.__name__)

    inner.calls = 0
    for k in (2, 3):
        for g in (inner, functools.partial(inner, a=k, b=X), lambda x, k=k: x - k, math.prod):
            yield outer(X, g), inner.calls


@cached
def test_decorators_underneath(jit):
    def scaled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * k

        return wrapper

    f = jit(scaled(lambda x, y=0: x + y))
    for k in (2, 3):  # noqa: B007
        yield f(X), f(X, y=X)


def test_captured_contents_are_inputs(backend, traces):
    weights, total = np.ones(4), np.zeros(4)

    @tf.jit(backend=backend)
    def f(x):
        total[...] += x * weights

    for weights[:] in (1, 2, 3):
        f(X)
    np.testing.assert_array_equal(total, 6 * X)
    assert traces == ["f"]
