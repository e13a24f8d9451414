"""How to give each library its inputs, compile for it, wait for it and read its results."""

import importlib.util
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from programs import Dialect

import tilefoundry as tf


@dataclass(frozen=True)
class Contender:
    """`load` takes host values. `adopt` takes an input that `inputs.make` left on the device.

    `prepare` is told the dtype of each case first. `precompile` fills the disk cache.
    """

    name: str
    dialect: Dialect
    compile: Callable[[Callable[..., Any]], Callable[..., Any]]
    load: Callable[[np.ndarray, str], Any]
    wait: Callable[[Any], Any]
    adopt: Callable[[Any], Any] = lambda x: x
    prepare: Callable[[str], Any] = lambda dtype: None
    precompile: Callable[..., Any] = lambda function, *inputs: function(*inputs)


def _assign(array, key, value):
    array[key] = value
    return array


NUMPY = Dialect(
    np,
    lambda x, dtype: x.astype(dtype, copy=False),
    _assign,
    lambda x, axes: np.ascontiguousarray(np.transpose(x, axes)),
    lambda x: np.maximum.accumulate(x, axis=-1),
    lambda x, index: np.take_along_axis(x, index, axis=-1),
)


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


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


def torch_dialect() -> Dialect:
    import torch

    return Dialect(
        torch,
        lambda x, dtype: x.to(getattr(torch, dtype)),
        _assign,
        lambda x, axes: x.permute(axes).contiguous(),
        lambda x: torch.cummax(x, -1)[0],
        lambda x, index: torch.gather(x, -1, index.long()),
    )


def _torch(gpu: bool) -> Contender:
    import torch

    def compiled(program):
        from torch._inductor import config

        # Launch shapes chosen while other processes shared the GPU must not be the ones timed.
        config.autotune_local_cache = False
        torch.compiler.reset()
        return torch.compile(program, dynamic=False)

    def adopt(x):
        if gpu:
            return x
        if x.dtype.name == "bfloat16":
            return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(x)

    return Contender(
        "torch.compile",
        torch_dialect(),
        compiled,
        lambda x, dtype: torch.from_numpy(x).to("cuda" if gpu else "cpu").to(getattr(torch, dtype)),
        lambda _: torch.cuda.synchronize() if gpu else None,
        adopt,
    )


def _jax(gpu: bool) -> Contender:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    cache = Path(tempfile.gettempdir(), f"tilefoundry-benchmarks-jax-{os.getuid()}")
    jax.config.update(
        "jax_compilation_cache_dir", os.environ.get("JAX_COMPILATION_CACHE_DIR", str(cache))
    )
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    device = jax.devices("gpu" if gpu else "cpu")[0]

    def prepare(dtype):
        jax.config.update("jax_enable_x64", dtype == "float64")
        # By default JAX rounds the operands of a float32 product to 10 bits.
        jax.config.update("jax_default_matmul_precision", "highest" if dtype == "float32" else None)

    def adopt(x):
        """JAX has no strides, so it gets a dense copy of a view, free of charge."""
        if not gpu:
            return jax.device_put(np.ascontiguousarray(x), device)
        dense = (x.clone() if x.storage_offset() else x).contiguous()  # XLA needs it aligned
        try:
            # JAX takes its layout from the strides, which an extent of 1 leaves ambiguous.
            shared = jax.dlpack.from_dlpack(dense.view(-1) if 1 in x.shape else dense)
            return jax.block_until_ready(shared.reshape(tuple(x.shape)))
        except Exception as error:
            print(f"JAX gets an input through the host, as DLPack failed: {error}", flush=True)
            dtype = str(x.dtype).removeprefix("torch.")
            values = (dense.float() if dtype == "bfloat16" else dense).cpu().numpy()
            return jax.device_put(values, device).astype(dtype)

    def precompile(function, *inputs):
        lowered = function.lower(*inputs)
        # XLA chooses a product's kernel by timing it, which needs the GPU to itself.
        if not (gpu and "dot_general" in lowered.as_text()):
            lowered.compile()

    return Contender(
        "jax.jit",
        Dialect(
            jax.numpy,
            lambda x, dtype: x.astype(dtype),
            lambda x, key, v: x.at[key].set(v),
            jax.numpy.transpose,
            lambda x: jax.lax.cummax(x, x.ndim - 1),
            lambda x, index: jax.numpy.take_along_axis(x, index, axis=-1),
        ),
        jax.jit,
        lambda x, dtype: jax.device_put(x, device).astype(dtype),
        jax.block_until_ready,
        adopt,
        prepare,
        precompile,
    )


PLAIN = Contender("NumPy", NUMPY, lambda program: program, np.asarray, lambda _: None)


def jits(gpu: bool) -> list[Contender]:
    found = []
    for name, make in (("torch", _torch), ("jax", _jax)):
        try:
            found += [make(gpu)] if installed(name) else []
        except Exception as error:
            print(f"FAILED: {name} does not start, and is left out: {error!r}", flush=True)
    return found


def peers(gpu: bool) -> list[Contender]:
    return jits(gpu) if gpu else [PLAIN, *jits(gpu)]
