"""A stand-in for moving sums, means and extremes, by the method in `kernels/windows.py`.

The lines are padded with NaNs, which count for nothing. A window that may skip none just needs all of its numbers.
"""

from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import AS_FLOAT, FLOAT32, Array
from service.kernels.compiled.jit import array, fill, loop, step
from service.kernels.numeric import working
from service.kernels.stand_ins import stand_in
from service.kernels.windows import Window

_REDUCTIONS = {name: number for number, name in enumerate(("sum", "mean", "min", "max"))}
_SUM, _MEAN, _MIN, _MAX = _REDUCTIONS.values()
_COLUMNS = 512  # at a time, so that a segment's states stay in the cache
_LEAST_COLUMNS = 8  # with fewer, NumPy is as quick unless it has to count

_STATES = types.Tuple((array(types.float64, 2), array(types.float64, 1), array(types.int32, 1)))


@step
def _joined(so_far: float, x: float, reduce: int) -> float:
    if reduce <= _MEAN:
        return so_far + (x if x == x else 0.0)
    is_better = x < so_far if reduce == _MIN else x > so_far
    return x if is_better else so_far


@step
def _merged(a: float, b: float, reduce: int) -> float:
    """Unlike an element that is NaN, a sum of opposite infinities counts."""
    return a + b if reduce <= _MEAN else _joined(a, b, reduce) + 0.0


@step
def _over_columns(
    padded: Array, columns: Any, size: int, reduce: int, min_count: int, result: Array, states: Any
) -> None:
    left, width = np.uint64(columns[0]), np.uint64(columns[1])
    blank = -0.0 if reduce <= _MEAN else np.inf if reduce == _MIN else -np.inf
    to_the_end, from_the_start, numbers = states
    fill(to_the_end[size], blank)
    fill(numbers, 0)  # in the window. A count is exact, so it can slide.
    for row in range(size):
        for k in range(width):
            numbers[k] += not np.isnan(padded[row, left + k])
    for start in range(0, len(result), size):
        for place in range(size - 1, -1, -1):
            for k in range(width):
                to_the_end[place, k] = _joined(to_the_end[place + 1, k], padded[start + place, left + k], reduce)
        fill(from_the_start, blank)
        for row in range(start, min(start + size, len(result))):
            for k in range(width):
                found = _merged(to_the_end[row - start, k], from_the_start[k], reduce)
                found = found / numbers[k] if reduce == _MEAN else found
                result[row, left + k] = found if numbers[k] >= min_count else np.nan
            for k in range(width):
                leaving, entering = padded[row, left + k], padded[row + size, left + k]
                from_the_start[k] = _joined(from_the_start[k], entering, reduce)
                numbers[k] += np.int32(np.isnan(leaving)) - np.int32(np.isnan(entering))


@loop(array(types.float32, 2), types.int64, types.int64, types.int64, array(types.float32, 2), _STATES)
def _move(padded: Array, size: int, reduce: int, min_count: int, result: Array, states: Any) -> None:
    for left in range(0, padded.shape[1], _COLUMNS):
        _over_columns(padded, (left, min(_COLUMNS, padded.shape[1] - left)), size, reduce, min_count, result, states)


@stand_in("moving window")
def _over(window: Window, lines: Array, start: int, count: int) -> Array | None:
    if window.reduce not in _REDUCTIONS or AS_FLOAT.of(lines.dtype) != FLOAT32 or not lines.size * count:
        return None
    if lines[0].size < _LEAST_COLUMNS and not window.skip_nan:
        return None
    first, size = window.before - start, window.size
    padded = np.empty((count + size, *lines.shape[1:]), FLOAT32)
    padded[:first] = padded[first + len(lines) :] = np.nan
    padded[first : first + len(lines)] = working(lines)
    result = np.empty((count, *lines.shape[1:]), FLOAT32)
    min_count = window.min_count if window.skip_nan else size
    width = min(_COLUMNS, lines[0].size)
    states = np.empty((size + 1, width)), np.empty(width), np.empty(width, np.int32)
    reduce = _REDUCTIONS[window.reduce]
    _move(padded.reshape(len(padded), -1), size, reduce, min_count, result.reshape(count, -1), states)
    return result
