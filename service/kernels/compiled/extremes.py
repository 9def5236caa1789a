"""Stand-ins for the search for an extreme, with its position.

Each element gets a rank: an integer that is least for the one that is sought. Integers compare at full vector width,
and have no NaN. For the least element, -2.0 < -0.0 = 0.0 < 1.0 have the ranks -0x40000000 < 0 = 0 < 0x3F800000.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import INT64, Array, is_float
from service.kernels import extremes
from service.kernels.accumulator import State
from service.kernels.blocks import Block
from service.kernels.compiled.jit import array, loop, step
from service.kernels.compiled.lines import LINES, RUN, is_along_rows, lines_of_block, run_of, shape_of, viewed
from service.kernels.numeric import magnitude, working
from service.kernels.stand_ins import stand_in

_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000
_FIRST, _LAST = -(2**31), 2**31 - 1

_ORDER = types.UniTuple(types.int32, 2)  # which bits of an element count, and which of them are flipped


@step
def _rank(bits: Any, order: Any) -> Any:
    counted, flipped = order
    size = np.int32(bits & _MAGNITUDE)
    rank = np.int32(-size) if np.int32((bits & counted) ^ flipped) < 0 else size
    return np.int32(_FIRST) if size > _INFINITY else rank


@loop(LINES, _ORDER, array(types.int64, 2))
def _search_rows(x: Any, order: Any, found: Array) -> None:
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
        bits, first = viewed(run_of(x, i, 0, best_start), np.int32), np.int32(_LAST)
        for k in range(len(bits)):  # with no early exit, which would keep it from being vectorised
            first = min(first, np.int32(k) if _rank(bits[k], order) == best else np.int32(_LAST))
        found[i, 0] = best_start + first


@loop(LINES, _ORDER, array(types.int64, 2))
def _search_columns(x: Any, order: Any, found: Array) -> None:
    outer, rows, columns = shape_of(x)
    best, best_row = np.empty(RUN, np.int32), np.empty(RUN, np.int32)
    for i in range(outer):
        for start in range(0, columns, RUN):
            width = min(columns - start, RUN)
            best[:width] = _LAST
            for j in range(rows):
                bits = viewed(run_of(x, i, j, start), np.int32)
                for k in range(len(bits)):
                    rank = _rank(bits[k], order)
                    best_row[k] = max(best_row[k], np.int32(j) if rank < best[k] else np.int32(0)) if j else 0
                    best[k] = min(best[k], rank)
            for k in range(width):
                found[i, start + k] = best_row[k]


def _search(extreme: extremes.Extreme, block: Block) -> tuple[Array, Array] | None:
    """The extreme of each line, and its index there. NumPy searches integers faster, as it does not widen them."""
    x = block.stored
    if not is_float(x.dtype) or block.chosen is not None or (lines := lines_of_block(x)) is None:
        return None
    order = np.int32(_MAGNITUDE if extreme.absolute else -1), np.int32(_FIRST if extreme.pick is np.maximum else 0)
    index = np.empty((x.shape[0], x.shape[2]), INT64)
    (_search_rows if is_along_rows(x) else _search_columns)(lines, order, index)
    best = working(x[np.arange(x.shape[0])[:, None], index, np.arange(x.shape[2])])
    if block.skip_nan and np.isnan(best).any():
        return None
    return (magnitude(best) if extreme.absolute else best), index


def _position(extreme: extremes.Extreme, block: Block) -> State | None:
    found = _search(extreme, block)
    return found and (found[0], block.position(found[1]))


def _value(extreme: extremes.Extreme, block: Block) -> State | None:
    found = _search(extreme, block)
    return found and (found[0], np.full(found[0].shape, extremes.NUMBERS))


for _extreme in (extremes.LEAST, extremes.GREATEST, extremes.LEAST_ABS, extremes.GREATEST_ABS):
    stand_in(f"position of the {_extreme.name}")(partial(_position, _extreme))

# NumPy finds a plain extreme's value in one read.
for _extreme in (extremes.LEAST_ABS, extremes.GREATEST_ABS):
    stand_in(_extreme.name)(partial(_value, _extreme))
