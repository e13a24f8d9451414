"""Errors, state that changes between calls, source that lies, and the cache."""

import gc
import linecache
import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import assert_same

import tilefoundry as tf
from tilefoundry import elements


def compiled(function, *arguments):
    return elements.compiled(function, arguments, {})


def scatter(counts, where):
    for i in range(len(where)):
        counts[where[i]] += 1


@pytest.mark.parametrize(("size", "stores"), [(8, 50), (1 << 20, 50), (1 << 12, 5000)])
def test_a_bad_index_shows_its_line_and_harms_nothing(size, stores):
    memory, where = np.arange(2 * size), np.arange(stores) % size
    where[-1] = size
    with pytest.raises(IndexError, match=r"(?s)out of bounds.*counts\[where\[i\]\] \+= 1") as error:
        compiled(scatter)(memory[::-2], where)
    assert isinstance(error.value, tf.TileFoundryError)
    assert_same(memory, np.arange(2 * size))


def test_mismatched_and_read_only_arrays_harm_nothing():
    def rows(a, b):
        for i in range(len(a)):
            a[i, :] = 7
            b[: i + 2] += a[i, :2]

    for b in (np.zeros(4), np.broadcast_to(0.0, 4)):
        a = np.zeros((3, 3))
        with pytest.raises(ValueError, match=r"broadcast|read-only"):
            compiled(rows)(a, b)
        assert not a.any() and not b.any()


@pytest.mark.parametrize(
    "line",
    [
        "n = n * 2**40",
        "n = 1 // (i - 2)",
        "n = math.log(2 - i)",
        "n = (-2.0) ** (i / 4)",
        "x[i] = 100 * i",
        "if i > 9: late = 1\n  if i == 2: n = late",
        "if i == 2: raise KeyError(f'at {i}')",
        "assert i < 2, 'late'",
    ],
)
def test_python_decides_what_native_code_cannot(line, define, compare):
    f = define(f"def f(x, n):\n for i in range(4):\n  x[i] += 1\n  {line}\n return n")
    compare(f, np.zeros(4, "i1"), 3, native=False)


def test_an_error_that_the_function_catches_keeps_the_earlier_writes(compare):
    def until_the_end(x):
        try:
            for i in range(99):
                x[i] += i
        except IndexError:
            return i

    compare(until_the_end, np.ones(5), native=False)


def test_only_the_inner_loop_is_native_if_the_outer_one_cannot_be(compare):
    def sweeps(x):
        log = {}
        for sweep in range(3):
            for i in range(1, len(x)):
                x[i] += x[i - 1]
            log[sweep] = i, str(x[-1])
        return log

    compare(sweeps, np.ones(5))


def test_globals_closures_defaults_and_helpers_are_never_frozen(define, compare):
    f = define(
        "def helper(x, by=2, *, plus=0):\n return x * by * SCALE + TABLE['k'] + plus\n"
        "def outer(shift):\n"
        " def f(x):\n  for i in range(len(x)):\n   x[i] = helper(abs(x[i])) + shift\n"
        " return f\n"
        "f = outer(1)",
        SCALE=2,
        TABLE={"k": 1},
    )
    names, helper = f.__globals__, f.__globals__["helper"]
    for change in (
        lambda: None,
        lambda: names.update(SCALE=3),
        lambda: names["TABLE"].update(k=0.5),
        lambda: setattr(f.__closure__[0], "cell_contents", 9),
        lambda: setattr(helper, "__defaults__", (5,)),
        lambda: helper.__kwdefaults__.update(plus=4),
        lambda: names.update(abs=lambda x: -x),
        lambda: setattr(helper, "__code__", (lambda x, by, *, plus: x - by).__code__),
    ):
        change()
        compare(f, np.arange(-2.0, 2))


def test_a_helper_sees_what_the_loop_assigns(compare):
    def f(x):
        total = 0.0

        def so_far():
            return total

        for i in range(len(x)):
            total += x[i]
            x[i] = so_far()

    compare(f, np.ones(4), native=False)


class Smoother:
    def __init__(self):
        self.level, self.rate, self.seen = 0.0, 0.25, np.zeros(1, int)

    def step(self, x):
        self.level += self.rate * (x - self.level)
        self.seen += 1

    def run(self, signal, other):
        for i, x in enumerate(signal):
            self.step(x)
            signal[i] = other.level


def test_methods_read_and_assign_attributes():
    ours, theirs = [Smoother(), Smoother()], [Smoother(), Smoother()]
    run, seen = compiled(ours[0].run), ours[0].seen
    for other in (1, 0, 1):
        x, y = (np.arange(4, dtype="f4") for _ in range(2))
        run(x, ours[other])
        theirs[0].run(y, theirs[other])
        assert_same((x, vars(ours[0])), (y, vars(theirs[0])))
        assert run.describe()[0].endswith("runs natively.") and ours[0].seen is seen
    gone = weakref.ref(ours[0])
    del ours, run
    gc.collect()
    assert gone() is None


def test_other_arguments_run_in_python(compare):
    for counts in (np.zeros(3, "f2"), np.zeros(3, ">i4"), np.ma.zeros(3), [0, 0, 0]):
        compiled(scatter)(counts, np.array([1, 1, 2]))
        assert list(counts) == [0, 2, 1]


def test_source_that_does_not_match_the_code_is_not_used(define):
    f = define("def f(x):\n for i in range(3):\n  x[i] += 1")
    linecache.getlines(f.__code__.co_filename)[2] = "  x[i] += 1.0\n"
    assert compiled(f) is None
    names = {"__name__": "nowhere"}
    exec("def f(x):\n for i in range(3):\n  x[i] += 1", names)
    assert compiled(names["f"]) is None


def test_a_signal_interrupts_an_endless_loop():
    def spin(x):
        while x[0] >= 0:
            x[1] += 1

    def interrupt(*_):
        raise TimeoutError

    run = compiled(spin)
    run(-np.ones(2))
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(TimeoutError):
            run(np.ones(2))
    finally:
        signal.signal(signal.SIGVTALRM, previous)


SCRIPT = """
import sys, numpy as np, tilefoundry as tf
from tilefoundry import elements

def total(x):
    s = 0.0
    for i in range(len(x)):
        s += np.exp(x[i])
    return s

assert elements.compiled(total, (), {})(np.zeros(3)) == 3
print(tf.cache.stats().compiles, tf.cache.stats().disk_hits, "numba" in sys.modules)
"""


def test_a_second_process_needs_no_numba(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    settings = {
        "TILEFOUNDRY_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(Path(tf.__path__[0]).parent),
    }
    replies = [
        subprocess.check_output([sys.executable, script], env=os.environ | settings, timeout=120)
        for _ in range(2)
    ]
    assert [reply.split() for reply in replies] == [[b"1", b"0", b"True"], [b"0", b"1", b"False"]]
