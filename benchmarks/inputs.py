"""Makes a benchmark's inputs where they are used: PyTorch's on a GPU, NumPy's on the CPU."""

from dataclasses import dataclass

import ml_dtypes  # noqa: F401  (it gives NumPy the name "bfloat16")
import numpy as np
from programs import Shape, working_dtype

ITEMSIZES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
VIEWS = ("sliced", "stepped", "transposed")


@dataclass(frozen=True)
class Input:
    """`kind` is "normal", "positive" (0.5 to 1.5), "mask" or "index" (int32, below `bound`)."""

    shape: Shape
    kind: str = "normal"
    bound: int = 0

    def dtype(self, floats: str) -> str:
        return {"mask": "bool", "index": "int32"}.get(self.kind, floats)


def on_host(spec, shape, dtype, seed):
    rng = np.random.default_rng(seed)
    if spec.kind == "index":
        return rng.integers(0, spec.bound, shape, np.int32)
    if spec.kind == "mask":
        return rng.random(shape, np.float32) < 0.9
    if spec.kind == "positive":
        return (rng.random(shape, working_dtype(dtype)) + 0.5).astype(dtype, copy=False)
    return rng.standard_normal(shape, working_dtype(dtype)).astype(dtype, copy=False)


def on_gpu(spec, shape, dtype, seed):
    import torch

    torch.manual_seed(seed)
    x = torch.empty(shape, dtype=getattr(torch, spec.dtype(dtype)), device="cuda")
    if spec.kind == "index":
        return x.random_(0, spec.bound)
    if spec.kind == "mask":
        return x.bernoulli_(0.9)
    return x.uniform_(0.5, 1.5) if spec.kind == "positive" else x.normal_()


def unfilled(spec, shape, dtype, seed):
    """Enough for a plan, and its pages are never touched."""
    return np.empty(shape, spec.dtype(dtype))


def make(specs, dtype, layout, fill):
    """A layout in VIEWS makes each input a view: inside longer rows, of every other element, or
    with its last two axes stored the other way round."""

    def one(seed, spec):
        *outer, last = spec.shape
        if layout == "sliced":
            return fill(spec, (*outer, last + 3), dtype, seed)[..., 1:-2]
        if layout == "stepped":
            return fill(spec, (*outer, 2 * last), dtype, seed)[..., ::2]
        if layout == "transposed" and outer:
            return fill(spec, (*outer[:-1], last, outer[-1]), dtype, seed).swapaxes(-1, -2)
        return fill(spec, spec.shape, dtype, seed)

    return [one(seed, spec) for seed, spec in enumerate(specs)]
