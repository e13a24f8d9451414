"""Orders a placed graph's kept values and stores into loops, and emits them."""

from collections import defaultdict

from tilefoundry._jit.errors import LimitError
from tilefoundry._jit.graph.node import Kind, Node, ordered
from tilefoundry._jit.graph.placed import Placed
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.kernel.builder import Builder
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.placement import Placement, Storage
from tilefoundry._jit.lowering import shared
from tilefoundry._jit.lowering.loops import Point, first_point, nest
from tilefoundry._jit.lowering.reductions import lower_reduction
from tilefoundry._jit.lowering.values import Kept, Values, only_first
from tilefoundry._jit.target import Target


def lower(name: str, placed: Placed, target: Target) -> ir.Kernel:
    builder, mesh = Builder(target), placed.mesh
    written = {store.inputs[0] for store in placed.stores}
    arguments = {
        node: _argument(node, node in written) for node in placed.arguments.by_source.values()
    }
    values = Values(builder, arguments, written)
    builder.body += [ir.Let(a.var, mesh.coordinate(a)) for a in mesh.axes if a.extent > 1]
    nodes = ordered(placed.stores)
    for level in _levels(nodes):
        _lower_level(values, level, nodes)

    offsets = shared.allocate(builder.body, builder.locals)
    kernel = ir.Kernel(
        name,
        mesh,
        tuple(dict.fromkeys(repr(n.detail.placement) for n in nodes if n.kind is Kind.RESHARD)),
        tuple(arguments.values()),
        tuple(b for node in placed.fills if isinstance(b := arguments[node], ir.Buffer)),
        tuple(buffer for buffer in builder.locals if buffer.storage is Storage.RMEM),
        offsets,
        shared.with_barriers(builder.body, offsets) if mesh.threads > 1 else builder.body,
    )
    _check_footprint(kernel, values, target)
    return kernel


def _argument(node: Node, written: bool) -> ir.Buffer | ir.Register:
    position, skew = node.detail
    if node.kind is Kind.SCALAR:
        return ir.Register(f"scalar{position}", node.dtype, 1)
    return ir.Buffer(
        f"{'out' if written else 'in'}{position}", node.dtype, node.size, Storage.GMEM, skew
    )


def _is_kept(node: Node) -> bool:
    on_chip = node.kind is Kind.RESHARD and node.detail.storage in (Storage.RMEM, Storage.SMEM)
    return on_chip or node.kind is Kind.REDUCE


def _levels(nodes: list[Node]) -> list[list[Node]]:
    """Each level needs only earlier ones. Stores come last, after every read of their memory."""
    depth: dict[Node, int] = {}
    levels: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        depth[node] = max((depth[source] for source in node.inputs), default=0) + _is_kept(node)
        if _is_kept(node):
            levels[depth[node]].append(node)
    return [*(levels[d] for d in sorted(levels)), [n for n in nodes if n.kind is Kind.UPDATE]]


def _lower_level(values: Values, level: list[Node], nodes: list[Node]) -> None:
    sweeps: dict[Placement, list[Node]] = defaultdict(list)
    for node in level:
        if node.kind is not Kind.REDUCE:
            reshard = node.inputs[1] if node.kind is Kind.UPDATE else node
            sweeps[reshard.detail.placement].append(node)
    # A store that covers the domain may be in place, so the narrower ones read first.
    for placement in sorted(sweeps, key=lambda p: sum(p.shape)):
        _sweep(values, placement, sweeps[placement], nodes)
    for node in level:
        if node.kind is Kind.REDUCE:
            values.kept[node] = lower_reduction(values, node, Storage.RMEM)


def _padding(tile: Node, nodes: list[Node]) -> int:
    """A tile that is read across its rows gets a word more in each, to spread over the banks."""
    views = [
        node for node in nodes if node.kind is Kind.VIEW and node.inputs[0] is tile and node.shape
    ]
    crossed = any(
        ix.axis_vars(view.shape)[-1] in expr.variables
        for view in views
        for expr in view.detail[:-1]
    )
    return (
        max(1, 4 // tile.dtype.itemsize) if crossed and tile.detail.storage is Storage.SMEM else 0
    )


def _sweep(values: Values, placement: Placement, sinks: list[Node], nodes: list[Node]) -> None:
    """One loop nest computes all the values of one placement."""
    builder = values.builder
    kept = {
        node: Kept.allocate(builder, node, placement, node.detail.storage, _padding(node, nodes))
        for node in sinks
        if node.kind is Kind.RESHARD
    }

    def body(point: Point) -> None:
        results = [values.at(sink.inputs[-1], point.index, point.guard) for sink in sinks]
        for sink, value in zip(sinks, results, strict=True):
            builder.location = sink.location or builder.location
            if sink in kept:
                kept[sink].store(builder, point.slots, value, point.guard)
                continue
            buffer = values.arguments[sink.inputs[0]]
            assert isinstance(buffer, ir.Buffer)
            (address,) = ix.compose((sink.detail,), placement.shape, point.index)
            builder.store(buffer, address, value, point.guard + only_first(placement.replicas))

    point, counters, _ = first_point(builder, placement)
    nest(builder, point, counters, body)
    values.kept.update(kept)


def _check_footprint(kernel: ir.Kernel, values: Values, target: Target) -> None:
    if kernel.shared_bytes <= target.shared_bytes:
        return
    made_by = {kept.buffer: node.location for node, kept in values.kept.items()}
    lines = [
        f"  {buffer.name}: {buffer.nbytes} bytes"
        + (f", line {at.line}" if (at := made_by.get(buffer)) else "")
        for buffer in kernel.shared
    ]
    raise LimitError(
        f"a CTA needs {kernel.shared_bytes} bytes of shared memory; "
        f"the limit on {target.name} is {target.shared_bytes}\n" + "\n".join(lines),
        "Use smaller tiles, or split them over more CTAs.",
        made_by.get(max(kernel.shared, key=lambda buffer: buffer.nbytes)),
    )
