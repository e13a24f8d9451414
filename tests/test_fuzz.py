"""Random programs must give NumPy's bits. TILEFOUNDRY_FUZZ is a count, or seeds as `first:stop`.

A statement is kept only if NumPy accepts it and the language fixes its answer: floats are summed
only when every order is exact, and become integers only when they fit.
"""

import os
import random
from math import prod

import numpy as np
import pytest
from support import NUMPY_DTYPES, check, quietly, twins

from tilefoundry._jit.schedules import tiling

SEEDS = range(*map(int, os.environ.get("TILEFOUNDRY_FUZZ", "20").split(":")))
EXTENTS = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 31, 32, 33, 64, 65, 100, 129, 256, 1000, 1031, 40000]
MOST_ELEMENTS = 150_000
OPERATORS = ["+", "+", "-", "-", "*", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"]
UNARY = ["negative", "abs", "square", "sign", "floor", "sqrt", "invert", "copy", "isnan"]


class Rejected(Exception):
    pass


def require(condition):
    if not condition:
        raise Rejected


def sums_exactly(*factors):
    if all(np.asarray(x).dtype.kind != "f" for x in factors):
        return True
    wide = [np.asarray(x, float) for x in factors]
    bound = prod(np.abs(x).max(initial=1) for x in wide) * max(x.size for x in wide)
    halves = any(x.dtype == np.float16 for x in factors)
    return all((x == np.rint(x)).all() for x in wide) and bound < (2**11 if halves else 2**24)


class Program:
    """Each statement runs under NumPy as it is written, so that the next can fit its values."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.data = self.random.choice, np.random.default_rng(seed)
        self.dtypes = [self.pick(NUMPY_DTYPES), self.pick(["f4", "f8", "i4", "i8"])]
        self.shape = (MOST_ELEMENTS + 1,)
        while prod(self.shape) > MOST_ELEMENTS:
            extents = self.random.choices(EXTENTS, k=self.pick([1, 2, 3]))
            self.shape = tuple(self.random.choices(extents, k=self.pick([1, 2, 2, 2, 3, 3, 4])))
        self.arguments = []
        for _ in range(self.pick([1, 2, 3])):
            self.arguments.append(self.argument())
        self.values = {f"a{i}": x for i, x in enumerate(twins(self.arguments)[0])}
        self.parameters, self.lines = list(self.values), []
        # Each program leans on a few kinds of statement, which finds more than an even mix does.
        kinds = [self.elementwise, self.view, self.reduction, self.update, self.centring] * 2
        kinds += [self.update, self.cast, self.rearrangement, self.product]
        kinds = [self.elementwise, *self.random.choices(kinds, k=self.pick([3, 6, 30]))]
        length = self.random.randint(2, self.pick([8, 16, 40]))
        while len(self.lines) < length:
            try:
                with quietly():
                    self.pick(kinds)(self.name())
            except (Rejected, TypeError, ValueError, IndexError, OverflowError):
                continue
        names = list(self.values)
        self.results = [
            names[-1],
            *self.random.sample(names, min(len(names), self.pick([0, 2, 5]))),
        ]

    def chance(self, probability):
        return self.random.random() < probability

    def argument(self):
        if self.arguments and self.chance(0.25):
            other = self.pick(self.arguments)
            return eval(f"x{self.pick(['[...]', '.T', self.window(other.shape)])}", {"x": other})
        shape = [1 if self.chance(0.1) else n for n in self.shape]
        dtype = np.dtype(self.pick(self.dtypes))
        order = list(range(len(shape)))
        if self.chance(0.3):
            self.random.shuffle(order)
        steps = [self.pick([1] * 8 + [-1, 2, -2]) for _ in shape]
        margins = [self.pick([0, 0, 0, 1, 3]) for _ in shape]
        extents = [shape[axis] * abs(steps[axis]) + margins[axis] for axis in order]
        memory = self.data.integers(-5 * (dtype.kind in "if"), 6, extents).astype(dtype)
        if dtype.kind == "f" and self.chance(0.15):
            memory.flat[self.data.integers(memory.size, size=3)] = np.nan, np.inf, 0.3
        array = memory.transpose(np.argsort(order))[tuple(slice(m, None) for m in margins)]
        return array[tuple(slice(None, None, step) for step in steps)]

    def name(self):
        names = list(self.values)
        return self.pick(names[-3:] if self.chance(0.5) else names)

    def window(self, shape, lengths=None):
        """A subscript of slices, which selects `lengths` if they are given."""
        parts = []
        for axis, n in enumerate(shape):
            length = lengths[axis] if lengths else self.pick([n, n, n - 1, n // 2, n - 2, 1])
            length = max(length, 1) if n and not lengths else length
            require(length <= n)
            step = self.pick([1, 1, 1, 1, -1, 2, -2, 3])
            step = step if (length - 1) * abs(step) < n else 1
            reach = (length - 1) * abs(step)
            low = self.pick([0, n - 1 - reach, self.random.randint(0, max(0, n - 1 - reach))])
            if length <= 0:
                parts.append("0:0")
            elif step > 0:
                parts.append(f"{low}:{low + reach + 1}:{step}")
            else:
                parts.append(f"{low + reach}:{low - 1 if low else ''}:{step}")
        return f"[{', '.join(parts) or '...'}]"

    def partner(self, shape):
        """An operand that is likely to broadcast against `shape`."""
        if self.chance(0.15):
            return self.pick(["1", "2", "3", "(-2)", "0.5", "2.0", "True", "np.float32(3)"])
        name = self.name() + self.pick(["", "", "", ".T"])
        own = self.evaluate(name).shape
        if len(own) != len(shape) or not own or self.chance(0.4):
            return name
        return name + self.window(
            own, [m if m <= n else 1 for n, m in zip(own, shape, strict=True)]
        )

    def axes(self, x):
        rank = self.values[x].ndim
        some = tuple(self.random.sample(range(rank), self.random.randint(0, rank)))
        return self.pick([None, -1, -1, 0, self.random.randrange(rank or 1), some])

    def evaluate(self, text):
        return eval(text, {"np": np}, self.values)

    def define(self, text, *operands):
        require(prod(np.broadcast_shapes(*(np.shape(self.evaluate(x)) for x in operands))) < 4e5)
        value = self.evaluate(text)
        require(isinstance(value, np.ndarray | np.generic) and value.size <= 2 * MOST_ELEMENTS)
        self.lines.append(f"v{len(self.lines)} = {text}")
        self.values[f"v{len(self.lines) - 1}"] = value

    def elementwise(self, x):
        y, z = (self.partner(self.values[x].shape) for _ in range(2))
        choices = [f"{x} {self.pick(OPERATORS)} {y}"] * 4 + [
            f"np.{self.pick(UNARY)}({x})",
            f"{x} {self.pick(['<', '==', '>='])} {y}",
            f"np.{self.pick(['maximum', 'minimum'])}({x}, {y}) + False",
            f"np.where({x} > 1, {y}, {z})".replace("(-2)", "2"),
        ]
        self.define(self.pick(choices), x, y, z)

    def cast(self, x):
        dtype, value = self.pick(NUMPY_DTYPES), self.values[x]
        if value.dtype.kind == "f" and dtype.kind in "iu":
            require(((value >= -100 * (dtype.kind == "i")) & (value < 100)).all())
        self.define(f"{x}.astype('{dtype}')")

    def view(self, x):
        shape = self.values[x].shape
        order = self.random.sample(range(len(shape)), len(shape))
        choices = [f"{x}{self.window(shape)}"] * 4 + [
            f"{x}.transpose({order})",
            f"{x}.T",
            f"{x}[{self.pick(['0', '-1', '..., 1', ':, None', 'None', ':, -1', '1:1'])}]",
            f"{x}.reshape({[shape[axis] for axis in order]})",
            f"{x}.reshape({self.pick(['-1', '2, -1', '-1, 4', '-1, 3', f'-1, {shape[-1:]}[0]'])})",
            f"np.broadcast_to({x}, {(self.pick([2, 9]), *shape)})",
            f"{x}.diagonal()",
        ]
        self.define(self.pick(choices))

    def reduced(self, x, keepdims):
        name = self.pick(["sum", "sum", "sum", "max", "min", "argmax", "argmin", "any", "prod"])
        require(name != "sum" or sums_exactly(self.values[x]))
        require(name != "prod" or self.values[x].dtype.kind != "f")
        # Which of two zeros is the greater depends on the order.
        return f"{x}.{name}({self.axes(x)}, keepdims={keepdims})" + " + False" * (name[0] == "m")

    def reduction(self, x):
        self.define(self.reduced(x, self.chance(0.5)))

    def centring(self, x):
        y, total = self.pick([x, x, self.name()]), self.reduced(x, self.chance(0.8))
        self.define(f"{y} {self.pick('+-*')} ({total})", y, total)

    def product(self, x):
        y = self.name() + self.pick(["", ".T"])
        a, b = self.values[x], self.evaluate(y)
        require(a.size * b.size < 3e6 and sums_exactly(a, b))
        self.define(f"{x} @ {y} + False")

    def rearrangement(self, x):
        shape, axis = self.values[x].shape, self.pick([0, -1])
        choices = [
            f"np.concatenate([{x}, {self.name()}], {axis})",
            f"np.stack([{x}, {self.partner(shape)}], {axis})",
            f"np.roll({x}, {self.pick([1, -3])}, {self.pick([axis, None])})",
            f"np.repeat({x}, 2, {axis})",
            f"np.diff({x}, axis={axis})",
            f"np.zeros_like({x})",
            f"np.triu({x})",
            f"np.arange({prod(shape)}).reshape({shape})",
            f"{x}.copy()",
        ]
        self.define(self.pick(choices))

    def update(self, x):
        require(isinstance(self.values[x], np.ndarray))
        target = x + self.pick(["[...]", self.window(self.values[x].shape)])
        destination = self.evaluate(target)
        y, z = self.partner(destination.shape), self.partner(destination.shape)
        source = np.asarray(self.evaluate(y))
        choices = [
            f"{target} {self.pick(OPERATORS)}= {y}",
            f"{target} {self.pick('+-*')}= {y}",
            f"np.add({y}, {z}, out={target})",
        ]
        if source.dtype.kind != "f" or destination.dtype.kind == "f":
            # Some versions of NumPy copy between overlapping vectors with no temporary.
            safe = y + ".copy()" * (destination.ndim == 1 and source.ndim > 0)
            choices += [f"{target} = {safe}"] * 2
        line = self.pick(choices)
        exec(line, {"np": np}, self.values)
        self.lines.append(line)

    def __str__(self):
        lines = [*self.lines, f"return {', '.join(self.results)}"]
        notes = [f"# {x.dtype}{list(x.shape)}, strides {x.strides}" for x in self.arguments]
        return "\n    ".join([f"def program({', '.join(self.parameters)}):", *notes, *lines])

    def check(self, backend):
        names = {"np": np}
        exec(str(self), names)
        check(names["program"], backend, *twins(self.arguments)[0])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed, backend, monkeypatch):
    if seed % 2:  # small arrays then get the schedules of those that fill a GPU
        monkeypatch.setattr(tiling, "RESIDENT_THREADS", 64)
    program = Program(seed)
    print(program)
    program.check(backend)
