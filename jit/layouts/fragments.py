"""The matrices of a `TiledMma` as placements."""

from collections.abc import Sequence

from tilefoundry._jit.dtypes import Shape
from tilefoundry._jit.layouts.mesh import Mesh, MeshAxis, UnplaceableError
from tilefoundry._jit.layouts.placement import Factor, Factors, Placement
from tilefoundry._jit.layouts.tiled_mma import TiledMma


def _factors(mma: TiledMma, operand: str, shape: Shape) -> tuple[Factors, Factors]:
    by_thread, by_value = mma.layout_tv(operand, shape).modes
    digits: list[tuple[int, Factor]] = []  # each with its stride in the column-major matrix
    for mode in (by_thread, by_value):
        below = 1
        for extent, stride in mode.leaves:
            # A leaf that runs on from the rows into the columns is two digits.
            first = shape[0] // stride if 0 < stride < shape[0] < stride * extent else extent
            for part in (first, extent // first):
                over = (MeshAxis(part, below),) if mode is by_thread else ()
                digits += [(stride, Factor(part, over))] * bool(stride and part > 1)
                below, stride = below * part, stride * part
    digits.sort(key=lambda digit: -digit[0])
    rows = tuple(factor for stride, factor in digits if stride < shape[0])
    columns = tuple(factor for stride, factor in digits if stride >= shape[0])
    return rows or (Factor(1),), columns or (Factor(1),)


def fragments(
    launch: Mesh, mma: TiledMma, operand: str, shape: Shape, leading: Sequence[Factors] = ()
) -> Placement:
    """For arrays of (m, k), (k, n) or (m, n) matrices, whose `leading` axes are placed already."""
    order = -1 if operand == "b" else 1
    factors = (*leading, *_factors(mma, operand, shape[-2:][::order])[::order])
    mesh = launch.around(axis for along in factors for factor in along for axis in factor.over)
    if mesh is None or launch.threads % mma.threads:
        raise UnplaceableError(
            f"its threads do not form the groups of {mma.threads} that tf.mma needs"
        )
    return Placement(mesh, shape, factors)


def operand_placements(mma: TiledMma, result: Placement, left: Shape) -> list[Placement]:
    """Of A, whose shape is `left`, and of B. Further leading axes of `result` hold partial sums."""
    leading = result.factors[len(result.shape) - len(left) : -2]
    right = (*left[:-2], left[-1], result.shape[-1])
    return [
        fragments(result.mesh, mma, x, shape, leading) for x, shape in (("a", left), ("b", right))
    ]
