"""The benchmark programs, written once over an array namespace, with their shapes and targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Dialect:
    """An array namespace, with the things that libraries spell differently."""

    xp: Any
    cast: Callable[[Any, str], Any]
    assign: Callable[[Any, Any, Any], Any]
    permuted_copy: Callable[[Any, tuple[int, ...]], Any]
    running_max: Callable[[Any], Any]  # along the last axis, as is `take_along`
    take_along: Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Cut:
    """Lets a check run on slices: along `axis`, the outputs follow the first `inputs` inputs.

    An output depends on elements up to `halo` away, and is shorter than they are by `shrinks`.
    """

    inputs: int = 1
    axis: int = 0
    halo: int = 0
    shrinks: int = 0


@dataclass(frozen=True)
class Case:
    """On a CPU every input is float32. `floor` is the target share of a copy's bandwidth.

    `reads` is how often the inputs must be read, if they are too large to stay on the chip.
    """

    name: str
    program: str
    dtype: str
    gpu_shapes: tuple[Shape, ...]
    cpu_shapes: tuple[Shape, ...] | None
    floor: float | None = None
    reads: int = 1


def working_dtype(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


def add_bias_gelu(dialect, x, bias, dtype):
    h = dialect.cast(x, working_dtype(dtype)) + dialect.cast(bias, working_dtype(dtype))
    bent = dialect.xp.tanh(0.7978845608 * (h + 0.044715 * h * h * h))
    return dialect.cast(0.5 * h * (1 + bent), dtype)


def linear_gelu(dialect, x, w, bias, dtype="bfloat16"):
    return add_bias_gelu(dialect, x @ w, bias, dtype)


def attend(dialect, q, k, v, causal=False, dtype="bfloat16"):
    xp = dialect.xp
    s = dialect.cast(q @ xp.swapaxes(k, -1, -2), working_dtype(dtype)) * q.shape[-1] ** -0.5
    if causal:
        s = xp.where(xp.tri(s.shape[-1], dtype=bool), s, -xp.inf)
    e = xp.exp(s - xp.amax(s, axis=-1, keepdims=True))
    return dialect.cast(e / xp.sum(e, axis=-1, keepdims=True), dtype) @ v


def programs(dialect: Dialect, dtype: str) -> dict[str, Callable[..., Any]]:
    """Each program computes in at least float32 and gives `dtype`."""
    xp, cast, assign, working = dialect.xp, dialect.cast, dialect.assign, working_dtype(dtype)

    def wide(x):
        return cast(x, working)

    def mean_square(x, axis):
        return xp.mean(x * x, axis=axis, keepdims=True)

    def bias_gelu(x, bias):
        return add_bias_gelu(dialect, x, bias, dtype)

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

    def matmul(a, b):
        return a @ b

    def linear(x, w, bias):
        return linear_gelu(dialect, x, w, bias, dtype)

    def attention(q, k, v):
        return attend(dialect, q, k, v, False, dtype)

    found = (bias_gelu, softmax, add_rmsnorm, standardise, logsumexp, symmetrise, total, jacobi)
    return {
        program.__name__: program
        for program in (
            *found,
            nearest_centre,
            nbody,
            cumsum,
            small_chain,
            add,
            matmul,
            linear,
            attention,
        )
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
    Case("softmax_128k", "softmax", F32, ((1024, 131072),), ((64, 131072),), 0.85),
    Case("standardise_columns", "standardise", F32, ((262144, 384),), ((32768, 384),), 0.85, 2),
    Case("logsumexp_vocab", "logsumexp", BF16, ((4096, 50257),), ((256, 50257),), 0.85),
    Case("symmetrise", "symmetrise", F32, ((8192, 8192),), ((3000, 3000),), 0.85),
    Case("sum_of_squares", "total", F32, ((100_000_001,),), ((10_000_001,),), 0.85),
    Case("cumsum_1d", "cumsum", F32, ((100_000_000,),), ((10_000_000,),), 0.85),
    Case("jacobi_16_steps", "jacobi", F32, ((8192, 8192),), ((2048, 2048),)),
    Case("nearest_centre", "nearest_centre", F32, ((1_000_000, 16), (256, 16)),
         ((20_000, 16), (256, 16))),
    Case("nbody", "nbody", F32, ((16384, 3), (16384,)), ((2048, 3), (2048,))),
    Case("gemm_bf16_4096", "matmul", BF16, ((4096, 4096),) * 2, None),
    Case("gemm_bf16_8192", "matmul", BF16, ((8192, 8192),) * 2, None),
    Case("gemm_f32_4096", "matmul", F32, ((4096, 4096),) * 2, None),
    Case("gemm_f64_4096", "matmul", "float64", ((4096, 4096),) * 2, None),
    Case("linear_gelu", "linear", BF16, ((16384, 1024), (1024, 4096), (4096,)), None),
    Case("attention_4k", "attention", BF16, ((4, 16, 4096, 128),) * 3, ((1, 2, 2048, 128),) * 3),
    Case("decode_attention", "attention", BF16, ((1, 16, 1, 64), *[(1, 16, 65536, 64)] * 2),
         ((1, 16, 1, 64), *[(1, 16, 8192, 64)] * 2), 0.85),
    Case("small_chain", "small_chain", F32, ((32, 128), (128, 128)), ((32, 128), (128, 128))),
    Case("call_overhead", "add", F32, ((1024,),) * 2, ((1024,),) * 2),
]
# fmt: on

# These probe odd sizes. The other cases are the headline rows, over which the means are taken.
EXTRAS = {case.name for case in CASES if "_odd" in case.name} | {"softmax_25", "sum_of_squares"}

CUTS = {
    **dict.fromkeys(("bias_gelu", "softmax", "logsumexp", "nearest_centre"), Cut()),
    **dict.fromkeys(("matmul", "linear"), Cut()),
    "add_rmsnorm": Cut(2),
    "standardise": Cut(axis=1),
    "jacobi": Cut(halo=16),
    "attention": Cut(3, axis=1),
}
# How many times the usual error a program may have. Saturating layers magnify each rounding.
SLACK = {"small_chain": 5000, "attention": 3}

# On a CPU these are to be CPU_SPEEDUP times NumPy as a geometric mean, and no slower than a peer.
CPU_HEADLINE = ("bias_gelu", "softmax_4k", "softmax_24", "add_rmsnorm")
CPU_SPEEDUP = 4
