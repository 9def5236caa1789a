"""Products, as a mantissa, an exponent and a count of zeros.

A float product then cannot overflow on the way, so the order of its factors does not matter.
"""

import numpy as np

from service.core.dtypes import INT64, Array
from service.kernels.accumulator import Accumulator
from service.kernels.blocks import Block
from service.kernels.numeric import as_float64, blend
from service.kernels.states import State

_SAFE_RUN = 1000  # mantissas that multiply without underflow


def _product_part(block: Block) -> State:
    zeros = block.count(block.x == 0)
    factors = block.filled(blend(block.x != 0, block.x, 1), 1)
    exponent = np.zeros_like(zeros)
    if factors.dtype.kind != "f":
        return np.multiply.reduce(factors, 1, INT64), exponent, zeros  # unsigned ones wrap to the same bits
    factors = as_float64(factors)
    while True:
        factors, powers = np.frexp(factors)
        exponent += powers.sum(1, dtype=INT64)
        if factors.shape[1] == 1:
            return factors[:, 0], exponent, zeros
        runs = range(0, factors.shape[1], _SAFE_RUN)
        factors = np.stack([factors[:, start : start + _SAFE_RUN].prod(1) for start in runs], 1)


def _product_merge(earlier: State, later: State) -> State:
    mantissa = earlier[0] * later[0]
    mantissa, power = np.frexp(mantissa) if mantissa.dtype.kind == "f" else (mantissa, 0)
    return mantissa, earlier[1] + later[1] + power, earlier[2] + later[2]


def _scaled(mantissa: Array, exponent: Array) -> Array:
    return np.asarray(np.ldexp(mantissa, np.clip(exponent, -4096, 4096).astype(np.int32)))


def _product_finish(mantissa: Array, exponent: Array, zeros: Array) -> Array:
    mantissa = mantissa * (zeros == 0)
    return _scaled(mantissa, exponent) if mantissa.dtype.kind == "f" else mantissa


def product_of_others(x: Array, mantissa: Array, exponent: Array, zeros: Array) -> Array:
    own, power = np.frexp(np.where(x == 0, 1, x))
    return np.where(zeros == (x == 0), _scaled(mantissa / own, exponent - power), 0)


MULTIPLYING = Accumulator(_product_part, _product_merge, _product_finish, ("mantissa", "exponent", "zeros"), cost=32)
