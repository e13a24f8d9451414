"""Runs a function both ways, and compares all that can be seen."""

import itertools
import linecache
import math

import numpy as np
import pytest
from support import assert_same, quietly, twins

from tilefoundry import elements

_numbers = itertools.count()


def _outcome(function, arguments):
    try:
        with quietly():
            return None, function(*arguments)
    except Exception as error:
        return error, None


def _plain(value):
    """With Python's floats as NumPy's, whose NaNs and signed zeros can be compared."""
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    return {"python": np.array(value)} if type(value) in (float, complex) else value


@pytest.fixture
def compare():
    def compare(function, *arguments, ulps=0, native=True):
        """Gives whether every loop that was reached ran natively."""
        copies, ours, theirs = twins(arguments)
        compiled = elements.compiled(function, arguments, {})
        their_error, expected = _outcome(function, copies)
        our_error, actual = _outcome(compiled, arguments)
        if not isinstance(our_error, type(their_error)):
            raise AssertionError(f"{our_error!r} is not {their_error!r}") from our_error
        assert_same(_plain(actual), _plain(expected), ulps)
        if not isinstance(their_error, IndexError | ValueError):
            assert_same(ours, theirs, ulps, "memory")
        plan = compiled.describe()
        is_native = not any("Python" in line or "NumPy" in line for line in plan)
        assert native is None or is_native == native, plan
        return is_native

    return compare


@pytest.fixture
def define():
    def define(text, **names):
        """The function `f` in `text`, with source as a notebook's cell has."""
        file = f"<cell {next(_numbers)}>"
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        names |= {"np": np, "math": math, "__name__": "cell"}
        exec(compile(text, file, "exec"), names)
        return names["f"]

    return define
