"""Stand-ins for the accumulators whose state is a few sums."""

from functools import partial
from typing import TypeAlias

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, INT64, UINT64, Array
from service.kernels.accumulator import State
from service.kernels.blocks import Block
from service.kernels.compiled.lines import can_widen
from service.kernels.compiled.summing import Summing
from service.kernels.numeric import blend, working
from service.kernels.stand_ins import stand_in

Terms: TypeAlias = tuple[float, float, float]

# How much greater the squares around a guessed centre may be than those around the mean. They lose that in accuracy.
MOST_CANCELLED = 64


@Summing
def _values(x: float, _: float) -> Terms:
    return x, 0.0, 0.0


@Summing
def _magnitudes(x: float, _: float) -> Terms:
    return abs(x), 0.0, 0.0


@Summing
def _non_zeros(x: float, _: float) -> Terms:
    return (1.0 if x != 0 else 0.0), 0.0, 0.0


@Summing
def _squares(x: float, _: float) -> Terms:
    return x * x, 0.0, 0.0


@partial(Summing, count=2)
def _deviations(x: float, centre: float) -> Terms:
    return x - centre, (x - centre) * (x - centre), 0.0


@partial(Summing, is_pair=True)
def _products(x: float, y: float) -> Terms:
    return x * y, 0.0, 0.0


@partial(Summing, is_pair=True)
def _squared_distances(x: float, y: float) -> Terms:
    return (x - y) * (x - y), 0.0, 0.0


@partial(Summing, count=3, is_pair=True)
def _products_and_squares(x: float, y: float) -> Terms:
    return x * y, x * x, y * y


def _sums(summing: Summing, block: Block) -> Array | None:
    """An element that takes no part is made zero, which adds nothing to any of these sums."""
    inputs = (block.stored, block.y) if summing.is_pair else (block.stored,)
    if not all(map(can_widen, inputs)):
        return None
    return summing(*[block.filled(x, 0) for x in inputs])


def _in_own_kind(total: Array, block: Block) -> Array:
    """A block of small integers is far too short for its sum to be rounded."""
    kind = block.stored.dtype.kind
    return total.astype(INT64 if kind == "i" else UINT64) if kind in "iu" else total


@stand_in("sum")
def _sum(block: Block) -> State | None:
    found = _sums(_values, block)
    return None if found is None else (_in_own_kind(found[0], block),)


@stand_in("mean")
def _mean(block: Block) -> State | None:
    found = _sums(_values, block)
    return None if found is None else (found[0], block.count())


@stand_in("norm1")
def _norm1(block: Block) -> State | None:
    found = _sums(_magnitudes, block)
    return None if found is None else (found[0],)


@stand_in("mean of magnitudes")
def _mean_of_magnitudes(block: Block) -> State | None:
    found = _sums(_magnitudes, block)
    return None if found is None else (found[0], block.count())


@stand_in("squares")
def _sum_of_squares(block: Block) -> State | None:
    found = _sums(_squares, block)
    return None if found is None else (found[0],)


@stand_in("norm2")
def _norm2(block: Block) -> State | None:
    found = _sums(_squares, block)
    return None if found is None else (np.sqrt(found[0]),)


@stand_in("non-zeros")
def _count_non_zeros(block: Block) -> State | None:
    """NumPy counts narrower ones faster, as it does not widen them."""
    found = _sums(_non_zeros, block) if block.stored.dtype == FLOAT32 else None
    return None if found is None else (found[0].astype(INT64),)


@stand_in("dot")
def _dot(block: Block) -> State | None:
    found = None if block.stored.dtype.kind in "iu" else _sums(_products, block)
    return None if found is None else (found[0],)


@stand_in("euclidean distance")
def _euclidean_distance(block: Block) -> State | None:
    found = _sums(_squared_distances, block)
    return None if found is None else (np.sqrt(found[0]),)


@stand_in("cosine")
def _cosine(block: Block) -> State | None:
    if (found := _sums(_products_and_squares, block)) is None:
        return None
    xy, xx, yy = found
    return xy, xx, yy, (xx != 0) * 1.0, (yy != 0) * 1.0


@stand_in("moments")
def _moments(block: Block) -> State | None:
    """In one read, around each line's first element. If one was far from its mean, in a second read around that."""
    if not can_widen(block.stored):
        return None
    x, kept, n = block.stored, block.kept, block.count()
    divisor = np.maximum(n, 1)
    centre = working(x[:, 0] if kept is None else np.where(kept[:, 0], x[:, 0], x.dtype.type(0)))
    for _ in range(2):
        values = x if kept is None else blend(kept, block.x.astype(FLOAT32, copy=False), centre[:, None])
        wide_centre = centre.astype(FLOAT64, "C")
        if (found := _deviations(values, centres=wide_centre)) is None:
            return None
        rest = found[0] / divisor
        squares = np.maximum(found[1] - rest * found[0], 0)
        if not (found[1] > MOST_CANCELLED * squares).any():
            break
        centre = (wide_centre + rest).astype(FLOAT32)  # no element is nearer to the mean than this
    return n, wide_centre, rest, squares
