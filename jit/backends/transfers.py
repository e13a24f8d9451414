"""Runs a program whose data is partly on the other side of the bus."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from tilefoundry._cuda_runtime import staging
from tilefoundry._cuda_runtime.device import Device
from tilefoundry._jit.backends.host_memory import Lease, array_at
from tilefoundry._jit.backends.program import Runner
from tilefoundry._jit.graph import reference
from tilefoundry._jit.graph.node import Graph, Node, memory_of


def with_transfers(
    run: Runner, graph: Graph, remote: Sequence[bool], device: Device, runs_on_gpu: bool
) -> Runner:
    """`remote` marks the parameters and results that are not where the kernels run."""
    nodes, count = graph.parameters + graph.results, len(graph.parameters)
    writes = {memory_of(write): write for write in graph.writes}
    fetch, send = (staging.upload, staging.download)[:: 1 if runs_on_gpu else -1]
    touched = cache(reference.touched)

    def write_back(node: Node, home: int, local: int, stream: int) -> None:
        if not runs_on_gpu or writes[node].inputs[1].size == node.size:
            send(device, home, local, node.nbytes, stream)
            return
        # Other threads may own the elements between those of a strided argument.
        span = Lease(node.nbytes)
        send(device, span.address, local, node.nbytes, stream)
        old, new = (array_at(address, node.dtype, node.shape) for address in (home, span.address))
        np.copyto(old, new, where=touched(writes[node]))

    def transferring(stream: int, *arguments: Any) -> None:
        local, leases = list(arguments), []
        moved = [i for i, node in enumerate(nodes) if remote[i] and node.size]
        with ExitStack() as cleanup:
            for i in moved:
                if runs_on_gpu:
                    local[i] = device.allocate(nodes[i].nbytes, stream)
                    cleanup.callback(device.release, local[i], stream)
                else:
                    leases.append(Lease(nodes[i].nbytes))
                    local[i] = leases[-1].address
                if i < count:
                    fetch(device, local[i], arguments[i], nodes[i].nbytes, stream)
            run(stream, *local)
            for i in moved:
                if i >= count:
                    send(device, arguments[i], local[i], nodes[i].nbytes, stream)
                elif nodes[i] in writes:
                    write_back(nodes[i], arguments[i], local[i], stream)

    return transferring
