"""The CPU's native driver and its team."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilefoundry as tf
from tilefoundry._jit.backends.cpu import blas

PROGRAM = """
import hashlib, os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import tilefoundry as tf

def relax(x, trips):
    for i in tf.range(trips):
        x = (np.roll(x, 1, 0) + x) * np.float32(0.5) - x.mean(0) + np.float32(i % 3)
    return x

f, x = tf.jit(relax, backend="cpu"), np.random.default_rng(0).random((301, 257), np.float32)
first = f(x, 50)
"""


def output(text, threads):
    paths = [str(Path(tf.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = {"TILEFOUNDRY_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(paths)}
    return subprocess.check_output(
        [sys.executable, "-c", PROGRAM + text], env=os.environ | environment, timeout=120, text=True
    )


def nested(x, k):
    for i in tf.range(2, 6):
        for j in tf.range(3):
            x = np.roll(x, 1) * k + i * j
        x = x[::-1] - i
    return x


def around_a_product(x, k):
    for i in tf.range(4):
        for j in tf.range(3):
            x = np.roll(x, 1) * k + (i - j)
        x = x @ np.eye(x.shape[1])[::-1]
    return x


@pytest.mark.parametrize("f", [nested, around_a_product])
@pytest.mark.parametrize("shape", [(3, 5), (400, 300)])
def test_loops_and_scalars(f, shape):
    x, jitted = np.random.default_rng(0).integers(0, 9, shape) * 1.0, tf.jit(f, backend="cpu")
    for k in (2.0, -0.5):
        assert_array_equal(jitted(x, k), f(x, k), strict=True)


def test_bits_do_not_depend_on_the_thread_count():
    text = """
np.testing.assert_allclose(first, relax(x, 50), atol=1e-4)
assert threading.active_count() == int(os.environ["TILEFOUNDRY_NUM_THREADS"])
print(hashlib.sha256(first).hexdigest())
"""
    assert len({output(text, threads) for threads in (1, 2, 7)}) == 1


def test_concurrent_callers_and_forked_children():
    text = """
def same(_):
    return np.array_equal(f(x, 50), first)

with ThreadPoolExecutor(4) as pool:
    outcomes = pool.map(same, range(200))
    for _ in range(3):
        if not (child := os.fork()):
            os._exit(not (same(0) and threading.active_count() == 5))
        assert os.waitpid(child, 0)[1] == 0
    assert all(outcomes)
"""
    output(text, 5)


def test_an_interrupt_ends_a_long_loop():
    text = """
from tilefoundry._jit.backends.cpu import backend

def interrupting(table, driven=backend._driven):
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    return driven(table)

signal.signal(signal.SIGINT, signal.default_int_handler)
backend._driven = interrupting
try:
    f(x, 10**9)
except KeyboardInterrupt:
    print(np.array_equal(f(x, 50), first))
"""
    assert output(text, 3) == "True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_helpers_sleep_after_a_call():
    text = """
for helper in set(threading.enumerate()) - {threading.main_thread()}:
    while open(f"/proc/self/task/{helper.native_id}/stat").read().rpartition(")")[2][1] != "S":
        time.sleep(0.01)
"""
    output(text, 4)


@pytest.mark.skipif(
    not blas.threads() or blas.threads().available() < 2, reason="needs a threaded OpenBLAS"
)
def test_kernels_beside_products_borrow_their_threads():
    text = """
from tilefoundry._jit.backends.cpu import team

def layers(a, w):
    for _ in range(3):
        a = np.sqrt(np.abs(a @ w) + 1).round()
    return a

visits, note = [], team.BorrowedTeam.note_visit
team.BorrowedTeam.note_visit = lambda self: visits.append(note(self))
g, w = tf.jit(layers, backend="cpu"), np.eye(257, dtype=np.float32)[::-1].copy()
a = (x * 1000).round()
expected = layers(a, w)
with ThreadPoolExecutor(3) as pool:
    runs = pool.map(lambda run: run(a, w), [g, layers, g] * 20)
    assert all(np.array_equal(result, expected) for result in runs)
if not (child := os.fork()):
    os._exit(not np.array_equal(g(a, w), expected))
assert os.waitpid(child, 0)[1] == 0 and visits
"""
    output(text, 2)
