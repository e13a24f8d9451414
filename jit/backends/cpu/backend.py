"""Loads CPU kernels from the cache and runs them."""

import ctypes
import hashlib
import os
import struct
import threading
from collections.abc import Sequence
from functools import cache as memoised
from importlib import metadata
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from tilefoundry._jit import cache
from tilefoundry._jit.backends.cpu.threads import share, thread_count
from tilefoundry._jit.backends.program import OnHost, Runner
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.layouts.index import ceil_div
from tilefoundry._jit.plan import Launch
from tilefoundry._jit.target import target_named

# Vector instructions that take about as long as waking a thread does.
_WORK_FOR_A_THREAD = 150_000
_EMITTER_HELPERS = ("dtypes.py", "kernel/ir.py", "layouts/index.py")
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64)

_engines: dict[bytes, tuple[Any, Any]] = {}
# A fork waits for a compile in another thread, whose locks the child would never see released.
compiling = threading.RLock()
os.register_at_fork(
    before=compiling.acquire,
    after_in_parent=compiling.release,
    after_in_child=compiling._at_fork_reinit,  # type: ignore[attr-defined]
)


@memoised
def toolchain() -> tuple[str, ...]:
    """All that the machine code depends on, besides the kernel."""
    here = Path(__file__).parent
    files = [*sorted(here.glob("*.py")), *(here.parents[1] / name for name in _EMITTER_HELPERS)]
    emitter = b"".join(path.read_bytes() for path in files)
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return (
        hashlib.sha256(emitter).hexdigest(),
        f"numba {metadata.version('numba')} {settings}",
        f"llvmlite {llvmlite.__version__} {llvm.llvm_version_info}",
        f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()}",
        llvm.get_host_cpu_features().flatten(),
    )


def _compile(kernel: ir.Kernel) -> bytes:
    from tilefoundry._jit.backends.cpu.compiler import compile_object

    return compile_object(kernel)


def link(code: bytes) -> Any:
    if code not in _engines:
        symbol, _, object_file = code.partition(b"\0")
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        engine.finalize_object()
        _engines[code] = engine, _ENTRY(engine.get_function_address(symbol.decode()))
    return _engines[code][1]


def _work(body: Sequence[ir.Statement]) -> int:
    return sum(
        s.var.extent * _work(s.body)
        if isinstance(s, ir.Loop)
        else _work(s.body)
        if isinstance(s, ir.Phase)
        else 1
        for s in body
    )


def _runner(kernel: ir.Kernel) -> Runner:
    with compiling:
        entry = link(cache.fetch(("cpu", *toolchain(), kernel.text), lambda: _compile(kernel)))
    pack, ctas = struct.Struct(kernel.argument_format).pack, kernel.mesh.ctas
    threads = min(thread_count(), ctas, ctas * _work(kernel.body) // _WORK_FOR_A_THREAD)
    step = ceil_div(ctas, 16 * max(threads, 1))

    def alone(stream: int, *arguments: Any) -> None:
        entry(pack(*arguments), None, ctas)

    def together(stream: int, *arguments: Any) -> None:
        block, next_cta = pack(*arguments), ctypes.byref(ctypes.c_int64(0))
        share(lambda: entry(block, next_cta, step), threads - 1)

    return together if threads > 1 else alone


class Cpu(OnHost):
    def __init__(self) -> None:
        self.target = target_named("cpu")

    def load(self, launches: Sequence[Launch]) -> list[Runner]:
        distinct = {id(launch.kernel): launch.kernel for launch in launches}
        runners = {key: _runner(kernel) for key, kernel in distinct.items()}
        return [runners[id(launch.kernel)] for launch in launches]
