"""The list of programs, their inputs, and how their outcomes are compared."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

PROGRAMS = {}


@dataclass(frozen=True)
class Program:
    function: Callable
    make: Callable
    sizes: dict

    def inputs(self, size, seed=0):
        """Fresh arguments, for the size "small" or "large"."""
        return self.make(np.random.default_rng(seed), self.sizes[size])


def program(make, small, large):
    """Lists a function, unchanged. `make(rng, n)` gives its arguments."""

    def register(function):
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        PROGRAMS[name] = Program(function, make, {"small": small, "large": large})
        return function

    return register


def assert_close(actual, expected, name="result"):
    """The same types, dtypes and shapes. Floats may differ as reordered sums do."""
    assert type(actual) is type(expected), f"{name}: {type(actual)} is not {type(expected)}"
    if isinstance(expected, dict | tuple | list):
        assert len(actual) == len(expected), name
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_close(actual[key], expected[key], f"{name}[{key!r}]")
    elif isinstance(expected, np.random.Generator):
        assert actual.bit_generator.state == expected.bit_generator.state, name
    elif hasattr(expected, "__dict__"):
        assert_close(vars(actual), vars(expected), name)
    else:
        ours, theirs = np.asarray(actual), np.asarray(expected)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        if theirs.dtype.kind in "fc":
            tolerance = 1e-9 if np.finfo(theirs.dtype).bits == 64 else 1e-4
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, theirs, name)
