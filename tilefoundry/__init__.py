"""A tracing JIT that runs NumPy code as fused kernels on the GPU and the CPU."""

from typing import TYPE_CHECKING, Any

from tilefoundry import api, atoms, cache, layout
from tilefoundry._jit import VERSION
from tilefoundry._jit.dtypes import BY_SHORT_NAME
from tilefoundry._jit.errors import (
    CheckError,
    DeviceError,
    LimitError,
    TileFoundryError,
    UnsupportedError,
)
from tilefoundry._jit.layouts.layout import Layout
from tilefoundry._jit.layouts.mesh import Topology
from tilefoundry._jit.layouts.placement import Storage
from tilefoundry._jit.layouts.swizzle import Swizzle
from tilefoundry._jit.layouts.tiled_mma import TiledMma
from tilefoundry.annotations import Tensor
from tilefoundry.api import asarray, cast
from tilefoundry.array import Array
from tilefoundry.checking.checker import check
from tilefoundry.checking.report import CheckReport
from tilefoundry.function import func, jit
from tilefoundry.mesh.loops import range, tiles
from tilefoundry.mesh.products import mma
from tilefoundry.mesh.resharding import all_gather, partial, reshard
from tilefoundry.mesh.units import Mesh
from tilefoundry.mesh.when import when
from tilefoundry.namespace.elementwise import erf, rsqrt, sigmoid
from tilefoundry.namespace.reductions import softmax
from tilefoundry.namespace.selecting import topk

__version__ = VERSION
gmem, smem, rmem = Storage.GMEM, Storage.SMEM, Storage.RMEM
__all__ = [
    "Array",
    "CheckError",
    "CheckReport",
    "DeviceError",
    "Layout",
    "LimitError",
    "Mesh",
    "Swizzle",
    "Tensor",
    "TileFoundryError",
    "TiledMma",
    "Topology",
    "UnsupportedError",
    "all_gather",
    "asarray",
    "atoms",
    "cache",
    "cast",
    "check",
    "erf",
    "func",
    "gmem",
    "jit",
    "layout",
    "mma",
    "partial",
    "range",
    "reshard",
    "rmem",
    "rsqrt",
    "sigmoid",
    "smem",
    "softmax",
    "tiles",
    "topk",
    "when",
]

# NumPy's functions and dtypes come from the tables that define them.
_generated = api.functions() | {dtype.name: dtype for dtype in BY_SHORT_NAME.values()}
globals().update({name: value for name, value in _generated.items() if name not in __all__})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
