"""Sorts long rows of keys of up to 32 bits, four bits at a time from the lowest.

An element's rank is the number with a lower digit, plus those with its own digit in earlier chunks,
plus those before it in its chunk. Eight one-byte counters share a word, so two scans count for all
sixteen digits.
"""

from tilefoundry._jit import dtypes
from tilefoundry._jit.dtypes import I32, U32, U64
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import LOADED, Node
from tilefoundry._jit.layouts import index as ix
from tilefoundry._jit.layouts.index import ceil_div
from tilefoundry._jit.sorting.rows import moved, padded
from tilefoundry._jit.sorting.search import counter_dtype, with_number

_BITS = 4
_DIGITS = 1 << _BITS
_CHUNK = 128  # a count must fit in a byte


def radix_sort(rows: Node, wants_positions: bool) -> Node:
    """The rows of the result are padded."""
    items = padded(rows, ceil_div(rows.shape[1], _CHUNK) * _CHUNK)
    if wants_positions:  # each travels in one word with its key
        positions = build.iota(ix.identity(items.shape)[1], items.shape, U64)
        keys = with_number("shift_left_in_range", build.cast(_ordered_bits(items), U64), 32)
        items = build.apply("bitwise_or", keys, positions)
    for shift in range(0, 8 * rows.dtype.itemsize, _BITS):
        counted, ranked = (_digits(items, shift + 32 * wants_positions) for _ in range(2))
        items = moved(items, _ranks(ranked, _starts(counted)))
    return build.cast(items, U32) if wants_positions else items


def _ordered_bits(keys: Node) -> Node:
    """Unsigned integers in the same order. The zeros are equal, and so are all NaN."""
    dtype, kind = dtypes.integer_like(keys.dtype, signed=False), dtypes.kind(keys.dtype)
    sign = 1 << 8 * dtype.itemsize - 1
    if kind != "f":
        return keys if kind == "u" else with_number("bitwise_xor", build.cast(keys, dtype), sign)
    bits = build.apply("bits_as", keys, build.constant(0, dtype, keys.shape))
    is_negative, raised = build.compared("less", keys, 0), with_number("bitwise_or", bits, sign)
    bits = build.where(is_negative, build.apply("invert", bits), raised)
    return build.where(build.apply("isnan", keys), 2 * sign - 1, bits)


def _digits(items: Node, shift: int) -> Node:
    """By rows and chunks. The copy makes each user compute its own, which beats storing them."""
    keys = with_number("shift_right_in_range", _ordered_bits(build.copy(items)), shift)
    digits = with_number("bitwise_and", build.cast(keys, I32), _DIGITS - 1)
    return build.reshape(digits, (items.shape[0], items.shape[1] // _CHUNK, _CHUNK))


def _byte(digits: Node) -> Node:
    """The first bit of a digit's counter in its word."""
    return build.cast(with_number("multiply", with_number("bitwise_and", digits, 7), 8), U64)


def _counter(words: list[Node], digits: Node) -> Node:
    word = build.where(build.compared("less", digits, 8), *words)
    counters = build.cast(build.apply("shift_right_in_range", word, _byte(digits)), I32)
    return with_number("bitwise_and", counters, 255)


def _words(digits: Node) -> list[Node]:
    """Counters that have counted one digit."""
    one = build.apply("shift_left_in_range", build.constant(1, U64, digits.shape), _byte(digits))
    is_low = build.compared("less", digits, 8)
    return [build.where(is_low, one, 0), build.where(is_low, 0, one)]


def _starts(digits: Node) -> Node:
    """Where each chunk's elements go, for one digit after another."""
    rows, chunks, _ = digits.shape
    shape = (rows, _DIGITS * chunks)
    row, entry = ix.identity(shape)
    totals = [
        build.view(build.reduce("sum", [2], word), shape, (row, entry % chunks, ix.ZERO))
        for word in _words(digits)
    ]
    counts = _counter(totals, build.iota(entry // chunks, shape, I32))
    counts = build.cast(counts, counter_dtype(chunks * _CHUNK))
    return build.apply("subtract", build.scan("sum", 1, counts), counts)


def _ranks(digits: Node, starts: Node) -> Node:
    row, chunk, _ = ix.identity(digits.shape)
    at = (row, ix.counter(LOADED, _DIGITS).expr * digits.shape[1] + chunk)
    start = build.gather(starts, digits.shape, at, build.cast(digits, dtypes.I64))
    so_far = _counter([build.scan("sum", 2, word) for word in _words(digits)], digits)
    return build.apply("add", start, build.cast(with_number("subtract", so_far, 1), start.dtype))
