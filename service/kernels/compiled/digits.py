"""A stand-in for one round of counting digits."""

from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import INT64, UINT64, Array, greatest
from service.kernels.accumulator import State
from service.kernels.blocks import Block
from service.kernels.compiled.bits import BYTES, CODING, bits_of, bytes_of, coding_of, is_nan, key_of
from service.kernels.compiled.jit import array, loop, step
from service.kernels.quantiles import Digit
from service.kernels.stand_ins import stand_in

_RUN = 2048  # elements
_LANES, _NEAR = 4, 256
_LAST = 2**31 - 1

_TABLE = array(types.int64, 2)
_BUFFERS = types.Tuple((array(types.int32, 1), array(types.int32, 1), array(types.int32, 2)))


@step
def _count(digits: Array, least: Any, most: Any, counts: Array, lanes: Array) -> None:
    """An increment waits for the one before it to that counter. So digits that lie close take turns among a few."""
    in_turns = len(digits) // _LANES * _LANES if most - least < _NEAR else 0
    if in_turns:
        for k in range(0, in_turns, _LANES):
            for lane in range(_LANES):
                lanes[lane, np.uint8(digits[np.uint64(k + lane)] - least)] += 1
        near = counts[least : most + 1]
        for lane in range(_LANES):
            for k in range(len(near)):
                near[k] += lanes[lane, k]
                lanes[lane, k] = 0
    for digit in digits[in_turns:]:
        counts[np.uint32(digit)] += 1


@loop(BYTES, CODING, types.boolean, types.int64, _TABLE, _TABLE, _TABLE, _BUFFERS)
def _count_digits(
    x: Array, coding: Any, skip_nan: bool, shift: int, ends: Array, counts: Array, rest: Array, buffers: Any
) -> None:
    """Of the keys between each line's ends. `rest` gets the NaNs, how many keys lie below, and the least above."""
    buffer, digits, lanes = buffers
    mask, shift = np.int32(counts.shape[1] - 1), shift & 31
    for i in range(len(x)):
        low, high, above = np.int32(ends[i, 0]), np.int32(ends[i, 1]), np.int32(_LAST)
        for start in range(0, x.shape[1] // coding[0], _RUN):
            bits = bits_of(x, i, start, coding, buffer)
            nans = below = inside = most = np.int32(0)
            least = np.uint32(mask)
            for k in range(len(bits)):
                key, nan = key_of(bits[k], coding), is_nan(bits[k], coding)
                is_kept = not (nan & skip_nan)
                is_inside = is_kept & (key >= low) & (key <= high)
                digit = np.int32(np.uint32(key - low) >> shift) if is_inside else np.int32(-1)
                digits[k] = digit
                least, most = min(least, np.uint32(digit)), max(most, digit)
                nans, inside = np.int32(nans + nan), np.int32(inside + is_inside)
                below = np.int32(below + (is_kept & (key < low)))
                above = min(above, key if is_kept & (key > high) else np.int32(_LAST))
            rest[0, i] += nans
            rest[1, i] += below
            if least >= most:
                counts[i, most] += inside
                continue
            if inside < len(bits):
                packed = np.uint64(0)
                for digit in digits[: len(bits)]:  # with no branch, which could not be foreseen
                    digits[packed] = digit
                    packed += np.uint64(digit >= 0)
            _count(digits[:inside], least, most, counts[i], lanes)
        rest[2, i] = above


@stand_in("digits")
def _digits(digit: Digit, block: Block) -> State | None:
    lines = block.stored[..., 0]
    if block.chosen is not None or (stored := bytes_of(lines)) is None:
        return None
    top = 1 << 8 * lines.itemsize - 1  # the loop's keys are signed, and so less by this
    ends = digit.start_of(block).astype(INT64) - top + [0, digit.last]
    counts, rest = np.zeros((len(lines), 1 << digit.bits), INT64), np.zeros((3, len(lines)), INT64)
    buffers = np.empty(_RUN, np.int32), np.empty(_RUN, np.int32), np.zeros((_LANES, _NEAR), np.int32)
    _count_digits(stored, coding_of(lines.dtype), block.skip_nan, digit.shift, ends, counts, rest, buffers)
    nans, below, nearest = rest
    n = lines.shape[1] - nans * block.skip_nan
    above = np.full(len(lines), greatest(UINT64), UINT64)
    if digit.looks_beyond:
        above = np.where(n > below + counts.sum(1), (nearest + top).astype(UINT64), above)
    return counts[:, None], *(each[:, None, None] for each in (n, nans * (not block.skip_nan), below, above))
