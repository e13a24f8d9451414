"""The whole compiler, as a list of passes from a graph to kernels."""

import os
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tilefoundry._jit import schedules
from tilefoundry._jit.fusion.fuse import fuse, strided_base
from tilefoundry._jit.fusion.group import Group
from tilefoundry._jit.fusion.split import split_long_reductions
from tilefoundry._jit.graph import simplify
from tilefoundry._jit.graph.node import Graph, Kind, Node, memory_of
from tilefoundry._jit.graph.placed import Placed
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.lowering.lower import lower
from tilefoundry._jit.packing import pack
from tilefoundry._jit.target import Target

Stage = TypeVar("Stage")


@dataclass(frozen=True)
class Launch:
    """One kernel of a plan."""

    placed: Placed
    kernel: ir.Kernel
    target: Target

    @property
    def operands(self) -> tuple[Node, ...]:
        return tuple(self.placed.arguments.by_source)

    @property
    def shared_bytes(self) -> int:
        return self.kernel.shared_bytes

    @cached_property
    def source(self) -> str:
        """CUDA C++ for a GPU; kernel IR for the CPU."""
        from tilefoundry._jit.backends.cuda.printer import print_kernel

        return print_kernel(self.kernel) if self.target.is_gpu else str(self.kernel)

    @property
    def cubin(self) -> bytes:
        from tilefoundry._jit.backends.cuda.backend import cubin_of

        return cubin_of(self)

    def __str__(self) -> str:
        shared = f", {self.shared_bytes} bytes shared" * bool(self.shared_bytes)
        lines = {s.location: None for _, s in ir.walk(self.kernel.body) if hasattr(s, "location")}
        return "\n".join(
            [
                f"{self.kernel.name}: {self.placed.schedule} on {self.kernel.mesh}{shared}",
                *(f"  layout {layout}" for layout in self.kernel.layouts),
                *map(str, sorted(filter(None, lines))),
            ]
        )


@dataclass(frozen=True)
class Product:
    """A matrix product that BLAS computes."""

    node: Node

    @property
    def operands(self) -> tuple[Node, ...]:
        return (*(memory_of(strided_base(x)) for x in self.node.inputs), self.node)

    def __str__(self) -> str:
        a, b = self.node.inputs
        return f"BLAS product of {a.shape} and {b.shape}\n{self.node.location or ''}"


@dataclass(frozen=True)
class Plan:
    graph: Graph
    target: Target
    steps: tuple[Launch | Product, ...]
    notes: tuple[str, ...] = ()

    @property
    def kernels(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]

    @cached_property
    def scratch(self) -> dict[Node, int]:
        """Where each temporary lies in the call's scratch memory."""
        results = {memory_of(result) for result in self.graph.results}
        lifetimes: dict[Node, tuple[int, int, int]] = {}
        for number, step in enumerate(self.steps):
            for node in step.operands:
                if node.kind not in (Kind.BUFFER, Kind.SCALAR) and node not in results:
                    lifetimes[node] = node.nbytes, lifetimes.get(node, (0, number))[1], number
        return pack(lifetimes, alignment=256)

    @property
    def scratch_bytes(self) -> int:
        return max((offset + node.nbytes for node, offset in self.scratch.items()), default=0)

    def __str__(self) -> str:
        head = (
            f"{self.graph.name} on {self.target.name}: "
            f"{len(self.kernels)} kernel(s), {self.scratch_bytes} bytes of scratch memory"
        )
        return "\n\n".join(["\n".join([head, *self.notes]), *map(str, self.steps)])


def make_plan(graph: Graph, target: Target) -> Plan:
    graph = _dumped("traced", graph)
    graph = simplify.drop_placements(graph)
    graph = simplify.expand_products(graph, target)
    graph = split_long_reductions(graph, target)
    graph = _dumped("simplified", simplify.share_equal_nodes(graph))
    name = "tf_" + re.sub(r"[^A-Za-z0-9]+", "_", graph.name).strip("_")[:64]
    steps: list[Launch | Product] = []
    for step in fuse(graph):
        if isinstance(step, Group):
            placed = _dumped("placed", schedules.place(step, target))
            steps.append(Launch(placed, _dumped("lowered", lower(name, placed, target)), target))
        else:
            steps.append(Product(step))
    return Plan(graph, target, tuple(steps))


def _dumped(title: str, stage: Stage) -> Stage:
    if os.environ.get("TILEFOUNDRY_DUMP"):
        print(f"--- {title}\n{stage}", file=sys.stderr)
    return stage
