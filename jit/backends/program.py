"""A plan as one flat Python function: `run(stream, *parameters, *results)`."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from tilefoundry._jit.backends.host_memory import Lease, array_at
from tilefoundry._jit.codegen import Namespace
from tilefoundry._jit.fusion.fuse import strided_base
from tilefoundry._jit.graph import reference
from tilefoundry._jit.graph.node import Graph, Kind, Node, memory_of
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.plan import Launch, Plan, Product
from tilefoundry._jit.target import Target

Runner: TypeAlias = Callable[..., None]


class Backend(Protocol):
    target: Target

    def load(self, launches: Sequence[Launch]) -> list[Runner]:
        """For each kernel, a function of the stream and its arguments."""

    def allocate(self, nbytes: int, stream: int) -> tuple[int, Any]:
        """The address of scratch memory, and a token for `release`."""

    def release(self, token: Any, stream: int) -> None: ...


class OnHost:
    def allocate(self, nbytes: int, stream: int) -> tuple[int, Any]:
        lease = Lease(nbytes)
        return lease.address, lease

    def release(self, token: Any, stream: int) -> None:
        """The lease ends with the call that holds it."""


def assemble(plan: Plan, backend: Backend) -> Runner:
    names = Namespace()
    given = [*plan.graph.parameters, *map(memory_of, plan.graph.results)]
    where = {node: f"a{position}" for position, node in enumerate(given)}
    where |= {node: f"scratch + {offset}" for node, offset in plan.scratch.items()}
    kernels = iter(backend.load(plan.kernels))
    lines = []
    for step in plan.steps:
        runner = next(kernels) if isinstance(step, Launch) else _product_runner(step)
        lines.append(f"{names.name(runner)}(stream, {', '.join(where[x] for x in step.operands)})")
    if plan.scratch:
        lines = [
            f"scratch, token = {names.name(backend.allocate)}({plan.scratch_bytes}, stream)",
            "try:",
            *(f"    {line}" for line in lines),
            "finally:",
            f"    {names.name(backend.release)}(token, stream)",
        ]
    return names.function(["stream", *(f"a{position}" for position in range(len(given)))], lines)


def _product_runner(product: Product) -> Runner:
    def locator(operand: Node) -> Callable[[int], Any]:
        base, at = strided_base(operand), ix.identity(operand.shape)
        address = ix.address(at if base is operand else operand.detail, base.shape)
        strides = [address.terms.get(var, 0) for var in ix.axis_vars(operand.shape)]
        offset = address.const * operand.dtype.itemsize
        return lambda start: array_at(start + offset, operand.dtype, operand.shape, strides)

    left, right, result = map(locator, (*product.node.inputs, product.node))

    def run(stream: int, a: int, b: int, out: int) -> None:
        with np.errstate(all="ignore"):
            np.matmul(left(a), right(b), out=result(out))

    return run


def reference_runner(graph: Graph) -> Runner:
    nodes, count = graph.parameters + graph.results, len(graph.parameters)
    scalars = [i < count and node.kind is Kind.SCALAR for i, node in enumerate(nodes)]

    def run(stream: int, *arguments: Any) -> None:
        given = [
            value if is_scalar else array_at(value, node.dtype, node.shape)
            for node, is_scalar, value in zip(nodes, scalars, arguments, strict=True)
        ]
        values = [np.array(value) for value in reference.evaluate(graph, given[:count])]
        results = len(graph.results)
        for destination, value in zip(given[count:], values[:results], strict=True):
            destination[...] = value
        for write, value in zip(graph.writes, values[results:], strict=True):
            # Other threads may own the elements between those of a strided argument.
            destination = given[graph.parameters.index(memory_of(write))]
            np.copyto(destination, value, where=reference.touched(write))

    return run
