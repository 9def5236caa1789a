"""Entropies and sums of exponentials.

The exponentials are float64 for every dtype, so that a softmax is rounded only once. They take little longer.
"""

import math

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, Array, DType, finite_range
from service.kernels import stand_ins
from service.kernels.accumulator import Accumulator, State
from service.kernels.blocks import Block
from service.kernels.elementwise import broadcasting_rows
from service.kernels.masks import count_true
from service.kernels.numeric import as_float64, as_result, canonical, working

LN2 = math.log(2)
_LEAST, _GREATEST = finite_range(FLOAT64)
_MODERATE = 512  # float64 has room for e to this power, with any sum of them and any share that float32 can hold


def entropy(block: Block) -> Array:
    x = as_float64(block.x)
    return 0 - block.float_sum(x * np.log(x + (x == 0)))


def entropy_slope(x: Array) -> Array:
    return np.where(x == 0, 0, -(np.log(x) + 1))


def _shift_for(top: Array) -> Array | None:
    """What to take off each line, lest its exponentials overflow or underflow. Most lines of float32 need nothing."""
    if top.dtype != FLOAT32:
        return top
    sizes = np.abs(top)
    return None if np.maximum.reduce(sizes, None) < _MODERATE else np.where(sizes < _MODERATE, 0, top)


def _exp(x: Array, shift: Array | None) -> Array:
    """exp(x - shift), in C order, as the order decides how a line is added up."""
    wide = x.astype(FLOAT64, "C")
    if shift is not None:
        with broadcasting_rows(wide.size):
            wide -= shift
    np.exp(wide, out=wide)
    return wide


def softmax(x: Array, axis: int, dtype: DType) -> Array:
    """Of whole lines. An infinite greatest element leaves a NaN, which the sum spreads over its line."""
    x = working(canonical(x))
    shares = stand_ins.attempt("softmax", x, axis, dtype)
    if shares is None:
        shares = _exp(x, _shift_for(np.maximum.reduce(x, axis, keepdims=True)))
        totals = np.add.reduce(shares, axis, keepdims=True)
        with broadcasting_rows(shares.size):
            shares /= totals
    return as_result(shares, dtype)


def softmax_of_part(x: Array, top: Array, rest: Array) -> Array:
    """The softmax of part of some lines of float32, from their state. One whose greatest is infinite has none."""
    shift = _shift_for(top.astype(FLOAT32))
    scale = np.where(np.isinf(rest), np.nan, 1 / (_exp(top, shift) * (1 + rest)))
    terms = _exp(x, shift)
    terms *= scale
    return terms


def _exponentials(block: Block) -> State:
    """The greatest element, and the sum of exp(x - that) over the rest, which a 1 in the same sum would round away."""
    x = block.filled(block.x if block.x.dtype == FLOAT32 else as_float64(block.x), -np.inf)
    outer, _, inner = x.shape
    if inner == 1:
        at_top = np.arange(outer), x[..., 0].argmax(1)
        greatest = x[at_top][:, None]
    else:
        greatest = np.maximum.reduce(x, 1, keepdims=True)
    top = greatest.astype(FLOAT64).clip(_LEAST, _GREATEST)  # finite, because inf - inf is NaN
    shift = _shift_for(greatest)
    if shift is not None:
        shift = shift.astype(FLOAT64).clip(_LEAST, _GREATEST)
    terms = _exp(x, shift)
    if inner == 1:
        terms[at_top] = 0
        ties: Array | int = 0
    else:
        is_top = x == greatest
        terms[is_top] = 0
        ties = count_true(is_top) - 1
    rest = np.add.reduce(terms, 1) / _exp(top, shift)[:, 0] + ties
    # The greatest counts as 1 only if it is finite. Else the sum of them all is inf or 0.
    return top[:, 0], np.where(np.isinf(greatest), np.maximum(greatest, -1), rest[:, None])[:, 0]


def _merge_exponentials(earlier: State, later: State) -> State:
    (top_a, rest_a), (top_b, rest_b) = earlier, later
    is_earlier = top_a >= top_b
    kept, lower = np.where(is_earlier, rest_a, rest_b), np.where(is_earlier, rest_b, rest_a)
    return np.maximum(top_a, top_b), kept + (1 + lower) * np.exp(-np.abs(top_a - top_b))


LOG_OF_EXPONENTIALS = Accumulator(
    _exponentials,
    _merge_exponentials,
    lambda top, rest: top + np.log1p(rest),
    ("top", "rest"),
    cost=24,
    wide_temporaries=4,
    independent_lines=True,
    stand_in="exponentials",
)
