"""Simulated memory that remembers who touched each element, and when."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from tilefoundry._jit.dtypes import NDArray

_NOBODY, _SEVERAL = -1, -2

# Kinds of fault, each with a mask of the accesses just made that have it.
Findings: TypeAlias = Iterator[tuple[str, NDArray]]


class _Touches:
    """Who last read, or wrote, each cell: which thread since the barrier, and which CTA."""

    def __init__(self, cells: int) -> None:
        self.unit: NDArray = np.full(cells, _NOBODY, np.int64)
        self.epoch = np.full(cells, -1, np.int32)
        self.cta: NDArray = np.full(cells, _NOBODY, np.int32)

    def by_others(self, cells: NDArray, units: NDArray, ctas: NDArray, epoch: int) -> NDArray:
        unordered = (self.epoch[cells] == epoch) & (self.unit[cells] != units)
        return np.asarray(unordered | ((self.cta[cells] != _NOBODY) & (self.cta[cells] != ctas)))

    def record(self, cells: NDArray, units: NDArray, ctas: NDArray, epoch: int) -> None:
        earlier = (
            (self.epoch[cells] == epoch) & (self.unit[cells] != units),
            (self.cta[cells] != _NOBODY) & (self.cta[cells] != ctas),
        )
        self.epoch[cells] = epoch
        for owners, new, shared in zip((self.unit, self.cta), (units, ctas), earlier, strict=True):
            owners[cells] = new
            owners[cells[shared | (owners[cells] != new)]] = _SEVERAL


class Shadow:
    """Finds races, and reads of cells that hold nothing, or another buffer's data."""

    def __init__(
        self, cells: int, threads: int, holder: int = _NOBODY, private: bool = False
    ) -> None:
        self.threads, self.private = threads, private
        self.holder = np.full(cells, holder, np.int16)
        self.reads, self.writes = (_Touches(0 if private else cells) for _ in range(2))

    def read(self, cells: NDArray, units: NDArray, epoch: int, holder: int) -> Findings:
        if not self.private:
            touch = cells, units, units // self.threads, epoch
            yield (
                "race: a read of what another thread wrote, with no barrier between",
                self.writes.by_others(*touch),
            )
            self.reads.record(*touch)
        yield "read of unwritten memory", self.holder[cells] != holder

    def write(self, cells: NDArray, units: NDArray, epoch: int, holder: int) -> Findings:
        yield from self.contend(cells, units, epoch, holder)
        if not self.private:
            touch = cells, units, units // self.threads, epoch
            yield "race: two threads write one element", self.writes.by_others(*touch)

    def contend(self, cells: NDArray, units: NDArray, epoch: int, holder: int) -> Findings:
        """A write that may meet other writes."""
        self.holder[cells] = holder
        if not self.private:
            touch = cells, units, units // self.threads, epoch
            yield (
                "race: a write to what another thread read, with no barrier between",
                self.reads.by_others(*touch),
            )
            self.writes.record(*touch)

    def spoil(self, cells: NDArray, units: NDArray, epoch: int, holder: int) -> Findings:
        """The start of an asynchronous write: until it lands, the cells hold nothing."""
        return self.write(cells, units, epoch, _NOBODY)

    def vacate(self, cells: NDArray, units: NDArray, epoch: int, holder: int) -> Findings:
        """As `spoil`, for a producer, which its own barriers order."""
        return self.fill(cells, units, epoch, _NOBODY)

    def fill(self, cells: NDArray, units: NDArray, epoch: int, holder: int) -> Findings:
        self.holder[cells] = holder
        return iter(())
