"""Calls a program with and without the decorator, and compares all that a caller can see."""

import traceback
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import tilefoundry as tf
from tests.fuzz.case import defined
from tests.fuzz.data import filled
from tests.fuzz.libraries import LIBRARIES
from tests.support import assert_same, quietly
from tilefoundry._jit.schedules import tiling

__all__ = ["Options", "compare", "filled"]

ERRORS = (IndexError, ValueError, TypeError, OverflowError, ZeroDivisionError)
ULPS = 8  # ours and NumPy's own


class Options(NamedTuple):
    backend: str = "cpu"
    arrays: str = "numpy"
    crowded: bool = False  # small arrays get the schedules of those that fill a GPU


def _assert_near(actual, expected, name):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    bound = 300 * np.finfo(expected.dtype).eps
    scale = 1 + np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, 0, bound * scale, err_msg=name)


def _assert_results(actual, expected, library):
    """A result's name gives its tolerance."""
    for name, theirs in expected.items():
        ours, theirs = library.comparable(actual[name], theirs)
        if name.startswith("near"):
            _assert_near(np.asarray(ours), np.asarray(theirs), name)
        elif type(theirs) is float:
            assert type(ours) is float and repr(ours) == repr(theirs), f"{name}: {ours!r}"
        else:
            assert_same(ours, theirs, ULPS * name.startswith("ulps"), name)


def _aliases(results, memories):
    arrays = {name: x for name, x in results.items() if type(x) is np.ndarray}
    return {name: [np.may_share_memory(x, m) for m in memories] for name, x in arrays.items()}


def _outcome(function, arguments):
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error


def _comes_first(ours, theirs):
    """An index is checked as the kernels run, so the trace may meet a later line's error first."""
    lines = [line for frame, line in traceback.walk_tb(theirs.__traceback__)]
    location = getattr(ours, "location", None)
    if "read-only" in str(theirs):  # which NumPy looks at before the dtypes
        return isinstance(ours, TypeError)
    return isinstance(theirs, IndexError) and location and location.line > lines[1]


def compare(program, inputs, calls, options):
    """Gives "same", "error" if both raised one, or "refused". A mismatch raises."""
    library, jitted = LIBRARIES[options.arrays](), tf.jit(program, backend=options.backend)
    verdict, earlier = "same", []
    threads = 64 if options.crowded else tiling.RESIDENT_THREADS
    for seed in calls:
        (theirs, arguments), (before, views) = inputs(seed), inputs(seed)
        ours, placed = library.placed(*inputs(seed)[:1], before, views)
        with quietly(), patch.object(tiling, "RESIDENT_THREADS", threads):
            expected, their_error = _outcome(program, arguments)
            actual, error = _outcome(jitted, placed)
        after = [library.fetched(memory) for memory in ours]
        kinds = [kind for kind in ERRORS if isinstance(their_error, kind)]
        if isinstance(error, tf.UnsupportedError | tf.LimitError):
            return "refused"
        if their_error:
            assert error, f"no error, where NumPy raises {their_error!r}"
            is_alike = all(isinstance(error, kind) for kind in kinds)
            if not (is_alike or _comes_first(error, their_error)):
                raise AssertionError(f"{error!r}, where NumPy raises {their_error!r}") from error
            is_unharmed = all(
                x.tobytes() == y.tobytes() for x, y in zip(after, before, strict=True)
            )
            assert_same(after, before if is_unharmed else theirs, name="memory after an error")
            verdict = "error"
            continue
        if error:
            raise error
        with quietly():
            for results in [*earlier[-1:], (actual, expected)]:
                _assert_results(*results, library)
        assert_same(after, theirs, name="memory")
        if options.arrays == "numpy":
            assert _aliases(actual, ours) == _aliases(expected, theirs), "aliases"
        earlier.append((actual, expected))
    return verdict


def verdict_of(case, options):
    """With "mismatch" comes the exception."""
    program, inputs = defined("program", case.source()), defined("inputs", case.setup())
    try:
        return compare(program, inputs, case.calls, options), None
    except Exception as error:
        return "mismatch", error


def described(error):
    return "".join(traceback.format_exception(error, limit=-3, chain=False))[-1500:]
