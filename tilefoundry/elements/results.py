"""What a nest hands back to Python: its variables, and the items that it appended to lists."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilefoundry.elements.casts import choose
from tilefoundry.elements.code import Untranslatable
from tilefoundry.elements.memory import Memory
from tilefoundry.elements.values import NONE, Case, Items, Known, Scalar, Value, View, family

_SLOT = 16  # bytes, which hold any number
_word = struct.Struct("q").unpack_from
_free = ctypes.PyDLL(None).free
_free.argtypes, _free.restype = [ctypes.c_void_p], None


class Buffer:
    """Memory that a run allocated. It lives as long as the arrays that lie in it."""

    def __init__(self, address: int) -> None:
        self.address = address

    def __del__(self, free: Callable[[int], None] = _free) -> None:
        free(self.address)


class _Window:
    def __init__(self, owner: Any, interface: dict[str, Any]) -> None:
        self.owner, self.__array_interface__ = owner, interface


# Given the bytes, the offset of a value in them, and the owners of memory by `View.owner`.
Reader = Callable[[Any, int, dict[int, Any]], Any]


def _number_reader(kind: type) -> Callable[[Any, int], Any]:
    if family(kind) == "c":
        return lambda data, at: kind(complex(*struct.unpack_from("dd", data, at)))
    unpack = struct.Struct(np.dtype(kind).char).unpack_from
    return lambda data, at: kind(unpack(data, at)[0])


def _array(kind: type, rank: int, data: Any, at: int, owners: dict[int, Any]) -> Any:
    address, number, *rest = struct.unpack_from("q8x" * (2 + 2 * rank), data, at)
    owner, shape, strides = owners[number], tuple(rest[:rank]), tuple(rest[rank:])
    is_input = isinstance(owner, np.ndarray)
    if is_input and (address, shape, strides) == (owner.ctypes.data, owner.shape, owner.strides):
        return owner
    place = address % 2**64, is_input and not owner.flags.writeable
    interface = {"version": 3, "typestr": np.dtype(kind).str, "shape": shape, "strides": strides}
    return np.asarray(_Window(owner, interface | {"data": place}))


class Results:
    def __init__(self, memory: Memory) -> None:
        self.c, self.memory = memory.c, memory
        self.lists: list[str] = []  # the source of the list for each `append`
        self._appends: list[tuple[Reader, int]] = []
        self._log = 0

    def _flatten(self, value: Value, slots: list[Case], with_arrays: bool) -> Reader:
        """Adds to `slots` the numbers that describe `value`."""
        start = _SLOT * len(slots)
        if isinstance(value, Scalar):
            numbered = (case._replace(text=str(n)) for n, case in enumerate(value.cases))
            slots += Case(int, choose(self.c, numbered)), *value.cases
            readers = [_number_reader(case.kind) for case in value.cases]

            def number(data: Any, at: int, owners: dict[int, Any]) -> Any:
                (n,) = _word(data, at + start)
                return readers[n](data, at + start + _SLOT * (n + 1))

            return number
        if isinstance(value, View) and with_arrays:
            slots += (Case(int, x) for x in (value.data, value.owner, *value.shape, *value.strides))
            kind, rank = value.kind, len(value.shape)
            return lambda data, at, owners: _array(kind, rank, data, at + start, owners)
        if isinstance(value, Items) and value.is_tuple:
            parts = [self._flatten(item, slots, with_arrays) for item in value.values]
            return lambda *where: tuple([part(*where) for part in parts])
        if value == NONE:
            return lambda *where: None
        raise Untranslatable("a result that is not a number")

    def _write(self, start: str, slots: Sequence[Case]) -> None:
        for n, x in enumerate(slots):
            self.memory.store(self.c.at(start, _SLOT * n), x)

    def export(self, value: Value) -> tuple[int, Reader]:
        """Its offset in the outputs, where the first byte is 1 if this code has run."""
        slots = [Case(np.uint8, self.c.trunc(1, "i8"))]
        reader = self._flatten(value, slots, with_arrays=True)
        offset = self.memory.reserve(_SLOT * len(slots))
        self._write(self.c.at("outputs", offset), slots)
        return offset, reader

    def append(self, target: Value, item: Value) -> None:
        if not isinstance(target, Known) or type(target.value) is not list:
            raise Untranslatable("`append` on something that is not a list")
        slots = [Case(int, str(len(self.lists)))]
        reader = self._flatten(item, slots, with_arrays=False)
        self._log = self._log or self.memory.buffer()
        self._write(self.memory.push(self._log, _SLOT * len(slots)), slots)
        self.lists.append(target.source)
        self._appends.append((reader, _SLOT * len(slots)))

    def appender(self) -> Callable[[Any, Sequence[list[Any]]], None]:
        """Given the outputs and the lists, it makes the appends that a run recorded."""
        return partial(_append_all, self._log, self._appends)


def _append_all(
    log: int, appends: list[tuple[Reader, int]], outputs: Any, lists: Sequence[list[Any]]
) -> None:
    address, _, length = struct.unpack_from("Pqq", outputs, log)
    data, at = ctypes.string_at(address, length), 0
    while at < length:
        (n,) = _word(data, at)
        reader, size = appends[n]
        lists[n].append(reader(data, at, {}))
        at += size
