"""Decides which nodes share a kernel."""
