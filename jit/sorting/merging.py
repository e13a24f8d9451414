"""A merge sort. Each element counts those that go before it, and is stored at that rank.

It first counts within a short run by comparing with all. Runs are then merged several at a time,
and it counts within each of the others by a binary search. Neighbours search for nearly the same
value, so their loads fall together. The sort is stable, and no two threads store to one place.
"""

from math import ceil, log, prod

from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ceil_div
from tilefoundry._jit.sorting.rows import moved, padded
from tilefoundry._jit.sorting.search import count_before, counter_dtype, fetched, goes_before

# About as many comparisons, and as many searches, as take the time of a launch.
_FREE_COMPARISONS = 1 << 24
_FREE_SEARCHES = 1 << 21
_LEAST_LONGEST_RUN = 128
# An element searches the other runs of its merge, which threads share best as a power of two.
_WAYS = (2, 3, 5, 9, 17, 33, 65)
_LEAST_WIDEST = 5


def _merges(length: int, size: int) -> list[int]:
    """How many runs each merge joins. Wider ones do more work in fewer launches."""
    runs = ceil_div(length, max(_LEAST_LONGEST_RUN, _FREE_COMPARISONS // size))
    widest = max(n for n in _WAYS if n <= max(_LEAST_WIDEST, _FREE_SEARCHES // size))
    merges = []
    for left in range(ceil(log(runs, widest)), 0, -1):
        merges.append(next((n for n in _WAYS if n**left >= runs), widest))
        runs = ceil_div(runs, merges[-1])
    return merges


def merge_sort(rows: Node, wants_positions: bool) -> Node:
    """The rows of the result are padded."""
    merges = _merges(rows.shape[1], rows.size)
    run = ceil_div(rows.shape[1], prod(merges))
    keys = padded(rows, run * prod(merges))
    positions = build.iota(ix.identity(keys.shape)[1], keys.shape, counter_dtype(keys.shape[1]))
    for ways in (1, *merges):
        ranks = _ranks_in_merge(keys, run, ways) if ways > 1 else _ranks_in_run(keys, run)
        keys, positions, run = moved(keys, ranks), moved(positions, ranks), run * ways
    return positions if wants_positions else keys


def _total(counts: Node) -> Node:
    return build.reshape(build.reduce("sum", [len(counts.shape) - 1], counts), counts.shape[:-1])


def _ranks_in_run(keys: Node, run: int) -> Node:
    shape = (keys.size // run, run, run)
    number, own, other = ix.identity(shape)
    ours, theirs = (build.at_addresses(keys, shape, number * run + at) for at in (own, other))
    before = goes_before(theirs, ours, build.holds(own - 1 - other, shape))
    return _total(build.cast(before, counter_dtype(run)))


def _ranks_in_merge(keys: Node, run: int, ways: int) -> Node:
    width = ways * run
    shape, dtype = (keys.size // width, width, ways - 1), counter_dtype(width)
    merge, own, step = ix.identity(shape)
    other = (own // run + step + 1) % ways
    start = merge * width + other * run
    counts = count_before(
        lambda first, at: fetched(keys, start + first, at, run - first),
        run,
        build.at_addresses(keys, shape, merge * width + own),
        build.holds(own // run + step + 1 - ways, shape),
    )
    counts = build.cast(counts, dtype)
    others = _total(counts) if ways > 2 else build.reshape(counts, shape[:2])
    return build.apply("add", others, build.iota(ix.identity(shape[:2])[1] % run, shape[:2], dtype))
