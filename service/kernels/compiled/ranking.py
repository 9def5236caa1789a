"""A stand-in for the search for the k best of each line.

One plain read gives each element its merit, and each small group its best. Only the groups that could still place are
looked into, the best first, so no order of the elements is much worse than another. An entry is a merit with its
position below it, upside down. The greater of two entries is then the better, ties and all.
"""

from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import INT64, Array
from service.kernels.compiled.bits import BYTES, CODING, bits_of, bytes_of, coding_of, is_nan, key_of
from service.kernels.compiled.jit import array, fill, loop, step
from service.kernels.stand_ins import stand_in

MOST_WANTED = 128  # placing an entry takes a step for each

_RUN, _ROW_GROUP = 4096, 64  # elements
_TILE_ROWS, _TILE_COLUMNS, _COLUMN_GROUP = 1024, 128, 16
_WORST, _BEST = -(2**31), 2**31 - 1
_POSITION = 2**31 - 1
_NO_ENTRY = -(2**63)

_ORDER = types.UniTuple(types.int32, 2)  # which bits of a number's key are flipped, and the merit of a NaN
_SIGNATURE = (BYTES, CODING, _ORDER, array(types.int64, 2), array(types.int64, 1), array(types.int32, 1))


@step
def _merit(bits: Any, coding: Any, order: Any) -> Any:
    flipped, of_nan = order
    key = np.int32(key_of(bits, coding) + ((bits < 0) & (coding[1] != 0)))  # so that the two zeros tie
    return of_nan if is_nan(bits, coding) else np.int32(key ^ flipped)


@step
def _entry(merit: Any, position: int) -> int:
    return np.int64(merit) << 32 | _POSITION - position  # type: ignore[return-value]


@step
def _place(entry: int, leaders: Array) -> None:
    """Among entries that are in order, with no branch to be foreseen. The last drops out."""
    for k in range(len(leaders)):
        leaders[k], entry = max(leaders[k], entry), min(leaders[k], entry)


@step
def _offer(merits: Array, bests: Array, group: int, start: int, leaders: Array, queue: Array) -> None:
    """Let part of a line compete with the entries that lead so far.

    A group's bound is the entry that its best would have in its first place. The queue gets the k greatest bounds.
    """
    floor, count = leaders[-1], len(bests)
    fill(queue, floor)
    is_rising = bests[0] < bests[-1]  # then fewer are placed, only to drop out again, by going backwards
    for g in range(count):
        g = count - 1 - g if is_rising else g
        bound = _entry(bests[g], start + g * group)
        if bound > queue[-1]:
            _place(bound, queue)
    if queue[-1] > floor:  # each of k groups has an entry above this
        floor = max(floor, max(queue[-1], _NO_ENTRY + group) - group)
    for bound in queue:
        if bound <= floor:
            break
        first = _POSITION - (bound & _POSITION) - start
        length = min(group, len(merits) - first)
        for k in range(length):
            k = first + (length - 1 - k if is_rising else k)
            entry = _entry(merits[np.uint64(k)], start + k)
            if entry > floor:
                _place(entry, leaders)
                floor = max(floor, leaders[-1])


@loop(*_SIGNATURE, array(types.int32, 1), array(types.int32, 1))
def _rank_rows(
    x: Array, coding: Any, order: Any, leaders: Array, queue: Array, buffer: Array, merits: Array, bests: Array
) -> None:
    for i in range(len(x)):
        for start in range(0, x.shape[1] // coding[0], _RUN):
            bits, top = bits_of(x, i, start, coding, buffer), np.int32(_WORST)
            for k in range(len(bits)):
                merits[k] = _merit(bits[k], coding, order)
                top = max(top, merits[k])
            if _entry(top, start) < leaders[i, -1]:
                continue
            groups = -(-len(bits) // _ROW_GROUP)
            fill(merits[len(bits) : groups * _ROW_GROUP], _WORST)
            for g in range(groups):
                best = np.int32(_WORST)
                for k in range(_ROW_GROUP):
                    best = max(best, merits[np.uint64(g * _ROW_GROUP + k)])
                bests[g] = best
            _offer(merits[: len(bits)], bests[:groups], _ROW_GROUP, start, leaders[i], queue)


@loop(*_SIGNATURE, array(types.int32, 2), array(types.int32, 2))
def _rank_columns(
    x: Array, coding: Any, order: Any, leaders: Array, queue: Array, buffer: Array, merits: Array, bests: Array
) -> None:
    width = len(buffer)
    for left in range(0, len(leaders), width):
        for start in range(0, len(x), _TILE_ROWS):
            rows = min(len(x) - start, _TILE_ROWS)
            for g in range(len(bests)):
                fill(bests[g], _WORST)
            for j in range(rows):
                bits, g = bits_of(x, start + j, left, coding, buffer), j // _COLUMN_GROUP
                for k in range(len(bits)):
                    merits[j, k] = merit = _merit(bits[k], coding, order)
                    bests[g, k] = max(bests[g, k], merit)
            for k in range(min(len(leaders) - left, width)):
                _offer(
                    merits[:rows, k],
                    bests[: -(-rows // _COLUMN_GROUP), k],
                    _COLUMN_GROUP,
                    start,
                    leaders[left + k],
                    queue,
                )


@stand_in("best columns")
def _best_columns(lines: Array, k: int, smallest: bool, skip_nan: bool) -> Array | None:
    """Where each row's k best are, in any order. NaNs that are skipped make up the number, if there are too few."""
    if k > MOST_WANTED or not k * k <= lines.shape[1] <= _POSITION:
        return None
    shapes: list[Any]  # of the buffer, the merits and the bests
    if (stored := bytes_of(lines)) is not None:
        rank, shapes = _rank_rows, [_RUN, _RUN, _RUN // _ROW_GROUP]
    elif len(lines) > 1 and (stored := bytes_of(lines.T)) is not None:
        width = min(len(lines), _TILE_COLUMNS)
        padded = width + 16  # or a column would have few sets of the cache
        rank = _rank_columns
        shapes = [width, (min(len(stored), _TILE_ROWS), padded), (_TILE_ROWS // _COLUMN_GROUP, padded)]
    else:
        return None
    leaders = np.full((len(lines), k), _NO_ENTRY, INT64)
    order = np.int32(-smallest), np.int32(_WORST if skip_nan else _BEST)
    buffers = [np.empty(shape, np.int32) for shape in shapes]
    rank(stored, coding_of(lines.dtype), order, leaders, np.empty(k, INT64), *buffers)
    return _POSITION - (leaders & _POSITION)
