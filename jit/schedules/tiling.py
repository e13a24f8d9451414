"""How many lanes, threads and steps cover a run of adjacent elements."""

from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ZERO, Expr, ceil_div
from tilefoundry._jit.layouts.mesh import WARP
from tilefoundry._jit.schedules.canonical import Canonical
from tilefoundry._jit.target import Target

THREADS = 256
# About the number of threads that keeps a large GPU's memory system busy.
RESIDENT_THREADS = 1 << 17


def power_of_two_above(n: int) -> int:
    return 1 << (n - 1).bit_length()


def cpu_lanes(canonical: Canonical, target: Target) -> int:
    """Two machine vectors hide latency; a short run takes narrower ones, to waste fewer lanes."""
    length = canonical.shape[-1]
    native = target.vector_bytes // max(4, canonical.widest_item())
    if length >= 8 * native or length % (2 * native) == 0:
        return 2 * native
    if length % native == native // 2 and length < 2 * native:
        return native // 2
    return min(native, power_of_two_above(length))


def gpu_vector(canonical: Canonical, target: Target) -> tuple[int, Expr]:
    """The lanes of a thread's vector, and how early each row starts to align the main stream."""
    length = canonical.shape[-1]
    lanes = min(target.vector_bytes // canonical.widest_item(), power_of_two_above(length))
    column = ix.axis_vars(canonical.shape)[-1]
    adjacent = [(b, address) for b, address in canonical.streams() if address.stride(column) == 1]
    if not adjacent:
        return (lanes if length % lanes == 0 and not canonical.streams() else 1), ZERO
    buffer, address = adjacent[0]
    start = address - column.expr + buffer.detail.skew
    if length >= 16 * lanes:
        return lanes, start % lanes
    while start % lanes != 0:
        lanes //= 2
    return lanes, ZERO


def steps_wanted(vectors: int) -> int:
    """Several loads in flight for each thread, once there is work for enough threads."""
    return min(4, max(1, vectors // RESIDENT_THREADS))


def threads_and_steps(vectors: int, steps: int, most_threads: int) -> tuple[int, int]:
    """Covers `vectors` in about `steps` steps of whole warps or of a power of two of threads."""
    options = [n for n in (1, 2, 4, 8, 16) if n >= min(vectors, 8)]
    options += range(WARP, most_threads + 1, WARP)

    def badness(threads: int) -> float:
        taken = ceil_div(vectors, threads)
        waste = threads * taken / vectors - 1
        return waste + 0.04 * abs(taken - steps) + 0.04 * (threads > 2 * THREADS)

    threads = min(options, key=badness)
    return threads, ceil_div(vectors, threads)
