"""A plan as one flat Python function: `run(stream, *parameters, *results)`."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, Protocol, TypeAlias

import numpy as np

from tilefoundry._jit.backends.host_memory import Lease, array_at
from tilefoundry._jit.backends.stretches import Call, Repeat, Stretch, loop, one_by_one
from tilefoundry._jit.codegen import Namespace
from tilefoundry._jit.fusion.fuse import strided_base
from tilefoundry._jit.graph import reference
from tilefoundry._jit.graph.node import Graph, Kind, Node, memory_of
from tilefoundry._jit.graph.simplify import checks_alone, without_checks
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.library import ROUTINES
from tilefoundry._jit.plan import HostLoop, Launch, LibraryCall, Plan, Step, make_plan
from tilefoundry._jit.target import Target

Runner: TypeAlias = Callable[..., None]


class Backend(Protocol):
    target: Target

    def load(self, launches: Sequence[Launch]) -> Sequence[Any]:
        """For each kernel, the callee of its calls."""

    def lines(self, stretch: Stretch, names: Namespace, largest_product: int) -> list[str]:
        """Python that runs the stretch on `stream`, in a plan with a product of that size."""

    def allocate(self, nbytes: int, stream: int) -> tuple[int, Any]:
        """The address of scratch memory, and a token for `release`."""

    def release(self, token: Any, stream: int) -> None: ...

    def read_flag(self, address: int, stream: int) -> int:
        """An int32, once the work so far is done."""


class OnHost:
    def lines(self, stretch: Stretch, names: Namespace, largest_product: int) -> list[str]:
        return one_by_one(stretch, names)

    def allocate(self, nbytes: int, stream: int) -> tuple[int, Any]:
        lease = Lease(nbytes)
        return lease.address, lease

    def release(self, token: Any, stream: int) -> None:
        """The lease ends with the call that holds it."""

    def read_flag(self, address: int, stream: int) -> int:
        return ctypes.c_int32.from_address(address).value


def plans_for(graph: Graph, target: Target, strict: bool) -> list[Plan]:
    """A fault must leave the arguments unharmed, so it is looked for before anything is written."""
    apart = graph.checks and graph.writes
    parts = [checks_alone(graph), without_checks(graph)] if apart else [graph]
    return [make_plan(part, target, strict) for part in parts]


def joined(plans: Sequence[Plan], backend: Backend) -> Runner:
    if len(plans) == 1:
        return assemble(plans[0], backend)
    check, work = (assemble(plan, backend) for plan in plans)
    count = len(plans[0].graph.parameters)

    def run(stream: int, *arguments: Any) -> None:
        check(stream, *arguments[:count])
        work(stream, *arguments)

    return run


def assemble(plan: Plan, backend: Backend) -> Runner:
    names = Namespace()
    given = [*plan.graph.parameters, *map(memory_of, plan.graph.results)]
    where = {node: (f"a{position}", 0) for position, node in enumerate(given)}
    where |= {node: ("scratch", offset) for node, offset in plan.scratch.items()}
    kernels = iter(backend.load(plan.kernels))

    def bound(step: Step, counters: tuple[str, ...]) -> Call | Repeat:
        if isinstance(step, HostLoop):
            inner = (*counters, step.trips.name)
            return Repeat(step.trips, tuple(bound(x, inner) for x in step.steps))
        callee = next(kernels) if isinstance(step, Launch) else _library_runner(step, counters)
        pairs = zip(step.operands, step.starts, strict=True)
        operands = ((where[x][0], where[x][1] + start) for x, start in pairs)
        return Call(callee, (*operands, *((name, 0) for name in counters)))

    def calls(steps: Sequence[Step], counters: tuple[str, ...]) -> Iterator[str]:
        for needs_python, group in groupby(steps, _needs_python):
            if not needs_python:
                stretch = tuple(bound(step, counters) for step in group)
                yield from backend.lines(stretch, names, plan.largest_product)
                continue
            for step in group:
                if isinstance(step, HostLoop):
                    yield from loop(step.trips, calls(step.steps, (*counters, step.trips.name)))
                else:
                    yield from one_by_one((bound(step, counters),), names)

    lines = list(calls(plan.steps, ()))
    if plan.graph.flag:
        base, offset = where[plan.graph.flag]
        flag = f"{names.name(backend.read_flag)}({base} + {offset}, stream)"
        lines.append(f"{names.name(plan.graph.raise_fault)}({flag})")
    if plan.scratch:
        lines = [
            f"scratch, token = {names.name(backend.allocate)}({plan.scratch_bytes}, stream)",
            "try:",
            *(f"    {line}" for line in lines),
            "finally:",
            f"    {names.name(backend.release)}(token, stream)",
        ]
    return names.function(["stream", *(f"a{position}" for position in range(len(given)))], lines)


def _needs_python(step: Step) -> bool:
    if isinstance(step, HostLoop):
        return any(map(_needs_python, step.steps))
    return isinstance(step, LibraryCall)


def _library_runner(call: LibraryCall, counters: Sequence[str]) -> Runner:
    def locator(operand: Node) -> Callable[[int, dict[str, int]], Any]:
        base, at = strided_base(operand), ix.identity(operand.shape)
        address = ix.address(at if base is operand else operand.detail, base.shape)
        axes, dtype = ix.axis_vars(operand.shape), operand.dtype
        strides = [address.terms.get(var, 0) * dtype.itemsize for var in axes]
        offset = address.substitute(dict.fromkeys(axes, 0)) * dtype.itemsize
        # A view of bytes takes a fraction of the time of `array_at`, which short rows would notice.
        memory: Any = (ctypes.c_char * base.nbytes).from_address
        shape = operand.shape
        first = offset.evaluate if offset.variables else lambda trips: offset.const
        return lambda start, trips: np.ndarray(shape, dtype, memory(start), first(trips), strides)

    locators = [locator(operand) for operand in (*call.node.inputs, call.node)]
    compute = ROUTINES[call.node.kind].bind(call.node)

    def run(stream: int, *arguments: int) -> None:
        trips = dict(zip(counters, arguments[len(locators) :], strict=True)) if counters else {}
        compute(*[locate(at, trips) for locate, at in zip(locators, arguments, strict=False)])

    return run


def reference_runner(graph: Graph) -> Runner:
    nodes, count = graph.parameters + graph.results, len(graph.parameters)
    scalars = [i < count and node.kind is Kind.SCALAR for i, node in enumerate(nodes)]

    def run(stream: int, *arguments: Any) -> None:
        given = [
            value if is_scalar else array_at(value, node.dtype, node.shape)
            for node, is_scalar, value in zip(nodes, scalars, arguments, strict=True)
        ]
        found = reference.Evaluation(graph, given[:count])
        for destination, value in zip(given[count:], found.results, strict=True):
            destination[...] = value
        for parameter, value in found.writes.items():
            # Other threads may own the elements between those of a strided argument.
            destination = given[graph.parameters.index(parameter)]
            np.copyto(destination, value, where=found.stored[parameter])

    return run
