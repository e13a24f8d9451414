"""What a traced call leaves behind: its return value, and its writes to Python objects."""

from __future__ import annotations

import copyreg
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType
from typing import TYPE_CHECKING, Any

import numpy as np

from tilefoundry._jit.errors import UnsupportedError
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node
from tilefoundry.array import Array, escaped
from tilefoundry.interop.of_numpy import NUMPY
from tilefoundry.tracing import trust
from tilefoundry.tracing.geometry import Geometry, memory_order
from tilefoundry.tracing.launcher import Launcher
from tilefoundry.tracing.memory import Memory
from tilefoundry.tracing.objects import is_viewable
from tilefoundry.tracing.scalars import Scalar
from tilefoundry.tracing.trace import Trace

if TYPE_CHECKING:
    from tilefoundry.tracing.namespaces import GlobalsView
    from tilefoundry.tracing.untraced import UntracedCode

_UNSET = object()


class Effects:
    """Writes the launcher's last lines, which build each value anew from the call's results."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.names = trace, trace.guards.names
        self.originals: dict[int, tuple[str, Any]] = {}  # by the id of their stand-in
        self._watches: list[tuple[str, Callable[[], Iterator[str]]]] = []
        self._globals: list[GlobalsView] = []
        self._copies: list[tuple[str, Any, str, Memory]] = []
        self._arrays: dict[str, Array] = {}
        self._lines: list[str] = []

    def watch_list(self, source: str, shadow: list[Any]) -> None:
        before = list(shadow)

        def replay() -> Iterator[str]:
            pairs = enumerate(zip(before, shadow, strict=False))
            same = next((i for i, (a, b) in pairs if a is not b), min(len(before), len(shadow)))
            if not same == len(before) == len(shadow):
                yield f"{source}[{same}:] = [{', '.join(map(self._text, shadow[same:]))}]"

        self._watches.append((source, replay))

    def watch_dict(self, source: str, shadow: dict[Any, Any]) -> None:
        before = dict(shadow)

        def replay() -> Iterator[str]:
            reordered = list(shadow)[: len(before)] != list(before)
            if reordered:
                yield f"{source}.clear()"
            for key, value in shadow.items():
                if reordered or before.get(key, _UNSET) is not value:
                    yield f"{source}[{self._text(key)}] = {self._text(value)}"

        self._watches.append((source, replay))

    def watch_attributes(self, source: str, assigned: dict[str, Any]) -> None:
        self._watches.append((source, partial(self._assignments, source, assigned)))

    def _assignments(self, source: str, attributes: dict[str, Any]) -> Iterator[str]:
        for name, value in attributes.items():
            yield f"object.__setattr__({source}, {self.names.name(name)}, {self._text(value)})"

    def watch_cell(self, source: str, shadow: CellType) -> None:
        def contents() -> Any:
            try:
                return shadow.cell_contents
            except ValueError:
                return _UNSET

        def replay(before: Any) -> Iterator[str]:
            if (now := contents()) is not before:
                yield (
                    f"del {source}.cell_contents"
                    if now is _UNSET
                    else f"{source}.cell_contents = {self._text(now)}"
                )

        self._watches.append((source, partial(replay, contents())))

    def watch_globals(self, view: GlobalsView) -> None:
        self._globals.append(view)

    def copied(self, source: str, original: Any, copy_source: str, memory: Memory) -> None:
        """The function got a copy of an array that kernels cannot address."""
        self._copies.append((source, original, copy_source, memory))

    def finish(self, returned: Any, untraced: UntracedCode) -> tuple[Launcher, list[str]]:
        """The launcher, and the lines that follow its run."""
        result, writes = self._text(returned), self._replayed_writes(untraced)
        arrays = _ResultArrays(self.trace, self._arrays, [memory for *_, memory in self._copies])
        launcher = Launcher(self.trace, arrays.nodes, arrays.shapes)
        return launcher, [
            *arrays.lines(),
            *self._copied_back(),
            *self._lines,
            *writes,
            f"return {result}",
        ]

    def _replayed_writes(self, untraced: UntracedCode) -> list[str]:
        guards, lines = self.trace.guards, []
        for source, replay in self._watches:
            if written := list(replay()):
                _refuse_if(id(guards.values.get(source)) in untraced.objects)
                lines += written
        if lines:
            sources = [source for source, _ in self._watches]
            guards.require(
                f"len({{{', '.join(f'id({source})' for source in sources)}}}) == {len(sources)}"
            )
        for view in self._globals:
            lines += [
                f"del {view.source}[{self.names.name(name)}]"
                for name in view.read.keys() - view.keys()
            ]
            for name, value in view.items():
                if (
                    name not in ("__builtins__", "__warningregistry__")
                    and view.read.get(name, _UNSET) is not value
                ):
                    _refuse_if((id(view.real), name) in untraced.globals_read)
                    lines.append(f"{view.source}[{self.names.name(name)}] = {self._text(value)}")
        return lines

    def _copied_back(self) -> Iterator[str]:
        if not any(memory.ever_written for memory in self.trace.real):
            return
        others = [(i.source, i.array) for i in self.trace.inputs if i.library is NUMPY]
        others += [(source, original) for source, original, *_ in self._copies]
        for source, original, copy_source, memory in self._copies:
            for other_source, other in others:
                if other is not original:
                    if np.shares_memory(original, other):
                        raise UnsupportedError(
                            "a byte-swapped or packed array overlaps another input", "Pass a copy."
                        )
                    self.trace.guards.require(
                        f"not {self.names.name(np.shares_memory)}({source}, {other_source})"
                    )
            if memory.ever_written:
                yield f"{source}[...] = {copy_source}"

    def _text(self, value: Any) -> str:
        """An expression for the real counterpart of `value`."""
        kind, name = type(value), self.names.name
        if id(value) in self.originals:
            return self.originals[id(value)][0]
        if kind is Scalar:
            return str(value._source)
        if kind is tuple:
            return f"({''.join(self._text(item) + ', ' for item in value)})"
        if (
            trust.is_plain(value)
            or isinstance(value, type)
            or (kind is not Array and trust.is_immutable(value))
        ):
            return name(value)
        variable = f"v{len(self.originals)}"
        self.originals[id(value)] = variable, value
        if kind is Array and value._trace:
            self._arrays[variable] = value
        elif kind is np.ndarray and not self.trace.uncached_because:
            self._lines.append(f"{variable} = {name(value.copy('K'))}.copy('K')")
        elif kind in (list, dict, OrderedDict):
            self._lines.append(f"{variable} = {name(kind)}()")
            if kind is list:
                self._lines.append(f"{variable} += {self._text(tuple(value))}")
            else:
                self._lines += [
                    f"{variable}[{self._text(k)}] = {self._text(v)}" for k, v in value.items()
                ]
        elif isinstance(value, tuple) and hasattr(kind, "_make"):
            self._lines.append(
                f"{variable} = tuple.__new__({name(kind)}, {self._text(tuple(value))})"
            )
        elif is_viewable(value):
            self._lines.append(
                f"{variable} = {name(kind.__new__ if not trust.is_users(kind) else object.__new__)}({name(kind)})"
            )
            slots = copyreg._slotnames(kind)  # type: ignore[attr-defined]
            attributes = getattr(value, "__dict__", {}) | {
                s: getattr(value, s) for s in slots if hasattr(value, s)
            }
            self._lines += list(self._assignments(variable, attributes))
        else:
            self.trace.cannot_cache(f"hands out a {kind.__name__}")
            self._lines.append(f"{variable} = {name(value)}")
        return variable


def _refuse_if(shared: bool) -> None:
    if shared:
        raise UnsupportedError(
            "the function changes a global that the methods of a class it uses also read",
            "Pass the value to those methods as an argument.",
        )


class _ResultArrays:
    """Arrays that share memory in the trace share one result."""

    def __init__(self, trace: Trace, arrays: dict[str, Array], copies: list[Memory]) -> None:
        self.trace, self.library = trace, trace.home()[0]
        self.nodes: list[Node] = []
        self.shapes: list[tuple[int, ...]] = []
        self._lines: list[str] = []
        by_memory: dict[Memory, list[tuple[str, Array, Geometry]]] = {}
        for variable, array in arrays.items():
            if array._trace is not trace:
                raise escaped()
            memory, geometry = array._memory.resolve(array._geometry)
            if memory in copies:
                raise UnsupportedError(
                    "a view of a byte-swapped or packed array cannot be returned", "Return a copy."
                )
            library = memory.inputs[0].library if memory.inputs else self.library
            if not library.has_negative_strides and min(geometry.strides, default=0) < 0:
                self._compact(variable, array, memory, geometry)
            else:
                by_memory.setdefault(memory, []).append((variable, array, geometry))
        for memory, views in by_memory.items():
            self._hand_out(memory, views)

    def lines(self) -> list[str]:
        return self._lines

    def _result(self, node: Node, shape: tuple[int, ...]) -> str:
        self.nodes.append(node)
        self.shapes.append(shape)
        return f"r{len(self.nodes) - 1}"

    def _hand_out(self, memory: Memory, views: list[tuple[str, Array, Geometry]]) -> None:
        if memory.inputs:
            base = memory.inputs[0]
            for variable, array, geometry in views:
                self._view(
                    variable, array, base.library, base.source, None, geometry.shifted(-base.offset)
                )
        elif len(views) == 1 and views[0][2].size < memory.size:
            self._compact(*views[0][:2], memory, views[0][2])
        else:
            dense = (
                g.shape
                for _, _, g in views
                if g.size == memory.size and g == Geometry.dense(g.shape)
            )
            shape = next(dense, (memory.size,))
            source = self._result(memory.contents(), shape)
            for variable, array, geometry in views:
                self._view(variable, array, self.library, source, shape, geometry)
                shape = shape if geometry != Geometry.dense(shape) else (-1,)

    def _compact(self, variable: str, array: Array, memory: Memory, geometry: Geometry) -> None:
        """Computes only the elements that are handed out."""
        order = memory_order([geometry])
        node = build.copy(build.transpose(memory.read(geometry), order))
        self._view(
            variable,
            array,
            self.library,
            self._result(node, node.shape),
            node.shape,
            Geometry.dense(array.shape, order),
        )

    def _view(
        self,
        variable: str,
        array: Array,
        library: Any,
        base: str,
        shape: tuple[int, ...] | None,
        geometry: Geometry,
    ) -> None:
        text = base
        if (
            shape != geometry.shape
            or geometry != Geometry.dense(geometry.shape)
            or not array._writeable
        ):
            where = (
                f"{geometry.shape}, {geometry.strides}, {geometry.offset.const}, {array._writeable}"
            )
            text = f"{self.trace.guards.names.name(library.view)}({base}, {where})"
        self._lines.append(f"{variable} = {library.scalar(text) if array._is_scalar else text}")
