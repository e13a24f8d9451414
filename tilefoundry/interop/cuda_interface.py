"""Version 3 of `__cuda_array_interface__`, both ways."""

from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry._jit.errors import BadValueError
from tilefoundry._jit.layouts.layout import row_major_strides
from tilefoundry.interop.devices import on_gpu
from tilefoundry.interop.dlpack import DEFAULT_STREAM
from tilefoundry.interop.library import Described, element_strides, refuse_subclass
from tilefoundry.interop.owned import Borrowed, Owned


def exported(owned: Owned) -> dict[str, Any]:
    at, strides = owned.layout, owned.layout.explicit_strides()
    owned.share()
    return {
        "version": 3,
        "shape": at.shape,
        "typestr": at.dtype.str,
        "data": (at.address if all(at.shape) else 0, not at.writeable),
        "strides": strides and tuple(stride * at.dtype.itemsize for stride in strides),
        "stream": DEFAULT_STREAM,
    }


def imported(producer: Any) -> Owned:
    """Ready for the default stream."""
    from tilefoundry._cuda_runtime.device import ordinal_of
    from tilefoundry._jit.backends.cuda.backend import device_errors

    interface = producer.__cuda_array_interface__
    shape, (address, is_read_only) = tuple(interface["shape"]), interface["data"]
    dtype, stream = np.dtype(interface["typestr"]), interface.get("stream")
    if interface.get("mask") is not None:
        raise refuse_subclass(producer)
    if stream == 0:
        raise BadValueError("__cuda_array_interface__ forbids stream 0", "Give 1, 2 or None.")
    if not dtype.isnative:
        raise BadValueError("a GPU cannot read byte-swapped elements")
    dtype = dtypes.supported(dtype)
    steps = interface.get("strides") or ()
    strides = element_strides(address, steps, dtype) or row_major_strides(shape)
    with device_errors():
        gpu = ordinal_of(address) if all(shape) else 0
    with on_gpu(gpu) as device:
        if stream not in (None, DEFAULT_STREAM):
            device.order(stream, 0)
        layout = Described(address, shape, strides, dtype, gpu, not is_read_only)
        return Owned(layout, Borrowed(producer, device))
