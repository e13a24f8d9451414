"""Kernel IR as vectorised numba functions."""
