"""The second half of a launcher: allocate the results and run the kernels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tilefoundry._jit.backends import host_memory
from tilefoundry._jit.backends.select import Choice, choose, gpu_is_usable, runner_for
from tilefoundry._jit.dtypes import Shape
from tilefoundry._jit.graph.node import Graph, Node, memory_of
from tilefoundry.interop.owned import Owned
from tilefoundry.tracing.memory import Span

if TYPE_CHECKING:
    from tilefoundry.tracing.trace import Trace


class Launcher:
    """Result `i` is the local variable `r{i}`, with shape `shapes[i]`."""

    def __init__(self, trace: "Trace", results: Sequence[Node], shapes: Sequence[Shape]) -> None:
        self.trace, self.names = trace, trace.guards.names
        self.library, self.gpu = trace.home()
        self.graph: Graph = trace.graph(results)
        choice = choose(self.graph, trace.options.backend, self.gpu)
        self.choice: Choice = replace(choice, strict=trace.options.strict)
        self.shapes = shapes
        if self.gpu is None and self.choice.gpu is not None and trace.options.backend == "auto":
            trace.guards.require(trace.guards.call(gpu_is_usable))  # not so after a fork

    def lines(self) -> list[str]:
        names, graph = self.names, self.graph
        lines = [
            f"r{i} = {self.library.empty(shape, node.dtype, self.gpu, names)}"
            for i, (node, shape) in enumerate(zip(graph.results, self.shapes, strict=True))
        ]
        if not any(root.size for root in graph.roots):
            return lines
        arguments = [self._argument(parameter) for parameter in graph.parameters]
        arguments += [
            (self.library.address(f"r{i}", names), self.gpu) for i in range(len(graph.results))
        ]
        run = runner_for(graph, self.choice)
        self.trace.pace.programs.add(run)
        call = f"(stream, {', '.join(text for text, _ in arguments)})"
        gpu = self.gpu if self.choice.gpu is None else self.choice.gpu
        if gpu is None:
            lines += ["stream = 0", names.name(run) + call]
        else:
            lines += self._on_gpu(
                run, call, [place != self.choice.gpu for _, place in arguments], gpu
            )
        written = {memory_of(write) for write in graph.writes}
        for memory in self.trace.real:
            for item in memory.inputs if memory_of(memory.value) in written else ():
                lines += item.library.after_write(item.source, names)
        return lines

    def _argument(self, parameter: Node) -> tuple[str, int | None]:
        """Its text in the call, and the device that it is on."""
        binding, gpu = self.trace.bindings[parameter], self.choice.gpu
        if isinstance(binding, Span):
            return binding.source, binding.gpu
        if isinstance(binding, str):
            return binding, gpu
        if gpu is None:
            self.names.name(binding)  # keeps it alive
            return str(host_memory.address_of(binding)), gpu
        constant = Owned.copy_of(binding, gpu, any_stream=True)
        return f"{self.names.name(constant)}.layout.address", gpu

    def _on_gpu(
        self, run: Callable[..., None], call: str, remote: list[bool], gpu: int
    ) -> list[str]:
        from tilefoundry._cuda_runtime.device import device
        from tilefoundry._cuda_runtime.errors import CudaError
        from tilefoundry._jit.backends.cuda.backend import translated
        from tilefoundry._jit.backends.transfers import with_transfers

        names = self.names
        if any(remote):
            run = with_transfers(run, self.graph, remote, device(gpu), self.choice.gpu is not None)
        others = dict.fromkeys(i.library for i in self.trace.inputs if i.layout.gpu is not None)
        streams = [library.stream(gpu, names) for library in others if library is not self.library]
        order = names.name(device(gpu).order)
        return [
            f"stream = {'0' if self.gpu is None else self.library.stream(gpu, names)}",
            "try:",
            *(f"    {order}({other}, stream)" for other in streams),
            f"    {names.name(run)}{call}",
            *(f"    {order}(stream, {other})" for other in streams),
            f"except {names.name(CudaError)} as error:",
            f"    raise {names.name(translated)}(error) from None",
        ]

    def run(self, lines: list[str]) -> Any:
        """Runs `lines` on what the traced call read."""
        return self.names.function((), lines, self.trace.guards.values)()


def run_now(trace: "Trace", results: Sequence[Node]) -> list[Any]:
    launcher = Launcher(trace, results, [(node.size,) for node in results])
    if trace.rehearsal:
        trace.rehearsal.graphs.append(launcher.graph)
        launcher.choice = choose(launcher.graph, "reference", launcher.gpu)
    names = ", ".join(f"r{i}" for i in range(len(results)))
    return list(launcher.run([*launcher.lines(), f"return [{names}]"]))
