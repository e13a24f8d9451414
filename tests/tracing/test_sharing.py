"""State that both the traced function and code that is not traced use."""

import sys
import threading

import numpy as np
import pytest

import tilefoundry as tf

X = np.arange(1.0, 5.0)

# Ways to run `change` as code that is not traced.
CALLERS = {
    "constructor": "class run:\n def __init__(self): change()",
    "memoised": "run = functools.lru_cache(0)(change)",
    "method": "class Table(dict):\n def go(self): change()\nt = Table()\ndef run(): t.go()",
    "generator": "def steps():\n while True: yield change()\nrun = steps().__next__",
}


def program(caller, state, change, body):
    lines = ["import functools, settings, types", state, f"def change(): {change}", CALLERS[caller]]
    return "\n".join([*lines, f"def f(x): {body}"])


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(
    ("state", "change", "read"),
    [
        ("K = 1", "global K; K += 1", "K"),
        ("K = np.ones(4)", "global K; K = K + 1", "K"),
        ("K = np.ones(4)", "K[:] += 1", "K"),
        ("", "settings.K += 1", "settings.K"),
        ("", "settings.W[:] += 1", "settings.W"),
        ("S = types.SimpleNamespace(k=1)", "S.k += 1", "S.k"),
        ("class A: __slots__ = 'k'\nS = A(); S.k = 1", "S.k += 1", "S.k"),
        ("class A: k = 1\nS = A()", "A.k += 1", "S.k"),
    ],
)
def test_a_later_read_sees_the_change(play, module, caller, state, change, read):
    def story(jit):
        module("settings", K=1, W=np.ones(4))
        body = f"before = x * {read}; run(); return before, x * {read}"
        f = jit(module("m", program(caller, state, change, body)).f)
        yield f(X), f(X), f(X)

    play(story)


def test_a_change_that_is_undone(play, module):
    text = """
    class Deeper:
        def __enter__(self): global K; K += 1
        def __exit__(self, *_): global K; K -= 1
    def f(x):
        before = K
        with Deeper(): return x * K + before
    """

    def story(jit):
        f = jit(module("m", text, K=1).f)
        yield f(X), f(X)

    play(story)


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(
    ("state", "change", "body"),
    [
        ("S = [1]", "S.append(1)", "n = len(S); run(); return x * n * len(S)"),
        ("S = {'k': [1]}", "S['k'][0] *= -1", "S; run(); k = S['k'][0]; run(); return x * k"),
        ("S = [1]", "return S[0]", "k = S[0]; S[0] = 5; run(); S[0] = k"),
        ("K = 1", "return K", "global K; k = K; K = 5; run(); K = k"),
        ("", "return settings.K", "k = settings.K; settings.K = 5; run(); settings.K = k"),
    ],
)
def test_a_change_that_the_other_side_would_miss_is_refused(module, caller, state, change, body):
    module("settings", K=1)
    function = module("m", program(caller, state, change, body)).f
    f, profiler = tf.jit(function, backend="cpu"), sys.getprofile()
    with pytest.raises(tf.UnsupportedError, match="code that is not traced"):
        f(X)
    assert sys.getprofile() is profiler


def test_a_shared_variable_is_refused():
    k = 1

    class Doubler:
        def __init__(self):
            nonlocal k
            k *= 2

    with pytest.raises(tf.UnsupportedError, match="code that is not traced"):
        tf.jit(lambda x: (Doubler(), x * k))(X)


@pytest.mark.parametrize("make", [threading.Lock, threading.RLock, threading.Condition])
def test_a_lock_that_would_cover_nothing_is_refused(make):
    state = {"lock": make(), "total": np.zeros(4)}

    @tf.jit(backend="cpu")
    def f(x):
        with state["lock"]:
            state["total"] += x

    with pytest.raises(tf.UnsupportedError, match="around the call"):
        f(X)
    assert tf.jit(lambda: state["lock"], strict=True)() is state["lock"]


def test_untraced_code_reads_what_was_written(play, module):
    text = """
    class Meter:
        def total(self): return W.sum()
    def f(x):
        W[:] += x
        return Meter().total()
    """

    def story(jit):
        f = jit(module("m", text, W=np.ones(4)).f)
        yield f(X), f(X)

    play(story)


def test_sharing_only_to_read_needs_no_fallback(play, module):
    text = """
    class Layer:
        def __init__(self, w): self.w = w * CONFIG["k"]
    def f(x): return Layer(x).w + CONFIG["k"] + w
    """

    def story(jit):
        m = module("m", text, CONFIG={}, w=np.ones(4))
        f = jit(m.f)
        for m.CONFIG["k"] in (2, 2, 3):
            yield f(X)

    play(story, strict=True)


def test_views_that_untraced_code_made_still_alias(play):
    class Grid:
        def __init__(self):
            self.cells = np.zeros(4)
            self.inner = self.cells[1:-1]

    def story(jit):
        f = jit(lambda: Grid())
        for k in (1, 2):
            grid = f()
            grid.inner += k
            yield grid.cells

    play(story)
