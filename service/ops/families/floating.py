"""Means, norms and entropies: reductions whose result is a float, accumulated in float64."""

import math
from functools import partial

import numpy as np

from service.core.dtypes import AS_FLOAT, FLOAT64, Array, finite_range
from service.kernels.fold import Block, Fold, streamlined, totals
from service.kernels.norms import euclidean_norm, over, squares
from service.kernels.numeric import as_float64, magnitude
from service.kernels.states import State
from service.ops.arguments import ArithmeticArguments, ExtremeArguments
from service.ops.extremes import GREATEST_ABS, ON_NAN
from service.ops.op import Example
from service.ops.reduction import reduction, slope

floating = partial(reduction, family="float", arguments=ArithmeticArguments, returns=AS_FLOAT)

LN2 = math.log(2)
_FINITE = finite_range(FLOAT64)


def _sum_of_magnitudes(block: Block) -> Array:
    return block.float_sum(magnitude(block.x))


def _entropy(block: Block) -> Array:
    x = as_float64(block.x)
    return 0 - block.float_sum(x * np.log(x + (x == 0)))


def _entropy_slope(x: Array) -> Array:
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


MEAN = floating(
    "reduce_mean",
    "The mean.",
    op_num=0,
    aliases=("mean",),
    onnx_name="ReduceMean",
    tensorflow_names=("Mean",),
    fold=streamlined(totals(lambda block: block.float_sum(block.x), Block.count, finish=np.divide)),
    empty=np.nan,
    gradient=slope("1 / n.", lambda _x, _total, n: 1 / n),
    example=Example([2, -9999, 4], condition="not_equals:-9999", gives=3),
)
AMEAN = floating(
    "amean",
    "The mean of absolute values.",
    op_num=1,
    fold=totals(_sum_of_magnitudes, Block.count, finish=np.divide),
    empty=np.nan,
    gradient=slope("sign(x) / n.", lambda x, _, n: np.sign(x) / n),
    example=Example([1, -2, 3], gives=2),
)
NORM1 = floating(
    "reduce_norm1",
    "The sum of absolute values, as a float.",
    op_num=2,
    aliases=("norm1",),
    onnx_name="ReduceL1",
    fold=totals(_sum_of_magnitudes),
    empty=0,
    gradient=slope("sign(x).", lambda x, _: np.sign(x)),
    example=Example([3, -4], gives=7),
)
NORM2 = floating(
    "reduce_norm2",
    "The square root of the sum of squares.",
    op_num=3,
    aliases=("norm2",),
    onnx_name="ReduceL2",
    tensorflow_names=("EuclideanNorm",),
    fold=euclidean_norm(lambda block: block.x),
    empty=0,
    gradient=slope("x / norm, and 0 where the norm is 0.", over),
    example=Example([3, -4], gives=5),
)
NORM_MAX = floating(
    "reduce_normmax",
    "The greatest absolute value, as a float.",
    op_num=4,
    aliases=("normmax",),
    arguments=ExtremeArguments,
    fold=GREATEST_ABS.value,
    empty=0,
    on_nan=ON_NAN,
    gradient=GREATEST_ABS.gradient,
    example=Example([3, -4], gives=4),
)
SQUARED_NORM = floating(
    "reduce_sqnorm",
    "The sum of squares.",
    op_num=7,
    onnx_name="ReduceSumSquare",
    fold=totals(lambda block: block.float_sum(squares(block.x)), cost=6),
    empty=0,
    gradient=slope("2x.", lambda x, _: 2 * x),
    example=Example([3, -4], gives=25),
)
ENTROPY = floating(
    "entropy",
    "-sum(x ln x), not normalised. A zero adds 0.",
    op_num=8,
    fold=totals(_entropy, cost=24),
    empty=0,
    gradient=slope("-(ln x + 1), and 0 at x = 0.", lambda x, _: _entropy_slope(x)),
    example=Example([0.5, 0.5], gives=0.6931472),
)
LOG_ENTROPY = floating(
    "logentropy",
    "The natural logarithm of entropy.",
    op_num=9,
    fold=totals(_entropy, finish=np.log, cost=24),
    empty=-np.inf,
    gradient=slope(
        "That of entropy over the entropy, and 0 where that is 0.", lambda x, entropy: over(_entropy_slope(x), entropy)
    ),
    example=Example([0.5, 0.5], gives=-0.3665129),
)
SHANNON_ENTROPY = floating(
    "shannonentropy",
    "-sum(x log2 x), not normalised. A zero adds 0.",
    op_num=10,
    fold=totals(_entropy, finish=lambda nats: nats / LN2, cost=24),
    empty=0,
    gradient=slope("That of entropy, divided by ln 2.", lambda x, _: _entropy_slope(x) / LN2),
    example=Example([0.5, 0.25, 0.25, 0], gives=1.5),
)
LOGSUMEXP = floating(
    "reduce_logsumexp",
    "ln(sum(exp(x))), without overflow.",
    aliases=("logsumexp",),
    onnx_name="ReduceLogSumExp",
    fold=Fold(_exponentials, _merge_exponentials, lambda top, total: top + np.log(total), fields=2, cost=24),
    empty=-np.inf,
    gradient=slope("The softmax of x.", lambda x, top, total: np.exp(x - top) / total),
    example=Example([1000, 1000], gives=1000.6932),
)
