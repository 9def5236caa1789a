"""Stand-ins for the accumulators whose state is a few sums."""

from functools import partial
from typing import TypeAlias

import numpy as np

from service.core.dtypes import FLOAT32, INT64, UINT64, Array
from service.kernels.accumulator import State
from service.kernels.blocks import Block
from service.kernels.compiled.lines import can_widen
from service.kernels.compiled.summing import Summing, Sums
from service.kernels.moments import around_a_guess
from service.kernels.numeric import blend, working
from service.kernels.sieves import EVERYTHING, Sieve
from service.kernels.stand_ins import sifting_stand_in, stand_in

Terms: TypeAlias = tuple[float, float, float]


@Summing
def _values(x: float, _: float) -> Terms:
    return x, 0.0, 0.0


@Summing
def _magnitudes(x: float, _: float) -> Terms:
    return abs(x), 0.0, 0.0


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
    if not can_widen(block.stored):
        return None
    x, kept = block.stored, block.kept

    def sums_around(centres: Array) -> State | None:
        values = x if kept is None else blend(kept, block.x.astype(FLOAT32, copy=False), centres[:, None])
        found = _deviations(values, sieve=sieve, centres=centres)
        return found and (*found.totals, found.n if kept is None else block.count())

    guess = working(x[:, 0])
    if kept is not None or sieve != EVERYTHING:
        guess = np.where(sieve.passes(guess) if kept is None else kept[:, 0], guess, 0)
    return around_a_guess(guess, sums_around)
