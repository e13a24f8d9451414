"""Indexing, broadcasting and assignment, as loops over the elements of small arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilefoundry.elements.casts import cast, constant, exact, integer, spread, stored
from tilefoundry.elements.code import FALSE, TRUE, Code, Status, Untranslatable, literal
from tilefoundry.elements.memory import Memory
from tilefoundry.elements.values import (
    MOST_ELEMENTS,
    Array,
    Case,
    Items,
    Known,
    Lazy,
    Scalar,
    Value,
    View,
    family,
    size,
)

# NumPy walks a transposed matrix in the order of its memory, and these loops do not.
MOST_STRIDED = 1 << 12


class Slice(NamedTuple):
    start: str | None = None
    stop: str | None = None
    step: str = "1"


Index = Value | Slice


def trips(c: Code, start: str, stop: str, step: str) -> str:
    """The length of a range."""
    c.check(c.no(c.eq(step, 0)))
    rises = c.slt(0, step)
    low, high = c.pick(rises, start, stop), c.pick(rises, stop, start)
    pace = c.pick(rises, step, c.sub(0, step))
    count = c.pick(c.slt(low, high), c.add(c.udiv(c.sub(c.sub(high, low), 1), pace), 1), "0")
    c.check(c.sle(0, count))
    return count


class Arrays:
    def __init__(self, c: Code, memory: Memory) -> None:
        self.c, self.memory = c, memory
        self.pending = 0  # how many lazy arrays the current statement has made

    def lazy(self, value: Value) -> Lazy:
        if isinstance(value, Lazy):
            return value
        if not isinstance(value, View):
            raise Untranslatable("something else where an array is needed")
        is_strided = len(value.shape) > 1 and value.strides[-1] != str(size(value.kind))
        limit = MOST_STRIDED if is_strided and "1" not in value.shape else MOST_ELEMENTS
        return Lazy(value.kind, value.shape, lambda i: self.memory.load(value, i), (value,), limit)

    def copy(self, value: Value) -> View:
        source = self.lazy(value)
        result = self.memory.allocate(source.kind, source.shape)
        self._fill(result, source)
        return result

    def view(self, value: Value) -> View:
        return value if isinstance(value, View) else self.copy(value)

    def settled(self, value: Value) -> Value:
        """With nothing left to compute later."""
        return self.copy(value) if isinstance(value, Lazy) else value

    def position(self, index: Value, extent: str) -> str:
        return self.c.position(integer(self.c, index), extent, Status.BAD_INPUT.value)

    def select(self, array: View, indices: Sequence[Index]) -> View:
        """Basic indexing. One element comes as a view with no axes."""
        c, data, shape, strides = self.c, array.data, [], []
        axes = list(zip(array.shape, array.strides, strict=True))
        spare = len(axes) - sum(not isinstance(index, Known) for index in indices)
        dots = [i for i in indices if isinstance(i, Known) and i.value is not None]
        if spare < 0 or dots[1:] or any(i.value is not ... or not spare for i in dots):
            raise Untranslatable("this form of index")
        for index in indices:
            if isinstance(index, Known):
                kept = [("1", "0")] if index.value is None else [axes.pop(0) for _ in range(spare)]
            elif isinstance(index, Slice):
                extent, stride = axes.pop(0)
                start, count = self._clipped(index, extent)
                data = c.at(data, c.mul(start, stride))
                kept = [(count, stride if index.step == "1" else c.mul(stride, index.step))]
            else:
                (extent, stride), kept = axes.pop(0), []
                data = c.at(data, c.mul(self.position(index, extent), stride))
            shape += [extent for extent, _ in kept]
            strides += [stride for _, stride in kept]
        shape += [extent for extent, _ in axes]
        strides += [stride for _, stride in axes]
        return replace(array, data=data, shape=tuple(shape), strides=tuple(strides))

    def _clipped(self, part: Slice, extent: str) -> tuple[str, str]:
        if part == Slice():
            return "0", extent
        c, step = self.c, literal(part.step)
        rises = c.slt(0, part.step) if step is None else str(step > 0)
        low, high = c.pick(rises, "0", "-1"), c.pick(rises, extent, c.sub(extent, 1))

        def bound(given: str | None, default: str) -> str:
            if given is None:
                return default
            wrapped = c.pick(c.slt(given, 0), c.add(given, extent), given)
            return c.smaller(c.larger(wrapped, low), high)

        start = bound(part.start, c.pick(rises, low, high))
        return start, trips(c, start, bound(part.stop, c.pick(rises, high, low)), part.step)

    def value(self, view: View) -> Value:
        return view if view.shape else Scalar((self.memory.load(view),))

    def _rows(self, array: View, rows: View, at: Sequence[str]) -> View:
        if family(rows.kind) not in "iu" or len(rows.shape) > 1:
            raise Untranslatable("this form of index")
        return self.select(array, [Scalar((self.memory.load(rows, at),))])

    def gather(self, array: View, rows: View) -> View:
        result = self.memory.allocate(array.kind, (*rows.shape, *array.shape[1:]))
        with self.memory.each(rows.shape) as at:
            row = replace(result, shape=result.shape[1:], strides=result.strides[1:])
            row = replace(row, data=self.memory.address(result, at))
            self._fill(row, self.lazy(self._rows(array, rows, at)))
        return result

    def scatter(self, array: View, rows: View, value: Value) -> None:
        shape, rows = (*rows.shape, *array.shape[1:]), self.copy(rows)
        source = self.memory.allocate(array.kind, shape)
        self.assign(source, value)
        with self.memory.each(rows.shape) as at:
            row = self._rows(array, rows, at)
            self.memory.before_writing(row)
            self._fill(
                row, Lazy(row.kind, row.shape, lambda i: self.memory.load(source, [*at, *i]))
            )

    def from_items(self, items: Items, kind: type) -> View:
        result = self.memory.allocate(kind, [str(len(items.values))])
        for n, item in enumerate(items.values):
            x = spread(self.c, lambda x: Case(kind, exact(self.c, x, kind)), item)
            self.memory.store(self.memory.address(result, [str(n)]), x.cases[0])
        return result

    def match(self, a: str, b: str, broadcasts: bool = True) -> None:
        """Two extents must be equal. NumPy also broadcasts one that only happens to be 1."""
        c = self.c
        if a != b:
            if broadcasts:
                c.check(c.any(c.eq(a, b), c.no(c.any(c.eq(a, 1), c.eq(b, 1)))))
            c.check(c.eq(a, b), Status.BAD_INPUT)

    def stretched(self, value: Array, shape: Sequence[str]) -> Lazy:
        extra = len(shape) - len(value.shape)
        if extra < 0:
            raise Untranslatable("a value with more axes than its target")
        for ours, theirs in zip(value.shape, shape[extra:], strict=True):
            if ours != "1":
                self.match(ours, theirs)
        repeats = extra or "1" in value.shape
        source = self.lazy(self.settled(value) if repeats else value)

        def element(index: Sequence[str]) -> Case:
            pairs = zip(source.shape, index[extra:], strict=True)
            return source.element(["0" if extent == "1" else i for extent, i in pairs])

        return replace(source, shape=tuple(shape), element=element)

    def map(
        self, operation: Callable[..., Case], *operands: Value, limit: int = MOST_ELEMENTS
    ) -> Value:
        c, shapes = self.c, [x.shape for x in operands if isinstance(x, Array)]
        if not shapes:
            return spread(c, operation, *operands)
        shape = tuple(
            next((s[n] for s in shapes if len(s) >= -n and s[n] != "1"), "1")
            for n in range(-max(map(len, shapes)), 0)
        )
        parts = [self.stretched(x, shape) if isinstance(x, Array) else x for x in operands]
        arrays = [part for part in parts if isinstance(part, Lazy)]

        def computed(element: Callable[[Lazy], Case]) -> Case:
            numbers = (Scalar((element(x),)) if isinstance(x, Lazy) else x for x in parts)
            first, *others = spread(c, operation, *numbers).cases
            if others:
                raise Untranslatable("an array whose dtype changes")
            return first

        # This also makes the checks on the numbers, which NumPy makes even for empty arrays.
        kind = computed(lambda x: Case(x.kind, constant(c, x.kind, 1))).kind
        self.pending += 1
        reads = tuple(view for array in arrays for view in array.reads)
        limit = min(limit, *(array.limit for array in arrays))
        return Lazy(kind, shape, lambda i: computed(lambda x: x.element(i)), reads, limit)

    def assign(self, target: View, value: Value) -> None:
        c, kind = self.c, target.kind
        if target.shape:
            self.memory.limit(target.shape, MOST_ELEMENTS)  # before it is saved
        if not isinstance(value, Array):
            convert = exact if target.shape else stored
            (x,) = spread(c, lambda x: Case(kind, convert(c, x, kind)), value).cases
            self.memory.before_writing(target)
            return self._fill(target, Lazy(kind, target.shape, lambda _: x))
        source = self.stretched(value, target.shape)
        clash = c.any(*(self._clash(target, view) for view in source.reads))
        if isinstance(value, View) and len(target.shape) == 1:
            # NumPy copies vectors that run the same way with no buffer, so its order can show.
            steps = target.strides[0], value.strides[0]
            opposed = (c.all(c.slt(a, 0), c.slt(0, b)) for a, b in (steps, steps[::-1]))
            c.check(c.any(c.no(clash), c.same(*steps), *opposed))
        self.memory.before_writing(target)
        with c.block(f"if {clash}"):
            self._fill(target, self.lazy(self.copy(source)))
        with c.block("else"):
            self._fill(target, source)

    def _clash(self, target: View, read: View) -> str:
        """Whether writing one element of `target` could change another that is read later."""
        c, ends = self.c, []
        for view in (target, read):
            ends += [c.at(view.data, offset) for offset in self.memory.span(view)]
        in_step = FALSE
        if len(target.shape) == len(read.shape) and size(target.kind) == size(read.kind):
            ours, theirs = ((view.data, *view.shape, *view.strides) for view in (target, read))
            moves = (TRUE if n == "1" else c.no(c.eq(s, 0)) for n, s in _axes(target))
            in_step = c.all(*map(c.same, ours, theirs), *moves)
        return c.all(c.ult(ends[0], ends[3]), c.ult(ends[2], ends[1]), c.no(in_step))

    def _fill(self, target: View, source: Lazy) -> None:
        if target.shape:
            self.memory.limit(target.shape, min(source.limit, self.lazy(target).limit))
        with self.memory.each(target.shape) as index:
            x = Case(target.kind, cast(self.c, source.element(index), target.kind))
            self.memory.store(self.memory.address(target, index), x)


def _axes(view: View) -> list[tuple[str, str]]:
    return list(zip(view.shape, view.strides, strict=True))
