"""Ordinary NumPy programs from several fields, written with no thought for the tracer."""

from . import (
    clustering,
    finance,
    images,
    linear_algebra,
    networks,
    particles,
    pde,
    sequences,
    signals,
    stats,
)
from .registry import PROGRAMS, assert_close

__all__ = [
    "PROGRAMS",
    "assert_close",
    "clustering",
    "finance",
    "images",
    "linear_algebra",
    "networks",
    "particles",
    "pde",
    "sequences",
    "signals",
    "stats",
]
