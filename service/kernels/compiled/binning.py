"""Stand-ins for a histogram's two steps: finding each element's slot, and counting the slots."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numba import types

from service.core.dtypes import FLOAT32, INT64, Array, DType
from service.kernels.accumulator import State
from service.kernels.binning import FEW_BINS, slot_dtype
from service.kernels.blocks import Block
from service.kernels.compiled.jit import array, fill, loop, step
from service.kernels.compiled.lines import LINES, RUN, can_widen, lines_of, run_of, shape_of, viewed
from service.kernels.layout import is_fortran
from service.kernels.stand_ins import stand_in

_LONG_LINE = 256  # slots, from which comparing them with each of a few bins is quicker than a counter for each


def _slots_by(find: Callable[..., None], x: Array, dtype: DType, *arguments: Any) -> Array | None:
    """The loop gets all elements as one line, and the bytes of their slots."""
    if not (can_widen(x) and x.size):
        return None
    order: Literal["C", "F"] = "F" if is_fortran(x) else "C"
    slots = np.empty(x.size, dtype)
    find(lines_of(x.ravel(order)[None, None]), *arguments, slots.view(np.uint8))
    return slots.reshape(x.shape, order=order)


@step
def _decide(values: Array, nearest: Array, thresholds: Array, slots: Array) -> None:
    for k in range(len(values)):
        slots[k] = nearest[k] + (values[k] >= thresholds[nearest[k]])


@loop(
    LINES,
    array(types.float32, 1, readonly=True),
    types.float32,
    types.float32,
    array(types.uint32, 1),
    array(types.uint8, 1),
)
def _scale(x: Any, thresholds: Array, origin: float, scale: float, nearest: Array, slots: Array) -> None:
    """The look-up has a loop of its own, so that the arithmetic is vectorised."""
    length, bins = shape_of(x)[2], len(thresholds) - 1
    for start in range(0, length, RUN):
        values = run_of(x, 0, 0, start)
        for k in range(len(values)):
            place = (values[k] - origin) * scale
            place = place if place > 0 else np.float32(0)  # also for a NaN
            nearest[k] = np.int32(place if place < np.float32(bins) else np.float32(bins))
        if len(slots) == length:
            _decide(values, nearest, thresholds, slots[start:])
        else:
            _decide(values, nearest, thresholds, slots.view(np.int64)[start:])


@stand_in("scaled slots")
def _scaled_slots(x: Array, thresholds: Array, origin: float, scale: float) -> Array | None:
    if thresholds.dtype != FLOAT32:
        return None
    return _slots_by(_scale, x, slot_dtype(len(thresholds) - 1), thresholds, origin, scale, np.empty(RUN, np.uint32))


@loop(LINES, array(types.float64, 1, readonly=True), array(types.uint8, 1))
def _search(x: Any, edges: Array, slots: Array) -> None:
    """All of a run takes each step of a binary search together, so that no load waits for the one before."""
    for start in range(0, shape_of(x)[2], RUN):
        values, passed, left = run_of(x, 0, 0, start), slots.view(np.uint64)[start:], len(edges)
        fill(passed[:RUN], 0)
        while left > 1:
            half = np.uint64(left >> 1)
            for k in range(len(values)):
                passed[k] += half * np.uint64(not values[k] < edges[passed[k] + half])
            left -= left >> 1
        for k in range(len(values)):
            passed[k] += np.uint64((not values[k] < edges[passed[k]]) & (values[k] != edges[-1]))


@stand_in("searched slots")
def _searched_slots(x: Array, edges: Array) -> Array | None:
    return _slots_by(_search, x, INT64, edges)


@step
def _tally_few(line: Array, counts: Array) -> None:
    for start in range(0, len(line), RUN):
        run = line[start : start + RUN]
        for slot in range(1, len(counts) - 1):
            count = np.uint16(0)
            for k in range(len(run)):
                count = np.uint16(count + (run[k] == np.uint8(slot)))
            counts[slot] += count


@step
def _tally(slots: Array, counts: Array, inner: int) -> None:
    """`counts` has a row for each of the `inner` columns that the slots lie in, end to end."""
    width = np.uint64(len(counts) // inner)
    last = width - np.uint64(1)
    if inner == 1:
        for k in range(len(slots)):
            counts[min(np.uint64(slots[k]), last)] += 1
        return
    for start in range(0, len(slots), inner):
        row = slots[start : start + inner]
        for k in range(len(row)):
            counts[np.uint64(k) * width + min(np.uint64(row[k]), last)] += 1


@loop(array(types.uint8, 2, readonly=True), types.boolean, types.int64, array(types.int64, 2))
def _count(slots: Array, are_bytes: bool, inner: int, counts: Array) -> None:
    for i in range(len(slots)):
        if not are_bytes:
            _tally(viewed(slots[i], np.int64), counts[i], inner)
        elif inner == 1 and slots.shape[1] >= _LONG_LINE and counts.shape[1] <= FEW_BINS + 2:
            _tally_few(slots[i], counts[i])
        else:
            _tally(slots[i], counts[i], inner)


@stand_in("count slots")
def _count_slots(block: Block, groups: int) -> State | None:
    slots = block.stored
    if slots.dtype not in (np.uint8, INT64) or not slots.size:
        return None
    outer, _, inner = slots.shape
    counts = np.zeros((outer, inner * (groups + 2)), INT64)
    _count(np.ascontiguousarray(slots).reshape(outer, -1).view(np.uint8), slots.itemsize == 1, inner, counts)
    return (counts.reshape(outer, inner, -1)[..., 1:-1],)


@loop(array(types.uint8, 1, readonly=True), types.boolean, array(types.int64, 1))
def _tally_values(stored: Array, are_bytes: bool, counts: Array) -> None:
    if are_bytes:
        for byte in stored:
            counts[byte] += 1
    else:
        for value in viewed(stored, np.uint16):
            counts[value] += 1


@stand_in("count values")
def _count_values(block: Block, groups: int) -> State | None:
    x = block.stored
    if x.size != x.shape[1] or groups <= np.iinfo(x.dtype).max:
        return None
    counts = np.zeros(groups, INT64)
    _tally_values(np.ascontiguousarray(x).reshape(-1).view(np.uint8), x.itemsize == 1, counts)
    return (counts[None, None],)
