"""The descriptors through which the copy engine sees an argument."""

from typing import Any, NamedTuple

from cuda.bindings import driver

_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}


class TensorMap(NamedTuple):
    """Kernel argument number `argument`, from element `start` on, as (planes, rows, columns)."""

    argument: int
    itemsize: int
    start: int
    extents: tuple[int, int, int]
    strides: tuple[int, int]
    box: tuple[int, int]
    swizzle: int

    def encoding(self, address: int) -> tuple[Any, ...]:
        """The arguments of `cuTensorMapEncodeTiled`, which lists the fastest axis first."""
        return (
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_TYPES[self.itemsize]}"),
            len(self.extents),
            address + self.start * self.itemsize,
            [driver.cuuint64_t(extent) for extent in self.extents[::-1]],
            [driver.cuuint64_t(stride * self.itemsize) for stride in self.strides[::-1]],
            [driver.cuuint32_t(extent) for extent in (*self.box[::-1], 1)],
            [driver.cuuint32_t(1)] * len(self.extents),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{self.swizzle}B"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
