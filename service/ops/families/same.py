"""Sums, products and extremes: reductions whose result is of the input's kind."""

from functools import partial

import numpy as np

from service.core.dtypes import AS_INPUT, AS_MAGNITUDE, AS_SUM, greatest, least
from service.graph import overflow
from service.kernels.accumulator import sums
from service.kernels.extremes import GREATEST, GREATEST_ABS, LEAST, LEAST_ABS
from service.kernels.numeric import magnitude
from service.kernels.products import MULTIPLYING, product_of_others
from service.kernels.scaled_sums import SUMMING
from service.ops.arguments import ValueArguments
from service.ops.op import Example
from service.ops.reduction import reduction, shared_among_ties, slope
from service.ops.units import of_the_first

accumulating = partial(reduction, family="same", arguments=ValueArguments, returns=AS_SUM)
extreme = partial(reduction, family="same", arguments=ValueArguments, is_extreme=True, units=of_the_first)


SUM = accumulating(
    "reduce_sum",
    "The sum.",
    op_num=0,
    aliases=("sum",),
    onnx_name="ReduceSum",
    tensorflow_names=("Sum",),
    accumulator=SUMMING,
    overflow=overflow.OF_A_SUM,
    empty=0,
    gradient=slope("1.", lambda: 1),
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
    accumulator=GREATEST.value,
    empty=least,
    gradient=shared_among_ties(GREATEST),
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
    accumulator=LEAST.value,
    empty=greatest,
    gradient=shared_among_ties(LEAST),
    example=Example([4, np.nan, 2], skipNan=True, gives=2),
)
PROD = accumulating(
    "reduce_prod",
    "The product.",
    op_num=3,
    aliases=("prod",),
    onnx_name="ReduceProd",
    tensorflow_names=("Prod",),
    accumulator=MULTIPLYING,
    overflow=overflow.OF_A_PRODUCT,
    empty=1,
    gradient=slope("The product of the other elements, with or without zeros among them.", product_of_others),
    example=Example([2, 3, 4], gives=24),
)
ASUM = accumulating(
    "asum",
    "The sum of absolute values.",
    op_num=4,
    accumulator=sums(total=lambda block: block.sum(magnitude(block.x))),
    overflow=overflow.OF_A_SUM_OF_SIZES,
    empty=0,
    gradient=slope("sign(x).", lambda x: np.sign(x)),
    example=Example([1, -2, 3], gives=6),
)
AMAX = extreme(
    "amax",
    "The greatest absolute value. NumPy's amax is reduce_max here.",
    op_num=5,
    returns=AS_MAGNITUDE,
    accumulator=GREATEST_ABS.value,
    empty=0,
    gradient=shared_among_ties(GREATEST_ABS),
    example=Example([1, -7, 3], gives=7),
)
AMIN = extreme(
    "amin",
    "The least absolute value. NumPy's amin is reduce_min here.",
    op_num=6,
    returns=AS_MAGNITUDE,
    accumulator=LEAST_ABS.value,
    empty=greatest,
    gradient=shared_among_ties(LEAST_ABS),
    example=Example([2, -7, -1], gives=1),
)
