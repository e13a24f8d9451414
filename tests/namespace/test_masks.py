"""Arrays whose size depends on the data give NumPy's results, mostly without being compacted."""

import numpy as np
import pytest
from support import check_call, check_error, whole_numbers

import tilefoundry as tf

# `x` has the shape (6, 7, 3), `m` is a mask of its first axis, and `k` of its first two.
FUSED = """
    return x[x > 0], x[m], x[k], x[:, k[0]], x[..., m[:3]], x[1, k[1]], x[x > 99]
    return x[k].sum(), x[k].sum(0), x[k].sum(1), x[m].max((0, 2)), x[x > 0].mean(), x[k].min(0)
    return x[m] * 2 + x[m], np.where(x[k] > 1, x[k], -1), x[k][:, 0, None] * x[k], -x[k].T[1:]
    return x[k] @ x[0, 0], x[k][:, 0] @ x[k], np.count_nonzero(x[k]), x[x > 0].cumsum(), x[k].any(1)
    return np.nonzero(k), np.flatnonzero(x), np.argwhere(k), np.compress(m, x, 0), np.extract(x, x)
    s = x[x != 0]; t = s[s > 1]; s[s < 0] = 9; s += 1; return s, t, s.astype('i2').clip(0, 3)
    i, j = np.where(k); return x[i, j], x[i - 1, 0, 1:], np.take(x[0, :, 0], j), x[:2, j]
    x[x < 0] *= -1; x[k] += x[k] * 2; x[~m] = x[~m] - 1; x[:, k[0]] = x[0, 0]; x[k] = 5
    i, j = np.nonzero(k); x[i, j] = x[i, j] + 1; np.add.at(x[0], j, x[i, j]); x[j // 2, 0, 0] = i
    i, j = np.nonzero(k); return np.bincount(j, x[i, j, 0], 7), np.bincount(i, minlength=6)
    x[m] = x[: 3] + 1; x[k & ~k] = x[k & ~k]
"""
SETTLED = """
    s = x[k]; return len(s), s.shape, s.size, s[0], s[-2:], s.ravel(), s.argmax(), s.sum() / len(s)
    s = x[m]; v = s[:, 1]; v += 1; s[0] = 7; v *= 2; return s, v
    s = x[k]; return s[:, None] - s, s.T @ s, np.concatenate([s, s]), x[x > 99].ravel()
    x[k[:, 0]] = x[m][: k[:, 0].sum()].sum(0); return x[m, 0], x[0, :, m[:3]], x[m, [0]]
    return x[np.arange(6) % 2 == 0].reshape(3, 21), x[x > 0] + x[x > 0][::-1]
"""


def arguments(seed):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(np.arange(6) < 3)
    return whole_numbers((6, 7, 3), "f8", seed), rows, rng.random((6, 7)) < 0.5


def function_of(line):
    names = {"np": np}
    exec(f"def case(x, m, k): {line}", names)
    return names["case"]


@pytest.mark.parametrize("line", FUSED.strip().splitlines(), ids=range(11))
def test_new_sizes_need_no_new_kernels(backend, line):
    function = function_of(line)
    jitted = tf.jit(function, backend=backend, strict=True)
    check_call(jitted, function, *arguments(0))
    before = tf.cache.stats()
    for seed in (1, 2):
        check_call(jitted, function, *arguments(seed))
    assert tf.cache.stats() == before


@pytest.mark.parametrize(
    "backend", ["auto", "reference", pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize("line", SETTLED.strip().splitlines(), ids=range(5))
def test_other_operations_settle_the_size(backend, line):
    function = function_of(line)
    jitted = tf.jit(function, backend=backend)
    for seed in (0, 1, 0):
        check_call(jitted, function, *arguments(seed))


def test_on_the_host_numpy_takes_what_has_a_new_size_on_each_call():
    def steps(x):
        chosen = np.sqrt(x[x > 0])
        return np.diff(chosen)[::2] * 2

    jitted = tf.jit(steps)
    check_call(jitted, steps, whole_numbers(300_000))
    before = tf.cache.stats()
    check_call(jitted, steps, whole_numbers(300_000, seed=1))
    assert tf.cache.stats() == before


def test_errors_are_numpys():
    x = whole_numbers(9)
    check_error(lambda x: x[x > 99].max(), x)
    check_error(lambda x: x[x[1:] > 0], x)
    check_error(lambda x: x[x > 0] + x[x > -9], x)
    check_error(lambda x: x.__setitem__(x > 0, x[1:]), x)
