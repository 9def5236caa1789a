"""Products, as a mantissa, an exponent, and counts of the zeros, infinities and NaNs.

A float product then cannot overflow on the way, so the order of its factors does not matter. And any one factor can be
taken out again, for the gradient.
"""

import numpy as np

from service.core.dtypes import INT64, Array
from service.kernels.accumulator import Accumulator, State
from service.kernels.blocks import Block
from service.kernels.numeric import as_float64, blend
from service.kernels.scaled_sums import scaled

SAFE_RUN = 1000  # mantissas that multiply without underflow


def _mantissa_and_exponent(factors: Array) -> State:
    exponent = np.zeros(factors.shape[::2], INT64)
    while True:
        factors, powers = np.frexp(factors)
        exponent += powers.sum(1, dtype=INT64)
        if factors.shape[1] == 1:
            return factors[:, 0], exponent
        runs = range(0, factors.shape[1], SAFE_RUN)
        factors = np.stack([factors[:, start : start + SAFE_RUN].prod(1) for start in runs], 1)


def _ordinary(x: Array) -> Array:
    """What a factor adds to the mantissa. An infinity still has a sign."""
    return np.where(np.isinf(x), np.sign(x), np.where(np.isnan(x) | (x == 0), 1, x))


def _product_part(block: Block) -> State:
    x, zeros = block.x, block.count(block.x == 0)
    none, factors = np.zeros_like(zeros), block.filled(blend(x != 0, x, 1), 1)
    if x.dtype.kind != "f":
        return np.multiply.reduce(factors, 1, INT64), none, zeros, none, none  # unsigned ones wrap to the same bits
    if np.isfinite(factors).all():
        return *_mantissa_and_exponent(as_float64(factors)), zeros, none, none
    counts = zeros, block.count(np.isinf(x)), block.count(np.isnan(x))
    return *_mantissa_and_exponent(as_float64(_ordinary(factors))), *counts


def _product_merge(earlier: State, later: State) -> State:
    mantissa = earlier[0] * later[0]
    mantissa, power = np.frexp(mantissa) if mantissa.dtype.kind == "f" else (mantissa, 0)
    return mantissa, earlier[1] + later[1] + power, *map(np.add, earlier[2:], later[2:])


def _product(mantissa: Array, exponent: Array, zeros: Array, infinities: Array, nans: Array) -> Array:
    mantissa = mantissa * (zeros == 0)
    if mantissa.dtype.kind != "f":
        return np.asarray(mantissa)
    return np.where(nans > 0, np.nan, np.where(infinities > 0, mantissa * np.inf, scaled(mantissa, exponent)))


def product_of_others(
    x: Array, mantissa: Array, exponent: Array, zeros: Array, infinities: Array, nans: Array
) -> Array:
    own, power = np.frexp(_ordinary(x))
    return _product(mantissa / own, exponent - power, zeros - (x == 0), infinities - np.isinf(x), nans - np.isnan(x))


_FIELDS = ("mantissa", "exponent", "zeros", "infinities", "nans")
MULTIPLYING = Accumulator(_product_part, _product_merge, _product, _FIELDS, cost=32)
