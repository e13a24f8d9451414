"""Textbook loops run natively, and give Python's results."""

import math

import numpy as np
import pytest
from support import whole_numbers

from benchmarks.fields import PROGRAMS, assert_close
from tilefoundry import elements

RNG = np.random.default_rng(0)
OVER_ELEMENTS = [name for name in PROGRAMS if name.startswith("sequences.")]
OVER_SLICES = ["linear_algebra.pivoted_lu", "linear_algebra.cholesky_solve"]
OVER_SLICES += ["finance.american_put", "clustering.spanning_tree"]


def test_only_loops_over_elements_are_judged_so():
    judged = [
        name
        for name, program in PROGRAMS.items()
        if elements.loops_over_elements(program.function, program.inputs("small"), {})
    ]
    assert set(OVER_ELEMENTS) <= set(judged)
    assert not {*OVER_SLICES, "pde.heat", "linear_algebra.tridiagonal_batch"} & set(judged)


def test_the_judgement_follows_the_ranks():
    def running_sum(x):
        out = np.zeros_like(x)
        for i in range(1, len(x)):
            out[i] = out[i - 1] + x[i]
        return out

    assert elements.loops_over_elements(running_sum, (np.ones(4),), {})
    assert not elements.loops_over_elements(running_sum, (), {"x": np.ones((4, 4))})


def test_a_loop_that_touches_no_element_counts_only_if_there_are_no_arrays():
    def scaled(x, n):
        factor = 1.0
        for i in range(n):
            factor *= i + 1
        return x * factor

    assert elements.loops_over_elements(scaled, (2.0, 30), {})
    assert not elements.loops_over_elements(scaled, (np.ones(4), 30), {})


@pytest.mark.parametrize("name", OVER_ELEMENTS + OVER_SLICES)
def test_field_program(name):
    program = PROGRAMS[name]
    ours, theirs = (program.make(np.random.default_rng(1), 20) for _ in range(2))
    compiled = elements.compiled(program.function, ours, {})
    assert_close((compiled(*ours), ours), (program.function(*theirs), theirs))
    assert compiled.describe()[0].endswith("runs natively.")


def insertion_sort(a):
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


def fnv(data):
    h = np.uint64(0xCBF29CE484222325)
    for byte in data:
        h = (h ^ byte) * np.uint64(0x100000001B3) + np.uint64(0xFFFFFFFFFFFFFFF1)
    return h


def product(a, b):
    n, m = a.shape[0], b.shape[1]
    c = np.zeros((n, m), a.dtype)
    for i in range(n):
        for j in range(m):
            c[i, j] = sum(a[i, k] * b[k, j] for k in range(len(b)) if k != i)
    return c


def histogram(x, bins):
    counts, low, high = np.zeros(bins, np.int16), x.min(), x.max()
    for value in x:
        counts[min(int((value - low) / (high - low) * bins), bins - 1)] += 1
    return counts


def sparse_product(starts, columns, data, x):
    y = np.empty(len(starts) - 1)
    for row, (start, stop) in enumerate(zip(starts[:-1], starts[1:], strict=True)):  # noqa: RUF007
        y[row] = data[start:stop] @ x[columns[start:stop]]
    return y


def two_rows(a, b):
    previous, current = np.zeros(len(b) + 1, int), np.zeros(len(b) + 1, int)
    first = previous
    for x in a:
        for j, y in enumerate(b, start=1):
            current[j] = previous[j - 1] + 1 if x == y else max(previous[j], current[j - 1])
        previous, current = current, previous
    return previous, current, previous is first, current is first


def neighbours(grid):
    (rows, columns), found = grid.shape, []
    for n in reversed(range(grid.size)):
        i, j = divmod(n, columns)
        for di, dj in ((0, 1), (1, 0), (0, -1)):
            if 0 <= i + di < rows and 0 <= j + dj < columns and grid[i + di][j + dj] > grid[i, j]:
                break
        else:
            found.append((i, j, np.clip(grid[i, j], -1, 2)))
    return found


def bisect(x, wanted):
    low, high = 0, len(x)
    while low < high:
        middle = (low + high) // 2
        if x[middle] == wanted:
            return middle, x[middle:]
        low, high = (middle + 1, high) if x[middle] < wanted else (low, middle)
    return None


def durbin(r):
    y = np.zeros_like(r)
    for k in range(len(r)):
        alpha = r[k] + np.dot(r[:k][::-1], y[:k]) % 3
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha
    return y


def small_matrices(a, x):
    for k in range(3):
        x = (a @ a.T)[k] + x @ a + a.sum(axis=0) - a.max(1) + np.array([k, 1.5, x.mean() > 0])
        np.minimum(a, a[:, k, None] + a[k], out=a)
    return x


def orbit(z, out):
    for i in range(len(out)):
        z = z**2 - out[i - 1] * 0.5 + 0.1j
        out[i] = z
    return z, out[0].real


def waves(x):
    for i in range(len(x)):
        x[i] = math.atan2(math.exp(x[i]), 2) if i % 2 else np.tanh(x[i])


CASES = {
    insertion_sort: [np.array([3, np.nan, -0.0, 0.0, 1, -np.inf], "f4")[::-1]],
    fnv: [np.arange(200, dtype="u1")],
    product: [whole_numbers((3, 4), "i1") * 30, whole_numbers((5, 4), "i1").T],
    histogram: [RNG.random(99, "f4"), 7],
    sparse_product: [np.array([0, 2, 2, 3]), np.array([1, -1, 0]), *whole_numbers((2, 3), "f8")],
    two_rows: [whole_numbers(5, "u1"), whole_numbers(6, "u1", 1)],
    neighbours: [whole_numbers((4, 5))],
    bisect: [np.arange(9.0), 7],
    durbin: [whole_numbers(7, "i4")],
    small_matrices: [whole_numbers((3, 3), "f8"), whole_numbers(3, "f8")],
    orbit: [0.3, np.zeros(6, complex)],
    waves: [RNG.random(9, "f4")],
}


@pytest.mark.parametrize("function", CASES)
def test_textbook_loop(function, compare):
    compare(function, *CASES[function], ulps=4 * (function is waves))


@pytest.mark.parametrize(
    "line",
    [
        "a[i], a[i + 1] = a[i + 1], a[i]",
        "a += a.T; a[:, :] -= a[i]",
        "x[1:] = x[:-1]; x[:] = x[::-1]",
        "k[k] = k[::-1]; a[[i, 0, i]] = a[[1, 2, 3]]",
        "t = x * i; u = t; t += 1; r = u, t[1:]",
        "x[i], i = i, 0; i, x[i] = 2, 7",
        "p, q, s, t = a[i]; a[i] = 1, 2.5, q, x[i]",
        "r = x[:0].sum(), x[9:].prod(), a.T.argmin(), max(x), np.linalg.norm(a)",
        "r = a[None, i, ...], a[..., i], np.zeros((i, 2), np.int8) + k[0]",
    ],
)
def test_views_and_overlap(line, define, compare):
    f = define(f"def f(a, x, k, r=None):\n for i in range(3):\n  {line}\n return r")
    compare(f, whole_numbers((4, 4), "f8"), whole_numbers(4), np.array([1, 0, 2, 3], "i1"))


def test_large_operations_are_left_to_numpy(compare):
    def powers(a):
        for _ in range(2):
            a = a @ a
        return a

    compare(powers, whole_numbers((3, 3), "f8"))
    compare(powers, whole_numbers((64, 64), "f8"), native=False)
