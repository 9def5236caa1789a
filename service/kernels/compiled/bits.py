"""How a loop reads a block to put its elements in order: a short run of a line at a time, as int32 patterns of bits."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import Array, DType, is_float
from service.kernels.compiled.jit import array, shared_loop, step
from service.kernels.compiled.lines import viewed

BYTES = array(types.uint8, 2, "A", readonly=True)

# What `coding_of` gives, as a type for signatures.
CODING = types.UniTuple(types.int32, 4)


def bytes_of(lines: Array) -> Array | None:
    """Of a matrix. None if a loop cannot read its rows."""
    if lines.itemsize > 4 or not lines.size or not lines.dtype.isnative or lines.strides[1] != lines.itemsize:
        return None
    return lines.view(np.uint8)


@cache
def coding_of(dtype: DType) -> tuple[np.int32, ...]:
    """The width, the bits of a float's magnitude, those of its infinity, and those that make an unsigned one signed."""
    top = 1 << 8 * dtype.itemsize - 1
    if is_float(dtype):
        coding = top - 1, np.array(np.inf, dtype).view(f"i{dtype.itemsize}").item(), 0
    else:
        coding = 0, 0, 0 if dtype.kind == "i" else -top
    return tuple(map(np.int32, (dtype.itemsize, *coding)))


@step
def key_of(bits: Any, coding: Any) -> Any:
    """A signed integer in the order of the values, one for each pattern of bits."""
    _, magnitude, _, unsigned = coding
    return np.int32(bits ^ (bits >> 31 & magnitude) ^ unsigned)


@step
def is_nan(bits: Any, coding: Any) -> Any:
    _, magnitude, infinity, _ = coding
    return np.int32(bits & magnitude) > infinity


@shared_loop(array(types.uint8, 1, readonly=True), types.int32, array(types.int32, 1))
def _extend(stored: Array, width: int, buffer: Array) -> None:
    halves, quarters = viewed(stored, np.int16), viewed(stored, np.int8)
    if width == 2:
        for k in range(len(halves)):
            buffer[k] = halves[k]
    else:
        for k in range(len(quarters)):
            buffer[k] = quarters[k]


@step
def bits_of(stored: Array, row: int, start: int, coding: Any, buffer: Array) -> Array:
    """As many elements as the buffer holds, with their signs extended. They last until it is used again."""
    width = coding[0]
    part = viewed(stored[row, start * width : (start + len(buffer)) * width], np.uint8)
    if width == 4:
        return viewed(part, np.int32)  # type: ignore[no-any-return]
    _extend(part, width, buffer)
    return viewed(buffer[: len(part) >> (width >> 1)], np.int32)  # type: ignore[no-any-return]
