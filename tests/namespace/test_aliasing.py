"""Views and writes that pass through NumPy's own code, or that start from untraced memory."""

import array

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import assert_same, check, check_call, check_cases, whole_numbers

import tilefoundry as tf


class Untraced:
    """Methods that are reached through a class run on real arrays."""

    @staticmethod
    def grid():
        return np.arange(9.0).reshape(3, 3).copy()

    @staticmethod
    def frozen(real):
        view = real.view()
        view.flags.writeable = False
        return view

    @staticmethod
    def exposed(x):
        return np.asarray(x)

    def __init__(self, real):
        self.real = real

    def __array__(self, dtype=None, copy=None):
        return np.array(self.real, dtype, copy=copy)


def function_of(*lines):
    names = {"np": np, "tf": tf, "array": array, "as_strided": as_strided, "Untraced": Untraced}
    exec(compile("\n ".join(["def f(x):", *lines]), "user.py", "exec"), names)
    return names["f"]


def check_twice(function):
    jitted = tf.jit(function, backend="reference")
    for seed in (0, 1):
        check_call(jitted, function, whole_numbers((3, 3), "f8", seed))


LOCAL = "y = np.arange(9.0).reshape(3, 3)"


@pytest.mark.parametrize(
    "view",
    [
        "np.require(y)",
        "np.require(y[:, ::2])",
        "np.require(x.T, 'f4', 'C')",
        "np.require(y, requirements='CW')",
        "np.require(y.T, requirements='F')",
        "np.require(y.T, requirements='C')",
        "np.require(y[:, ::2], requirements='C')",
        "np.einsum('ii->i', y)",
        "np.einsum('ij->ji', y[::-1, 1:])",
        "np.einsum('ij->i', y)",
        "as_strided(y, (2, 2), (32, 8))",
        "as_strided(y[1, :1], (4,), (-8,))",
        "np.real_if_close(y)",
        "np.trim_zeros(y[0])",
        "np.asarray_chkfinite(y[1:])",
        "np.meshgrid(y[0], y[1], copy=False, sparse=True)[1]",
    ],
)
def test_a_view_of_known_values_stays_a_view(view):
    check_twice(function_of(LOCAL, f"v = {view}", "y += x", "v *= 2", "return y, v, v is y"))


def test_a_read_only_view_of_known_values(backend):
    lines = LOCAL, "v = np.diag(y)", "y += x"
    check(function_of(*lines, "return v, v + 1"), backend, np.ones((3, 3)))
    with pytest.raises(ValueError, match="read-only"):
        tf.jit(function_of(*lines, "v[0] = 1"), backend=backend)(np.ones((3, 3)))


@pytest.mark.parametrize(
    "statement",
    [
        "np.add.at(y, [0, 0], 1)",
        "np.negative.at(y[1], [0])",
        "np.put(y, [0], 5)",
        "np.put(y[1], [0, 1], y[1, ::-1])",
        "np.fill_diagonal(y, 5)",
        "np.cumsum(y, 0, out=y)",
        "np.putmask(y, y > 1, 0)",
        "y += np.nan; np.nan_to_num(y, copy=False)",
    ],
)
def test_numpy_may_write_known_values(statement):
    check_twice(function_of(LOCAL, statement, "return y + x"))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("np.divide.at(x, [0], 2)", "np.divide.at is not supported"),
        ("np.ma.asarray(y)", "keeping a view"),
        ("np.nested_iters(y, [[0], [1]])", "keeping a view"),
        ("as_strided(y, (10,), (8,))", "whole elements"),
        ("as_strided(y, (2,), (4,))", "whole elements"),
        ("np.require(y, requirements='O')", "OWNDATA"),
    ],
)
def test_what_the_trace_cannot_follow_is_refused(statement, message):
    with pytest.raises(tf.UnsupportedError, match=message) as error:
        tf.jit(function_of(LOCAL, statement), strict=True)(np.ones((3, 3)))
    assert error.value.location == ("user.py", 3)


@pytest.mark.parametrize(
    "view",
    [
        "np.ravel(y)",
        "np.ravel(a=y)",
        "np.ravel(y.T)",
        "np.reshape(y, -1)",
        "np.transpose(y)",
        "np.flip(y, 0)",
        "np.squeeze(y)",
        "np.atleast_3d(x, y)[1]",
        "np.split(y, 3)[1]",
        "np.unstack(y)[1]",
        "np.broadcast_arrays(x, y)[1]",
        "np.real(y)",
        "np.astype(y, float, copy=False)",
        "np.astype(y, float)",
        "np.einsum('ii->i', y)",
        "np.asarray(Untraced(y))",
        "np.array(Untraced(y))",
        "np.ravel(Untraced(y))",
        "np.asarray(memoryview(y))",
    ],
)
def test_a_view_of_an_untraced_array_stays_a_view(view):
    lines = "y = Untraced.grid()", f"v = {view}", "y += 1", "v *= 2", "v += x[0, 0]"
    check_twice(function_of(*lines, "return y + x, v + 0"))


@pytest.mark.parametrize("view", ["np.diag(y)", "np.ravel(y)", "np.broadcast_to(y, (2, 3, 3))"])
def test_a_view_of_a_read_only_untraced_array_sees_later_writes(view):
    lines = "z = Untraced.grid()", "y = Untraced.frozen(z)", f"v = {view}", "z += 1"
    check_twice(function_of(*lines, "return v + x[0, 0]"))
    check_twice(function_of("y = Untraced.exposed(x)", f"v = {view}", "x += 1", "return v + 0"))


def test_a_view_of_an_untraced_array_of_another_library():
    class Holder:
        values = tf.asarray(np.zeros((2, 3)))

    def bump(x):
        np.transpose(Holder.values)[0] += x

    jitted = tf.jit(bump, backend="reference")
    for _ in range(2):
        jitted(np.ones(2))
    assert Holder.values.tolist() == [[2, 0, 0], [2, 0, 0]]


@pytest.mark.parametrize("buffer", ["array.array('d', [1, 2])", "bytearray([1, 2])"])
@pytest.mark.parametrize("convert", ["asarray", "ascontiguousarray", "ravel", "require", "array"])
def test_a_buffer_is_viewed_where_numpy_views_it(buffer, convert):
    lines = f"b = {buffer}", f"v = np.{convert}(b)", "b[0] = 7", "v[1] = 9"
    check_twice(function_of(*lines, "return list(b), v + x[0, 0]"))


def test_a_list_cannot_be_viewed():
    with pytest.raises(ValueError, match="avoid copy"):
        tf.jit(lambda x: x + np.asarray([1], copy=False), backend="reference")(np.ones(1))


@pytest.mark.parametrize("ask", ["np.shares_memory", "np.may_share_memory"])
def test_which_arrays_share_memory(ask):
    pairs = """
        x, x | x, x[1:] | x[0], x[1] | x[:, 0], x[:, 1] | x, x + 0 | x, x[:0] | x[0, 0], x
        (t := x + 1), t[1:] | t[::2], t[1::2] | t[::-1][0], t[2] | t, t.copy() | t, [1] | t, 1.0
        (u := np.ones(4)), u[1:] | u, np.ones(4) | (s := x.sum()), s | x[0, 0, ...], x
    """
    cases = [f"{ask}({p})" for line in pairs.strip().splitlines() for p in line.split("|")]
    check_cases(cases, "reference", whole_numbers((3, 3)))
    lines = "y = Untraced.grid()", "z = Untraced.exposed(x)"
    check_twice(function_of(*lines, f"return {ask}(y, y[1]), {ask}(x, y), {ask}(x[1], z)"))


def test_sharing_between_arguments_on_later_calls():
    def ask(x, y):
        return np.shares_memory(x, y), np.may_share_memory(x, y)

    jitted, memory = tf.jit(ask, backend="reference", strict=True), np.zeros(30)
    for a, b in [(0, 20), (0, 2), (0, 1), (2, 0), (0, 8), (0, 9), (20, 0), (0, 0)]:
        x, y = memory[a : a + 10 : 2], memory[b : b + 10 : 2]
        assert_same(jitted(x, y), ask(x, y))
        assert_same(ask(tf.asarray(x), tf.asarray(y)), ask(x, y))
