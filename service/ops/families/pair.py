"""Distances and similarities between two tensors that broadcast."""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from service.core.dtypes import AS_COUNT, AS_FLOAT, AS_SUM, FLOAT64, INT64, Array
from service.kernels.conditions import DEFAULT_EPS, within
from service.kernels.fold import Block, Fold, totals
from service.kernels.norms import euclidean_norm, over, scaled_squares
from service.kernels.numeric import distance, magnitude
from service.kernels.states import State
from service.ops.arguments import AxisArguments, Tolerance
from service.ops.op import Example
from service.ops.reduction import Slope, reduction, slope

pairing = partial(
    reduction, family="pair", inputs=2, arguments=AxisArguments, returns=AS_FLOAT, on_nan="A NaN makes the result NaN."
)


class ToleranceArguments(AxisArguments):
    eps: Tolerance = Field(
        DEFAULT_EPS, description="How far apart a pair may be, absolutely or relative to the larger."
    )


def _dot(block: Block) -> Array:
    # Integers wrap to the same 64 bits whether they are signed or not.
    return block.sum(
        np.multiply(block.x, block.y, dtype=FLOAT64 if block.x.dtype.kind == "f" else INT64, casting="unsafe")
    )


def _cosine_part(block: Block) -> State:
    """dot(x, y) and each input's sum of squares, all scaled to stay in range, and then the two scales."""
    (xx, scale_x), (yy, scale_y) = scaled_squares(block, block.x), scaled_squares(block, block.y)
    x, y = (z if scale is None else z / scale[:, None] for z, scale in ((block.x, scale_x), (block.y, scale_y)))
    # A part of zeros has scale 0, so that any other part's scale wins a merge.
    scales = ((total != 0) * (1.0 if scale is None else scale) for total, scale in ((xx, scale_x), (yy, scale_y)))
    return block.float_sum(np.multiply(x, y, dtype=FLOAT64)), xx, yy, *scales


def _cosine_merge(earlier: State, later: State) -> State:
    scale_x, scale_y = map(np.maximum, earlier[3:], later[3:])

    def rescaled(xy: Array, xx: Array, yy: Array, own_x: Array, own_y: Array) -> State:
        by_x, by_y = over(own_x, scale_x), over(own_y, scale_y)
        return xy * by_x * by_y, xx * by_x * by_x, yy * by_y * by_y

    return *map(np.add, rescaled(*earlier), rescaled(*later)), scale_x, scale_y


def _cosine(xy: Array, xx: Array, yy: Array, *_: Array) -> Array:
    return np.asarray(np.clip(xy / np.sqrt(xx * yy), -1, 1))


_COSINE = Fold(_cosine_part, _cosine_merge, _cosine, fields=5, cost=18)


def _cosine_slope(about: str, sign: int) -> Slope:
    def by_x(x: Array, y: Array, xy: Array, xx: Array, yy: Array, scale_x: Array, scale_y: Array) -> Array:
        across = y / scale_y - xy / xx * (x / scale_x)
        return np.where((xx == 0) | (yy == 0), 0, sign * across / np.sqrt(xx * yy) / scale_x)

    return slope(about, by_x, lambda x, y, xy, xx, yy, scale_x, scale_y: by_x(y, x, xy, yy, xx, scale_y, scale_x))


def _jaccard_slope(x: Array, y: Array, low: Array, high: Array) -> Array:
    in_max = (np.sign(x - y) + 1) / 2
    return np.asarray((in_max * low / high - (1 - in_max)) / high)


def _apart(given: ToleranceArguments) -> Fold:
    def count(block: Block) -> Array:
        x, y = block.x, block.y
        relative = distance(x, y) / np.maximum(magnitude(x), magnitude(y), dtype=FLOAT64)
        return block.count(~(within(x, y, given.eps) | (relative <= given.eps)))

    return totals(count, cost=16)


MANHATTAN = pairing(
    "manhattan",
    "sum(abs(x - y)).",
    op_num=0,
    fold=totals(lambda block: block.float_sum(distance(block.x, block.y)), cost=8),
    empty=0,
    gradient=slope(
        "sign(x - y) for x, and its negative for y.", lambda x, y, _: np.sign(x - y), lambda x, y, _: np.sign(y - x)
    ),
    example=Example([1, 2], [4, -2], gives=7),
)
EUCLIDEAN = pairing(
    "euclidean",
    "sqrt(sum((x - y)^2)).",
    op_num=1,
    fold=euclidean_norm(lambda block: distance(block.x, block.y)),
    empty=0,
    gradient=slope(
        "(x - y) / distance for x, its negative for y, and 0 where the distance is 0.",
        lambda x, y, norm: over(x - y, norm),
        lambda x, y, norm: over(y - x, norm),
    ),
    example=Example([[1, 2], [4, -2]], [4, -2], dimensions=[1], gives=[5, 0]),
)
COSINE_SIMILARITY = pairing(
    "cosinesimilarity",
    "dot(x, y) / (norm2(x) norm2(y)). 0/0 is NaN.",
    op_num=2,
    fold=_COSINE,
    empty=np.nan,
    gradient=_cosine_slope(
        "(y / norm2(y) - cosine x / norm2(x)) / norm2(x) for x, likewise for y, and 0 where either norm is 0.", 1
    ),
    example=Example([3, 4], [4, 3], gives=0.96),
)
DOT = pairing(
    "dot",
    "sum(x y).",
    op_num=3,
    returns=AS_SUM,
    fold=totals(_dot, cost=6),
    empty=0,
    gradient=slope("y for x, and x for y.", lambda _x, y, _: y, lambda x, *_: x),
    example=Example([1, 2, 3], [4, 5, 6], gives=32),
)
EQUALS_WITH_EPS = pairing(
    "equals_with_eps",
    "Count the pairs that are further apart than eps, both absolutely and relative to the larger.",
    op_num=4,
    arguments=ToleranceArguments,
    returns=AS_COUNT,
    fold=_apart,
    empty=0,
    on_nan="A NaN is apart from everything.",
    example=Example([1, 2, 3], [1, 2.05, 4], eps=0.1, gives=1),
)
COSINE_DISTANCE = pairing(
    "cosinedistance",
    "1 - cosinesimilarity.",
    op_num=5,
    fold=replace(_COSINE, finish=lambda *state: 1 - _cosine(*state)),
    empty=np.nan,
    gradient=_cosine_slope("The negative of cosinesimilarity's.", -1),
    example=Example([3, 4], [4, 3], gives=0.04),
)
JACCARD_DISTANCE = pairing(
    "jaccarddistance",
    "1 - sum(min(x, y)) / sum(max(x, y)). 0/0 is NaN.",
    op_num=6,
    fold=totals(
        lambda block: block.float_sum(np.minimum(block.x, block.y)),
        lambda block: block.float_sum(np.maximum(block.x, block.y)),
        finish=lambda low, high: 1 - low / high,
        cost=8,
    ),
    empty=np.nan,
    gradient=slope(
        "-1 / sum(max) for the lesser of a pair, sum(min) / sum(max)^2 for the greater, and their mean on a tie.",
        _jaccard_slope,
        lambda x, y, *state: _jaccard_slope(y, x, *state),
    ),
    example=Example([1, 1, 0, 1], [1, 0, 1, 1], gives=0.5),
)
HAMMING_DISTANCE = pairing(
    "hammingdistance",
    "The fraction of pairs that are unequal.",
    op_num=7,
    fold=totals(lambda block: block.count(block.x != block.y), Block.count, finish=np.divide, cost=2),
    empty=np.nan,
    on_nan="A NaN is unequal to everything.",
    example=Example([1, 2, 3, 4], [1, 2, 0, 4], gives=0.25),
)
