"""Kernel IR: the program of one thread."""
