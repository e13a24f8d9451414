"""The short way from an operation outside `tf.jit` to its kernels, and the memory of results."""

import copy
import pickle
import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import BF16, whole_numbers

import tilefoundry as tf
from tilefoundry.tracing.trace import Trace


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def put(request):
    return lambda x: tf.asarray(x, device=request.param, copy=True)


def same(ours, theirs, beside):
    assert type(ours) is tf.Array and ours.device == beside.device
    assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


def program(xp, a, b, k):
    a += b
    a[k % 3] = k
    yield from (a + b, a + a, a * float(k), k - a, a.sum(), a.sum(0), a.sum(1), a[1:], a.T)
    yield from (xp.where(a > b, a, b), xp.abs(a), a[k % 3, -1], a[..., None, ::-2], a)


def test_warm_operations_in_any_order_are_not_traced(put, monkeypatch):
    hosts = [[whole_numbers(shape, seed=s) for s in (1, 2)] for shape in ((3, 4), (4, 8))]
    pairs = [(list(map(put, host)), host) for host in hosts]
    for k in range(20, 26):
        if k == 23:
            monkeypatch.setattr(Trace, "recording", lambda _: pytest.fail("traced again"))
        for ours, theirs in pairs:
            for pair in zip(program(tf, *ours, k), program(np, *theirs, k), strict=True):
                same(*pair, ours[0])


def test_overlap_is_found_among_arrays_of_one_form(put):
    host = whole_numbers(16)
    x = put(host)
    for first, second in ((0, 8), (4, 0), (0, 4), (8, 0)):
        for array in (x, host):
            array[first : first + 8] += array[second : second + 8]
        same(x, host, x)


def test_basic_indices(put):
    host = whole_numbers((3, 4))
    x = put(host)
    for array in (x, host):
        array[0, 0], array[2, 3] = array[2, 3], array[0, 0]  # an element is a copy
    for key in ((), ..., None, (1, ...), (1, 2, ...), np.s_[5:], np.s_[::-1, 1], True, (0, (1, 2))):
        same(x[key], host[key], x)
    for key, error in ((3, IndexError), ((0, 0, 0), IndexError), (np.s_[::0], ValueError)):
        with pytest.raises(error) as caught:
            x[key]
        assert caught.value.location.file == __file__
    with pytest.raises(ValueError, match="read-only"):
        tf.broadcast_to(x, (2, 3, 4))[0] = 1


def test_fallbacks_stay_on_the_device_and_can_write(put):
    host = whole_numbers((3, 4))
    x = put(host)
    same(np.median(x), np.median(host), x)
    same(np.median(x, axis=0), np.median(host, axis=0), x)
    same(x.argpartition(1), host.argpartition(1), x)
    for array in (x, host):
        array.partition(2)
        array[array > 0] = array[array > 0] * 2
        np.subtract.at(array, [0, 0], 1)
    same(x, host, x)


def test_a_view_in_another_dtype():
    x = tf.zeros(2, tf.float32)
    bits = x.view(np.int32)
    x += 1
    same(bits, np.ones(2, "f4").view("i4"), x)


@pytest.mark.parametrize("size", [0, 5, 300_000])
def test_memory_is_reused_only_when_nothing_refers_to_it(put, size):
    host = whole_numbers(size)
    x = put(host)

    def work(k):
        return [(x + float(k + i))[::-1] for i in range(40)][::8]

    work(0)
    with ThreadPoolExecutor(3) as pool:
        for k, views in enumerate(list(pool.map(work, range(3)))):
            for i, view in enumerate(views):
                same(view, host[::-1] + (k + 8 * i), x)


def test_arrays_can_be_pickled_and_copied(put):
    host = whole_numbers((3, 4), BF16)
    x = put(host)
    for duplicate in (lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy):
        twin = duplicate(x[::-1])
        same(twin, host[::-1], x)
        twin[...] = 9
        same(x, host, x)


@tf.jit(backend="reference")
def doubled(x):
    return x * 2


class Model:
    def __init__(self, weights):
        self.weights = weights

    @tf.jit(backend="reference")
    def scaled(self, x):
        return x * self.weights

    @classmethod
    @tf.jit(backend="reference")
    def tripled(cls, x):
        return x * 3


def test_functions_and_methods_can_be_pickled():
    x = whole_numbers(4)
    model = Model(tf.asarray(x))
    functions = {doubled: x * 2, model.scaled: x * x, Model.tripled: x * 3, tf.square: x * x}
    functions |= {tf.zeros_like: x * 0, tf.linalg.vector_norm: np.linalg.norm(x)}
    functions |= {tf.sum: x.sum(), tf.sort: np.sort(x), tf.rsqrt: tf.rsqrt(x)}
    for function, expected in functions.items():
        function(x)
        assert_array_equal(np.asarray(pickle.loads(pickle.dumps(function))(x)), expected)
    assert pickle.loads(pickle.dumps(Model.scaled)) is Model.scaled


def test_the_manual(tmp_path):
    for name in ("torch", "jax", "einops"):
        pytest.importorskip(name)
    page = (Path(__file__).parents[2] / "docs" / "arrays.md").read_text()
    (script := tmp_path / "page.py").write_text(
        "".join(re.findall(r"(?ms)^```python\n(.*?)^```", page))
    )
    runpy.run_path(str(script))
