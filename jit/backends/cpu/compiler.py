"""Compiles a kernel with numba, into an object file that can be loaded without it."""

from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

from tilefoundry._jit.backends.cpu.emitter import emit
from tilefoundry._jit.kernel import ir

_SIGNATURE = types.void(types.int64, types.int64, types.int64)


def compile_object(kernel: ir.Kernel) -> bytes:
    """The entry point's symbol, a zero byte, and the object file."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit(builder, kernel, *arguments)
        return context.get_dummy_value()

    def typer(context: Any, block: Any, next_cta: Any, step: Any) -> Any:
        return _SIGNATURE, generate

    body = intrinsic(typer)

    def entry(block: int, next_cta: int, step: int) -> None:
        body(block, next_cta, step)

    function = numba.cfunc(_SIGNATURE, error_model="numpy")(entry)
    _, _, (code, _) = function._library.serialize_using_object_code()
    return bytes(function.native_name.encode() + b"\0" + code)
