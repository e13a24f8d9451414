"""Loops give what Python gives, and stay loops where they can.

Outside `tf.jit`, `tf.range` and `tf.tiles` are plain Python, so each program is its own oracle.
"""

import collections
import dataclasses
import itertools

import numpy as np
import pytest
from support import assert_same, whole_numbers

import tilefoundry as tf

LEVELS = (tf.Topology("cta", 2), tf.Topology("thread", 4))
ROLLED, UNROLLED, UNEVEN = [], {}, []


def rolled(program):
    ROLLED.append(program)
    return program


def unrolled(because):
    return lambda program: UNROLLED.update({program: because})


def uneven(program):
    UNEVEN.append(program)
    return program


def zeros():
    return np.zeros(8, "f4")


def name_of(program):
    return program.__name__


@rolled
def both_spellings(x):
    new, same = zeros(), zeros()
    alias = same
    for i in tf.range(11, -1, -1):
        new = new + x[i]
        same += x[i] * i
    return new, same, alias


@rolled
def python_numbers(x):
    total, row, steps, top = 0, 0.0, 0, -np.inf
    for i in tf.range(12):
        total += x[i, 0]
        row = row + x[i]
        steps += i
        top = max([top, x[i, 1]])
    return total, row, steps, top, i


@rolled
def python_arithmetic(x):
    acc = zeros()
    for i in tf.range(96):
        row, column = divmod(i, 8)
        acc = acc + x[row, column] * row + ((i > 3) + (i > 5)) * 2 - (i == 7) + i / 2 + 2 ** (i % 3)
    return acc


@rolled
def conversions(x):
    acc = zeros()
    for i in tf.range(200):
        acc = acc + np.float32(i) + float(i) + int(x[i % 12, 0]) + (x.dtype == np.float32)
        acc += np.arange(i, i + 8, dtype="i4")
    return acc


@rolled
def delay_line(x):
    a = b = c = d = zeros()
    for i in tf.range(12):
        a, b, c, d = b, c, d, a + x[i]
    return a, b, c, d


@rolled
def swapped_buffers(x):
    old, new = x.copy(), np.zeros_like(x)
    for _ in tf.range(7):
        new[1:] = old[:-1] + 1
        old, new = new, old
    return old, new


class Sum:
    def __init__(self):
        self.total = np.zeros(8, "f4")

    def add(self, row):
        self.total = self.total + row


@dataclasses.dataclass(slots=True)
class Record:
    total: np.ndarray


Pair = collections.namedtuple("Pair", "old new")


@rolled
def containers(x):
    state, summer, record, pair = {"a": zeros()}, Sum(), Record(zeros()), Pair(zeros(), zeros())
    captured = zeros()

    def add(row):
        nonlocal captured
        captured = captured + row

    for i in tf.range(12):
        state["a"] = state["a"] + x[i]
        summer.add(x[i])
        add(np.stack([*x[:2], x[i]]).sum(0))
        record, pair = Record(record.total + x[i]), Pair(pair.new, pair.old + x[i])
    return state, summer.total, record.total, tuple(pair), captured


@rolled
def ragged_tiles(x):
    out = np.zeros_like(x)
    for rows in tf.tiles(11, 2):
        for columns in tf.tiles(1, 8, 3):
            out[rows, columns] = x[rows, columns] * 2 + rows.start
    return out


@rolled
def triangle(x):
    total = np.float32(0)
    for i in tf.range(12):
        for j in tf.range(i):
            total = total + x[i, j % 8]
    return total


@rolled
def scan_in_place(x):
    for i in tf.range(1, 12):
        x[i] += x[i - 1]


@rolled
def loaded_indices(x):
    at, counts = 0, np.zeros(9, "i4")
    for i in tf.range(12):
        at = x[at, i % 8].astype("i4")
        counts[at] += 1
    return at, counts


@unrolled("'n' changes")
def counter(x):
    n, acc = 0, zeros()
    for _ in tf.range(6):
        acc += x[n]
        n += 1
    return acc, n


@unrolled("'n' changes")
def counter_in_a_handler(x):
    n = 0
    for _ in tf.range(6):
        try:
            {}[0]
        except KeyError:
            n += 1
    return x * n


@unrolled("'rows' changes")
def growing_list(x):
    rows = []
    for i in tf.range(6):
        rows.append(x[i] * i)
    return np.stack(rows)


@unrolled("'numbers' changes")
def iterator(x):
    numbers, acc = itertools.count(), zeros()
    for _ in tf.range(6):
        acc = acc + x[next(numbers)]
    return acc


TICKS = 0


class Clock:
    def tick(self):
        global TICKS
        TICKS += 1


CLOCK = Clock()


@unrolled("TICKS' changes")
def global_of_a_method(x):
    global TICKS
    TICKS = 0
    for _ in tf.range(6):
        CLOCK.tick()
    return x * TICKS


@unrolled("'calls'")
def keyword_default(x):
    def count(*, calls=[]):  # noqa: B006
        calls.append(0)
        return len(calls)

    for _ in tf.range(6):
        count()
    return x * count()


@unrolled("Python reads its counter")
def branches(x):
    acc = zeros()
    for i in tf.range(6):
        if i % 3 == 0:
            continue
        acc = acc + x[i] * [1, 2, 3][i % 3]
    return acc


@unrolled("the length of a slice changes")
def clipped_slices(x):
    acc = zeros()
    for i in tf.range(0, 12, 3):
        acc += x[i : i + 5].sum(0) + x[:i].sum(0) + x[i:][:2].sum(0) + x[i - 2 : i + 1].sum(0)
    return acc


@unrolled("not a plain `for`")
def other_iterations(x):
    acc = sum(x[i] for i in tf.range(4))
    for n, i in enumerate(tf.range(2, 6)):
        acc += x[i] * n
    return acc, len([[] for _ in range(1) for _ in tf.range(6)])


@uneven
def strided(x, unit):
    acc, total = zeros(), 0
    for i in tf.range(unit, 12, 5):
        acc += x[i]
    for i in tf.range(unit * 3):
        total = total + x[i, 0]
    for rows in tf.tiles(unit * 2, 12, 2):
        acc = acc + x[rows].sum(0)
    return acc + total


@uneven
def bounds_that_are_not_linear(x, unit):
    acc = zeros()
    for i in tf.range(min(unit * unit, 7)):
        acc = acc + x[i]
    return acc


@uneven
def loaded_bounds(x, unit):
    acc, start = zeros(), abs(x[unit, 0]).astype("i4")
    stop = start + abs(x[unit, 1]).astype("i4")
    for i in tf.range(min(stop - start, 8)):
        acc = acc + x[start + i]
    return acc


@uneven
def temporaries(x, unit):
    acc = zeros()
    for k in range(2):
        acc += k
    for i in tf.range(unit * 3):
        row = x[i]
        for k in range(3):
            acc = acc + row * k
    return acc


@uneven
def last_values(x, unit):
    for i in tf.range(unit * 3 + 1):
        row = x[i] * 2
    return row + i


def in_a_mesh(program):
    def placed(x):
        with tf.Mesh(LEVELS):
            return program(x)

    return placed


def compare(run, program, oracle):
    ours, theirs = whole_numbers((12, 8)), whole_numbers((12, 8))
    assert_same(run(program, ours, strict=False), oracle(theirs))
    assert_same(ours, theirs)


def notes(program):
    return [n for n in tf.jit(program).lower(whole_numbers((12, 8))).notes if "unrolled" in n]


@pytest.mark.parametrize("program", [*ROLLED, *UNROLLED], ids=name_of)
def test_in_a_mesh(run, program):
    compare(run, in_a_mesh(program), program)


@pytest.mark.parametrize("program", ROLLED, ids=name_of)
def test_outside_a_mesh(run, program):
    compare(run, program, program)


@pytest.mark.parametrize("program", ROLLED, ids=name_of)
def test_a_loop_stays_a_loop(program):
    assert notes(program) == notes(in_a_mesh(program)) == []


@pytest.mark.parametrize("program", UNROLLED, ids=name_of)
def test_the_plan_says_why_a_loop_is_unrolled(program):
    assert UNROLLED[program] in notes(program)[0]


@pytest.mark.parametrize("level", ["cta", "thread"])
@pytest.mark.parametrize("program", UNEVEN, ids=name_of)
def test_trips_that_differ_by_unit(run, program, level):
    def placed(x):
        with tf.Mesh(tf.Topology(level, 4), names="u") as m:
            return tf.all_gather(program(x, m.u), m.u)

    compare(run, placed, lambda x: np.stack([program(x, unit) for unit in range(4)]))


def test_leaving_a_loop(run):
    def leaves(x):
        acc = zeros()
        for i in tf.range(12):
            if i == 3:
                break
            acc = acc + x[i]
        else:
            acc *= 100
        try:
            for i in tf.range(12):
                acc += x[i]
                if i == 2:
                    raise KeyError
        except KeyError:
            acc *= 2
        for i in tf.range(12):
            for j in tf.range(2):
                acc[j] += x[i, j]
                if i == 1:
                    return acc

    compare(run, leaves, leaves)


def test_a_mesh_in_a_loop(run):
    def shifts(x):
        for _ in tf.range(5):
            with tf.Mesh(LEVELS, names=("c", "t")) as m:
                x = tf.reshard(np.roll(x, 1, 0), (12 @ m.c, 8 @ m.t), tf.rmem) + 1
        return x

    compare(run, shifts, lambda x: np.roll(x, 5, 0) + 5)
    assert notes(shifts) == []


def test_outside_a_mesh_a_bound_may_be_read(run):
    def first_rows(x):
        acc = zeros()
        for i in tf.range(abs(x[0, 0]).astype("i4")):
            acc += x[i]
        return acc

    compare(run, first_rows, first_rows)


def test_numbers_from_the_caller():
    def scaled(x, n, dt):
        acc = zeros()
        for i in tf.range(0, n, step):
            acc = acc + x[i] * dt + i * n + n // (i + 1) + i / dt
        return acc

    x, jitted = whole_numbers((12, 8)), tf.jit(scaled, backend="reference", strict=True)
    for n, dt, step in [(12, 0.5, 2), (12, 2.0, 2), (7, 2.0, 2), (7, 4, 1)]:  # noqa: B007
        assert_same(jitted(x, n, dt), scaled(x, n, dt))
    with pytest.raises(ZeroDivisionError):
        jitted(x, 7, 0)
