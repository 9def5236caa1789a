"""Stand-ins that take exponentials. NumPy's needs a pass of its own, and in float64 it is slow without AVX-512."""

import math
from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import FLOAT32, FLOAT64, Array, DType, finite_range, is_float
from service.kernels.accumulator import State
from service.kernels.blocks import Block
from service.kernels.compiled.jit import array, fill, loop, step, step_with
from service.kernels.compiled.lines import LINES, RUN, is_along_rows, lines_of_block, run_of, shape_of
from service.kernels.stand_ins import stand_in

_LEAST, _GREATEST = finite_range(FLOAT64)
_LOG2_E = 1 / math.log(2)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first has 32 bits, so its multiples are exact
_EVEN_TERMS = tuple(1 / math.factorial(power) for power in (12, 10, 8, 6, 4))
_ODD_TERMS = tuple(1 / math.factorial(power) for power in (11, 9, 7, 5, 3))
_BELOW_13_BITS = 2**40 - 1  # of a float64


@step_with("contract")
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """With no loop, which would keep the one around it from being vectorised."""
    a, b, c, d, e = coefficients
    return (((a * x + b) * x + c) * x + d) * x + e


@step_with("contract")
def _exp(x: float) -> Any:
    """For x up to 0, within 2^-51 of itself. What no float32 result could show is 0.

    It is 2^k exp(r) with r within ln(2) / 2 of 0, where the series leaves out less than 2^-51.8 of the whole.
    Its even and its odd terms are added up side by side.
    """
    k = np.rint(x * _LOG2_E)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    square = r * r
    even, odd = _polynomial(_EVEN_TERMS, square) * square + 0.5, _polynomial(_ODD_TERMS, square)
    series = 1 + (r + square * (even + r * odd))
    power = np.int64(np.float64(k + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)
    return 0.0 if x < -700 else series * power


@step_with("reassoc")
def _plus(total: float, term: float) -> float:
    return total + term


@step
def _in_order(bits: Any) -> Any:
    """A float32's bits as an integer in the same order, or back again. Only a maximum of integers is vectorised."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@step
def _greatest(values: Array) -> Any:
    """It may miss a NaN, which shows in the exponentials anyway."""
    best = np.int32(-(2**31))
    for k in range(len(values)):
        best = max(best, _in_order(np.float32(values[k]).view(np.int32)))
    return np.float64(np.int32(_in_order(best)).view(np.float32))


@step
def _unless_top(gap: float) -> Any:
    """The exponential of an element that is less than the greatest. An infinity and a NaN stay as they are."""
    term = _exp(gap)
    return term if gap < 0 else gap


@loop(LINES, array(types.float64, 2), array(types.float64, 2))
def _along_rows(lines: Any, tops: Array, rests: Array) -> None:
    outer, _, length = shape_of(lines)
    for i in range(outer):
        top, ties, others = _LEAST, 0, 0.0
        for start in range(0, length, RUN):
            values = run_of(lines, i, 0, start)
            greatest = min(_greatest(values), _GREATEST)
            if greatest > top:
                others = (others + ties) * _exp(top - greatest)
                top, ties = greatest, 0
            total = 0.0
            for k in range(len(values)):
                total = _plus(total, _unless_top(values[k] - top))
                ties += values[k] == top
            others += total
        tops[i, 0], rests[i, 0] = top, others + (ties - 1)


@loop(LINES, array(types.float64, 2), array(types.float64, 2), array(types.float64, 1))
def _down_columns(lines: Any, tops: Array, rests: Array, ties: Array) -> None:
    outer, reduced, inner = shape_of(lines)
    for i in range(outer):
        for start in range(0, inner, RUN):
            top, others = tops[i, start : start + RUN], rests[i, start : start + RUN]
            fill(ties, 0.0)
            for j in range(reduced):
                values = run_of(lines, i, j, start)
                for k in range(len(values)):
                    top[k] = values[k] if values[k] > top[k] else top[k]
            for k in range(len(top)):
                top[k] = min(top[k], _GREATEST)
            for j in range(reduced):
                values = run_of(lines, i, j, start)
                for k in range(len(values)):
                    others[k] += _unless_top(values[k] - top[k])
                    ties[k] += values[k] == top[k]
            for k in range(len(top)):
                others[k] += ties[k] - 1


@stand_in("exponentials")
def _exponentials(block: Block) -> State | None:
    x = block.stored
    if not is_float(x.dtype) or x.dtype == FLOAT64 or not (lines := lines_of_block(block.filled(x, -np.inf))):
        return None
    tops, rests = np.full(x.shape[::2], _LEAST), np.zeros(x.shape[::2])
    if is_along_rows(x):
        _along_rows(lines, tops, rests)
    else:
        _down_columns(lines, tops, rests, np.empty(min(RUN, x.shape[2])))
    return tops, rests


@step
def _rounded_to_odd(value: float) -> Any:
    """To 13 bits, from which any 16-bit float is rounded as if at once."""
    bits = np.float64(value).view(np.int64)
    return np.int64((bits | ((bits & _BELOW_13_BITS) + _BELOW_13_BITS)) & ~_BELOW_13_BITS).view(np.float64)


@loop(array(types.float32, 2, readonly=True), array(types.float32, 2), types.boolean, array(types.float64, 1))
def _softmax_of_rows(rows: Array, result: Array, is_for_halves: bool, terms: Array) -> None:
    for i in range(len(rows)):
        values, shares = rows[i], result[i]
        top, total = _greatest(values), 0.0
        for k in range(len(values)):
            terms[k] = _exp(values[k] - top)
            total = _plus(total, terms[k])
        scale = 1 / total
        for k in range(len(values)):
            shares[k] = _rounded_to_odd(terms[k] * scale) if is_for_halves else terms[k] * scale


@stand_in("softmax")
def _softmax(x: Array, axis: int, dtype: DType) -> Array | None:
    if x.dtype != FLOAT32 or not x.size or math.prod(x.shape[axis + 1 :]) > 1:
        return None
    rows = np.ascontiguousarray(x).reshape(-1, x.shape[axis])
    result = np.empty(rows.shape, FLOAT32)
    _softmax_of_rows(rows, result, dtype != FLOAT32, np.empty(rows.shape[1]))
    return result.reshape(x.shape)


@loop(array(types.float32, 1, readonly=True), array(types.float32, 1))
def _sigmoids(values: Array, result: Array) -> None:
    for k in range(len(values)):
        small = np.float32(_exp(-abs(np.float64(values[k]))))
        result[k] = (small if values[k] < 0 else np.float32(1)) / (np.float32(1) + small)


@stand_in("sigmoid")
def _sigmoid(x: Array) -> Array | None:
    if x.dtype != FLOAT32:
        return None
    x = x if x.flags.forc else x.copy(order="K")
    result = np.empty_like(x)
    _sigmoids(x.ravel("K"), result.ravel("K"))
    return result
