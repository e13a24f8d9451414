"""A loop nest translated for one set of types, and the runs of its machine code."""

import ast
import ctypes
import hashlib
import struct
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache as memoised
from pathlib import Path
from typing import Any

from tilefoundry._jit import cache
from tilefoundry.elements.code import Status, Untranslatable
from tilefoundry.elements.expressions import Frame
from tilefoundry.elements.flow import Flow
from tilefoundry.elements.inputs import UNBOUND, Inputs
from tilefoundry.elements.liveness import assigned
from tilefoundry.elements.memory import RUNTIME
from tilefoundry.elements.results import Buffer, Reader
from tilefoundry.elements.statements import Statements
from tilefoundry.elements.values import Known, Value
from tilefoundry.elements.variables import Dead, State

# The interpreter's lock stays held, so no other thread sees or makes a write that gets undone.
_ENTRY = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p)
_TOP = "nest"
_word = struct.Struct("q").unpack_from


class Program:
    """`arguments` names the values in the launcher's `args`, and `wanted` the variables to give."""

    def __init__(
        self,
        inputs: Inputs,
        loop: ast.stmt,
        arguments: Mapping[str, Any],
        wanted: Sequence[str],
        shared: Collection[str],
    ) -> None:
        values = {
            name: inputs.fetch(f"args[{n}]", value)
            for n, (name, value) in enumerate(arguments.items())
        }
        heads: dict[Hashable, State] = {}
        while True:
            nest = Statements(inputs, Flow(heads), shared)
            self._translate(nest, loop, values)
            if not nest.flow.has_grown:
                break
        self._exports = [self._export(nest, name) for name in wanted]
        self.results, self.written = nest.results, sorted(nest.memory.written)
        self._work = nest.memory.reserve(8)
        self.text = self._text(nest)
        self._buffers, self._outputs = nest.memory.buffers, ctypes.c_char * nest.memory.extent
        for appended in self.results.lists:
            for read in sorted(inputs.lists_read):
                inputs.require(f"{appended} is not {read}")
        self._entry = _load(self.text)

    @staticmethod
    def _translate(nest: Statements, loop: ast.stmt, values: dict[str, Value]) -> None:
        bound = {
            n: x for n, x in values.items() if not isinstance(x, Known) or x.value is not UNBOUND
        }

        def outer(name: str) -> Value:
            if name not in bound:
                raise Untranslatable(f"the unbound name {name}")
            return bound[name]

        frame = nest.frame = Frame(_TOP, assigned(loop), outer)
        try:
            with nest.flow.block() as frame.returning:
                for name in sorted(frame.locals & bound.keys()):
                    nest.variables.write((_TOP, name), bound[name])
                nest.run([loop])
        except Dead:
            if not nest.flow.has_grown:
                raise Untranslatable("no way to its end") from None

    @staticmethod
    def _export(nest: Statements, name: str) -> tuple[int, Reader] | None:
        with nest.c.block(f"if {nest.variables.is_bound((_TOP, name))}"), suppress(Dead):
            return nest.results.export(nest.variables.read((_TOP, name)))
        return None

    def _text(self, nest: Statements) -> str:
        c, count = nest.c, len(nest.c.lines)
        c.line("pass")
        nest.memory.open_journal()
        kinds = c.variables | dict.fromkeys(("v_status", "v_work", "v_poll"), "i64")
        lines = [
            *(f"{name} = zero({kind})" for name, kind in kinds.items()),
            *nest.inputs.code.lines,
            "with label(0):",
            *(f" {line}" for line in (*c.lines[count:], *c.lines[:count])),
            f"store(at(outputs, {self._work}), v_work)",
            "return close(outputs, v_status)",
        ]
        body = "".join(f" {line}\n" for line in lines)
        return f"{RUNTIME}\ndef {_TOP}(inputs: ptr, outputs: ptr) -> i64:\n{body}"

    def run(
        self, packed: bytes, arrays: Sequence[Any], lists: Sequence[list[Any]]
    ) -> tuple[int, int, list[Any]]:
        """The status, the work that it did, and the values of the wanted variables."""
        outputs, owners = self._outputs(), {~n: array for n, array in enumerate(arrays)}
        try:
            status = self._entry(packed, outputs)
        finally:
            for place in self._buffers:
                if address := _word(outputs, place)[0]:
                    owners[place] = Buffer(address)
        if status != Status.DONE:
            return status, 0, []
        if lists:
            self.results.replay(outputs, lists)
        values = [
            export[1](outputs, export[0], owners)
            if export and outputs[export[0]] == b"\1"
            else UNBOUND
            for export in self._exports
        ]
        return status, _word(outputs, self._work)[0], values


@memoised
def _compiler_digest() -> str:
    return hashlib.sha256(Path(__file__).with_name("compiler.py").read_bytes()).hexdigest()


def _compile(text: str) -> bytes:
    from tilefoundry.elements.compiler import compile_object

    return compile_object(text)


def _load(text: str) -> Callable[..., int]:
    from tilefoundry._jit.backends.cpu import backend

    identity = ("elements", _compiler_digest(), *backend._toolchain(), text)
    with backend._compiling:
        entry = backend._link(cache.fetch(identity, lambda: _compile(text)))
    return _ENTRY(ctypes.cast(entry, ctypes.c_void_p).value or 0)
