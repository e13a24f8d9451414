"""Lays out shared memory, and puts a barrier wherever threads would otherwise race on it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tilefoundry._jit.kernel import ir
from tilefoundry._jit.layouts.placement import Storage
from tilefoundry._jit.packing import pack

Touch = tuple[ir.Buffer, bool]  # and whether it is a write


def _touches(statement: ir.Statement) -> set[Touch]:
    found = ((s.access.buffer, isinstance(s, ir.Store)) for s in ir.accesses([statement]))
    return {touch for touch in found if touch[0].storage is Storage.SMEM}


def _phases(body: Sequence[ir.Statement]) -> Iterator[set[ir.Buffer]]:
    """The buffers in use at each step. What outlives a loop's trip is in use throughout it."""
    for position, statement in enumerate(body):
        used = {buffer for buffer, _ in _touches(statement)}
        if isinstance(statement, ir.Loop) and statement.collective:
            before = {buffer for earlier in body[:position] for buffer, _ in _touches(earlier)}
            yield from (phase | (used & before) for phase in _phases(statement.body))
        else:
            yield used


def allocate(body: Sequence[ir.Statement], order: Sequence[ir.Buffer]) -> dict[ir.Buffer, int]:
    """Byte offsets. Buffers with disjoint lifetimes share space."""
    lifetimes: dict[ir.Buffer, tuple[int, int]] = {}
    for step, used in enumerate(_phases(body)):
        for buffer in used:
            lifetimes[buffer] = lifetimes.get(buffer, (step, step))[0], step
    return pack({b: (b.nbytes, *lifetimes[b]) for b in order if b in lifetimes}, alignment=16)


def with_barriers(body: list[ir.Statement], offsets: dict[ir.Buffer, int]) -> list[ir.Statement]:
    def clash(a: Touch, b: Touch) -> bool:
        (x, x_writes), (y, y_writes) = a, b
        overlap = offsets[x] < offsets[y] + y.nbytes and offsets[y] < offsets[x] + x.nbytes
        return overlap and (x_writes or y_writes)

    return _separate(body, set(), clash)[0]


def _separate(
    body: Sequence[ir.Statement], pending: set[Touch], clash: Callable[[Touch, Touch], bool]
) -> tuple[list[ir.Statement], set[Touch]]:
    """`pending` holds the accesses since the last barrier, before and after `body`."""
    separated: list[ir.Statement] = []
    for statement in body:
        if isinstance(statement, ir.Loop) and statement.collective:
            inner, after = _separate(statement.body, pending, clash)
            while not after <= pending:
                pending = pending | after
                inner, after = _separate(statement.body, pending, clash)
            separated.append(replace(statement, body=inner))
            pending = after
            continue
        touches = _touches(statement)
        if any(clash(a, b) for a in pending for b in touches):
            separated.append(ir.Barrier())
            pending = set()
        separated.append(statement)
        pending = pending | touches
    return separated, pending
