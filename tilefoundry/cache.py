"""The kernel cache. `TILEFOUNDRY_CACHE_DIR` sets its folder."""

from tilefoundry._jit.cache import Stats, clear, directory, stats

__all__ = ["Stats", "clear", "directory", "stats"]
