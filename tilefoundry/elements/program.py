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
            nest, stored = Statements(inputs, Flow(heads), shared), len(inputs.stored)
            self._translate(nest, loop, values)
            if len(inputs.stored) > stored:
                heads.clear()
            elif not nest.flow.has_grown:
                break
        keys = [*((_TOP, name) for name in wanted), *inputs.stored]
        self._exports = [self._export(nest, key) for key in keys]
        self._attributes = [name for _, name in inputs.stored]
        self._append, self.written = nest.results.appender(), sorted(nest.memory.written)
        # The sources of the objects that a run changes.
        self.changed = [*nest.results.lists, *(owner.source for owner, _ in inputs.stored)]
        self._work = nest.memory.reserve(8)
        self.text = self._text(nest)
        self._buffers, self._outputs = nest.memory.buffers, ctypes.c_char * nest.memory.extent
        if not inputs.lists_read.isdisjoint(nest.results.lists):
            raise Untranslatable("a list that it both reads and appends to")
        for source in self.changed:
            inputs.require_unaliased(source)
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
                for owner, name in nest.inputs.stored:
                    nest.variables.write((owner, name), nest.inputs.attribute(owner, name))
                nest.run([loop])
        except Dead:
            if not nest.flow.has_grown:
                raise Untranslatable("no way to its end") from None

    @staticmethod
    def _export(nest: Statements, key: Hashable) -> tuple[int, Reader] | None:
        with nest.c.block(f"if {nest.variables.is_bound(key)}"), suppress(Dead):
            return nest.results.export(nest.variables.read(key))
        return None

    def _text(self, nest: Statements) -> str:
        c, count = nest.c, len(nest.c.lines)
        c.line("pass")  # what follows goes first, so it may reuse no earlier result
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

    def restorer(self, arrays: Sequence[Any], changed: Sequence[Any]) -> Callable[[], None]:
        """It puts all that the loop may change back as it is now."""
        count = len(changed) - len(self._attributes)
        copies = [(arrays[n], arrays[n].copy()) for n in self.written]
        lengths = [(items, len(items)) for items in changed[:count]]
        pairs = zip(changed[count:], self._attributes, strict=True)
        values = [(owner, name, getattr(owner, name)) for owner, name in pairs]

        def restore() -> None:
            for array, copy in copies:
                array[...] = copy
            for items, length in lengths:
                del items[length:]
            for triple in values:
                setattr(*triple)

        return restore

    def run(
        self, packed: bytes, arrays: Sequence[Any], changed: Sequence[Any]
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
        if len(changed) > len(self._attributes):
            self._append(outputs, changed)
        values = [
            export[1](outputs, export[0], owners)
            if export and outputs[export[0]] == b"\1"
            else UNBOUND
            for export in self._exports
        ]
        for n, name in enumerate(self._attributes, -len(self._attributes)):
            setattr(changed[n], name, values[n])
        return status, _word(outputs, self._work)[0], values


@memoised
def _compiler_digest() -> str:
    return hashlib.sha256(Path(__file__).with_name("compiler.py").read_bytes()).hexdigest()


def _compile(text: str) -> bytes:
    from tilefoundry.elements.compiler import compile_object

    return compile_object(text)


def _load(text: str) -> Callable[..., int]:
    from tilefoundry._jit.backends.cpu import loader

    identity = ("elements", _compiler_digest(), *loader.toolchain(), text)
    with loader.compiling:
        return _ENTRY(loader.link(cache.fetch(identity, lambda: _compile(text))))
