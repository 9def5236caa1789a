"""A stand-in for rounding to float16, which takes NumPy a branch for each element. It gives the same bits."""

from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import FLOAT16, Array
from service.kernels.compiled.jit import array, loop, step
from service.kernels.stand_ins import stand_in

_LEAST_SIZE = 1024  # elements. With fewer, the call costs more than it saves.
_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000


@step
def _to_float16(size: Any) -> Any:
    """Below 2**-14, adding a half makes the processor round to float16's least step, as that is the sum's last bit."""
    normal = np.int32(size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13
    subnormal = np.float32(np.int32(size).view(np.float32) + np.float32(0.5)).view(np.int32) - 0x3F000000
    nan = max(np.int32((size >> 13) & 0x7FFF), np.int32(0x7C01))
    number = np.int32(subnormal) if size < (113 << 23) else min(np.int32(normal), np.int32(0x7C00))
    return nan if size > _INFINITY else number


@loop(array(types.int32, 1, readonly=True), array(types.uint16, 1))
def _round(bits: Array, halves: Array) -> None:
    for k in range(len(bits)):
        halves[k] = ((bits[k] >> 16) & 0x8000) | _to_float16(np.int32(bits[k] & _MAGNITUDE))


@stand_in("narrow")
def _narrow(x: Array) -> Array | None:
    if x.size < _LEAST_SIZE or not x.flags.forc:
        return None
    halves = np.empty_like(x, FLOAT16)
    _round(x.ravel("K").view(np.int32), halves.ravel("K").view(np.uint16))
    return halves
