"""Runs GPU kernels in NumPy, all threads at once, and reports their faults."""
