"""JAX arrays, on the host or on a GPU. Arguments and results cross by DLPack."""

from contextvars import Context
from dataclasses import replace
from typing import Any

import jax

from tilefoundry._jit.codegen import Namespace
from tilefoundry._jit.errors import BadOverflowError, BadTypeError
from tilefoundry.array import Array
from tilefoundry.interop import dlpack
from tilefoundry.interop.of_protocols import Protocols
from tilefoundry.interop.owned import Owned

_ALIGNMENT = 64  # bytes, which XLA's kernels assume


def is_array(kind: type) -> bool:
    """JAX's random keys are instances of `jax.Array` too, but have no memory to lend."""
    return kind.__name__ == "ArrayImpl" or issubclass(kind, jax.core.Tracer)


def _as_jax(array: Array) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype != array.dtype:
        wide, array = array, array.astype(dtype, order="C")
        if dtype.kind in "iu" and (array != wide).any():
            raise BadOverflowError(
                f"a result does not fit in {dtype}, and JAX has no {wide.dtype} by default",
                'Turn it on with jax.config.update("jax_enable_x64", True).',
            )
    at = array._owned.layout
    if at.explicit_strides() or at.address % _ALIGNMENT or not at.writeable:
        array = array.copy()
    return jax.dlpack.from_dlpack(array)


def _handed_out(array: Array) -> Any:
    return Context().run(_as_jax, array)  # a call that fails ends while its trace is active


class Jax(Protocols):
    is_immutable = True

    def imported(self, array: Any) -> Owned:
        if isinstance(array, jax.core.Tracer):
            raise BadTypeError(
                "a JAX tracer has no values, so jax.jit, jax.grad and jax.vmap cannot see through "
                "tilefoundry",
                "Call it outside them, or through jax.pure_callback.",
            )
        if len(array.sharding.device_set) > 1:
            raise BadTypeError(
                "a JAX array on several devices is not supported", "Use jax.device_put first."
            )
        owned = dlpack.imported(array)
        return replace(owned, layout=replace(owned.layout, writeable=False))

    def handed_out(self, source: str, names: Namespace) -> str:
        return f"{names.name(_handed_out)}({source})"


JAX = Jax()
