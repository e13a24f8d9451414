"""What cannot be compiled is refused, with the cause and the user's line."""

import contextlib

import numpy as np
import pytest
from support import assert_same, whole_numbers

import tilefoundry as tf

LEVELS = (tf.Topology("cta", 3), tf.Topology("thread", 4))
REFUSED = []


def refused(match, error=tf.UnsupportedError):
    return lambda body: REFUSED.append(pytest.param(body, error, match, id=body.__name__))


def in_a_mesh(body, x):
    with tf.Mesh(LEVELS, names=("c", "t")) as m:
        return body(x, m)


def check_refusal(run, body, error, match):
    x = whole_numbers((12, 8))
    with pytest.raises(error, match=match) as caught:
        run(in_a_mesh, body, x, strict=False)
    assert isinstance(caught.value, tf.TileFoundryError)
    assert caught.value.location.file == __file__
    assert_same(x, whole_numbers((12, 8)))


@pytest.mark.parametrize(
    ("body", "error", "match"),
    [
        (lambda x, m: tf.reshard(x, (11 @ m.c, 8)), ValueError, r"has shape \(11, 8\)"),
        (lambda x, m: tf.reshard(x, (12 @ m.c, 8 @ m.c)), ValueError, "same units twice"),
        (lambda x, m: tf.reshard(x, (12.0 @ m.c, 8)), TypeError, "as an integer"),
        (lambda x, m: tf.reshard(x, (m.c, 8)), TypeError, "an extent before"),
        (lambda x, m: tf.reshard(x, (m.c @ 12, 8)), ValueError, "Write N @ m.a"),
        (lambda x, m: tf.reshard(x, (12 @ (m.c + 1), 8)), ValueError, "Write N @ m.a"),
        (lambda x, m: tf.reshard(x, tf.smem), TypeError, "storage="),
        (lambda x, m: tf.reshard(x, storage="l2"), ValueError, "unknown storage"),
        (lambda x, m: m.z, AttributeError, "the axes c, t"),
        (lambda x, m: m.t, ValueError, "outside its mesh"),
        (lambda x, m: x[m.t], ValueError, "outside its mesh"),
        (lambda x, m: x[m.t * 4] + 0, IndexError, "out of bounds"),
        (lambda x, m: x[int(x[0, 0]) * 5] + 0, IndexError, "out of bounds"),
        (lambda x, m: x[m.t * 3 : m.t * 3 + 5], IndexError, "cannot be clipped"),
        (lambda x, m: x[m.t :][:4], tf.UnsupportedError, "start : start \\+ length"),
        (lambda x, m: x[m.t / 2 : 4], TypeError, "'divide'"),
        (lambda x, m: x.__setitem__(0, m.t), ValueError, "store to the same element"),
        (lambda x, m: x[0] if m.t < 2 else x[1], tf.UnsupportedError, "np.where or tf.when"),
        (lambda x, m: 12 // m.t, ZeroDivisionError, "division by zero"),
        (lambda x, m: tf.partial(2 ** (m.t * 30), m.t), OverflowError, "64 bits"),
        (lambda x, m: np.int8(m.t * 100), OverflowError, "int8"),
        (lambda x, m: int(x[0, 0] * np.nan), ValueError, "NaN"),
        (lambda x, m: np.shares_memory(x[m.t], x[0]), tf.UnsupportedError, "traced index"),
        (lambda x, m: tf.partial(x, m.t, "prod"), ValueError, "unknown reduction"),
        (lambda x, m: tf.partial(x, 0), TypeError, "expected a mesh axis"),
        (lambda x, m: tf.all_gather(tf.reshard(x, (12 @ m.t, 8)), m.t), ValueError, "is Split"),
        (lambda x, m: m[3], IndexError, "which has 3"),
        (lambda x, m: m["c"], TypeError, "as an integer"),
        (lambda x, m: tf.range(0, 4, 0.5), TypeError, "as an integer"),
        (lambda x, m: tf.tiles(4, 0), ValueError, "step 0"),
        (lambda x, m: tf.Mesh(4), TypeError, "tf.Topology"),
        (lambda x, m: tf.Mesh(LEVELS, (5,)), ValueError, "5 points"),
    ],
)
def test_bad_expressions(run, body, error, match):
    check_refusal(run, body, error, match)


@refused("'n' changes in tf.when")
def number_under_when(x, m):
    n = 0
    with tf.when(m.t < 2):
        n += 1
    return n


LOG, COUNT = [], 0


@refused("'LOG' changes in tf.when")
def global_list_under_when(x, m):
    with tf.when(m.t < 2):
        LOG.append(1)


@refused("'COUNT' changes in a slice of a mesh")
def global_of_participants(x, m):
    global COUNT
    with m[0]:
        COUNT += 1


@refused("'row' was assigned in tf.when")
def view_under_when(x, m):
    row = x[0]
    with tf.when(m.t < 2):
        row = x[m.t]
    return row + 1


@refused("'at' was assigned in tf.when")
def counter_kept_under_when(x, m):
    at = 0
    for i in tf.range(12):
        with tf.when(x[i, 0] > 0):
            at = i
    return at + 1


@refused("'row' was assigned in tf.when, so for some units it shares memory")
def store_to_what_may_be_a_view(x, m):
    row = x[m.t]
    with tf.when(m.t < 2):
        row = row * 2
    row += 1


@refused("'row' was assigned in tf.when, so for some units it shares memory")
def store_to_what_may_be_viewed(x, m):
    row = x[m.t]
    with tf.when(m.t < 2):
        row = row * 2
    x[...] = 0
    return row + 1


@refused("leaves tf.when")
def break_under_when(x, m):
    for i in tf.range(12):
        with tf.when(i == m.t):
            break


@refused("leaves tf.when")
def continue_under_when(x, m):
    for i in range(4):
        with tf.when(i == m.t):
            continue
        x[m.t] += 1


@refused("leaves tf.when")
def return_under_when(x, m):
    with tf.when(m.t >= 2):
        return
    x[m.t] = 0


@refused("leaves tf.when")
def exception_under_when(x, m):
    with contextlib.suppress(KeyError), tf.when(m.t < 2):
        raise KeyError


@refused("leaves a slice of a mesh")
def return_of_participants(x, m):
    with m[0]:
        return x[0]
    return x[1]


@refused("plain `with` statement")
def when_out_of_sight(x, m):
    with contextlib.ExitStack() as stack:
        stack.enter_context(tf.when(m.t < 2))


@refused("leaves a loop whose trips differ")
def return_from_uneven_trips(x, m):
    for i in tf.range(m.t * 3):
        if i == 4:
            return x[1]
    return x[0]


@refused("'numbers' changes in a loop whose trips differ")
def iterator_in_uneven_trips(x, m):
    numbers = iter(range(100))
    for _ in tf.range(m.t):
        next(numbers)


@refused("'row' was assigned in a loop whose trips differ")
def none_before_uneven_trips(x, m):
    row = None
    for i in tf.range(m.t * 3):
        row = x[i] * 2
    return row + 1


@refused("no known bound")
def unbounded_trips(x, m):
    for _ in tf.range(x[0, 0].astype("i4")):
        pass


@refused("'n' changes from trip to trip.*300 trips.*128")
def long_loop_with_a_counter(x, m):
    n = 0
    for _ in tf.range(300):
        n += 1  # noqa: SIM113


@refused("out of bounds", IndexError)
def caught_fault_of_a_later_trip(x, m):
    with contextlib.suppress(IndexError):
        for i in tf.range(13):
            x[i] += 1


@refused("64 bits", OverflowError)
def factorial(x, m):
    product = 1
    for i in tf.range(1, 30):
        product *= i
    return product


@pytest.mark.parametrize(("body", "error", "match"), REFUSED)
def test_bad_statements(run, body, error, match):
    check_refusal(run, body, error, match)


def test_the_overlap_of_byte_swapped_arguments_is_not_guessed(run):
    x = np.zeros(8, ">f4")
    with pytest.raises(tf.UnsupportedError, match="byte-swapped"):
        run(lambda a, b: np.shares_memory(a, b), x, x[1:])
