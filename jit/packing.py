"""Offsets for buffers that share one block of memory."""

from collections.abc import Mapping
from typing import TypeVar

Key = TypeVar("Key")


def pack(buffers: Mapping[Key, tuple[int, int, int]], alignment: int) -> dict[Key, int]:
    """Takes each buffer's (bytes, first step, last step). Those live together do not overlap."""
    offsets: dict[Key, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end, last step
    for key, (size, first, last) in sorted(buffers.items(), key=lambda item: item[1][1]):
        live = sorted(block for block in live if block[2] >= first)
        offset = 0
        for start, end, _ in live:
            if offset + size <= start:
                break
            offset = -(-end // alignment) * alignment
        offsets[key] = offset
        live.append((offset, offset + size, last))
    return offsets
