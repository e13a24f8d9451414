"""How to give each library its inputs, compile for it, wait for it and read its results."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from programs import Dialect

import tilefoundry as tf


@dataclass(frozen=True)
class Contender:
    name: str
    dialect: Dialect
    compile: Callable[[Callable[..., Any]], Callable[..., Any]]
    load: Callable[[np.ndarray, str], Any]
    wait: Callable[[Any], Any]


def _assign(array, key, value):
    array[key] = value
    return array


NUMPY = Dialect(np, lambda x, dtype: x.astype(dtype, copy=False), _assign)


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def to_numpy(array: Any) -> np.ndarray:
    return array.double().cpu().numpy() if hasattr(array, "cpu") else np.asarray(array, float)


def ours(gpu: bool) -> Contender:
    """On a GPU the arrays are PyTorch's where it is installed, as most users' are."""
    if gpu and installed("torch"):
        peer = _torch(gpu)
        return Contender("tilefoundry", NUMPY, tf.jit, peer.load, peer.wait)
    if gpu:
        return Contender(
            "tilefoundry", NUMPY, tf.jit, _to_gpu, lambda _: np.asarray(_to_gpu([0.0], "f32"))
        )
    return Contender("tilefoundry", NUMPY, tf.jit(backend="cpu"), np.asarray, lambda _: None)


def _to_gpu(values, dtype):
    return tf.asarray(values, dtype, device="cuda")


def _torch(gpu: bool) -> Contender:
    import torch

    def compiled(program):
        torch.compiler.reset()
        return torch.compile(program)

    return Contender(
        "torch.compile",
        Dialect(torch, lambda x, dtype: x.to(getattr(torch, dtype)), _assign),
        compiled,
        lambda x, dtype: torch.from_numpy(x).to("cuda" if gpu else "cpu").to(getattr(torch, dtype)),
        lambda _: torch.cuda.synchronize() if gpu else None,
    )


def _jax(gpu: bool) -> Contender:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    device = jax.devices("gpu" if gpu else "cpu")[0]
    return Contender(
        "jax.jit",
        Dialect(jax.numpy, lambda x, dtype: x.astype(dtype), lambda x, key, v: x.at[key].set(v)),
        jax.jit,
        lambda x, dtype: jax.device_put(x, device).astype(dtype),
        jax.block_until_ready,
    )


def peers(gpu: bool) -> list[Contender]:
    found = [make(gpu) for name, make in (("torch", _torch), ("jax", _jax)) if installed(name)]
    plain = Contender("NumPy", NUMPY, lambda program: program, np.asarray, lambda _: None)
    return found if gpu else [plain, *found]
