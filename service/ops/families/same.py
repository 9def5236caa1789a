"""Sums, products and extremes: reductions whose result is of the input's kind."""

from functools import partial

import numpy as np

from service.core.dtypes import AS_INPUT, AS_MAGNITUDE, AS_SUM, INT64, Array, greatest, least
from service.kernels.fold import Block, Fold, streamlined, totals
from service.kernels.numeric import as_float64, blend, magnitude
from service.kernels.states import State
from service.ops.arguments import ArithmeticArguments, ExtremeArguments
from service.ops.extremes import GREATEST, GREATEST_ABS, LEAST, LEAST_ABS, ON_NAN
from service.ops.op import Example
from service.ops.reduction import reduction, slope

accumulating = partial(reduction, family="same", arguments=ArithmeticArguments, returns=AS_SUM)
extreme = partial(reduction, family="same", arguments=ExtremeArguments, on_nan=ON_NAN)

# A float product is kept as a mantissa, an exponent and a count of zeros. It then cannot overflow on the way,
# so the order of its factors does not matter. This many mantissas multiply without underflow:
_SAFE_RUN = 1000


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


def _product_of_others(x: Array, mantissa: Array, exponent: Array, zeros: Array) -> Array:
    own, power = np.frexp(np.where(x == 0, 1, x))
    return np.where(zeros == (x == 0), _scaled(mantissa / own, exponent - power), 0)


SUM = accumulating(
    "reduce_sum",
    "The sum.",
    op_num=0,
    aliases=("sum",),
    onnx_name="ReduceSum",
    tensorflow_names=("Sum",),
    fold=streamlined(totals(lambda block: block.sum(block.x))),
    empty=0,
    gradient=slope("1.", lambda *_: 1),
    example=Example([[1, 2], [3, 4]], dimensions=[0], gives=[4, 6]),
)
MAX = extreme(
    "reduce_max",
    "The greatest element.",
    op_num=1,
    aliases=("max",),
    onnx_name="ReduceMax",
    tensorflow_names=("Max",),
    returns=AS_INPUT,
    fold=GREATEST.value,
    empty=least,
    gradient=GREATEST.gradient,
    example=Example([[1, 5], [3, 4]], dimensions=[1], keepDims=True, gives=[[5], [4]]),
)
MIN = extreme(
    "reduce_min",
    "The least element.",
    op_num=2,
    aliases=("min",),
    onnx_name="ReduceMin",
    tensorflow_names=("Min",),
    returns=AS_INPUT,
    fold=LEAST.value,
    empty=greatest,
    gradient=LEAST.gradient,
    example=Example([4, np.nan, 2], gives=2),
)
PROD = accumulating(
    "reduce_prod",
    "The product.",
    op_num=3,
    aliases=("prod",),
    onnx_name="ReduceProd",
    tensorflow_names=("Prod",),
    fold=Fold(_product_part, _product_merge, _product_finish, fields=3, cost=32),
    empty=1,
    gradient=slope("The product of the other elements, with or without zeros among them.", _product_of_others),
    example=Example([2, 3, 4], gives=24),
)
ASUM = accumulating(
    "asum",
    "The sum of absolute values.",
    op_num=4,
    fold=totals(lambda block: block.sum(magnitude(block.x))),
    empty=0,
    gradient=slope("sign(x).", lambda x, _: np.sign(x)),
    example=Example([1, -2, 3], gives=6),
)
AMAX = extreme(
    "amax",
    "The greatest absolute value. NumPy's amax is reduce_max here.",
    op_num=5,
    returns=AS_MAGNITUDE,
    fold=GREATEST_ABS.value,
    empty=0,
    gradient=GREATEST_ABS.gradient,
    example=Example([1, -7, 3], gives=7),
)
AMIN = extreme(
    "amin",
    "The least absolute value. NumPy's amin is reduce_min here.",
    op_num=6,
    returns=AS_MAGNITUDE,
    fold=LEAST_ABS.value,
    empty=greatest,
    gradient=LEAST_ABS.gradient,
    example=Example([2, -7, -1], gives=1),
)
