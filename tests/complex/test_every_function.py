"""Each registered function gives NumPy's answer for complex input, compiled or not."""

import operator

import numpy as np
import pytest
from support import quietly

import tilefoundry as tf
from tilefoundry._jit.ops.table import OPS
from tilefoundry.array import DISPATCH
from tilefoundry.namespace.derived import name_of

# m and n are complex matrices, and v, w and `gap` complex vectors; `gap` holds a NaN. r is real.
CALLS = """
    f(m) | f(v) | f(gap) | f(v[0]) | f(m, n) | f(v, w) | f(m, v) | f(v, m) | f(r, n) | f(m, r)
    f(m, 1) | f(m, 2j) | f(r, 2j) | f(m, axis=0) | f(m, 0, 1) | f([m, n]) | f([r, n]) | f(m, n, +n)
    f(m, dtype=float) | f(r, dtype=complex) | f(m, n, out=+n) | f(m, out=r) | f(v, w, 5)
    f(r > 0, m, n) | f([r > 0], [m], 1j) | f(m, (3, 3)) | f(m, complex) | f(m, float) | f((2, 3), v)
    f(m, index, 1) | f("ij,kj", m, n) | f(3, dtype=complex) | f((2, 3), complex) | f(m[None], 3)
    f(v[:2], w, "full") | f(m, weights=n) | f(m, 1, 0) | f(v, index[0], w) | f(m, index, n, 1)
"""
CALLS = [call.strip() for line in CALLS.strip().splitlines() for call in line.split("|")]
UNDEFINED = (np.empty, np.empty_like)
OF_SIZES = (np.tri,)  # NumPy lets complex ones pass by accident


def registered():
    found = {op.numpy for op in OPS.values() if isinstance(op.numpy, np.ufunc)}
    found |= {
        getattr(ufunc, name) for ufunc in (np.add, np.maximum) for name in ("reduce", "outer")
    }
    for key in DISPATCH:
        is_ours = "." not in key if isinstance(key, str) else key in vars(operator).values()
        if not is_ours and key not in OF_SIZES:
            found.add(key)
    return sorted(found, key=name_of)


def arguments():
    rng = np.random.default_rng(0)
    m, n, (v, w, gap) = rng.normal(size=(3, 3, 3)) + 1j * rng.normal(size=(3, 3, 3))
    gap[1] = complex(1, np.nan)
    return m, n, v, w, gap, rng.normal(size=(3, 3)), rng.integers(0, 3, (3, 3))


def function_of(call, function):
    return eval(f"lambda m, n, v, w, gap, r, index: {call}", {"f": function})


def outcome(function, convert=np.copy):
    *numbers, index = arguments()
    given = [*map(convert, numbers), index]
    try:
        with quietly():
            return [function(*given), given]
    except Exception as error:
        return error


def assert_close(ours, theirs, call):
    if isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs), call
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair, call)
    elif isinstance(theirs, np.ndarray | np.generic):
        assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape), (
            call
        )
        if theirs.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, 1e-12, 1e-13, err_msg=call)
        else:
            np.testing.assert_array_equal(ours, theirs, call)
    else:
        assert ours == theirs, call


@pytest.mark.parametrize("function", registered(), ids=name_of)
def test_complex_input(function):
    if isinstance(function, str):
        module, _, name = function.rpartition(".")
        function = getattr(pytest.importorskip(module), name)
    is_called = False
    for call in CALLS:
        plain = function_of(call, function)
        theirs = outcome(plain)
        refuses = isinstance(theirs, Exception)
        if refuses and isinstance(outcome(plain, lambda x: x.real.astype(int)), Exception):
            continue  # whatever is wrong with the call, it is not the dtype
        ours, is_called = outcome(tf.jit(plain, backend="reference")), True
        assert isinstance(ours, Exception) == refuses, f"{call}: {ours!r}, not {theirs!r}"
        if not refuses and function not in UNDEFINED:
            assert_close(ours, theirs, call)
    assert is_called, "add a call that it accepts to CALLS"
