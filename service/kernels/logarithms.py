"""Entropies and sums of exponentials."""

import math

import numpy as np

from service.core.dtypes import FLOAT64, Array, finite_range
from service.kernels.accumulator import Accumulator, State
from service.kernels.blocks import Block
from service.kernels.masks import count_true
from service.kernels.numeric import as_float64

LN2 = math.log(2)
_LEAST, _GREATEST = finite_range(FLOAT64)


def entropy(block: Block) -> Array:
    x = as_float64(block.x)
    return 0 - block.float_sum(x * np.log(x + (x == 0)))


def entropy_slope(x: Array) -> Array:
    return np.where(x == 0, 0, -(np.log(x) + 1))


def _exponentials(block: Block) -> State:
    """The greatest element, and the sum of exp(x - that) over the rest, which a 1 in the same sum would round away."""
    x = block.filled(block.x.astype(FLOAT64, "C"), -np.inf)  # a copy, in the order that decides how it is added up
    top = np.minimum(np.maximum.reduce(x, 1, initial=_LEAST), _GREATEST)  # finite, because inf - inf is NaN
    x -= top[:, None]
    is_top = x == 0
    np.exp(x, out=x)
    x[is_top] = 0
    return top, np.add.reduce(x, 1) + (count_true(is_top) - 1)


def _merge_exponentials(earlier: State, later: State) -> State:
    (top_a, rest_a), (top_b, rest_b) = earlier, later
    kept, lower = np.where(top_a >= top_b, (rest_a, rest_b), (rest_b, rest_a))
    return np.maximum(top_a, top_b), kept + (1 + lower) * np.exp(-np.abs(top_a - top_b))


LOG_OF_EXPONENTIALS = Accumulator(
    _exponentials,
    _merge_exponentials,
    lambda top, rest: top + np.log1p(rest),
    ("top", "rest"),
    cost=24,
    independent_lines=True,
)
