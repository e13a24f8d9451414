"""Devices by name. Inside tilefoundry a device is the number of a GPU, or None for the host."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tilefoundry._jit.errors import BadValueError

if TYPE_CHECKING:
    from tilefoundry._cuda_runtime.device import Device


def device_name(gpu: int | None) -> str:
    return "cpu" if gpu is None else f"cuda:{gpu}"


def gpu_named(device: Any) -> int | None:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]+))?", str(device))
    if not match:
        raise BadValueError(f"unknown device {device!r}", 'Use "cpu", "cuda" or "cuda:N".')
    return None if match[0] == "cpu" else int(match[1] or 0)


@contextmanager
def on_gpu(gpu: int) -> Iterator["Device"]:
    """The device, whose failures become `tf.DeviceError`. CUDA is imported only now."""
    from tilefoundry._cuda_runtime.device import device
    from tilefoundry._jit.backends.cuda.backend import device_errors

    with device_errors():
        yield device(gpu)
