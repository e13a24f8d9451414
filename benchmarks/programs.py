"""The benchmark programs, written once over an array namespace, with their shapes and targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Dialect:
    """An array namespace, with the two things that libraries spell differently."""

    xp: Any
    cast: Callable[[Any, str], Any]
    assign: Callable[[Any, Any, Any], Any]


@dataclass(frozen=True)
class Case:
    """On a CPU every input is float32. `floor` is the target share of a copy's bandwidth."""

    name: str
    program: str
    dtype: str
    gpu_shapes: tuple[Shape, ...]
    cpu_shapes: tuple[Shape, ...] | None
    floor: float | None = None


def programs(dialect: Dialect, dtype: str) -> dict[str, Callable[..., Any]]:
    """Each program computes in float32 and gives `dtype`."""
    xp, cast, assign = dialect.xp, dialect.cast, dialect.assign

    def wide(x):
        return cast(x, "float32")

    def mean_square(x, axis):
        return xp.mean(x * x, axis=axis, keepdims=True)

    def bias_gelu(x, bias):
        h = wide(x) + wide(bias)
        return cast(0.5 * h * (1 + xp.tanh(0.7978845608 * (h + 0.044715 * h * h * h))), dtype)

    def softmax(x):
        h = wide(x)
        e = xp.exp(h - xp.amax(h, axis=-1, keepdims=True))
        return cast(e / xp.sum(e, axis=-1, keepdims=True), dtype)

    def add_rmsnorm(x, residual, weight):
        h = wide(x) + wide(residual)
        return cast(h / xp.sqrt(mean_square(h, -1) + 1e-6) * wide(weight), dtype), cast(h, dtype)

    def standardise(x):
        centred = x - xp.mean(x, axis=0, keepdims=True)
        return centred / xp.sqrt(mean_square(centred, 0) + 1e-5)

    def logsumexp(x):
        h = wide(x)
        top = xp.amax(h, axis=-1, keepdims=True)
        return top + xp.log(xp.sum(xp.exp(h - top), axis=-1, keepdims=True))

    def symmetrise(a):
        return 0.5 * (a + a.T)

    def total(x):
        return xp.sum(x * x)

    def jacobi(grid):
        grid, mid = grid * 1.0, slice(1, -1)
        for _ in range(16):
            cross = grid[mid, mid] + grid[mid, :-2] + grid[mid, 2:] + grid[2:, mid] + grid[:-2, mid]
            grid = assign(grid, (mid, mid), 0.2 * cross)
        return grid

    def nearest_centre(points, centres):
        apart = points[:, None, :] - centres[None, :, :]
        return xp.argmin(xp.sum(apart * apart, axis=-1), axis=1)

    def nbody(position, mass):
        apart = position[None, :, :] - position[:, None, :]
        squared = xp.sum(apart * apart, axis=-1) + 1e-3
        return xp.sum(apart * (mass[None, :] / (squared * xp.sqrt(squared)))[:, :, None], axis=1)

    def cumsum(x):
        return xp.cumsum(x, axis=-1)

    def small_chain(x, w):
        for _ in range(8):
            h = xp.tanh(x @ w)
            x = x + h / xp.sqrt(mean_square(h, -1) + 1e-6)
        return x

    def add(a, b):
        return a + b

    found = (bias_gelu, softmax, add_rmsnorm, standardise, logsumexp, symmetrise, total, jacobi)
    return {
        program.__name__: program
        for program in (*found, nearest_centre, nbody, cumsum, small_chain, add)
    }


def _rows(rows: int, length: int, matrices: int, vectors: int) -> tuple[Shape, ...]:
    return ((rows, length),) * matrices + ((length,),) * vectors


BF16, F32 = "bfloat16", "float32"
# fmt: off
CASES = [
    Case("bias_gelu", "bias_gelu", BF16, _rows(16384, 8192, 1, 1), _rows(2048, 4096, 1, 1), 0.88),
    Case("softmax_4k", "softmax", BF16, ((32768, 4096),), ((2048, 4096),), 0.88),
    Case("softmax_24", "softmax", F32, ((4194304, 24),), ((262144, 24),), 0.88),
    Case("add_rmsnorm", "add_rmsnorm", BF16, _rows(16384, 5120, 2, 1), _rows(1024, 5120, 2, 1),
         0.88),
    Case("bias_gelu_odd", "bias_gelu", BF16, _rows(30001, 1001, 1, 1), _rows(3001, 1001, 1, 1),
         0.8),
    Case("softmax_odd", "softmax", BF16, ((30001, 1001),), ((3001, 1001),), 0.8),
    Case("softmax_odd_f32", "softmax", F32, ((30001, 1001),), None, 0.8),
    Case("softmax_25", "softmax", F32, ((2000003, 25),), ((262147, 25),), 0.8),
    Case("add_rmsnorm_odd", "add_rmsnorm", BF16, _rows(30001, 1001, 2, 1), _rows(3001, 1001, 2, 1),
         0.8),
    Case("softmax_128k", "softmax", F32, ((1024, 131072),), ((64, 131072),)),
    Case("standardise_columns", "standardise", F32, ((262144, 384),), ((32768, 384),)),
    Case("logsumexp_vocab", "logsumexp", BF16, ((4096, 50257),), ((256, 50257),)),
    Case("symmetrise", "symmetrise", F32, ((8192, 8192),), ((3000, 3000),)),
    Case("sum_of_squares", "total", F32, ((100_000_001,),), ((10_000_001,),)),
    Case("cumsum_1d", "cumsum", F32, ((100_000_000,),), ((10_000_000,),)),
    Case("jacobi_16_steps", "jacobi", F32, ((8192, 8192),), ((2048, 2048),)),
    Case("nearest_centre", "nearest_centre", F32, ((1_000_000, 16), (256, 16)),
         ((20_000, 16), (256, 16))),
    Case("nbody", "nbody", F32, ((16384, 3), (16384,)), ((2048, 3), (2048,))),
    Case("small_chain", "small_chain", F32, ((32, 128), (128, 128)), ((32, 128), (128, 128))),
    Case("call_overhead", "add", F32, ((1024,),) * 2, ((1024,),) * 2),
]
# fmt: on

# On a CPU these are to be CPU_SPEEDUP times NumPy as a geometric mean, and no slower than a peer.
CPU_HEADLINE = ("bias_gelu", "softmax_4k", "softmax_24", "add_rmsnorm")
CPU_SPEEDUP = 4
