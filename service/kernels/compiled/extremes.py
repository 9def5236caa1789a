"""Stand-ins for the search for an extreme, with its position.

Each element gets a rank: an integer that is least for the one that is sought. Integers compare at full vector width,
and have no NaN. For the least element, -2.0 < -0.0 = 0.0 < 1.0 have the ranks -0x40000000 < 0 = 0 < 0x3F800000.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import FLOAT32, INT64, Array, is_float
from service.kernels import extremes
from service.kernels.accumulator import Accumulator, State
from service.kernels.blocks import Block
from service.kernels.compiled.jit import array, fill, loop, step
from service.kernels.compiled.lines import (
    LINES,
    RUN,
    is_along_rows,
    lines_of_block,
    run_of,
    shape_of,
    viewed,
    with_buffer,
)
from service.kernels.sieves import EVERYTHING, NUMBERS, Sieve
from service.kernels.stand_ins import sifting_stand_in

_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000
_FIRST, _LAST = -(2**31), 2**31 - 1
_FEWEST = 8  # elements in a line. With fewer, turning ranks into values costs more than the loop saves.
_LONG = 1024  # elements in a row, from which NumPy's cost for each row no longer shows

_ORDER = types.UniTuple(types.int32, 3)  # which bits of an element count, which are flipped, and the rank of a NaN
_RANKS, _INDICES = array(types.int32, 2), array(types.int64, 2)


@step
def _rank(bits: Any, order: Any) -> Any:
    counted, flipped, of_nan = order
    size = np.int32(bits & _MAGNITUDE)
    rank = np.int32(-size) if np.int32((bits & counted) ^ flipped) < 0 else size
    return of_nan if size > _INFINITY else rank


@loop(LINES, _ORDER, types.boolean, _RANKS, _INDICES)
def _search_rows(x: Any, order: Any, wants_index: bool, ranks: Array, found: Array) -> None:
    """Find the winning run in one plain read, and search only that."""
    rows, _, length = shape_of(x)
    for i in range(rows):
        best, best_start = np.int32(_LAST), 0
        for start in range(0, length, RUN):
            bits, least = viewed(run_of(x, i, 0, start), np.int32), np.int32(_LAST)
            for k in range(len(bits)):
                least = min(least, _rank(bits[k], order))
            if least < best:
                best, best_start = least, start
        ranks[i, 0] = best
        if wants_index:
            if length > RUN:
                bits = viewed(run_of(x, i, 0, best_start), np.int32)
            first = np.int32(_LAST)
            for k in range(len(bits)):  # with no early exit, which would keep it from being vectorised
                first = min(first, np.int32(k) if _rank(bits[k], order) == best else np.int32(_LAST))
            found[i, 0] = best_start + first


@step
def _row(x: Any, i: int, j: int, start: int, buffer: Array) -> Any:
    """Past the last row, that one comes again. It cannot beat itself."""
    return viewed(run_of(with_buffer(x, buffer), i, min(j, shape_of(x)[1] - 1), start), np.int32)


@loop(LINES, _ORDER, types.boolean, _RANKS, _INDICES, array(types.float32, 2), array(types.int32, 1))
def _search_columns(
    x: Any, order: Any, wants_index: bool, ranks: Array, found: Array, buffers: Array, best_row: Array
) -> None:
    """Four rows at a time, so that the best of each column is fetched and stored a quarter as often."""
    outer, rows, columns = shape_of(x)
    for i in range(outer):
        for start in range(0, columns, RUN):
            best = ranks[i, start : start + RUN]
            fill(best, _LAST)
            fill(best_row, 0)
            for j in range(0, rows, 4):
                p, q = _row(x, i, j, start, buffers[0]), _row(x, i, j + 1, start, buffers[1])
                r, s = _row(x, i, j + 2, start, buffers[2]), _row(x, i, j + 3, start, buffers[3])
                for k in range(len(best)):
                    a, b, c, d = _rank(p[k], order), _rank(q[k], order), _rank(r[k], order), _rank(s[k], order)
                    least = min(min(a, b), min(c, d))
                    row = np.int32(j + (0 if a == least else 1 if b == least else 2 if c == least else 3))
                    best_row[k] = max(best_row[k], row if least < best[k] else np.int32(0))
                    best[k] = min(best[k], least)
            if wants_index:
                for k in range(len(best)):
                    found[i, start + k] = best_row[k]


def _search(extreme: extremes.Extreme, block: Block, sieve: Sieve, wants_index: bool) -> tuple[Array, Array] | None:
    """The extreme of each line, and its index there. That is -1 if it has only NaNs, and they are left out."""
    x, is_greatest = block.stored, extreme.pick is np.maximum
    if not is_float(x.dtype):  # NumPy searches integers faster, as it does not widen them
        return None
    if sieve.is_conditional or block.chosen is not None or block.skip_nan:
        return None
    if not _FEWEST <= x.shape[1] < _LAST or (lines := lines_of_block(x)) is None:
        return None
    order = _MAGNITUDE if extreme.absolute else -1, _FIRST if is_greatest else 0, _LAST if sieve == NUMBERS else _FIRST
    ranks, index = np.empty((x.shape[0], x.shape[2]), np.int32), np.zeros((x.shape[0], x.shape[2]), INT64)
    arguments = lines, tuple(map(np.int32, order)), wants_index, ranks, index
    if is_along_rows(x):
        _search_rows(*arguments)
    else:
        width = min(RUN, x.shape[2])
        _search_columns(*arguments, np.empty((4, width), FLOAT32), np.empty(width, np.int32))
    best = np.copysign(np.abs(ranks).view(FLOAT32), -ranks if is_greatest else ranks, dtype=FLOAT32)
    if sieve == NUMBERS:
        is_empty = ranks == _LAST
        best[is_empty], index[is_empty] = extreme.filler(FLOAT32), -1
    else:
        best[ranks == _FIRST] = np.nan
    return best, index


def _by_numpy(accumulator: Accumulator, block: Block, sieve: Sieve) -> State | None:
    """Along rows of float32, NumPy's own search is one read with nothing to rank. It gives up at a NaN."""
    x = block.stored
    is_plain = x.dtype == FLOAT32 and is_along_rows(x) and x.flags.carray and x.shape[1] >= _LONG
    if not is_plain or sieve.is_conditional or block.chosen is not None or block.skip_nan:
        return None
    assert accumulator.in_place
    return accumulator.in_place(Block(x, x, sieve == NUMBERS, block.place))


def _position(extreme: extremes.Extreme, block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    if state := _by_numpy(extreme.position, block, sieve):
        return state
    found = _search(extreme, block, sieve, wants_index=True)
    return found and (found[0], block.position(found[1]))


def _value(extreme: extremes.Extreme, block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    if sieve == EVERYTHING and (state := _by_numpy(extreme.value, block, sieve)):  # or else NaNs are likely
        return state
    found = _search(extreme, block, sieve, wants_index=False)
    return found and (found[0], np.where(found[1] < 0, extremes.ONLY_NANS, extremes.NUMBERS))


for _extreme in (extremes.LEAST, extremes.GREATEST, extremes.LEAST_ABS, extremes.GREATEST_ABS):
    sifting_stand_in(f"position of the {_extreme.name}")(partial(_position, _extreme))
    sifting_stand_in(_extreme.name)(partial(_value, _extreme))
