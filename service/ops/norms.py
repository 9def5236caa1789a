"""The Euclidean norm as a fold, safe from overflow and underflow in its squares."""

from collections.abc import Callable

import numpy as np

from service.ops.dtypes import FLOAT64, Array
from service.ops.fold import Block, Fold, single


def squares(values: Array) -> Array:
    return np.asarray(np.square(values, dtype=FLOAT64))


def _norm(block: Block, values: Array) -> Array:
    total = block.float_sum(squares(values))
    if block.x.dtype != FLOAT64 or not np.any(np.isinf(total) | (total < 1e-280)):
        return np.asarray(np.sqrt(total))
    _, exponent = np.frexp(block.filled(np.abs(values), 0).max(1))
    return np.asarray(np.ldexp(np.sqrt(block.float_sum(squares(np.ldexp(values, -exponent[:, None])))), exponent))


def _hypot(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a + b), np.nan, np.hypot(a, b))  # C's hypot lets an infinity hide a NaN


def euclidean_norm(of: Callable[[Block], Array]) -> Fold:
    return single(lambda block: _norm(block, of(block)), _hypot, cost=6)


def over(numerator: Array, norm: Array) -> Array:
    """A quotient that is 0 at the kink where the norm is."""
    return np.where(norm == 0, 0, numerator / norm)
