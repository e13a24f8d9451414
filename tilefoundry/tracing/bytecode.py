"""What the user's bytecode says about the statement or the expression that a frame is running."""

import dis
import inspect
from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from itertools import zip_longest
from types import CodeType, FrameType
from typing import NamedTuple

_COLLECTING = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_IDLE = ("NOP", "POP_TOP", "POP_EXCEPT", "EXTENDED_ARG", "END_FOR", "NOT_TAKEN")
_BOOLEANS = ("True_", "False_")
_CALLS = ("PRECALL", "KW_NAMES", "CALL")


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


class Body(NamedTuple):
    """The names in a block. Its `temporaries` are assigned there, and never read afterwards."""

    names: frozenset[str]
    temporaries: frozenset[str]


def _reached(starts: Iterable[int], onward: Callable[[int], Iterable[int]]) -> set[int]:
    found = set(pending := list(starts))
    while pending:
        pending += (fresh := set(onward(pending.pop())) - found)
        found |= fresh
    return found


def _always_jumps(step: dis.Instruction) -> bool:
    return step.opname.startswith("JUMP_") and "_IF" not in step.opname


def _accesses(step: dis.Instruction) -> list[tuple[str, str]]:
    """Each local that it uses, with "LOAD", "STORE" or "DELETE". It may use two."""
    if "_FAST" not in step.opname:
        return []
    names = step.argval if type(step.argval) is tuple else (step.argval,)
    return list(zip(names, step.opname.replace("_BORROW", "").split("_")[::2], strict=False))


class _Flow:
    """Instructions by number, and which can follow which. A block need not be contiguous."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self.steps = steps = list(bytecode)
        number = {step.offset: n for n, step in enumerate(steps)}
        self.jumps = {
            n: number[step.argval] for n, step in enumerate(steps) if step.opcode in dis.hasjrel
        }
        self.handlers = {
            number[offset]: number[entry.target]
            for entry in bytecode.exception_entries  # type: ignore[attr-defined]
            for offset in range(entry.start, entry.end)
            if offset in number
        }

    def at(self, offset: int) -> int:
        return bisect(self.steps, offset, key=lambda step: step.offset) - 1

    def after(self, n: int) -> list[int]:
        step = self.steps[n]
        onward = [] if step.opname in _ENDS or _always_jumps(step) else [n + 1]
        return onward + [table[n] for table in (self.jumps, self.handlers) if n in table]

    def unwinding(self, n: int) -> set[int]:
        """The handlers that an exception at `n` may pass through."""
        return _reached([n], lambda m: [self.handlers[m]] if m in self.handlers else ())

    def effects(self, n: int) -> Iterator[int]:
        """The straight run from `n` on, without the steps that only tidy up."""
        for _ in self.steps:
            name, is_jump = self.steps[n].opname, _always_jumps(self.steps[n])
            if not is_jump and name not in _IDLE:
                yield n
                if name in _ENDS or n in self.jumps:
                    return
            n = self.jumps[n] if is_jump else n + 1

    def _is_read(self, name: str, start: int) -> bool:
        def first_use(n: int) -> str | None:
            return next((how for local, how in _accesses(self.steps[n]) if local == name), None)

        reached = _reached([start], lambda n: () if first_use(n) else self.after(n))
        return any(first_use(n) == "LOAD" for n in reached)

    def body(self, members: Collection[int], end: int) -> Body:
        names, stored = set[str](), set[str]()
        for step in map(self.steps.__getitem__, members):
            stored.update(name for name, how in _accesses(step) if how == "STORE")
            if step.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree):
                names.update(step.argval if type(step.argval) is tuple else [step.argval])
            elif type(step.argval) is CodeType:
                names.update(name for code in nested_code(step.argval) for name in code.co_names)
        return Body(frozenset(names), frozenset(n for n in stored if not self._is_read(n, end)))

    def past_with(self, enter: int) -> int:
        """Where a `with` statement goes on, as it does if its manager swallows an exception."""
        return self.jumps[min(n for n in self.jumps if n > self.handlers[enter + 1])]


_flow = lru_cache(maxsize=256)(_Flow)


def _position(frame: FrameType) -> tuple[_Flow, int]:
    flow = _flow(frame.f_code)
    return flow, flow.at(frame.f_lasti)


def for_body(frame: FrameType) -> Body | None:
    """None unless `frame` is starting a `for` statement, whose state is all in its variables."""
    flow, start = _position(frame)
    steps, head = flow.steps, next(flow.effects(start + 1), start)
    is_for = (steps[start].opname, steps[head].opname) == ("GET_ITER", "FOR_ITER")
    if not is_for or frame.f_code.co_flags & inspect.CO_GENERATOR:
        return None
    ahead = _reached([head + 1], lambda n: () if n in (start, head) else flow.after(n))
    before: dict[int, list[int]] = {}
    for n in ahead - {start, head}:
        for later in flow.after(n):
            before.setdefault(later, []).append(n)
    members = _reached([head], lambda n: before.get(n, ()))
    # A comprehension's list lies on the stack, under the iterators of all its loops.
    loops = [range(n, flow.jumps[n]) for n in members if steps[n].opname == "FOR_ITER"]
    for n in members:
        if steps[n].opname in _COLLECTING and steps[n].argval > sum(n in loop for loop in loops):
            return None
    return flow.body(members, head)


def is_in_try(frame: FrameType) -> bool:
    flow, n = _position(frame)
    return any(
        flow.steps[m].opname == "PUSH_EXC_INFO" and flow.steps[m + 1].opname != "WITH_EXCEPT_START"
        for m in flow.unwinding(n)
    )


def with_body(frame: FrameType) -> Body | None:
    """None unless `frame` is entering a `with` statement, which holds all that it guards."""
    flow, enter = _position(frame)
    if frame.f_code.co_flags & inspect.CO_GENERATOR or enter + 1 not in flow.handlers:
        return None
    handler = flow.handlers[enter + 1]
    if flow.steps[handler + 1].opname != "WITH_EXCEPT_START" or flow.handlers.get(enter) == handler:
        return None

    def is_inside(n: int) -> bool:
        return n != handler and handler in flow.unwinding(n)

    return flow.body([*filter(is_inside, range(len(flow.steps)))], flow.past_with(enter))


def skipped_by_exit(frame: FrameType, entered: int) -> list[str]:
    """What follows the `with` at the offset `entered`, if `frame` is leaving it for elsewhere."""
    flow, leave = _position(frame)
    usual = list(flow.effects(flow.past_with(flow.at(entered))))
    onward = leave + 1 + (flow.steps[leave].opname == "PRECALL")
    for ours, theirs in zip_longest(flow.effects(onward), usual):
        if None in (ours, theirs) or any(
            getattr(flow.steps[ours], part) != getattr(flow.steps[theirs], part)
            for part in ("opname", "argval")
        ):
            return [flow.steps[n].opname for n in usual]
    return []


def is_called(frame: FrameType) -> bool:
    """Whether the name or the attribute that `frame` is loading is called on the spot."""
    flow, load = _position(frame)
    own = flow.steps[load].positions
    for step in flow.steps[load + 1 :] if own and own.col_offset is not None else ():
        if own and (span := step.positions) and span != own and span[::2] == own[::2]:
            return step.opname in _CALLS
    return False


def is_in_loop(frame: FrameType) -> bool:
    """Whether a loop holds the instruction that `frame` is running, or repeats it as its test."""
    flow, now = _position(frame)
    backward = ((target, n) for n, target in flow.jumps.items() if target <= n)
    is_test = flow.steps[now].positions
    return any(
        first <= now <= last or is_test in (step.positions for step in flow.steps[first:last])
        for first, last in backward
    )


def feeds_a_for(frame: FrameType) -> bool:
    """Whether the call that `frame` is making gives what a loop runs over."""
    flow, now = _position(frame)
    now += flow.steps[now].opname == "PRECALL"
    names = [s.opname for s in flow.steps[now : now + 5] if s.opname != "EXTENDED_ARG"]
    return names[:3] == ["CALL", "GET_ITER", "FOR_ITER"]


@lru_cache(maxsize=1024)
def booleans_under_is(code: CodeType) -> frozenset[bool | str]:
    """Python's, and the names of NumPy's, in `is True`, `case False` and the like."""
    steps = list(dis.get_instructions(code)) if dis.opmap["IS_OP"] in code.co_code[::2] else []
    tests = [step.positions for step in steps if step.opname == "IS_OP" and step.positions]
    return frozenset(
        step.argval
        for step in steps
        if type(step.argval) is bool or (type(step.argval) is str and step.argval in _BOOLEANS)
        # An operand starts or ends where the comparison does.
        if (at := step.positions) and any(at[::2] == x[::2] or at[1::2] == x[1::2] for x in tests)
    )
