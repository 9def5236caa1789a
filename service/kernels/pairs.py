"""Dot products, cosines and other sums over two tensors."""

import numpy as np

from service.core.dtypes import FLOAT64, INT64, Array, is_float
from service.kernels import slabs
from service.kernels.accumulator import Accumulator, State, sums
from service.kernels.blocks import Block
from service.kernels.conditions import within
from service.kernels.norms import euclidean_norm, over, scaled_squares
from service.kernels.numeric import distance, magnitude
from service.kernels.scaled_sums import in_range, ratio, scaled


def dot_product(block: Block) -> Array:
    # Integers wrap to the same 64 bits whether they are signed or not.
    return block.sum(
        np.multiply(block.x, block.y, dtype=FLOAT64 if block.x.dtype.kind == "f" else INT64, casting="unsafe")
    )


def _dot_product_in_slabs(block: Block) -> State | None:
    return slabs.sum_of_products(block.stored, block.y) if is_float(block.stored.dtype) else None


DOT_PRODUCT = in_range(
    sums(total=dot_product, cost=6, stand_in="dot", in_place=_dot_product_in_slabs),
    scaled,
    total=lambda block: [block.x, block.y],
)


def _cosine_part(block: Block) -> State:
    """dot(x, y) and each input's sum of squares, all scaled to stay in range, and then the two scales."""
    (xx, scale_x), (yy, scale_y) = scaled_squares(block, block.x), scaled_squares(block, block.y)
    x, y = (z if scale is None else z / scale[:, None] for z, scale in ((block.x, scale_x), (block.y, scale_y)))
    # A part of zeros has scale 0, so that any other part's scale wins a merge.
    scales = ((total != 0) * (1.0 if scale is None else scale) for total, scale in ((xx, scale_x), (yy, scale_y)))
    return block.sum_of_products(x, y), xx, yy, *scales


def _cosine_merge(earlier: State, later: State) -> State:
    scale_x, scale_y = map(np.maximum, earlier[3:], later[3:])

    def rescaled(xy: Array, xx: Array, yy: Array, own_x: Array, own_y: Array) -> State:
        by_x, by_y = over(own_x, scale_x), over(own_y, scale_y)
        return xy * by_x * by_y, xx * by_x * by_x, yy * by_y * by_y

    return *map(np.add, rescaled(*earlier), rescaled(*later)), scale_x, scale_y


def cosine(xy: Array, xx: Array, yy: Array, *_: Array) -> Array:
    return np.asarray(np.clip(xy / np.sqrt(xx * yy), -1, 1))


COSINE = Accumulator(
    _cosine_part, _cosine_merge, cosine, ("xy", "xx", "yy", "scale_x", "scale_y"), cost=18, stand_in="cosine"
)


def cosine_by_x(x: Array, y: Array, xy: Array, xx: Array, yy: Array, scale_x: Array, scale_y: Array) -> Array:
    across = y / scale_y - xy / xx * (x / scale_x)
    return np.where((xx == 0) | (yy == 0), 0, across / np.sqrt(xx * yy) / scale_x)


def cosine_by_y(x: Array, y: Array, xy: Array, xx: Array, yy: Array, scale_x: Array, scale_y: Array) -> Array:
    return cosine_by_x(y, x, xy, yy, xx, scale_y, scale_x)


JACCARD = in_range(
    sums(
        low=lambda block: block.float_sum(np.minimum(block.x, block.y)),
        high=lambda block: block.float_sum(np.maximum(block.x, block.y)),
        finish=lambda low, high: 1 - low / high,
        cost=8,
    ),
    lambda *state: 1 - ratio(*state[:4]),
    low=lambda block: [np.minimum(block.x, block.y)],
    high=lambda block: [np.maximum(block.x, block.y)],
)


def jaccard_slope(x: Array, y: Array, low: Array, high: Array) -> Array:
    in_max = (np.sign(x - y) + 1) / 2
    return np.asarray((in_max * low / high - (1 - in_max)) / high)


def count_apart(eps: float, block: Block) -> Array:
    x, y = block.x, block.y
    relative = distance(x, y) / np.maximum(magnitude(x), magnitude(y), dtype=FLOAT64)
    return block.count(~(within(x, y, eps) | (relative <= eps)))


EUCLIDEAN_DISTANCE = euclidean_norm(lambda block: distance(block.x, block.y), stand_in="euclidean distance")

WEIGHTED_AVERAGE = in_range(
    sums(
        total=lambda block: block.float_sum(np.multiply(block.x, block.y, dtype=FLOAT64)),
        weight=lambda block: block.float_sum(block.y),
        finish=np.divide,
        cost=8,
    ),
    lambda *state: ratio(*state[:4]),
    keeps_tiny=True,
    total=lambda block: [block.x, block.y],
    weight=lambda block: [block.y],
)
