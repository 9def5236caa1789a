"""Means, norms and entropies: reductions whose result is a float, accumulated in float64."""

from functools import partial

import numpy as np

from service.core.dtypes import AS_FLOAT, Array
from service.kernels import slabs
from service.kernels.accumulator import streamlined, sums
from service.kernels.blocks import Block
from service.kernels.extremes import GREATEST_ABS
from service.kernels.logarithms import LN2, LOG_OF_EXPONENTIALS, entropy, entropy_slope
from service.kernels.norms import NORM, over
from service.kernels.numeric import magnitude
from service.kernels.pairs import WEIGHTED_AVERAGE
from service.kernels.scaled_sums import as_mean, in_range
from service.ops.arguments import ValueArguments
from service.ops.op import Example
from service.ops.reduction import reduction, shared_among_ties, slope
from service.ops.units import of_the_first

floating = partial(reduction, family="float", arguments=ValueArguments, returns=AS_FLOAT)


def _sum_of_magnitudes(block: Block) -> Array:
    return block.float_sum(magnitude(block.x))


_AVERAGING = streamlined(
    sums(total=lambda block: block.float_sum(block.x), n=lambda block: block.count(), finish=np.divide, stand_in="mean")
)

MEAN = floating(
    "reduce_mean",
    "The mean.",
    op_num=0,
    aliases=("mean",),
    onnx_name="ReduceMean",
    tensorflow_names=("Mean",),
    accumulator=in_range(_AVERAGING, as_mean, total=lambda block: [block.x]),
    empty=np.nan,
    units=of_the_first,
    gradient=slope("1 / n.", lambda n: 1 / n),
    example=Example([2, -9999, 4], condition="not_equals:-9999", gives=3),
)


WEIGHTED_MEAN = floating(
    "weighted_mean",
    "sum(x w) / sum(w), for weights that broadcast. An element that is left out takes its weight with it.",
    inputs=2,
    meeting=lambda x, weights: (x, weights),
    accumulator=WEIGHTED_AVERAGE,
    units=of_the_first,
    empty=np.nan,
    gradient=slope(
        "w / sum(w) for x, and (x - mean) / sum(w) for w.",
        lambda y, weight: y / weight,
        lambda x, total, weight: (x - total / weight) / weight,
    ),
    example=Example([1, 5], [3, 1], gives=2),
)
AMEAN = floating(
    "amean",
    "The mean of absolute values.",
    op_num=1,
    accumulator=in_range(
        sums(total=_sum_of_magnitudes, n=lambda block: block.count(), finish=np.divide, stand_in="mean of magnitudes"),
        as_mean,
        total=lambda block: [np.abs(block.x)],
    ),
    empty=np.nan,
    gradient=slope("sign(x) / n.", lambda x, n: np.sign(x) / n),
    example=Example([1, -2, 3], gives=2),
)
NORM1 = floating(
    "reduce_norm1",
    "The sum of absolute values, as a float.",
    op_num=2,
    aliases=("norm1",),
    onnx_name="ReduceL1",
    accumulator=sums(
        total=_sum_of_magnitudes, stand_in="norm1", in_place=lambda block: slabs.sum_of_magnitudes(block.stored)
    ),
    empty=0,
    gradient=slope("sign(x).", lambda x: np.sign(x)),
    example=Example([3, -4], gives=7),
)
NORM2 = floating(
    "reduce_norm2",
    "The square root of the sum of squares.",
    op_num=3,
    aliases=("norm2",),
    onnx_name="ReduceL2",
    tensorflow_names=("EuclideanNorm",),
    accumulator=NORM,
    empty=0,
    gradient=slope("x / norm, and 0 where the norm is 0.", lambda x, result: over(x, result)),
    example=Example([3, -4], gives=5),
)
NORM_MAX = floating(
    "reduce_normmax",
    "The greatest absolute value, as a float.",
    op_num=4,
    aliases=("normmax",),
    accumulator=GREATEST_ABS.value,
    empty=0,
    is_extreme=True,
    gradient=shared_among_ties(GREATEST_ABS),
    example=Example([3, -4], gives=4),
)
SQUARED_NORM = floating(
    "reduce_sqnorm",
    "The sum of squares.",
    op_num=7,
    onnx_name="ReduceSumSquare",
    accumulator=sums(
        total=lambda block: block.sum_of_squares(block.x),
        cost=6,
        stand_in="squares",
        in_place=lambda block: slabs.sum_of_squares(block.stored),
    ),
    empty=0,
    gradient=slope("2x.", lambda x: 2 * x),
    example=Example([3, -4], gives=25),
)
ENTROPY = floating(
    "entropy",
    "-sum(x ln x), not normalised. A zero adds 0.",
    op_num=8,
    accumulator=sums(total=entropy, cost=24),
    empty=0,
    gradient=slope("-(ln x + 1), and 0 at x = 0.", entropy_slope),
    example=Example([0.5, 0.5], gives=0.6931472),
)
LOG_ENTROPY = floating(
    "logentropy",
    "The natural logarithm of entropy.",
    op_num=9,
    accumulator=sums(total=entropy, finish=np.log, cost=24),
    empty=-np.inf,
    gradient=slope(
        "That of entropy over the entropy, and 0 where that is 0.", lambda x, total: over(entropy_slope(x), total)
    ),
    example=Example([0.5, 0.5], gives=-0.3665129),
)
SHANNON_ENTROPY = floating(
    "shannonentropy",
    "-sum(x log2 x), not normalised. A zero adds 0.",
    op_num=10,
    accumulator=sums(total=entropy, finish=lambda nats: nats / LN2, cost=24),
    empty=0,
    gradient=slope("That of entropy, divided by ln 2.", lambda x: entropy_slope(x) / LN2),
    example=Example([0.5, 0.25, 0.25, 0], gives=1.5),
)
LOGSUMEXP = floating(
    "reduce_logsumexp",
    "ln(sum(exp(x))), without overflow.",
    aliases=("logsumexp",),
    onnx_name="ReduceLogSumExp",
    accumulator=LOG_OF_EXPONENTIALS,
    empty=-np.inf,
    gradient=slope("The softmax of x.", lambda x, top, rest: np.exp(x - top) / (1 + rest)),
    example=Example([1000, 1000], gives=1000.6932),
)
