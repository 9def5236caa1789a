"""How two tensors that broadcast vary together. Each takes one pass, and is as exact far from zero as near it."""

from functools import partial

import numpy as np

from service.core.dtypes import AS_FLOAT
from service.kernels import comoments
from service.ops.arguments import GroupArguments, SkipArguments
from service.ops.op import Example
from service.ops.reduction import reduction, slope


class PairedArguments(SkipArguments, GroupArguments):
    pass


varying = partial(reduction, family="covariance", inputs=2, arguments=PairedArguments, returns=AS_FLOAT, empty=np.nan)

COV = varying(
    "cov",
    "The covariance, which divides by n - 1. One pair gives NaN.",
    accumulator=comoments.COVARIANCE,
    gradient=slope(
        "(y - mean(y)) / (n - 1) for x, and likewise for y.", comoments.covariance_by_x, comoments.covariance_by_y
    ),
    example=Example([1, 2, 3], [2, 4, 9], gives=3.5),
)
CORR = varying(
    "corr",
    "Pearson's correlation. It is NaN if either input is constant.",
    accumulator=comoments.CORRELATION,
    gradient=slope(
        "That of cov(x, y) / (std(x) std(y)), and 0 where either is constant.",
        comoments.correlation_by_x,
        comoments.correlation_by_y,
    ),
    example=Example([1, 2, 3], [1, 3, 2], gives=0.5),
)
SLOPE = varying(
    "slope",
    "slope(y, x) is that of the least-squares line of y against x. It is NaN if x is constant.",
    accumulator=comoments.REGRESSION,
    gradient=slope(
        "That of cov(x, y) / var(x), and 0 where x is constant.", comoments.regression_by_x, comoments.regression_by_y
    ),
    example=Example([10, 13, 14], [2020, 2021, 2022], gives=2),
)
