"""Random loops over every dtype and its special values, against plain Python.

Set ELEMENTS_SEEDS=first:last for a longer search.
"""

import math
import os
import random

import numpy as np
import pytest
from support import NUMPY_DTYPES, quietly, special_values

DTYPES = [dtype for dtype in NUMPY_DTYPES if dtype != np.float16]
SEEDS = range(*map(int, os.environ.get("ELEMENTS_SEEDS", "0:10").split(":")))
NUMBERS = [0, 1, 2, 3, -1, -7, 64, 255, 300, 2**31, 2**53 + 1, -(2**63), 2**63 - 1, True, False]
NUMBERS += [0.0, -0.0, 0.1, -2.5, 3.5, 1e19, 1e308, np.inf, np.nan]
BINARY = [f"({{}} {op} {{}})" for op in ("+", "-", "*", "/", "//", "%", "<", "<=", "==", "!=", ">")]
BINARY += ["np.maximum({}, {})", "np.minimum({}, {})", "np.logical_xor({}, {})"]
BITS = [f"({{}} {op} {{}})" for op in ("&", "|", "^", "<<", ">>")]
CHOICES = ["min({}, {})", "max({}, {})", "({} or {})", "({} and {})", "({} if i % 2 else {})"]
UNARY = ["(-{})", "(+{})", "abs({})", "np.sign({})", "np.square({})", "np.isnan({})"]
CASTS = ["int({})", "float({})", "bool({})", "round({})", "math.floor({})", "math.sqrt({})"]
CASTS += ["(not {})", "(~{})", "np.floor({})", *(f"np.{dtype.name}({{}})" for dtype in DTYPES)]


def values(rng, dtype, count, is_wild):
    pool = special_values(dtype) if is_wild else np.arange(1, 6).astype(dtype)
    return pool[[rng.randrange(len(pool)) for _ in range(count)]]


def expression(rng, leaves, forms, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(leaves)
    form = rng.choice(forms)
    return form.format(*(expression(rng, leaves, forms, depth - 1) for _ in range(2)))


POOLS = [list(special_values(dtype)) for dtype in DTYPES]
POOLS += [[x for x in NUMBERS if type(x) is kind] for kind in (int, float, bool)]
PAIRS = random.Random(0).sample([(a, b) for a in POOLS for b in POOLS], len(POOLS) ** 2)


def is_translated(form, a, b):
    try:
        with quietly():
            result = eval(form.format("a", "b"), dict(a=a, b=b, i=0, np=np, math=math))
    except TypeError:
        return False
    return type(result) is not np.float16 and (form, type(a)) != ("(~{})", bool)


@pytest.mark.parametrize("seed", SEEDS)
def test_single_operations(seed, define, compare, monkeypatch):
    """One operation for each call, so that a value that Python must take hides no other."""
    monkeypatch.setattr("tilefoundry.elements.nest._PAUSE", 0)
    rng, (lefts, rights) = random.Random(seed), PAIRS[seed % len(PAIRS)]
    ones = type(lefts[0])(1), type(rights[0])(1)
    forms = [f for f in (*BINARY, *BITS, *CHOICES, *UNARY, *CASTS) if is_translated(f, *ones)]
    lines = [*(form.format("a", "b") for form in forms), "out[0] = a", "a ** (b % 4)"]
    branches = "".join(f"  if n == {n}: r = {line}\n" for n, line in enumerate(lines))
    f = define(f"def f(n, a, b, out):\n for i in range(1):\n{branches} return r")
    out, natively = np.zeros(1, type(rights[0])), 0
    for n, line in enumerate(lines):
        for _ in range(30):
            a, b, ulps = rng.choice(lefts), rng.choice(rights), 4 * ("**" in line)
            natively += compare(f, n, a, b, out, ulps=ulps, native=None)
    assert natively > 15 * len(lines)


def statements(rng, depth, indent):
    leaves = ["x[i]", "y[i]", "x[-i]", "y[i - 1]", "s", "t", "k", "i", "2", "3", "0.5", "True"]

    def value():
        return expression(rng, leaves, BINARY[:7] + CHOICES + UNARY[:3] + CASTS[:3], 2)

    for _ in range(rng.randint(1, 3)):
        match rng.randrange(9 if depth else 6):
            case 0 | 1:
                yield f"{indent}{rng.choice('st')} {rng.choice(['=', '+=', '-='])} {value()}"
            case 2:
                yield f"{indent}{rng.choice('xy')}[i] = {value()}"
            case 3:
                yield f"{indent}s, t = t, {value()}"
            case 4:
                yield f"{indent}seen.append({value()})"
            case 5:
                yield f"{indent}if {value()}: {rng.choice(['break', 'continue', 'return t'])}"
            case 6 | 7:
                yield f"{indent}if {value()}:"
                yield from statements(rng, depth - 1, indent + " ")
                yield f"{indent}else:"
                yield from statements(rng, depth - 1, indent + " ")
            case 8:
                yield f"{indent}for k in range(i, 0, -2):"
                yield from statements(rng, depth - 1, indent + " ")


@pytest.mark.parametrize("seed", SEEDS)
def test_control_flow_and_changing_types(seed, define, compare):
    rng = random.Random(seed)
    for _ in range(2):
        body = "\n".join(statements(rng, 2, "  "))
        head = "def f(x, y, k):\n s, t, seen = 0.0, 1, []\n for i in range(len(x)):"
        f = define(f"{head}\n{body}\n return s, t, k, i, seen")
        dtypes = rng.choices(DTYPES, k=2)
        for is_wild in (False, False, True, True):
            compare(f, *(values(rng, d, 5, is_wild) for d in dtypes), 2, native=None)


@pytest.mark.parametrize("seed", SEEDS)
def test_slices(seed, define, compare):
    rng = random.Random(seed)
    cuts = rng.choice(
        [
            ["i:i + n", "1:n + 1", "-n - 1:-1", "n:0:-1", ":2 * n:2", ":n"],
            ["i:", "i:99", ":-i or None", "-1 - i::-1"],
        ]
    )
    views = [form.format(cut) for cut in cuts for form in ("x[{}]", "a[i, {}]", "a[{}, k]")]

    def vector():
        forms = [*BINARY[:3], *BINARY[6:], *UNARY[:3], "({} * 2)", "np.where({} > 2, {}, 1)"]
        return expression(rng, views, forms, 1)

    def line():
        total = rng.choice(["max", "min", "argmax", "argmin", "any", "all", "count_nonzero"])
        return rng.choice(
            [
                f"{rng.choice(views)} {rng.choice(['=', '=', '+=', '*='])} {vector()}",
                f"seen.append(np.{total}({vector()}) + 0)",
                f"seen.append(np.sum({vector()} > 1) + ({vector()} > 2) @ ({vector()} > 0))",
                f"a[{cuts[0]}, {cuts[1]}] = np.outer({vector()}, {vector()})",
                f"old, new = new, {vector()}.astype(x.dtype) if i else x[::-1]",
            ]
        )

    body = "\n  ".join(line() for _ in range(2))
    head = "def f(x, a, n, k):\n seen, old, new = [], x, x\n for i in range(3):"
    f = define(f"{head}\n  {body}\n return seen, old, new")
    dtype = rng.choice(DTYPES[1:])
    for is_wild, n in [(False, 3), (False, 1), (True, 4), (True, 0)]:
        a = values(rng, dtype, 64, is_wild).reshape(8, 8)
        a[a == 0] = 0  # which zero is the largest depends on NumPy's vector width
        compare(f, a[2] if n == 4 else a[2].copy(), a, n, rng.randint(-3, 3), native=None)
