"""The multiply-add instructions from which a `TiledMma` is built."""

from tilefoundry._jit.layouts.atoms import Atom, Operand, fma, mma_sync, wgmma

__all__ = ["Atom", "Operand", "fma", "mma_sync", "wgmma"]
