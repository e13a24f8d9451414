"""Executes kernel IR. A register is an array that broadcasts to (units, lanes)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import gcd
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.backends.host_memory import array_at
from tilefoundry._jit.backends.program import OnHost, Runner
from tilefoundry._jit.backends.simulator.memory import FaultError, Shadow
from tilefoundry._jit.dtypes import NDArray
from tilefoundry._jit.errors import CheckError
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.layouts.index import Expr, Guard
from tilefoundry._jit.layouts.mesh import WARP
from tilefoundry._jit.layouts.placement import Storage
from tilefoundry._jit.ops.table import OPS
from tilefoundry._jit.plan import Launch
from tilefoundry._jit.target import Target, target_named


class Simulator(OnHost):
    def __init__(self, target: Target | None = None) -> None:
        self.target = target or target_named("sm_90a")

    def load(self, launches: Sequence[Launch]) -> list[Runner]:
        return [partial(simulate, launch.kernel) for launch in launches]


def simulate(kernel: ir.Kernel, stream: int, *arguments: Any) -> None:
    machine = _Machine(kernel, arguments)
    with np.errstate(all="ignore"):
        machine.block(kernel.body)
    machine.check_filled()


class _Machine:
    def __init__(self, kernel: ir.Kernel, arguments: Sequence[Any]) -> None:
        self.kernel, mesh = kernel, kernel.mesh
        self.threads, self.epoch = mesh.threads, 0
        self.unit = np.arange(mesh.ctas * mesh.threads)[:, None]
        self.variables: dict[str, Any] = {
            "cta": self.unit // mesh.threads,
            "thread": self.unit % mesh.threads,
        }
        self.registers: dict[str, NDArray] = {}
        self.running: Any = True  # which units
        self.in_flight: list[list[Callable[[], object]]] = [[]]  # groups of asynchronous copies
        self.data: dict[ir.Buffer, NDArray] = {}
        self.shadows: dict[ir.Buffer, Shadow] = {}
        self.numbers = {buffer: number for number, buffer in enumerate(kernel.shared)}
        written = kernel.written
        for argument, value in zip(kernel.arguments, arguments, strict=True):
            if isinstance(argument, ir.Register):
                self.registers[argument.name] = np.full((1, 1), value, argument.dtype)
                continue
            self.data[argument] = array_at(value, argument.dtype, (argument.size,))
            if argument in written:
                self.shadows[argument] = Shadow(
                    argument.size, mesh.threads, -1 if argument in kernel.fills else 0
                )
        for buffer in kernel.private:
            self.data[buffer] = np.zeros(self.unit.size * buffer.size, buffer.dtype)
            self.shadows[buffer] = Shadow(self.data[buffer].size, mesh.threads, private=True)
        # Buffers that share space share a shadow, whose cells are as small as their elements.
        self.cell = gcd(16, *(buffer.dtype.itemsize for buffer in kernel.shared))
        self.cells_per_cta = -(-kernel.shared_bytes // self.cell)
        shadow = Shadow(mesh.ctas * self.cells_per_cta, mesh.threads)
        for buffer in kernel.shared:
            self.data[buffer] = np.zeros(mesh.ctas * buffer.size, buffer.dtype)
            self.shadows[buffer] = shadow

    def block(self, body: Sequence[ir.Statement]) -> None:
        for statement in body:
            match statement:
                case ir.Let(var, value):
                    self.variables[var.name] = (
                        self.index(value) if isinstance(value, Expr) else self.registers[value.name]
                    )
                case ir.Compute(result):
                    values = np.asarray(self.compute(statement)).astype(result.dtype, copy=False)
                    self.registers[result.name] = np.atleast_2d(values)
                case ir.Assign(target, source):
                    self.registers[target.name] = self.registers[source.name]
                case ir.Load(result, access):
                    self.registers[result.name] = self.load(statement, access, result.lanes)
                case ir.Store(_, value):
                    self.store(statement, self.registers[value.name], value.lanes)
                case ir.AsyncCopy(access, source):
                    lanes = ir.lanes_of(access.offset)
                    self.store(statement, self.load(statement, source, lanes), lanes)
                case ir.Commit():
                    self.in_flight.append([])
                case ir.Wait(pending):
                    while len(self.in_flight) > pending + 1:
                        for land in self.in_flight.pop(0):
                            land()
                case ir.Barrier():
                    self.barrier()
                case ir.Reserve():
                    pass
                case ir.Loop(var, _, inner, _, guard):
                    with self.restricted(()):
                        for trip in range(var.lo, var.hi + 1):
                            self.variables[var.name] = trip
                            self.running = self.running & self.holds(guard)
                            self.block(inner)
                case ir.Phase(inner, guard):
                    with self.restricted(guard):
                        self.block(inner)
                case _:
                    raise AssertionError(f"{statement} is not simulated")

    @contextmanager
    def restricted(self, guard: Guard) -> Iterator[None]:
        outer, self.running = self.running, self.running & self.holds(guard)
        yield
        self.running = outer

    def barrier(self) -> None:
        by_cta = np.broadcast_to(self.running, self.unit.shape).reshape(-1, self.threads)
        if (divergent := by_cta.any(1) & ~by_cta.all(1)).any():
            raise CheckError(
                f"divergent barrier: not all threads of CTA {np.argmax(divergent)} reach it"
            )
        self.epoch += 1

    def index(self, expr: Expr) -> Any:
        self.variables[ir.LANE] = np.arange(ir.lanes_of(expr))[None, :]
        return expr.evaluate(self.variables)

    def holds(self, guard: Guard) -> Any:
        holds: Any = True
        for condition in guard:
            holds = holds & (self.index(condition) >= 0)
        return holds

    def compute(self, statement: ir.Compute) -> Any:
        result, detail = statement.result, statement.detail
        operands = [self.registers[operand.name] for operand in statement.operands]
        match statement.op:
            case "constant":
                return np.array(detail, dtypes.integer_like(result.dtype, signed=False)).view(
                    result.dtype
                )
            case "index":
                return self.index(detail)
            case "guard":
                return self.holds(detail)
            case "copy" | "cast":
                return operands[0]
            case "bitcast":
                return operands[0].view(result.dtype)
            case "join":
                return np.hstack(np.broadcast_arrays(*operands))
            case "lanes":
                whole = np.broadcast_to(
                    operands[0], (len(operands[0]), statement.operands[0].lanes)
                )
                return whole[:, detail : detail + result.lanes]
            case "shuffle":
                partner = self.variables["thread"][:, 0] ^ detail
                if detail >= WARP or partner.max() >= self.threads:
                    raise CheckError(
                        "a shuffle reaches outside its warp", location=statement.location
                    )
                rows = self.variables["cta"][:, 0] * self.threads + partner
                return operands[0][rows] if len(operands[0]) > 1 else operands[0]
        return OPS[statement.op].numpy(*operands)

    @contextmanager
    def accessing(
        self, statement: ir.Transfer, access: ir.Access, lanes: int
    ) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        """Gives the mask of the active lanes, with their offsets and units, and reports faults."""
        shape = (self.unit.size, lanes)
        active = np.broadcast_to(self.running & self.holds(access.guard), shape)
        offsets = np.broadcast_to(self.index(access.offset), shape)
        units, chosen = np.broadcast_to(self.unit, shape)[active], offsets[active]
        try:
            self.check_alignment(access, offsets, active)
            yield active, chosen, units
        except FaultError as fault:
            first = int(np.argmax(fault.wrong))
            raise CheckError(
                f"{fault.what}: {np.count_nonzero(fault.wrong)} access(es) to {access.buffer}, "
                f"the first at element {chosen[first]} by {self.describe(units[first])}",
                location=statement.location,
            ) from None

    def load(self, statement: ir.Transfer, access: ir.Access, lanes: int) -> NDArray:
        buffer = access.buffer
        with self.accessing(statement, access, lanes) as (active, offsets, units):
            values = np.zeros(active.shape, buffer.dtype)
            values[active] = self.data[buffer][self.track(buffer, offsets, units, Shadow.read)]
        return values

    def store(self, statement: ir.Store | ir.AsyncCopy, values: NDArray, lanes: int) -> None:
        buffer, touch = statement.access.buffer, Shadow.write
        if isinstance(statement, ir.AsyncCopy):
            touch = Shadow.spoil
        elif statement.contended:
            touch = Shadow.contend
        with self.accessing(statement, statement.access, lanes) as (active, offsets, units):
            elements = self.track(buffer, offsets, units, touch)
        self.data[buffer][elements] = np.broadcast_to(values, active.shape)[active]
        if touch is Shadow.spoil:
            self.in_flight[-1].append(partial(self.track, buffer, offsets, units, Shadow.contend))

    @staticmethod
    def check_alignment(access: ir.Access, offsets: NDArray, active: NDArray) -> None:
        wrong, start = np.zeros(active.shape, bool), 0
        for run in access.runs:
            wrong[:, start] = (offsets[:, start] + access.buffer.skew) % run != 0
            start += run
        if wrong.any() and (wrong := (wrong & active.all(1, keepdims=True))[active]).any():
            raise FaultError("misaligned vector", wrong)

    def track(
        self, buffer: ir.Buffer, offsets: NDArray, units: NDArray, touch: Callable[..., None]
    ) -> NDArray:
        """Checks the accesses, and gives their positions in `data`."""
        outside = (offsets < 0) | (offsets >= buffer.size)
        if outside.any():
            raise FaultError("out of bounds", outside)
        owners: Any = {Storage.GMEM: 0, Storage.SMEM: units // self.threads, Storage.RMEM: units}[
            buffer.storage
        ]
        elements: NDArray = owners * buffer.size + offsets
        cells = [elements]
        if buffer.storage is Storage.SMEM:
            width = buffer.dtype.itemsize // self.cell
            first = (
                owners * self.cells_per_cta
                + self.kernel.shared[buffer] // self.cell
                + offsets * width
            )
            cells = [first + part for part in range(width)]
        if shadow := self.shadows.get(buffer):
            for part in cells:
                touch(shadow, part, units, self.epoch, self.numbers.get(buffer, 0))
        return elements

    def describe(self, unit: int) -> str:
        return f"CTA {unit // self.threads}, thread {unit % self.threads}"

    def check_filled(self) -> None:
        for buffer in self.kernel.fills:
            missing = (
                self.shadows[buffer].holder != 0
                if buffer in self.shadows
                else np.ones(buffer.size, bool)
            )
            if missing.any():
                stores = (s for s in ir.accesses(self.kernel.body) if s.access.buffer == buffer)
                raise CheckError(
                    f"output not fully written: {np.count_nonzero(missing)} of the {buffer.size} "
                    f"elements of {buffer.name}, the first at {np.argmax(missing)}",
                    location=next((s.location for s in stores), None),
                )
