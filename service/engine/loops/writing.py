"""A result that goes to files as it is made, a region at a time, and so is never held whole."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from service.core.dtypes import Array, DType, Shape
from service.core.regions import Region, all_of, cut, shape_of, stretched
from service.core.specs import Spec, strides_of
from service.engine.loops.tiling import consecutive_tiles
from service.kernels.numeric import canonical

WriteAt: TypeAlias = Callable[[memoryview, int], None]  # some bytes, and where they go among the values in C order
OpenWriter: TypeAlias = Callable[[str, Spec], Awaitable[WriteAt]]  # for the result that is stored under a name

COPIED_AT_ONCE = 2**16  # elements


@dataclass(frozen=True)
class Written:
    """It stands in for the array that a sink would fill."""

    dtype: DType
    shape: Shape
    writers: Sequence[WriteAt]

    def reshape(self, shape: Shape) -> "Written":
        return replace(self, shape=shape)

    def __setitem__(self, region: Region, values: Array) -> None:
        region = (*region, *all_of(self.shape[len(region) :]))
        if not math.prod(shape := shape_of(region)):
            return
        # From the last axis that is cut, the region is one run in the file.
        first = max((axis for axis, size in enumerate(shape) if size < self.shape[axis]), default=0)
        strides = [self.dtype.itemsize * stride for stride in strides_of(self.shape)]
        offsets = [sum(part.start * stride for part, stride in zip(region, strides, strict=True))]
        for size, stride in zip(shape[:first], strides, strict=False):
            offsets = [offset + step for offset in offsets for step in range(0, size * stride, stride)]
        runs = np.ascontiguousarray(stretched(values, shape)).reshape(len(offsets), -1).view(np.uint8)
        for write in self.writers:
            for run, offset in zip(runs, offsets, strict=True):
                write(run.data, offset)

    def fill(self, values: Array, check: Callable[[], None]) -> None:
        """From a result that had to be held after all."""
        for region in consecutive_tiles(self.shape, COPIED_AT_ONCE):
            check()
            self[region] = canonical(cut(values, region))


Canvas: TypeAlias = Array | Written
