"""A long sum of squared deviations is taken in the pass that finds the mean."""

from math import prod

from tilefoundry._jit.dtypes import F32, F64
from tilefoundry._jit.fusion.group import reduced_shape, reduces_last_axis
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Graph, Kind, Node, ordered, region_of
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.target import Target

_LEAST_ELEMENTS = 1 << 22  # fewer stay in a cache
_LONGEST_ROW_ON_CHIP = 1 << 18
# Distances from the first term, in float64, lose at most the length's bits to cancellation.
_LONGEST = 1 << 28


def one_pass_moments(graph: Graph, target: Target) -> Graph:
    if target.is_gpu and not target.has_fast_doubles:
        return graph

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        node = build.rebuilt(node, inputs)
        found = _deviations(node) if node.kind is Kind.REDUCE else None
        return _from_moments(node, *found) if found else node

    return graph.rewritten(rule)


def _deviations(total: Node) -> tuple[Node, Node] | None:
    """The terms and their centre, if it sums the squares of their differences."""
    squares, length = total.inputs[0], prod(reduced_shape(total))
    is_read_again = length > _LONGEST_ROW_ON_CHIP or (
        length >= 256 and not reduces_last_axis(total)
    )
    if total.detail.reducer != "sum" or total.dtype != F32 or region_of(total.scope):
        return None
    if not is_read_again or length > _LONGEST or squares.size < _LEAST_ELEMENTS:
        return None
    if squares.kind is not Kind.MAP or squares.detail not in ("square", "multiply"):
        return None
    difference, *others = set(squares.inputs)
    if others or (difference.kind, difference.detail) != (Kind.MAP, "subtract"):
        return None
    terms, centre = difference.inputs
    along = {ix.axis_vars(centre.shape)[axis] for axis in total.detail.axes}
    if centre.kind is not Kind.VIEW or along & ix.variables(centre.detail):
        return None
    is_mean = any(
        node.kind is Kind.REDUCE and (node.inputs[0], node.detail) == (terms, total.detail)
        for node in ordered([centre], lambda n: n is terms)
    )
    return (terms, centre) if is_mean else None


def _from_moments(total: Node, terms: Node, centre: Node) -> Node:
    """With d = x - x0 and c = centre - x0, it is sum(d * d) - 2 * c * sum(d) + n * c * c."""
    first, centre = (
        build.cast(build.view(x, total.shape, ix.identity(total.shape)), F64)
        for x in (terms, centre)
    )
    distance = build.apply("subtract", build.cast(terms, F64), build.broadcast(first, terms.shape))
    plain = build.reduce("sum", total.detail.axes, distance)
    squared = build.reduce("sum", total.detail.axes, build.apply("multiply", distance, distance))
    shift, count = build.apply("subtract", centre, first), prod(reduced_shape(total))
    scaled = build.apply("multiply", shift, build.constant(count, F64, total.shape))
    factor = build.apply("subtract", scaled, build.apply("add", plain, plain))
    result = build.apply("fma", shift, factor, squared)
    # A mean that has overflowed is infinitely far from every finite term.
    overflowed = build.all_of([build.apply("isinf", centre), build.apply("isfinite", squared)])
    result = build.where(overflowed, build.apply("absolute", centre), result)
    return build.cast(build.apply("maximum", result, build.constant(0, F64, total.shape)), F32)
