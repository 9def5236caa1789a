"""Stand-ins for conversions that take NumPy several passes, or a branch for each element. They give the same bits."""

from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import BFLOAT16, FLOAT32, FLOAT64, Array, DType
from service.kernels.compiled.jit import array, loop, step
from service.kernels.compiled.lines import LINES, RUN, lines_of, run_of, shape_of, widen
from service.kernels.stand_ins import stand_in

_LEAST_SIZE = 1024  # elements. With fewer, the call costs more than it saves.
_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000
_NONE_MISSING = np.zeros(0, bool)


def _is_worth_it(x: Array) -> bool:
    return x.size >= _LEAST_SIZE and x.flags.forc


@stand_in("widen")
def _widen(x: Array) -> Array | None:
    if not _is_worth_it(x) or (lines := lines_of(x.ravel("K")[None, None])) is None:
        return None
    stored, kind, *_ = lines
    wide = np.empty_like(x, FLOAT32)
    widen(stored[0, 0], kind, wide.ravel("K"))
    return wide


@step
def _to_bfloat16(size: Any) -> Any:
    """Adding just under half, and the last bit that is kept, rounds a tie to even."""
    return np.int32(0x7FC0) if size > _INFINITY else np.int32(size + 0x7FFF + ((size >> 16) & 1)) >> 16


@step
def _to_float16(size: Any) -> Any:
    """Below 2**-14, adding a half makes the processor round to float16's least step, as that is the sum's last bit."""
    normal = np.int32(size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13
    subnormal = np.float32(np.int32(size).view(np.float32) + np.float32(0.5)).view(np.int32) - 0x3F000000
    nan = max(np.int32((size >> 13) & 0x7FFF), np.int32(0x7C01))
    number = np.int32(subnormal) if size < (113 << 23) else min(np.int32(normal), np.int32(0x7C00))
    return nan if size > _INFINITY else number


@loop(array(types.int32, 1, readonly=True), types.boolean, array(types.uint16, 1))
def _round(bits: Array, is_bfloat16: bool, halves: Array) -> None:
    if is_bfloat16:
        for k in range(len(bits)):
            halves[k] = ((bits[k] >> 16) & 0x8000) | _to_bfloat16(np.int32(bits[k] & _MAGNITUDE))
    else:
        for k in range(len(bits)):
            halves[k] = ((bits[k] >> 16) & 0x8000) | _to_float16(np.int32(bits[k] & _MAGNITUDE))


@stand_in("narrow")
def _narrow(x: Array, dtype: DType) -> Array | None:
    if not _is_worth_it(x):
        return None
    halves = np.empty_like(x, dtype)
    _round(x.ravel("K").view(np.int32), dtype == BFLOAT16, halves.ravel("K").view(np.uint16))
    return halves


@step
def _unpack_run(values: Array, scale: Any, offset: Any, is_missing: Array, result: Array) -> None:
    if len(is_missing):
        for k in range(len(values)):
            unpacked = values[k] * scale + offset
            result[k] = np.float32(np.nan) if is_missing[k] else unpacked
    else:
        for k in range(len(values)):
            result[k] = values[k] * scale + offset


@loop(LINES, types.float64, types.float64, array(types.boolean, 1, readonly=True), array(types.uint8, 1))
def _unpack(x: Any, scale: float, offset: float, is_missing: Array, result: Array) -> None:
    length = shape_of(x)[2]
    for start in range(0, length, RUN):
        values, gaps = run_of(x, 0, 0, start), is_missing[start:]
        if len(result) == 4 * length:
            _unpack_run(values, np.float32(scale), np.float32(offset), gaps, result.view(np.float32)[start:])
        else:
            _unpack_run(values, scale, offset, gaps, result.view(np.float64)[start:])


@stand_in("unpack")
def _unpacked(block: Array, scale: Any, offset: Any, is_missing: Array | None, result: Array) -> Array | None:
    """Floats are left to NumPy, which has only the missing ones to write."""
    if block.dtype.kind not in "iu" or result.dtype not in (FLOAT32, FLOAT64) or not _is_worth_it(block):
        return None
    if not (block.flags.c_contiguous and result.flags.carray) or (lines := lines_of(block.reshape(1, 1, -1))) is None:
        return None
    gaps = _NONE_MISSING if is_missing is None else is_missing.ravel()
    _unpack(lines, scale, offset or -0.0, gaps, result.reshape(-1).view(np.uint8))  # adding 0.0 would change -0.0
    return result
