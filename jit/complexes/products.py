"""A complex matrix product in real ones, with no more operations than BLAS needs for it.

The larger operand is read where it lies, with its parts interleaved. The smaller is rearranged.
"""

from collections.abc import Callable

from tilefoundry._jit.complexes.interleaving import interleaved, separated
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node


def product(
    a: Node, b: Node, parts: Callable[[Node], list[Node]], whole: Callable[[Node], Node]
) -> Node | list[Node]:
    """Of complex nodes: its interleaved memory, or its parts."""
    (*batch, m, k), n = a.shape, b.shape[-1]
    if m >= n:
        # Each element of `b` becomes the 2 by 2 matrix that multiplies by it.
        real, imag = parts(b)
        negated = build.apply("negative", imag)
        rows = interleaved(real, imag), interleaved(negated, real)
        columns = interleaved(real, negated), interleaved(imag, real)
        left = build.reshape(whole(a), (*batch, m, 2 * k))
        if n == 1:  # two products with a vector are faster than one with two columns
            return [build.dot(left, build.reshape(x, (*batch, 2 * k, 1))) for x in columns]
        return build.dot(left, _stacked(*(build.reshape(x, (*batch, k, 2 * n)) for x in rows)))
    right = build.reshape(whole(b), (*batch, k, 2 * n))
    if m == 1:
        halves = [build.reshape(build.dot(x, right), (*batch, 1, n, 2)) for x in parts(a)]
    else:
        mixed = build.reshape(build.dot(_stacked(*parts(a)), right), (*batch, m, 2, n, 2))
        rank = len(batch)
        halves = separated(build.transpose(mixed, (*range(rank + 1), rank + 2, rank + 3, rank + 1)))
    (real_real, real_imag), (imag_real, imag_imag) = map(separated, halves)
    return [build.apply("subtract", real_real, imag_imag), build.apply("add", real_imag, imag_real)]


def _stacked(even: Node, odd: Node) -> Node:
    """Matrices with the rows of the two in turn, in memory of their own."""
    *batch, rows, columns = even.shape
    rank = len(batch)
    both = build.transpose(interleaved(even, odd), (*range(rank + 1), rank + 2, rank + 1))
    return build.reshape(build.copy(both), (*batch, 2 * rows, columns))
