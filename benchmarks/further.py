"""Programs of the kinds that users bring, unlike the headline rows, at any size.

Each computes in at least float32, except that products take their operands as they are.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inputs import ITEMSIZES, Input
from programs import Cut, Dialect, working_dtype

STEPS = 4


def programs(dialect: Dialect, dtype: str) -> dict[str, Callable[..., Any]]:
    xp, cast, assign, working = dialect.xp, dialect.cast, dialect.assign, working_dtype(dtype)
    mid = slice(1, -1)

    def wide(x):
        return cast(x, working)

    def narrow(x):
        return cast(x, dtype)

    def whitened(x, axis):
        centred = x - xp.mean(x, axis=axis, keepdims=True)
        return centred / xp.sqrt(xp.mean(centred * centred, axis=axis, keepdims=True) + 1e-5)

    def unit_rows(x):
        return x / xp.sqrt(xp.sum(x * x, axis=-1, keepdims=True) + 1e-12)

    def squared_distances(a, b):
        return xp.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1)

    def laplacian(u):
        return u[2:, mid] + u[:-2, mid] + u[mid, 2:] + u[mid, :-2] - 4 * u[mid, mid]

    def normal_cdf(d):
        """Abramowitz and Stegun 26.2.17, as NumPy has no erf."""
        k = 1 / (1 + 0.2316419 * xp.abs(d))
        series = 1.781477937 + k * (-1.821255978 + k * 1.330274429)
        tail = 0.39894228 * xp.exp(-0.5 * d * d) * k * (0.31938153 + k * (k * series - 0.356563782))
        return xp.where(d > 0, 1 - tail, tail)

    def layer_norm(x, gain, bias):
        return narrow(whitened(wide(x), -1) * wide(gain) + wide(bias))

    def group_norm(x, gain, bias):
        y = whitened(wide(x).reshape(x.shape[0], 4, -1), -1).reshape(x.shape)
        return narrow(y * wide(gain)[:, None, None] + wide(bias)[:, None, None])

    def batch_norm(x, gain, bias):
        return narrow(whitened(wide(x), (0, 2, 3)) * wide(gain) + wide(bias))

    def cross_entropy(logits, labels):
        shifted = wide(logits) - xp.amax(wide(logits), axis=-1, keepdims=True)
        chosen = dialect.take_along(shifted, labels[:, None])[:, 0]
        return narrow(xp.log(xp.sum(xp.exp(shifted), axis=-1)) - chosen)

    def rotary(x, cos, sin):
        half = x.shape[-1] // 2
        a, b, c, s = wide(x[..., :half]), wide(x[..., half:]), wide(cos), wide(sin)
        return narrow(xp.concatenate([a * c - b * s, a * s + b * c], axis=-1))

    def swiglu(x):
        half = x.shape[-1] // 2
        gate, value = wide(x[:, :half]), wide(x[:, half:])
        return narrow(gate / (1 + xp.exp(-gate)) * value)

    def adam(weight, gradient, mean, square):
        g = wide(gradient)
        m, v = 0.9 * wide(mean) + 0.1 * g, 0.999 * wide(square) + 0.001 * g * g
        return narrow(wide(weight) - 0.01 * m / (xp.sqrt(v) + 1e-8)), narrow(m), narrow(v)

    def dropout_add(x, residual, keep):
        return narrow(xp.where(keep, wide(x) / 0.9, 0.0) + wide(residual))

    def column_softmax(x):
        e = xp.exp(wide(x) - xp.amax(wide(x), axis=0, keepdims=True))
        return narrow(e / xp.sum(e, axis=0, keepdims=True))

    def row_sums(x):
        return narrow(xp.sum(wide(x), axis=1))

    def column_sums(x):
        return narrow(xp.sum(wide(x), axis=0, keepdims=True))

    def argmax(x):
        return xp.argmax(wide(x), axis=-1)

    def l2_normalise(x):
        return narrow(unit_rows(wide(x)))

    def cosine_top1(queries, keys):
        scores = wide(narrow(unit_rows(wide(queries))) @ narrow(unit_rows(wide(keys))).T)
        return narrow(xp.amax(scores, axis=1)), xp.argmax(scores, axis=1)

    def rbf_sums(x, y, weight):
        kernel = xp.exp(-0.125 * squared_distances(wide(x), wide(y)))
        return narrow(xp.sum(kernel * wide(weight), axis=1))

    def lennard_jones(position):
        squared = squared_distances(wide(position), wide(position))
        inverse = 1 / (squared + 0.5)  # a soft core, as random particles overlap
        sixth = inverse * inverse * inverse
        return xp.sum(xp.where(squared > 0, 4 * sixth * (sixth - 1), 0.0), axis=1)

    def heat_1d_steps(u):
        u = wide(u) * 1.0
        for _ in range(2 * STEPS):
            u = assign(u, mid, u[mid] + 0.25 * (u[2:] - 2 * u[mid] + u[:-2]))
        return narrow(u)

    def wave_2d(now, before, speed):
        u, inner = wide(now), (mid, mid)
        after = 2 * u[inner] - wide(before)[inner] + 0.1 * wide(speed)[inner] * laplacian(u)
        return narrow(assign(u * 1.0, inner, after))

    def gray_scott_steps(u, v):
        u, v, inner = wide(u) * 1.0, wide(v) * 1.0, (mid, mid)
        for _ in range(STEPS):
            a, b = u[inner], v[inner]
            reaction = 0.1 * a * b * b
            a = a + 0.16 * laplacian(u) - reaction + 0.035 * (1 - a)
            b = b + 0.08 * laplacian(v) + reaction - 0.1 * b
            u, v = assign(u, inner, a), assign(v, inner, b)
        return narrow(u), narrow(v)

    def heat_3d_steps(u):
        u, inner = wide(u) * 1.0, (mid, mid, mid)
        for _ in range(STEPS):
            around = u[2:, mid, mid] + u[:-2, mid, mid] + u[mid, 2:, mid] + u[mid, :-2, mid]
            around = around + u[mid, mid, 2:] + u[mid, mid, :-2]
            u = assign(u, inner, 0.4 * u[inner] + 0.1 * around)
        return narrow(u)

    def divergence_3d(u, v, w):
        u, v, w = wide(u), wide(v), wide(w)
        total = u[2:, mid, mid] - u[:-2, mid, mid] + v[mid, 2:, mid] - v[mid, :-2, mid]
        return narrow(0.5 * (total + w[mid, mid, 2:] - w[mid, mid, :-2]))

    def separable_blur(image):
        x = wide(image)
        x = (x[:, :-4] + x[:, 4:] + 4 * (x[:, 1:-3] + x[:, 3:-1]) + 6 * x[:, 2:-2]) / 16
        return narrow((x[:-4] + x[4:] + 4 * (x[1:-3] + x[3:-1]) + 6 * x[2:-2]) / 16)

    def cumsum_rows(x):
        return narrow(xp.cumsum(wide(x), axis=1))

    def cumsum_columns(x):
        return narrow(xp.cumsum(wide(x), axis=0))

    def drawdown(price):
        return narrow(dialect.running_max(wide(price)) - wide(price))

    def nchw_to_nhwc(x):
        return dialect.permuted_copy(x, (0, 2, 3, 1))

    def transposed_add(a, b):
        return narrow(wide(a) + wide(b).T)

    def embedding_mean(bags, table):
        return narrow(xp.mean(wide(table[bags]), axis=1))

    def max_pool(x):
        n, c, h, w = x.shape
        windows = wide(x)[:, :, : h // 2 * 2, : w // 2 * 2].reshape(n, c, h // 2, 2, w // 2, 2)
        return narrow(xp.amax(windows, axis=(3, 5)))

    def black_scholes(spot, strike, years):
        s, k, t = wide(spot), wide(strike), wide(years)
        spread, discounted = 0.3 * xp.sqrt(t), k * xp.exp(-0.02 * t)
        d = (xp.log(s / k) + 0.065 * t) / spread
        call = s * normal_cdf(d) - discounted * normal_cdf(d - spread)
        return narrow(call), narrow(call - s + discounted)

    def polynomial(x):
        x, y = wide(x), 1.0
        for degree in range(12, 0, -1):
            y = 1 + y * x * (1 / degree)
        return narrow(y)

    def mlp(x, first, second, third):
        for w in (first, second):
            x = narrow(xp.clip(wide(x @ w) * 0.125, 0, None))
        return x @ third

    defined = locals()
    return {name: defined[name] for name in FURTHER}


def extents(elements, odd, *limits):
    """A shape of about that many elements. All axes but the first are powers of two, as even as
    they can be within their limits. With `odd`, every extent is odd."""
    inner = []
    for axes, limit in enumerate(reversed(limits)):
        even_share = max(elements / math.prod(inner), 1) ** (1 / (len(limits) + 1 - axes))
        inner.insert(0, min(limit, max(4, 2 ** math.ceil(math.log2(even_share) - 1e-9))))
    inner = [extent + odd for extent in inner]
    return (max(2, int(elements) // math.prod(inner)) | odd, *inner)


def _arrays(count, *limits, kind="normal", least=1):
    def shapes(n, odd):
        shape = tuple(max(least, extent) for extent in extents(n / count, odd, *limits))
        return [Input(shape, kind)] * count

    return shapes


def _layer_norm(n, odd):
    rows, length = extents(n, odd, 1024)
    return [Input((rows, length)), *[Input((length,))] * 2]


def _group_norm(n, odd):
    batch, per_group, *image = extents(n / 4, odd, 16, 32, 32)
    return [Input((batch, 4 * per_group, *image)), *[Input((4 * per_group,))] * 2]


def _batch_norm(n, odd):
    shape = extents(n, odd, 64, 32, 32)
    return [Input(shape), *[Input((1, shape[1], 1, 1))] * 2]


def _cross_entropy(n, odd):
    classes = min(32000, max(8, int(n) // 16)) | odd
    rows = max(2, int(n) // classes) | odd
    return [Input((rows, classes)), Input((rows,), "index", classes)]


def _rotary(n, odd):
    tokens, heads, half = extents(n / 2, odd, 32, 64)
    return [Input((tokens, heads, 2 * half)), *[Input((tokens, 1, half))] * 2]


def _swiglu(n, odd):
    rows, half = extents(n / 2, odd, 8192)
    return [Input((rows, 2 * half))]


def _adam(n, odd):
    shape = extents(n / 4, odd)
    return [*[Input(shape)] * 3, Input(shape, "positive")]


def _dropout_add(n, odd):
    shape = extents(n / 2, odd, 4096)
    return [Input(shape), Input(shape), Input(shape, "mask")]


def _cosine_top1(n, odd):
    queries, keys = extents(n, odd, 8192)
    return [Input((queries, 64 + odd)), Input((keys, 64 + odd))]


def _rbf_sums(n, odd):
    rows, columns = extents(n / 8, odd, 8192)
    return [Input((rows, 8 + odd)), Input((columns, 8 + odd)), Input((columns,), "positive")]


def _lennard_jones(n, odd):
    return [Input((math.isqrt(int(n) // 3) // 2 * 2 + odd, 3))]


def _transposed_add(n, odd):
    shape = extents(n / 2, odd, ANY)
    return [Input(shape), Input(shape[::-1])]


def _embedding_mean(n, odd):
    """As many rows are gathered as the table has."""
    rows, length = extents(n, odd, 128)
    return [Input((max(1, rows // 8) | odd, 8 + odd), "index", rows), Input((rows, length))]


def _mlp(n, odd):
    rows, width = extents(n, odd, 64)
    return [Input((rows, width)), *[Input((width, width))] * 2, Input((width, 16 + odd))]


@dataclass(frozen=True)
class Further:
    """`shapes` takes a number of elements, and whether extents are odd.

    The elements are those of the inputs, or of the largest temporary if the program compares all
    pairs. `slack` multiplies the error that a check allows.
    """

    shapes: Callable[[float, bool], list[Input]]
    cut: Cut | None = None
    slack: float = 1
    bound_by_memory: bool = True
    reads: int = 1

    def inputs(self, nbytes: int, dtype: str, odd: bool = False) -> tuple[Input, ...]:
        return tuple(self.shapes(nbytes / ITEMSIZES[dtype], odd))


ANY = 1 << 30
ROWS, COLUMNS = Cut(), Cut(axis=1)
FURTHER = {
    "layer_norm": Further(_layer_norm, ROWS),
    "group_norm": Further(_group_norm, ROWS),
    "batch_norm": Further(_batch_norm, Cut(3, axis=1), reads=2),
    "cross_entropy": Further(_cross_entropy, Cut(2)),
    "rotary": Further(_rotary, Cut(3)),
    "swiglu": Further(_swiglu, ROWS),
    "adam": Further(_adam, Cut(4)),
    "dropout_add": Further(_dropout_add, Cut(3)),
    "column_softmax": Further(_arrays(1, 4096), COLUMNS, 5, reads=2),
    "row_sums": Further(_arrays(1, 512), ROWS),
    "column_sums": Further(_arrays(1, 1024), COLUMNS, 5),
    "argmax": Further(_arrays(1, 2048), ROWS),
    "l2_normalise": Further(_arrays(1, 128), ROWS),
    "cosine_top1": Further(_cosine_top1, ROWS, 2, bound_by_memory=False),
    "rbf_sums": Further(_rbf_sums, ROWS, bound_by_memory=False),
    "lennard_jones": Further(_lennard_jones, bound_by_memory=False),
    "heat_1d_steps": Further(_arrays(1), Cut(halo=2 * STEPS), bound_by_memory=False),
    "wave_2d": Further(_arrays(3, ANY, least=3), Cut(3, halo=1)),
    "gray_scott_steps": Further(
        _arrays(2, ANY, kind="positive", least=3), Cut(2, halo=STEPS), bound_by_memory=False
    ),
    "heat_3d_steps": Further(_arrays(1, ANY, ANY, least=3), Cut(halo=STEPS), bound_by_memory=False),
    "divergence_3d": Further(_arrays(3, ANY, ANY, least=3), Cut(3, shrinks=2)),
    "separable_blur": Further(_arrays(1, ANY, least=5), Cut(shrinks=4)),
    "cumsum_rows": Further(_arrays(1, 4096), ROWS),
    "cumsum_columns": Further(_arrays(1, 4096), COLUMNS, 5),
    "drawdown": Further(_arrays(1, 16384), ROWS),
    "nchw_to_nhwc": Further(_arrays(1, 64, 64, 64), ROWS),
    "transposed_add": Further(_transposed_add),
    "embedding_mean": Further(_embedding_mean, ROWS),
    "max_pool": Further(_arrays(1, 64, 128, 128), ROWS),
    "black_scholes": Further(_arrays(3, kind="positive"), Cut(3)),
    "polynomial": Further(_arrays(1), ROWS),
    "mlp": Further(_mlp, ROWS, 3, bound_by_memory=False),
}
