"""Turns what an author placed by hand into placed graphs, and decides what they left open."""

from tilefoundry._jit.regions.planner import place_region

__all__ = ["place_region"]
