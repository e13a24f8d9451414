"""Statements over whole arrays. Each takes a writer and an array's name, and gives lines.

`+ False` makes every zero positive, where its sign depends on the order of evaluation.
"""

from math import prod

import numpy as np

from tests.fuzz.writer import require

OPERATORS = ["+", "+", "-", "-", "*", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"]
UNARY = """negative abs square sign floor ceil rint trunc sqrt invert copy isnan isinf isfinite
    signbit logical_not positive nan_to_num fabs""".split()  # noqa: SIM905
BINARY = "maximum minimum fmax fmin fmod logical_and logical_or logical_xor heaviside".split()  # noqa: SIM905
MATH = """exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh
    arcsinh arccosh arctanh cbrt deg2rad""".split()  # noqa: SIM905


def exactness(operator, *operands):
    both = ", ".join(operands)
    return {"*": f"multiplies_exactly({both})", "/": f"is_real({both})"}.get(operator, "True")


def arithmetic(w, x):
    y, operator = w.partner(w[x].shape), w.pick(OPERATORS)
    w.fit(x, y)
    x, y = (y, x) if w.chance(0.2) else (x, y)
    return w.define(f"{x} {operator} {y}", exactness(operator, x, y))


def elementwise(w, x):
    y, z = w.partner(w[x].shape), w.partner(w[x].shape)
    w.fit(x, y, z)
    choices = [
        f"np.{w.pick(UNARY)}({x})",
        f"{x} {w.pick(['<', '<=', '==', '!=', '>='])} {y}",
        f"np.{w.pick(BINARY)}({x}, {y}) + False",
        f"np.where({x} > 1, {y}, {z})".replace("(-2)", "2"),
        w.pick([f"np.clip({x}, 1, 3)", f"{x} ** 2", f"np.select([{x} > 2, {x} < 1], [{x}, 1])"]),
    ]
    text = w.pick(choices)
    chooses = [f"is_numpys({x}, {y}, {z})"] * any(
        name in text for name in ("where", "select", "clip")
    )
    return w.define(text, f"is_real({x}, {y})", *chooses)


def complexes(w, x):
    choices = [f"{x}.real", f"{x}.imag", f"np.conj({x})", f"{x} * (1 - 2j) + False", f"{x} + 1j"]
    return w.define(w.pick(choices), f"sums_exactly({x}, terms=4)")


def cast(w, x):
    dtype = w.pick(w.all_dtypes)
    return w.define(f"{x}.astype({dtype!r})", f"fits({x}, {dtype!r})")


def view(w, x):
    shape = w[x].shape
    order = w.random.sample(range(len(shape)), len(shape))
    choices = [f"{x}{w.window(shape)}"] * 4 + [
        f"{x}.transpose({order})",
        f"{x}.T",
        f"{x}[{w.pick(['0', '-1', '..., 1', ':, None', 'None', ':, -1', '1:1', '::-1'])}]",
        f"{x}.reshape({[shape[axis] for axis in order]})",
        f"{x}.reshape({w.pick(['-1', '2, -1', '-1, 4', '-1, 3'])})",
        f"np.broadcast_to({x}, {(w.pick([2, 9]), *shape)})",
        f"{x}.diagonal()",
        f"np.lib.stride_tricks.sliding_window_view({x}, 3, {w.axis(x)})",
    ]
    return w.define(w.pick(choices))


def reduced(w, x, axes, keepdims=False):
    """The expression and its condition."""
    name = w.pick(
        ["sum"] * 4
        + ["max", "min", "argmax", "argmin", "any", "all", "prod", "count_nonzero"]
        + [w.pick(["nansum", "nanmax", "ptp"])]
    )
    conditions = {"prod": f"not is_inexact({x})", "any": "True", "all": "True"}
    usual = f"sums_exactly({x})" if "sum" in name else f"is_ordered({x})"
    return f"np.{name}({x}, {axes}, keepdims={keepdims}) + False", conditions.get(name, usual)


def reduction(w, x):
    return w.define(*reduced(w, x, w.axes(x), w.chance(0.5)))


def centring(w, x):
    total, condition = reduced(w, x, w.axes(x), True)
    return w.define(f"{x} {w.pick('+-')} ({total})", condition)


def pairs(w, x):
    """A reduction over all pairs of rows, as in distances and forces."""
    y = w.pick([x, w.name()])
    left, right = f"{x}[:, None]", f"{y}[None]"
    w.fit(left, right)
    gaps = w.fresh()
    body = w.pick([gaps, f"({gaps} * {gaps})", f"np.where({gaps} > 0, {left}, {right})"])
    total, condition = reduced(w, body, w.pick([0, 1, -1, (0, 1), (1, -1), None]))
    return [f"assert is_real({x}, {y})", f"{gaps} = {left} - {right}", *w.define(total, condition)]


def product(w, x):
    y = w.name() + w.pick(["", ".T"])
    require(w[x].size * w[y].size < 3e6)
    choices = [f"{x} @ {y}"] * 3 + [f"np.dot({x}, {y})", f"np.einsum('...i,...i', {x}, {y})"]
    choices += [f"np.outer({x}, {y})", f"np.convolve({x}, {y}[:3], 'same')"]
    return w.define(f"{w.pick(choices)} + False", f"sums_exactly({x}, {y}) and is_numpys({x}, {y})")


def rearrangement(w, x):
    shape, axis = w[x].shape, w.axis(x)
    choices = [
        f"np.concatenate([{x}, {w.name()}], {axis})",
        f"np.concatenate([{x}[1:], {x}[:1]])",
        f"np.stack([{x}, {w.partner(shape)}], {axis})",
        f"np.roll({x}, {w.pick([1, -1, -3])}, {w.pick([axis, axis, None])})",
        f"np.repeat({x}, 2, {axis})",
        f"np.tile({x}, 2)",
        f"np.pad({x}, 1, {w.pick(['constant', 'edge', 'wrap', 'reflect'])!r})",
        f"np.diff({x}, axis={axis})",
        f"np.zeros_like({x})",
        f"np.triu({x})",
        f"np.arange({prod(shape)}).reshape({shape})",
        f"{x}.copy()",
    ]
    return w.define(w.pick(choices))


def store(w, target, y):
    operator = w.pick([*OPERATORS, *"+-+-"])
    if w.chance(0.6):
        return [f"assert {exactness(operator, target, y)}", f"{target} {operator}= {y}"]
    # Some versions of NumPy copy between overlapping vectors with no temporary.
    safe = y + ".copy()" * (np.ndim(w[target]) == 1 and np.ndim(w[y]) > 0)
    return [f"assert fits({y}, {target}.dtype)", f"{target} = {safe}"]


def update(w, x):
    require(isinstance(w[x], np.ndarray))
    target = x + w.pick(["[...]", w.window(w[x].shape)])
    y, z = w.partner(w[target].shape), w.partner(w[target].shape)
    if w.chance(0.15):
        return [f"np.add({y}, {z}, out={target}{w.pick(['', f', where={target} > 0'])})"]
    return store(w, target, y)


def rebinding(w, x):
    y = w.partner(w[x].shape)
    require(np.broadcast_shapes(w[x].shape, np.shape(w[y])) == w[x].shape)
    choices = [f"{x} {w.pick('+-')} {y}", f"{y} - {x}", f"np.where({x} > 2, {x} - 3, {x} + {y})"]
    choices += [f"np.roll({x}, 1, {w.axis(x)}) - {y}", f"({x} + {y}) % 5"]
    lines = [f"{x} = {w.pick(choices)}"]
    other = w.name()
    return lines + [f"{x}, {other} = {other}, {x}"] * (w[other].shape == w[x].shape != ())


def stencil(w, x):
    shape = w[x].shape
    require(shape and max(shape) > 2)
    source = w.pick([name for name in w.arrays() if w[name].shape == shape])

    def shifted(moves):
        ends = [w.pick([":-2", "1:-1", "2:"] if moves else ["1:-1"]) for _ in shape]
        return f"[{', '.join(e if n > 2 else ':' for e, n in zip(ends, shape, strict=True))}]"

    def step(to, of):
        terms = f" {w.pick('+-')} ".join(of + shifted(True) for _ in range(w.pick([2, 2, 3, 4])))
        value = w.pick([terms, f"({terms}) // 2", f"({terms}) % 7", f"({terms}) * 0.25"])
        line = f"{to}{shifted(False)} {w.pick(['=', '=', '+='])} {value}"
        return [f"assert fits({value}, {to}.dtype) and is_real({of})", line]

    lines = step(x, source) + (step(source, x) if w.chance(0.4) else [])
    lines += [w.pick([f"{x}[0] = {x}[1]", f"{x}[..., -1] = 0"])] * w.chance(0.3)
    return lines * w.pick([1, 1, 2, 3])


def scan(w, x):
    axis = w.axis(x)
    choices = [(f"np.cumsum({x}, {w.pick([axis, None])})", f"sums_exactly({x})")] * 3 + [
        (f"np.{w.pick(['maximum', 'minimum'])}.accumulate({x}, {axis})", f"is_ordered({x})"),
        (f"np.cumprod({x}, {axis})", f"not is_inexact({x})"),
        (f"np.logical_or.accumulate({x} > 2, {axis})", "True"),
        (f"np.cumsum({x}, {axis}, out={x})", f"sums_exactly({x}) and not np.signbit({x}).any()"),
    ]
    text, condition = w.pick(choices)
    return w.define(f"{text} + False", condition)


def sorting(w, x):
    axis, y = w.axis(x), w.name()
    # A long sort takes many kernels.
    require(w[x].size < 300 or w.chance(0.15))
    choices = [
        f"np.sort({x}, {axis})",
        f"np.argsort({x}, {axis}, kind='stable')",
        f"np.partition({x}, 1, -1)[..., 1]",
        f"np.searchsorted(np.arange(-2, 4), {x}, {w.pick(['left', 'right'])!r})",
        f"np.searchsorted(np.sort({x}, None), {y})",
        f"np.digitize({x}, [-1, 0, 2.5])",
        f"np.isin({x}, {w.pick([y, '[1, 3]'])})",
        f"np.unique({x})",
        f"np.histogram({x}, 4, (-4, 4))[0]",
        f"np.bincount({x}.ravel() > 1, minlength=3)",
    ]
    return w.define(f"{w.pick(choices)} + False", f"is_ordered({x}) and is_ordered({y})")


def fallback(w, x):
    choices = [f"np.flip(np.trim_zeros({x}.ravel()))", f"np.gcd({x}, 6)", f"np.frexp({x})[0]"]
    choices += [f"np.ldexp({x}, 2)", f"np.union1d({x}, [1]) + False", f"np.packbits({x} > 0)"]
    choices += [f"np.fft.fftshift({x})", f"np.apply_along_axis(np.flip, 0, {x})"]
    if w.chance(0.15):
        return [f"assert not is_inexact({x})", f"np.place({x}, {x} > 1, [1, 0])"]
    return w.define(w.pick(choices), f"is_ordered({x})")


def approximate(w, x):
    """Nothing reads its result, which may differ from NumPy's."""
    if w.chance(0.5):
        return w.define(f"np.{w.pick(MATH)}({x})", f"is_real({x})", prefix="ulps")
    axis = w.axis(x)
    choices = [f"np.{w.pick(['mean', 'var', 'std'])}({x}, {w.axes(x)})"] * 2
    choices += [f"np.linalg.norm({x}, axis={axis})", f"np.fft.fft({x}, axis={axis})"]
    choices += [f"np.exp({x} / 8) / np.exp(abs({x}) / 8).sum({axis}, keepdims=True)"]
    choices += [f"{x} / (2 + 1j)", f"np.mean({x}[{x} > 0])"]
    conditions = f"is_tame({x}) and {x}.size < 5000 and {x}.itemsize > 2"
    return w.define(w.pick(choices), conditions, prefix="near")
