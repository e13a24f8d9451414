"""Loads, stores and buffers, and the journal that lets a failed run undo its writes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce

import numpy as np

from tilefoundry.elements.casts import cast
from tilefoundry.elements.code import Code, Status
from tilefoundry.elements.inputs import Inputs
from tilefoundry.elements.values import MOST_ELEMENTS, Case, View, family, machine, size

# A buffer is three words of the outputs: its address, its capacity and its length.
_BUFFER = 24
_BUFFERS_FOR_A_SITE = 4
# The journal is the first buffer. Its budget follows, then a table of the written arrays' spans.
_BUDGET, _SPANS = 24, 32
# Bytes that can be copied in the time that Python takes over one store, and NumPy over one element.
_COST_OF_A_STORE, _COST_IN_A_SLICE = 128, 16
# Past the processor's cache, slices are saved only as fast as the time gained on Python pays for.
_CACHED_BYTES, _BYTES_FOR_WORK = 3 << 20, 8

# Each store first saves what it overwrites. Once that has cost as much as saving the whole
# arrays would, they are saved whole and the journal closes. `remember` gives 1 while it is open.
RUNTIME = f"""
def push(buffer: ptr, count: i64) -> ptr:
    used = load(at(buffer, 16), i64)
    needed = add(used, count)
    if sle(load(at(buffer, 8), i64), needed):
        capacity = add(add(needed, used), 256)
        moved = external("realloc", ptr, load(buffer, ptr), capacity)
        if eq(moved, zero(ptr)):
            return moved
        store(buffer, moved)
        store(at(buffer, 8), capacity)
    store(at(buffer, 16), needed)
    return at(load(buffer, ptr), used)

def save(journal: ptr, start: ptr, count: i64) -> i1:
    entry = push(journal, add(count, 16))
    if eq(entry, zero(ptr)):
        return False
    external("memcpy", ptr, entry, start, count)
    store(at(entry, count), start)
    store(at(entry, add(count, 8)), count)
    return True

def remember(journal: ptr, start: ptr, count: i64, cost: i64) -> i64:
    left = sub(load(at(journal, {_BUDGET}), i64), add(count, cost))
    store(at(journal, {_BUDGET}), left)
    if slt(0, left):
        return select(save(journal, start, count), 1, -1)
    v_span = load(at(journal, {_SPANS}), ptr)
    while True:
        if eq(load(v_span, ptr), zero(ptr)):
            return 0
        if not_(save(journal, load(v_span, ptr), load(at(v_span, 8), i64))):
            return -1
        v_span = at(v_span, 16)

def close(journal: ptr, status: i64) -> i64:
    first = load(journal, ptr)
    v_end = select(eq(status, 0), 0, load(at(journal, 16), i64))
    while True:
        if eq(v_end, 0):
            external("free", void, first)
            return status
        count = load(at(first, sub(v_end, 8)), i64)
        start = load(at(first, sub(v_end, 16)), ptr)
        v_end = sub(v_end, add(count, 16))
        external("memcpy", ptr, start, at(first, v_end), count)
"""


class Memory:
    def __init__(self, c: Code, inputs: Inputs, owners: Callable[[], list[str]]) -> None:
        self.c, self.inputs, self._owners = c, inputs, owners
        self.extent = _SPANS + 8  # of the outputs, in bytes
        self.buffers: list[int] = []
        self.written: set[int] = set()
        self.stores = 0

    def reserve(self, count: int) -> int:
        self.extent += count
        return self.extent - count

    def buffer(self) -> int:
        self.buffers.append(self.reserve(_BUFFER))
        return self.buffers[-1]

    def push(self, place: object, count: object) -> str:
        c = self.c
        start = c.let(f"push({c.at('outputs', place)}, {count})")
        c.check(c.no(c.eq(start, c.zero("ptr"))))
        return start

    def limit(self, shape: Sequence[str], most: int) -> None:
        c = self.c
        count = reduce(c.fmul, (c.sitofp(c.larger(extent, "1"), "f64") for extent in shape))
        c.check(c.fle(count, c.sitofp(most, "f64")), Status.LARGE)

    def allocate(self, kind: type, shape: Sequence[str]) -> View:
        """An array in one of this site's buffers that no variable refers to."""
        c, owners = self.c, self._owners()
        self.limit(shape, MOST_ELEMENTS)

        def is_held(place: str) -> str:
            return c.any(*(c.eq(owner, place) for owner in owners))

        place = str(self.buffer())
        for _ in range(_BUFFERS_FOR_A_SITE - 1 if owners else 0):
            place = c.pick(is_held(place), str(self.buffer()), place)
        c.check(c.no(is_held(place)))
        strides = [str(size(kind))]
        for extent in reversed(shape):
            strides.insert(0, c.mul(strides[0], extent))
        c.line(f"store({c.at('outputs', c.add(place, 16))}, 0)")
        return View(kind, self.push(place, strides[0]), tuple(shape), tuple(strides[1:]), place)

    @contextmanager
    def each(self, shape: Sequence[str]) -> Iterator[list[str]]:
        with ExitStack() as loops:
            yield ["0" if n == "1" else loops.enter_context(self.c.counting(n)) for n in shape]

    def address(self, view: View, index: Sequence[str]) -> str:
        return reduce(self.c.at, map(self.c.mul, index, view.strides), view.data)

    def load(self, view: View, index: Sequence[str] = ()) -> Case:
        c, held = self.c, _in_memory(view.kind)
        raw = Case(held, c.load(self.address(view, index), machine(held)))
        return Case(view.kind, cast(c, raw, view.kind))

    def store(self, address: str, x: Case) -> None:
        self.c.line(f"store({address}, {cast(self.c, x, _in_memory(x.kind))})")

    def span(self, view: View) -> tuple[str, str]:
        """The offsets of its first byte and past its last. They are equal if it is empty."""
        c, low, high = self.c, "0", str(size(view.kind))
        for extent, stride in zip(view.shape, view.strides, strict=True):
            reach = c.mul(c.sub(extent, 1), stride)
            low, high = c.add(low, c.smaller(reach, "0")), c.add(high, c.larger(reach, "0"))
        return low, c.pick(c.any(*(c.eq(extent, 0) for extent in view.shape)), low, high)

    def before_writing(self, view: View) -> None:
        c = self.c
        self.stores += 1
        for root in sorted(view.roots):
            if self.inputs.arrays[root][2]:
                self.written.add(root)
            else:
                c.check(c.no(c.same(view.owner, str(~root))), Status.BAD_INPUT)
        if not view.roots:
            return
        shape, count = view.shape, str(size(view.kind))
        if view.strides[-1:] == (count,):
            shape, count = shape[:-1], c.mul(shape[-1], count)
        cost = _COST_IN_A_SLICE if view.shape else _COST_OF_A_STORE
        with c.block("if rarely(v_open)"):
            if view.shape:
                affordable = c.add(c.mul("v_work", _BYTES_FOR_WORK), _CACHED_BYTES)
                c.check(c.slt(c.load(c.at("outputs", 16), "i64"), affordable), Status.LARGE)
            with self.each(shape) as index, c.block("if v_open"):
                state = c.let(f"remember(outputs, {self.address(view, index)}, {count}, {cost})")
                c.check(c.sle(0, state))
                c.line(f"v_open = {c.eq(state, 1)}")

    def open_journal(self) -> None:
        """Runs first, but is emitted last, when the written arrays are known."""
        c, table, total = self.c, self.reserve(16 * len(self.written) + 8), "0"
        c.line(f"store({c.at('outputs', _SPANS)}, {c.at('outputs', table)})")
        for n, root in enumerate(sorted(self.written)):
            view = self.inputs.arrays[root][1]
            low, high = self.span(view)
            c.line(f"store({c.at('outputs', table + 16 * n)}, {c.at(view.data, low)})")
            c.line(f"store({c.at('outputs', table + 16 * n + 8)}, {c.sub(high, low)})")
            total = c.add(total, c.sub(high, low))
        c.line(f"store({c.at('outputs', _BUDGET)}, {total})")
        c.line("v_open = True")


def _in_memory(kind: type) -> type:
    """The kind in which memory holds it."""
    return np.uint8 if family(kind) == "b" else kind
