"""CUDA C++ to machine code. Needs no GPU."""

from collections.abc import Sequence
from functools import cache

from cuda.bindings import nvrtc

from tilefoundry._cuda_runtime.errors import CudaError, checked

INSTALL_HINT = (
    "install tilefoundry with the extra 'cu13' (pip install '.[cu13]' in the checkout), "
    "or 'cu12' for a driver older than 580"
)


@cache
def version() -> str:
    try:
        return ".".join(map(str, checked(nvrtc.nvrtcVersion())))
    except RuntimeError as error:
        raise CudaError(f"NVRTC was not found: {INSTALL_HINT}") from error


def quicker_options() -> tuple[str, ...]:
    """They leave out the declarations of textures and of the device runtime."""
    return ("--minimal",) * (tuple(map(int, version().split("."))) >= (12, 4))


def compile_cubin(source: str, options: Sequence[str]) -> bytes:
    """A CUBIN, because a driver that is older than NVRTC rejects its PTX."""
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise CudaError(f"NVRTC failed with {status.name}:\n{log[:-1].decode()}")
        cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)
