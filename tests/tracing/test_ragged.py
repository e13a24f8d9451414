"""Elements that a mask leaves out never show, and views of what it chooses stay views."""

import numpy as np
import pytest
from support import whole_numbers

import tilefoundry as tf
from tests.tracing.programs import check_outcome, function_of, lines_of

CASES = """
    v = x[y > 0]; w = v[::-1]; w += 1; return v, w
    v = x[y > 0]; w = v.T; w[0] = 5; return v
    v = x[y > 0]; w = v[:, 1]; v *= 2; return w
    v = x[y > 0]; w = v[:, 1]; n = v.reshape(-1); n += 1; w *= 2; return v, w, n
    v = x[y > 0]; w = v[None][0]; u = w[:, ::2]; del w; v.ravel()[::2] = 9; u += 1; return u, v
    v = x[y > 0]; return v, v, [v is v.astype(v.dtype, copy=False), v is np.asarray(v)]
    v = x[y > 0]; w = v.real; w += 1; u = np.asarray(v); u += 1; z = +v; z += 1; return v
    v = x[y > 0]; w = v[...]; w[...] = 3; c = v.copy(); c += 1; return v, c
    m = y > 0; v = x[m]; m[0] = ~m[0]; x[m] = 0; return v, x[m]
    m = y > 0; v = x[m]; m[:] = m[::-1].copy(); x[m] = v; return v + x[m]
    v = x[y > 0]; y[:] = y[::-1].copy(); return v - x[y > 0]
    v = x[y > 0]; y[:] = y[::-1].copy(); s = float(x[0, 0]); return v - x[y > 0] * s
    v = x[y > 0]; x += 1; x[y > 0] += v; return v
    v = x[y > 0]; v += x[0]; v[:, 0] = v[:, 1]; return v.sum(0), v.max(1), v.argmin(1)
    v = x[y > 3]; return v.max(0)
    v = x[y > 3]; return v.max(1), v.prod(), v.any(), v.all(), np.cumsum(v), v.sum(initial=2)
    v = x[y > 3]; return v + x[:, :1]
    v = x[y > 3]; return v[0], v[-1]
    v = (1 / x)[x != 0]; return np.isfinite(v).all(), v.max(), np.isfinite(v @ v), (v * 0).sum()
    v = np.sqrt(x)[x >= 0]; return np.isnan([v.var(), v.mean(), np.linalg.norm(v), v.min()])
    v = y[y >= 0]; return 2**v, v**v, np.bincount(v), x[v], np.repeat(v, v)
    v = y[y < 0]; return v ** -1
    v = (y * 9)[y == 0]; x[v] += 1; np.add.at(x, (v, v), 1); return x[v, v], x.take(v)
    i, j = np.nonzero(x > 2); x[j, i] = x[i, j]; return i * j, x[i], len(i), i.shape
    i = np.flatnonzero(y > 0); i += 1; i[i > 4] = 0; return y[i], i[::-1]
    v = y[y > 9]; return np.zeros(0)[v], x[v, 0], v.sum(), np.where(v > 0, v, 1)
    v = x[x > 0]; v.sort(); v[1:] += v[:-1]; return v
    v = x[x > 0]; np.clip(v, 2, 3, out=v); np.add(v, 1, out=v, where=v > 2); return v
    v = x[x > 0]; v[v > 2] = 0; w = v[v > 0]; w += 1; v.fill(len(w)); return v, w
    v = x[x > 0]; s = 0; for e in v:; > s = s + e; return s, list(v[:2]), bool(v.size)
    v = x[:, y > 0]; return v @ v.T, v.T @ x[0], v[2], np.outer(v[0], v[1]), v.argmax()
    v = x[y > 0]; w = v[:, 0]; for i in range(20):; > w += i; > v *= -1; return v, w
    v = x[y > 0]; for i in range(20):; > v = v[v[:, 0] > i - 18] + 1; return v
    v = x[y > 0]; if x[0, 0] > 0:; > v += 1; x[y > 0] = v; return len(v) * 2, v.size / 2
    x[y > 0] = x[y < 0]
    x[x > 0] = y
    v = x[x > 0]; return np.full_like(v, 2), np.ones_like(v).sum(), np.zeros(v.shape) + v
    v = (x + 1j)[x > 0]; r = v.imag; r *= 2; v.real = 0; return v, r
"""


@pytest.mark.parametrize("text", lines_of(CASES))
def test_results_are_numpys(text):
    function = function_of(text)
    jitted = tf.jit(function, backend="reference")
    for seed in range(8):
        x, y = whole_numbers((5, 5), "f8", seed), whole_numbers(5, "i8", seed + 9)
        check_outcome(jitted, function, x, y)


def test_a_small_selection_does_not_keep_the_whole_block():
    torch = pytest.importorskip("torch")
    few, x = tf.jit(lambda x: x[x < 3] * 2), np.arange(100_000.0)
    for _ in range(2):
        assert np.asarray(few(tf.asarray(x))).tolist() == [0, 2, 4]
        result = few(torch.tensor(x))
        assert result.tolist() == [0, 2, 4]
        assert result.untyped_storage().nbytes() == 24
