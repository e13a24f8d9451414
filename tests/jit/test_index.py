"""Random index expressions, compared with plain integers at every point."""

import random
from itertools import product
from math import prod

import numpy as np
import pytest

from tilefoundry._jit.layouts import index as ix

SEEDS = range(8)
# Rich in common factors, which is what the simplifications look for.
NUMBERS = (1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16, 24)


def formula(rng, arity, depth):
    """A function of `arity` values, which may be integers, arrays or expressions."""
    if depth == 0:
        position = rng.randrange(arity)
        return lambda xs: xs[position]
    a, b = formula(rng, arity, depth - 1), formula(rng, arity, rng.randrange(depth))
    c, d, k = rng.choice(NUMBERS), rng.choice(NUMBERS), rng.randint(-13, 13)
    return rng.choice(
        [
            lambda xs: a(xs) + b(xs),
            lambda xs: a(xs) - b(xs),
            lambda xs: a(xs) * c + b(xs),
            lambda xs: a(xs) + k,
            lambda xs: k - a(xs),
            lambda xs: k * a(xs),
            lambda xs: a(xs) // c,
            lambda xs: a(xs) % c,
            lambda xs: a(xs) // c % d,
            # Digits of one number, which chance alone would seldom bring together.
            lambda xs: (x := a(xs)) // c * c + x % c + b(xs),
            lambda xs: ((x := a(xs)) // c % d * c + x % c) * k,
        ]
    )


def variables(rng, names="abc"):
    lows = [rng.choice((0, 0, 0, 1, 5, -3)) for _ in names]
    return [
        ix.Var(name, low, low + rng.choice((0, 1, 2, 3, 7, 11, 15)))
        for name, low in zip(names, lows, strict=True)
    ]


def points(variables):
    """For each variable, its value at every point, as Python's own integers."""
    return list(np.array(list(product(*(range(v.lo, v.hi + 1) for v in variables))), object).T)


def check(expr, variables, expected):
    values = dict(zip((v.name for v in variables), points(variables), strict=True))
    assert np.all(expr.evaluate(values) == expected), expr
    assert np.all(eval(repr(expr), values) == expected), expr
    assert expr.lo <= min(expected) and max(expected) <= expr.hi, expr
    assert expr.variables <= set(variables)
    check_divisions(expr)
    grid = np.reshape(expected, [v.extent for v in variables])
    for axis, var in enumerate(variables):
        if (stride := expr.stride(var)) is not None:
            assert np.all(np.diff(grid, axis=axis) == stride), (expr, var)


def check_divisions(expr):
    """Kernels divide as C does, which is right only if no operand is negative."""
    for atom in expr.terms:
        if isinstance(atom, ix.Division):
            assert atom.operand.lo >= 0, expr
            check_divisions(atom.operand)


@pytest.mark.parametrize("seed", SEEDS)
def test_arithmetic(seed):
    rng = random.Random(seed)
    for _ in range(150):
        xs, f = variables(rng), formula(rng, 3, rng.randint(1, 5))
        check(f([x.expr for x in xs]), xs, f(points(xs)))


@pytest.mark.parametrize("seed", SEEDS)
def test_substitution(seed):
    """The new values stay within the variables' bounds, and may mention the variables replaced."""
    rng = random.Random(seed)
    for _ in range(75):
        xs, f = variables(rng), formula(rng, 3, rng.randint(1, 4))
        symbols, numbers = [x.expr for x in xs], points(xs)
        values, moved = {}, list(numbers)
        for position in rng.sample(range(3), rng.randint(1, 3)):
            x, g = xs[position], formula(rng, 3, rng.randint(0, 2))
            if rng.random() < 0.2:
                values[x] = rng.randint(x.lo, x.hi)
                moved[position] = np.full_like(numbers[0], values[x])
            else:
                values[x], moved[position] = (g(at) % x.extent + x.lo for at in (symbols, numbers))
        check(f(symbols).substitute(values), xs, f(moved))


def shape_of(rng, factors):
    shape = [1] * rng.randint(1, 4)
    for factor in factors:
        shape[rng.randrange(len(shape))] *= factor
    return tuple(shape)


@pytest.mark.parametrize("seed", SEEDS)
def test_composition_follows_numpys_views(seed):
    rng = random.Random(seed)
    for _ in range(40):
        factors = rng.choices((2, 2, 2, 3, 5), k=rng.randint(1, 5))
        array = np.arange(prod(factors)).reshape(shape_of(rng, factors))
        index = (ix.address(ix.identity(array.shape), array.shape),)
        for _ in range(4):
            before, shape = array.shape, shape_of(rng, factors)
            order, flipped = rng.sample(range(len(shape)), len(shape)), rng.randrange(len(shape))
            array = np.flip(array.reshape(shape), flipped).transpose(order)
            at = [ix.identity(array.shape)[axis] for axis in np.argsort(order)]
            at[flipped] = shape[flipped] - 1 - at[flipped]
            index = ix.compose(index, before, ix.unravel(ix.address(at, shape), before))
            check(index[0], ix.axis_vars(array.shape), array.ravel())


@pytest.mark.parametrize("shape", [(7,), (4, 6), (3, 1, 5), (2, 3, 4, 5)])
def test_coordinates_and_positions_cancel(shape):
    position = ix.counter("p", prod(shape)).expr
    assert ix.address(ix.unravel(position, shape), shape) == position
    assert ix.unravel(ix.address(ix.identity(shape), shape), shape) == ix.identity(shape)
