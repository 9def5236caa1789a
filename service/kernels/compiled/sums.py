"""Stand-ins for the accumulators whose state is a few sums."""

from functools import partial
from typing import TypeAlias

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, INT64, UINT64, Array
from service.kernels.accumulator import State
from service.kernels.blocks import Block
from service.kernels.compiled.lines import can_widen
from service.kernels.compiled.summing import Summing, Sums
from service.kernels.numeric import blend, working
from service.kernels.sieves import EVERYTHING, NON_ZEROS, Sieve
from service.kernels.stand_ins import sifting_stand_in, stand_in

Terms: TypeAlias = tuple[float, float, float]

# How much greater the squares around a guessed centre may be than those around the mean. They lose that in accuracy.
MOST_CANCELLED = 64


@Summing
def _values(x: float, _: float) -> Terms:
    return x, 0.0, 0.0


@Summing
def _magnitudes(x: float, _: float) -> Terms:
    return abs(x), 0.0, 0.0


@partial(Summing, count=0)
def _nothing(_x: float, _: float) -> Terms:
    return 0.0, 0.0, 0.0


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


def _sums(summing: Summing, block: Block, sieve: Sieve = EVERYTHING) -> Sums | None:
    """An element that a mask leaves out is made zero, which adds nothing to any of these sums."""
    inputs = (block.stored, block.y) if summing.is_pair else (block.stored,)
    if not all(map(can_widen, inputs)):
        return None
    found = summing(*[block.filled(x, 0) for x in inputs], sieve=sieve)
    return found and (found if block.kept is None else Sums(found.totals, block.count()))


def _in_own_kind(total: Array, block: Block) -> Array:
    """A block of small integers is far too short for its sum to be rounded."""
    kind = block.stored.dtype.kind
    return total.astype(INT64 if kind == "i" else UINT64) if kind in "iu" else total


@sifting_stand_in("sum")
def _sum(block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    found = _sums(_values, block, sieve)
    return found and (_in_own_kind(found.totals[0], block),)


@sifting_stand_in("mean")
def _mean(block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    found = _sums(_values, block, sieve)
    return found and (found.totals[0], found.n)


@sifting_stand_in("norm1")
def _norm1(block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    found = _sums(_magnitudes, block, sieve)
    return found and (found.totals[0],)


@sifting_stand_in("mean of magnitudes")
def _mean_of_magnitudes(block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    found = _sums(_magnitudes, block, sieve)
    return found and (found.totals[0], found.n)


@sifting_stand_in("squares")
def _sum_of_squares(block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    found = _sums(_squares, block, sieve)
    return found and (found.totals[0],)


@sifting_stand_in("norm2")
def _norm2(block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    found = _sums(_squares, block, sieve)
    return found and (np.sqrt(found.totals[0]),)


@sifting_stand_in("matches")
def _count_matches(block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    """A mask that is made already is quicker to count."""
    found = None if sieve == EVERYTHING else _nothing(block.stored, sieve=sieve)
    return found and (found.n,)


@stand_in("non-zeros")
def _count_non_zeros(block: Block) -> State | None:
    """NumPy counts integers faster, as it does not widen them."""
    is_quicker = block.stored.dtype.kind not in "iu" and block.kept is None
    return _count_matches(block, NON_ZEROS) if is_quicker else None


@stand_in("dot")
def _dot(block: Block) -> State | None:
    x, y = block.stored, block.y
    is_whole = x.dtype.kind in "iu"
    if is_whole and x.shape[1] * 256 ** (x.itemsize + y.itemsize) > 2**53:  # it could be rounded
        return None
    found = _sums(_products, block)
    return found and (found.totals[0].astype(INT64) if is_whole else found.totals[0],)


@stand_in("euclidean distance")
def _euclidean_distance(block: Block) -> State | None:
    found = _sums(_squared_distances, block)
    return found and (np.sqrt(found.totals[0]),)


@stand_in("cosine")
def _cosine(block: Block) -> State | None:
    if (found := _sums(_products_and_squares, block)) is None:
        return None
    xy, xx, yy = found.totals
    return xy, xx, yy, (xx != 0) * 1.0, (yy != 0) * 1.0


@sifting_stand_in("moments")
def _moments(block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    """In one read, around each line's first element. If one was far from its mean, in a second read around that."""
    if not can_widen(block.stored):
        return None
    x, kept = block.stored, block.kept
    centre = working(x[:, 0]).astype(FLOAT32, "C")
    if kept is not None or sieve != EVERYTHING:
        centre[~(sieve.passes(centre) if kept is None else kept[:, 0])] = 0
    for _ in range(2):
        values = x if kept is None else blend(kept, block.x.astype(FLOAT32, copy=False), centre[:, None])
        if (found := _deviations(values, sieve=sieve, centres=centre)) is None:
            return None
        (total, around_centre), n = found.totals, found.n if kept is None else block.count()
        wide_centre, rest = centre.astype(FLOAT64), total / np.maximum(n, 1)
        squares = np.maximum(around_centre - rest * total, 0)
        if not (around_centre > MOST_CANCELLED * squares).any():
            break
        centre = (wide_centre + rest).astype(FLOAT32)  # no element is nearer to the mean than this
    return n, wide_centre, rest, squares
