"""Loads CPU kernels from the cache and runs them."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache as memoised
from typing import Any

from tilefoundry._jit import cache
from tilefoundry._jit.backends.cpu import tables
from tilefoundry._jit.backends.cpu.loader import compiling, link, toolchain
from tilefoundry._jit.backends.cpu.team import team
from tilefoundry._jit.backends.program import OnHost
from tilefoundry._jit.backends.stretches import Call, Stretch
from tilefoundry._jit.codegen import Namespace
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.plan import Launch
from tilefoundry._jit.target import target_named

_KERNEL = ctypes.CFUNCTYPE(None)  # with no types to convert, a call takes half the time
_DRIVE = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_size_t)


def _compile(kernel: ir.Kernel | None) -> bytes:
    from tilefoundry._jit.backends.cpu import compiler

    return compiler.compile_kernel(kernel) if kernel else compiler.compile_driver()


@memoised
def _driver() -> tuple[Callable[..., int], int]:
    """`drive`, and the address of `serve`."""
    with compiling:
        code = cache.fetch(("cpu driver", *toolchain()), lambda: _compile(None))
        return _DRIVE(link(code)), link(code, "serve")


def _driven(table: tables.Table) -> Callable[..., None]:
    """A function of the table's inputs."""
    drive, serve = _driver()
    frame_struct = struct.Struct("".join(table.inputs.values()) + "8x" * table.counters)
    pack, writable = frame_struct.pack, (ctypes.c_char * frame_struct.size).from_buffer_copy

    def run(*values: Any) -> None:
        frame = writable(pack(*values)) if table.counters else pack(*values)
        at, helpers = table.address, team(serve) if table.members > 1 else 0
        while at:
            at = drive(frame, at, helpers)

    return run


class Cpu(OnHost):
    def __init__(self) -> None:
        self.target = target_named("cpu")

    def load(self, launches: Sequence[Launch]) -> list[tables.Loaded]:
        distinct = {id(launch.kernel): launch.kernel for launch in launches}
        loaded = {key: self._loaded(kernel) for key, kernel in distinct.items()}
        return [loaded[id(launch.kernel)] for launch in launches]

    def _loaded(self, kernel: ir.Kernel) -> tables.Loaded:
        with compiling:
            entry = link(cache.fetch(("cpu", *toolchain(), kernel.text), lambda: _compile(kernel)))
        ctas, work = kernel.mesh.ctas, tables.work_of(kernel.body, self.target.vector_bytes)
        return tables.Loaded(entry, kernel.argument_format, ctas, ctas * work)

    def lines(self, stretch: Stretch, names: Namespace) -> list[str]:
        match stretch:
            case [Call(kernel) as call] if tables.team_size(stretch) == 1:  # it needs no driver
                pack = names.name(struct.Struct(kernel.argument_format).pack)
                ctas = names.name(ctypes.c_void_p.from_param(kernel.ctas))
                return [f"{names.name(_KERNEL(kernel.entry))}({pack}({call.text}), None, {ctas})"]
        table = tables.Table(stretch)
        return [f"{names.name(_driven(table))}({', '.join(table.inputs)})"]
