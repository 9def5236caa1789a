"""Variance and standard deviation, from a count, a mean and the squared deviations from it."""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from service.core.dtypes import AS_FLOAT, FLOAT64, Array
from service.core.fields import Flag
from service.kernels.fold import Block, Fold
from service.kernels.norms import over
from service.kernels.states import State
from service.ops.arguments import ArithmeticArguments
from service.ops.op import Example
from service.ops.reduction import reduction, slope


class SpreadArguments(ArithmeticArguments):
    bias_corrected: Flag = Field(True, description="Divide by n - 1 and not by n. One element gives 0 either way.")


spread = partial(reduction, family="stats", arguments=SpreadArguments, returns=AS_FLOAT, empty=np.nan)


def _moments(block: Block) -> State:
    """The mean is kept as `centre + rest`: far from zero, one float64 is too coarse for the gap between two means."""
    n = block.count()
    divisor = np.maximum(n, 1)
    deviations = block.x.astype(FLOAT64)
    centre = block.float_sum(deviations) / divisor
    deviations -= centre[:, None]
    rest = block.float_sum(deviations) / divisor
    deviations *= deviations
    return n, centre, rest, np.maximum(block.float_sum(deviations) - rest * rest * n, 0)


def _pooled(earlier: State, later: State) -> State:
    """Chan, Golub and LeVeque's update."""
    (n_a, centre_a, rest_a, squares_a), (n_b, centre_b, rest_b, squares_b) = earlier, later
    n, centre = n_a + n_b, np.where(n_a > 0, centre_a, centre_b)
    gap = (centre_b - centre) + (rest_b - rest_a)
    shift = gap * (n_b / np.maximum(n, 1))
    return n, centre, rest_a + shift, squares_a + squares_b + gap * (shift * n_a)


def _variance(given: SpreadArguments) -> Fold:
    def finish(n: Array, _centre: Array, _rest: Array, squares: Array) -> Array:
        return np.asarray(squares / _freedom(given, n))

    return Fold(_moments, _pooled, finish, fields=4, cost=10)


def _deviation(given: SpreadArguments) -> Fold:
    variance = _variance(given)
    return replace(variance, finish=lambda *state: np.sqrt(variance.finish(*state)))


def _freedom(given: SpreadArguments, n: Array) -> Array:
    return np.where(n > 1, n - given.bias_corrected, n)


VAR = spread(
    "var",
    "The variance.",
    op_num=0,
    aliases=("variance", "reduce_variance"),
    fold=_variance,
    gradient=slope(
        "2 (x - mean) / d, where d is n or n - 1.",
        lambda x, n, centre, rest, _, given: 2 * (x - centre - rest) / _freedom(given, n),
        takes_arguments=True,
    ),
    example=Example([1, 2, 3, 4], biasCorrected=False, gives=1.25),
)
STD = spread(
    "std",
    "The standard deviation.",
    op_num=1,
    aliases=("reduce_stdev", "reduce_std"),
    fold=_deviation,
    gradient=slope(
        "(x - mean) / (d std), where d is n or n - 1, and 0 where std is 0.",
        lambda x, n, centre, rest, squares, given: over(x - centre - rest, np.sqrt(squares * _freedom(given, n))),
        takes_arguments=True,
    ),
    example=Example([2, 4, 6], gives=2),
)
