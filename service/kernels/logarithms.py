"""Entropies and sums of exponentials."""

import math

import numpy as np

from service.core.dtypes import FLOAT64, Array, finite_range
from service.kernels.accumulator import Accumulator
from service.kernels.blocks import Block
from service.kernels.numeric import as_float64
from service.kernels.states import State

LN2 = math.log(2)
_FINITE = finite_range(FLOAT64)


def entropy(block: Block) -> Array:
    x = as_float64(block.x)
    return 0 - block.float_sum(x * np.log(x + (x == 0)))


def entropy_slope(x: Array) -> Array:
    return np.where(x == 0, 0, -(np.log(x) + 1))


def _exponentials(block: Block) -> State:
    """The greatest element, and the sum of exp(x - that). As one number, a large first would round the second away."""
    x = block.filled(as_float64(block.x), -np.inf)
    top = np.clip(x.max(1), *_FINITE)  # finite, because inf - inf is NaN
    return top, np.exp(x - top[:, None]).sum(1)


def _merge_exponentials(earlier: State, later: State) -> State:
    (top_a, total_a), (top_b, total_b) = earlier, later
    top = np.maximum(top_a, top_b)
    return top, total_a * np.exp(top_a - top) + total_b * np.exp(top_b - top)


LOG_OF_EXPONENTIALS = Accumulator(
    _exponentials, _merge_exponentials, lambda top, total: top + np.log(total), ("top", "total"), cost=24
)
