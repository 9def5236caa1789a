"""A stand-in for the product of a few rows with many, which reads the many once and never copies them."""

import math
from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import FLOAT32, FLOAT64, Array
from service.kernels.compiled.jit import array, loop, step, step_with
from service.kernels.compiled.lines import LINES, RUN, lines_of, run_of, shape_of, with_buffer
from service.kernels.matrices import FEW_ROWS
from service.kernels.numeric import as_float64
from service.kernels.stand_ins import stand_in

_SHORTEST_ROW, _FEWEST_ELEMENTS = 32, 2**12  # below which BLAS is quicker


@step_with("reassoc", "contract")
def _four_dots(rows: Any, others: Any) -> tuple[float, float, float, float]:
    first = second = third = fourth = 0.0
    for k in range(len(rows[0])):
        first += np.float64(rows[0][k]) * np.float64(others[0][k])
        second += np.float64(rows[1][k]) * np.float64(others[1][k])
        third += np.float64(rows[2][k]) * np.float64(others[2][k])
        fourth += np.float64(rows[3][k]) * np.float64(others[3][k])
    return first, second, third, fourth


@step
def _row(lines: Any, index: int, buffer: Array) -> Array:
    return run_of(with_buffer(lines, buffer), 0, index, 0)


@step
def _put(target: Array, line: int, at: Any, values: Any) -> None:
    for each in range(4):
        target[line, at[each]] = values[each]


@loop(array(types.float64, 2, readonly=True), LINES, array(types.float64, 2), array(types.float32, 2))
def _dots(few: Array, many: Any, found: Array, buffers: Array) -> None:
    """A spare line of `found` gets the squares. Four rows that lie far apart come from memory sooner than one."""
    count = shape_of(many)[1]
    a, b, c, d = buffers[0], buffers[1], buffers[2], buffers[3]
    quarter, last = (count + 3) // 4, count - 1
    for i in range(quarter):
        at = i, min(i + quarter, last), min(i + 2 * quarter, last), min(i + 3 * quarter, last)
        rows = _row(many, at[0], a), _row(many, at[1], b), _row(many, at[2], c), _row(many, at[3], d)
        for j in range(len(few)):
            own = few[j]
            _put(found, j, at, _four_dots(rows, (own, own, own, own)))
        if len(found) > len(few):
            _put(found, len(few), at, _four_dots(rows, rows))


def _lines(few: Array, many: Array) -> Any:
    *batch, count, depth = many.shape
    is_one_product = math.prod(batch) == math.prod(few.shape[:-2]) == 1
    is_worth_it = few.shape[-2] <= FEW_ROWS and _SHORTEST_ROW <= depth <= RUN and many.size >= _FEWEST_ELEMENTS
    return lines_of(many.reshape(1, count, depth)) if is_one_product and is_worth_it else None


@stand_in("product in one read")
def _is_one_read(few: Array, many: Array) -> bool:
    return many.flags.aligned and _lines(few, many) is not None


@stand_in("products with few rows")
def _products_with_few_rows(few: Array, many: Array, with_squares: bool) -> tuple[Array, Array] | None:
    if (lines := _lines(few, many)) is None:
        return None
    count, batch = few.shape[-2], (1,) * (max(few.ndim, many.ndim) - 2)
    found = np.empty((count + with_squares, many.shape[-2]), FLOAT64)
    buffers = np.empty((4, many.shape[-1]), FLOAT32)
    _dots(np.ascontiguousarray(as_float64(few)).reshape(count, -1), lines, found, buffers)
    found = found.reshape(batch + found.shape)
    return found[..., :count, :], found[..., count:, :]
