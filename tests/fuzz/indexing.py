"""Statements with arrays of indices, masks, and slices that move with a loop's counter."""

import numpy as np

from tests.fuzz.statements import reduced, store
from tests.fuzz.writer import require


def _indices(w, size):
    """Lines, and the name that they give to indices which are seldom out of range."""
    y, name = w.name(), w.fresh()
    y += w.pick(["", ".ravel()", ".ravel()[:5]"])
    shift = w.pick(["", "", "", f" - {size}", " - 1"])
    text = f"{y}.astype({w.pick(['i8', 'i4'])!r}) % {size + w.chance(0.05)}{shift}"
    lines = [f"assert fits({y}, 'i8')", f"{name} = {text}"]
    w.run(lines)
    return lines, name


def _key(w, x):
    require(w[x].ndim and w[x].size)
    axis = w.random.randrange(w[x].ndim)
    lines, index = _indices(w, w[x].shape[axis])
    require(w[index].size * w[x].size // w[x].shape[axis] < 2e5)
    parts = [w.pick([":", ":", "::-1", "0"]) for _ in range(axis)] + [index]
    if axis + 1 < w[x].ndim and w.chance(0.3):
        parts.append(f"{index} % {w[x].shape[axis + 1]}")
    return lines, ", ".join(parts), index, axis


def gather(w, x):
    lines, key, index, axis = _key(w, x)
    choices = [f"{x}[{key}]"] * 3 + [f"np.take({x}, {index}, {axis})"]
    return lines + w.define(w.pick([*choices, f"np.take_along_axis({x}, {index}, {axis})"]))


def picking(w, x):
    """A view whose place depends on the data."""
    require(w[x].ndim and w[x].size)
    y, axis = w.name(), w.pick([0, -1])
    index = f"{w.pick([f'np.argmax({y} > 1)', f'({y} > 1).sum()'])} % {w[x].shape[axis]}"
    return w.define(f"{x}[{'..., ' * -axis}{index}]")


def scatter(w, x):
    lines, key, _, _ = _key(w, x)
    target = f"{x}[{key}]"
    y = w.pick([w.partner(np.shape(w[target])), f"({target} + {target})"])
    # NumPy does not always copy a value that overlaps the destination.
    y += ".copy()" * isinstance(w[y], np.ndarray)
    if w.chance(0.5):
        return lines + store(w, target, y)
    ufunc = w.pick(["add", "add", "subtract", "maximum", "minimum"])
    exact = f"sums_exactly({x}, {y}, terms=np.size({target}) + 1) and fits({y}, {x}.dtype)"
    # NumPy reads past the end of an array that has to be broadcast.
    y = f"np.broadcast_to({y}, np.shape({target}))" if np.ndim(w[y.removesuffix(".copy()")]) else y
    at = f"np.{ufunc}.at({x}, np.s_[{key}], {y})"
    return [*lines, f"assert {exact} and is_real({x}, {y})", at, f"{x} += False"]


def _mask(w, x):
    require(w[x].ndim)
    y = w.pick([name for name in w.arrays() if w[name].shape == w[x].shape])
    test = w.pick(["> 0", "> 2", "< 1", "!= 1", "> -9", "> 9", "% 2 == 0"])
    rest = ", 0" * (w[x].ndim - 1)
    return w.pick([f"{y} {test}"] * 2 + [f"{y}[:{rest}] {test}", f"..., {y}.T[:{rest}] {test}"])


def _used(w, chosen):
    """Something done with an array whose size varies."""
    axis = w.pick([None, 0, -1])
    choices = [reduced(w, chosen, axis)] * 4 + [
        (f"np.cumsum({chosen}, {axis}) + False", f"sums_exactly({chosen})"),
        (
            f"{chosen}.T @ {chosen} + False",
            f"sums_exactly({chosen}, {chosen}) and is_numpys({chosen})",
        ),
        (f"np.int64({w.pick([f'len({chosen})', f'{chosen}.size'])})", "True"),
        (f"{chosen}[{w.pick(['0', '-1', '::-1', '1:', ':2', 'None', f'{chosen} > 1'])}]", "True"),
        (f"np.where({chosen} > 1, {chosen}, 1)", "True"),
        (f"7 // {chosen}", "True"),
    ]
    return w.define(*w.pick(choices))


def masking(w, x):
    mask, name = _mask(w, x), w.fresh()
    choices = [f"{x}[{mask}]"] * 4 + [f"np.flatnonzero({x} > 1)", f"np.argwhere({x} > 1)"]
    choices += [f"{x}[np.nonzero({x} > 1)]", f"np.extract({x} < 2, {x})"]
    return [f"{name} = {w.pick(choices)}", *(_used(w, name) if w.chance(0.6) else [])]


def masked_update(w, x):
    mask = _mask(w, x)
    y = w.pick([name for name in w.arrays() if w[name].shape == w[x].shape])
    count = f"np.arange(np.count_nonzero({x} > 1))"
    if w.chance(0.1):
        return [f"{x}[{x} > 1] = {count} % 5"]
    return store(w, f"{x}[{mask}]", w.pick([f"{y}[{mask}]", f"{y}[{mask}]", w.partner(())]))


def moving(w, x):
    require(w.counters)
    (i, bound), shape = w.pick(w.counters), w[x].shape
    axes = [axis for axis, n in enumerate(shape) if n >= bound or w.chance(0.1)]
    require(axes)
    slices = [f":{i}", f"{i}:", f"{i} + 1:", f":{i} + 1", f"{i}:{i} + 2", f"{i}::-1", f":-{i}"]
    points = [i, i, f"{i} - 1", f"-{i}", f"{i} // 2", f"({i} + 1) % {bound}"]
    parts = [
        w.pick(w.pick([slices, points])) if axis == axes[-1] or w.chance(0.5) else ":"
        for axis in range(len(shape))
    ]
    part, total = f"{x}[{', '.join(parts)}]", w.name()
    if w.chance(0.4):
        others = [name for name in w.arrays() if w[name].shape == shape]
        return store(w, part, w.pick([w.partner(()), w.pick(others) + part[len(x) :]]))
    name = w.fresh()
    lines = [f"{name} = {part}", *_used(w, name)]
    w.run(lines)
    value = f"np.sum({lines[-1].split()[0]} % 3 == 1)"
    require(w[total].size)
    place = ", ".join(w.pick(points) if n >= bound else "0" for n in w[total].shape)
    w.hidden |= {name, lines[-1].split()[0]}
    return lines + store(w, f"{total}[{place or '...'}]", value)
