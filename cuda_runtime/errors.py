"""Failures of the driver and of NVRTC."""

from typing import Any


class CudaError(Exception):
    def __init__(self, message: str, out_of_memory: bool = False) -> None:
        super().__init__(message)
        self.out_of_memory = out_of_memory


def uncapturable(what: str) -> CudaError:
    return CudaError(
        f"a CUDA graph cannot capture {what}: call the function once before the capture, and keep "
        "reads of values, fallbacks and indices computed from data out of it"
    )


def checked(reply: tuple[Any, ...]) -> Any:
    """The value in a reply of cuda.bindings, which starts with a status."""
    if reply[0]:
        if "STREAM_CAPTURE" in reply[0].name:
            raise uncapturable(f"this call ({reply[0].name})")
        raise CudaError(f"CUDA failed with {reply[0].name}", "OUT_OF_MEMORY" in reply[0].name)
    return reply[1] if len(reply) == 2 else reply[1:]
