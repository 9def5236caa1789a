"""Variance and standard deviation, from a count, a mean and the squared deviations from it."""

from functools import partial

import numpy as np
from pydantic import Field

from service.core.dtypes import AS_FLOAT
from service.core.fields import Flag
from service.kernels.moments import SCALED_MOMENTS, deviation, freedom, variance
from service.kernels.norms import over
from service.kernels.scaled_sums import scaled
from service.ops.arguments import ValueArguments
from service.ops.op import Example
from service.ops.reduction import reduction, slope


class SpreadArguments(ValueArguments):
    bias_corrected: Flag = Field(True, description="Divide by n - 1 and not by n. One element gives 0 either way.")


spread = partial(reduction, family="stats", arguments=SpreadArguments, returns=AS_FLOAT, empty=np.nan)


VAR = spread(
    "var",
    "The variance.",
    op_num=0,
    aliases=("variance", "reduce_variance"),
    accumulator=lambda given: variance(given.bias_corrected),
    gradient=slope(
        "2 (x - mean) / d, where d is n or n - 1.",
        lambda x, n, centre, rest, exponent, given: scaled(
            2 * deviation(x, centre, rest, exponent) / freedom(n, given.bias_corrected), exponent
        ),
        accumulator=SCALED_MOMENTS,
    ),
    example=Example([1, 2, 3, 4], biasCorrected=False, gives=1.25),
)
STD = spread(
    "std",
    "The standard deviation.",
    op_num=1,
    aliases=("reduce_stdev", "reduce_std"),
    accumulator=lambda given: variance(given.bias_corrected, root=True),
    gradient=slope(
        "(x - mean) / (d std), where d is n or n - 1, and 0 where std is 0.",
        lambda x, n, centre, rest, squares, exponent, given: over(
            deviation(x, centre, rest, exponent), np.sqrt(squares * freedom(n, given.bias_corrected))
        ),
        accumulator=SCALED_MOMENTS,
    ),
    example=Example([2, 4, 6], gives=2),
)
