"""Distances and similarities between two tensors that broadcast."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from service.core.dtypes import AS_COUNT, AS_FLOAT, AS_SUM
from service.core.errors import Refusal
from service.graph import overflow
from service.graph.expr import Expr, joint_shape
from service.kernels.accumulator import sums
from service.kernels.conditions import DEFAULT_EPS
from service.kernels.norms import over
from service.kernels.numeric import distance
from service.kernels.pairs import (
    COSINE,
    DOT_PRODUCT,
    EUCLIDEAN_DISTANCE,
    JACCARD,
    cosine,
    cosine_by_x,
    cosine_by_y,
    count_apart,
    jaccard_slope,
)
from service.ops.arguments import AxisArguments, SkipArguments, Tolerance
from service.ops.op import Example
from service.ops.promotion import comparable
from service.ops.reduction import reduction, slope
from service.ops.units import of_all

pairing = partial(reduction, family="pair", inputs=2, arguments=SkipArguments, returns=AS_FLOAT)


class ToleranceArguments(AxisArguments):
    eps: Tolerance = Field(
        DEFAULT_EPS, description="How far apart a pair may be, absolutely or relative to the larger."
    )


MANHATTAN = pairing(
    "manhattan",
    "sum(abs(x - y)).",
    op_num=0,
    compared=of_all,
    accumulator=sums(total=lambda block: block.float_sum(distance(block.x, block.y)), cost=8),
    empty=0,
    gradient=slope(
        "sign(x - y) for x, and its negative for y.", lambda x, y: np.sign(x - y), lambda x, y: np.sign(y - x)
    ),
    example=Example([1, 2], [4, -2], gives=7),
)
EUCLIDEAN = pairing(
    "euclidean",
    "sqrt(sum((x - y)^2)).",
    op_num=1,
    compared=of_all,
    accumulator=EUCLIDEAN_DISTANCE,
    empty=0,
    gradient=slope(
        "(x - y) / distance for x, its negative for y, and 0 where the distance is 0.",
        lambda x, y, result: over(x - y, result),
        lambda x, y, result: over(y - x, result),
    ),
    example=Example([[1, 2], [4, -2]], [4, -2], dimensions=[1], gives=[5, 0]),
)
COSINE_SIMILARITY = pairing(
    "cosinesimilarity",
    "dot(x, y) / (norm2(x) norm2(y)). 0/0 is NaN.",
    op_num=2,
    accumulator=COSINE,
    empty=np.nan,
    gradient=slope(
        "(y / norm2(y) - cosine x / norm2(x)) / norm2(x) for x, likewise for y, and 0 where either norm is 0.",
        cosine_by_x,
        cosine_by_y,
    ),
    example=Example([3, 4], [4, 3], gives=0.96),
)
_DOT = pairing(
    "dot",
    "sum(x y).",
    op_num=3,
    returns=AS_SUM,
    accumulator=DOT_PRODUCT,
    overflow=overflow.OF_A_DOT_PRODUCT,
    empty=0,
    gradient=slope("y for x, and x for y.", lambda y: y, lambda x: x),
    example=Example([1, 2, 3], [4, 5, 6], gives=32),
)


def _dot(given: SkipArguments, x: Expr, y: Expr) -> Expr:
    """NumPy's dot of a matrix and a vector is a vector, so one number for them would be taken for that."""
    result = _DOT.build(given, x, y)
    is_repeated = any(each.shape and each.spec.size != math.prod(joint_shape([x, y])) for each in (x, y))
    if is_repeated and not given.dimensions:
        fault = f"dot of shapes {list(x.shape)} and {list(y.shape)} would add all their products up to one number."
        mend = "For a matrix product, use x @ y or the op mmul. Or give dimensions, such as [-1] for each row."
        raise Refusal("missing_field", f"{fault} {mend}", "dimensions")
    return result


DOT = replace(_DOT, build=_dot, edges=f"{_DOT.edges} Shapes that differ need dimensions, unless one is a scalar.")
EQUALS_WITH_EPS = pairing(
    "equals_with_eps",
    "Count the pairs that are further apart than eps, both absolutely and relative to the larger.",
    op_num=4,
    compared=of_all,
    meeting=comparable,
    arguments=ToleranceArguments,
    returns=AS_COUNT,
    accumulator=lambda given: sums(total=partial(count_apart, given.eps), cost=16),
    empty=0,
    on_nan="A NaN is apart from everything.",
    example=Example([1, 2, 3], [1, 2.05, 4], eps=0.1, gives=1),
)
COSINE_DISTANCE = pairing(
    "cosinedistance",
    "1 - cosinesimilarity.",
    op_num=5,
    accumulator=replace(COSINE, finish=lambda *state: 1 - cosine(*state)),
    empty=np.nan,
    gradient=slope("The negative of cosinesimilarity's.", cosine_by_x, cosine_by_y, negated=True),
    example=Example([3, 4], [4, 3], gives=0.04),
)
JACCARD_DISTANCE = pairing(
    "jaccarddistance",
    "1 - sum(min(x, y)) / sum(max(x, y)). 0/0 is NaN.",
    op_num=6,
    compared=of_all,
    accumulator=JACCARD,
    empty=np.nan,
    gradient=slope(
        "-1 / sum(max) for the lesser of a pair, sum(min) / sum(max)^2 for the greater, and their mean on a tie.",
        jaccard_slope,
        lambda x, y, low, high: jaccard_slope(y, x, low, high),
    ),
    example=Example([1, 1, 0, 1], [1, 0, 1, 1], gives=0.5),
)
HAMMING_DISTANCE = pairing(
    "hammingdistance",
    "The fraction of pairs that are unequal.",
    op_num=7,
    compared=of_all,
    meeting=comparable,
    accumulator=sums(
        total=lambda block: block.count(block.x != block.y), n=lambda block: block.count(), finish=np.divide, cost=2
    ),
    empty=np.nan,
    on_nan="A NaN is unequal to everything, unless it is left out.",
    example=Example([1, 2, 3, 4], [1, 2, 0, 4], gives=0.25),
)
