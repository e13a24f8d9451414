"""A run that is made only to see a function's pieces, and puts back what they wrote."""

from contextlib import ExitStack

import numpy as np

from tilefoundry._jit.backends.host_memory import address_of, array_at
from tilefoundry._jit.dtypes import NDArray
from tilefoundry._jit.graph.node import Graph
from tilefoundry.interop.library import Described
from tilefoundry.interop.owned import Owned
from tilefoundry.tracing.memory import Memory, Span


class Rehearsal:
    def __init__(self) -> None:
        self.graphs: list[Graph] = []
        self._saved: set[int] = set()
        self._undo = ExitStack()

    def save(self, memory: Memory) -> None:
        if memory.span and memory.size and memory.number not in self._saved:
            self._saved.add(memory.number)
            before = contents(memory.span, memory.size * memory.dtype.itemsize)
            self._undo.callback(_restore, memory.span, before, list(memory.inputs))

    def save_array(self, array: NDArray) -> None:
        if array.flags.writeable:
            self._undo.callback(np.copyto, array, array.copy())

    def end(self) -> None:
        self._undo.close()


def contents(span: Span, nbytes: int) -> NDArray:
    """A host copy of its bytes."""
    if span.gpu is not None:
        from tilefoundry._cuda_runtime.device import device

        device(span.gpu).synchronize_all()
    layout = Described(span.address, (nbytes,), (1,), np.dtype(np.uint8), span.gpu)
    return Owned(layout, None).on_host().copy()


def _restore(span: Span, before: NDArray, owners: object) -> None:
    if span.gpu is None:
        now = array_at(span.address, before.dtype, before.shape)
        np.copyto(now, before, where=now != before)
        return
    from tilefoundry._cuda_runtime import staging
    from tilefoundry._cuda_runtime.device import device

    gpu = device(span.gpu)
    gpu.synchronize_all()
    staging.upload(gpu, span.address, address_of(before), before.nbytes, 0)
    gpu.synchronize(0)
