"""Exact percentiles. Short lines are sorted. A long one is narrowed down by counting its values' bits, a few at a time.

Either way, a percentile comes down to two neighbours in order, and the weight of the upper one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from service.core.dtypes import FLOAT64, INT64, UINT64, Array, DType, greatest, is_float
from service.kernels.accumulator import Accumulator
from service.kernels.blocks import Block
from service.kernels.masks import count_true
from service.kernels.numeric import as_float64, blend
from service.kernels.states import State, fieldwise

METHODS: dict[str, Callable[[Fraction], Fraction | int]] = {
    "linear": lambda position: position,
    "lower": math.floor,
    "higher": math.ceil,
    "nearest": round,
    "midpoint": lambda position: Fraction(math.floor(position) + math.ceil(position), 2),
}


class Quantile(NamedTuple):
    """Which percentile, and what to take where it lies between two elements."""

    q: Fraction
    method: str

    def locate(self, counts: Array) -> tuple[Array, Array]:
        """In lines of these lengths: the rank of the lower neighbour, and the weight of the one after it."""
        distinct, which = np.unique(counts, return_inverse=True)
        found = [divmod(METHODS[self.method](self.q * max(n - 1, 0) / 100), 1) for n in distinct.tolist()]
        ranks, weights = (
            np.array(each, dtype) for each, dtype in zip(zip(*found, strict=True), (INT64, FLOAT64), strict=True)
        )
        return ranks[which].reshape(counts.shape), weights[which].reshape(counts.shape)


def interpolate(low: Array, high: Array, weight: Array) -> Array:
    """From the nearer neighbour, or as a weighted sum where the gap is infinite. A weight of NaN gives NaN."""
    gap = high - low
    near = np.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    return np.where(
        (weight == 0) | ((low == high) & (weight < 1)),
        low + 0,
        np.where(np.isfinite(gap), near, low * (1 - weight) + high * weight),
    )


def sorting_lines(quantiles: tuple[Quantile, ...]) -> Accumulator:
    def part(block: Block) -> State:
        x, chosen = block.x, block.chosen
        lines = (x if chosen is None else blend(chosen, x, greatest(x.dtype)))[..., 0].copy()
        lines.sort()
        counts = np.full((len(lines), 1), lines.shape[1]) if chosen is None else count_true(chosen)
        if np.isnan(lines[:, -1]).any():  # NaNs sort last. One that is not skipped leaves nothing to take.
            nans = count_true(np.isnan(lines)[..., None])
            counts = counts - nans if block.skip_nan else np.where(nans, 0, counts)
        ranks, weights = (np.stack(each, -1) for each in zip(*(each.locate(counts) for each in quantiles), strict=True))
        low, high = (np.take_along_axis(lines, at[:, 0], 1)[:, None] for at in (ranks, ranks + (weights > 0)))
        return *(np.where(counts[..., None] > 0, each.astype(FLOAT64), np.nan) for each in (low, high)), weights

    fields = ("low", "high", "weight")
    return Accumulator(part, fieldwise(), key=quantiles, state=fields, cost=32, extent=len(quantiles), whole_lines=True)


def _keys(x: Array) -> Array:
    """Unsigned integers in the order of the values."""
    signed, top = x.view(f"i{x.itemsize}"), -(1 << 8 * x.itemsize - 1)
    if is_float(x.dtype):
        keys = signed >> 8 * x.itemsize - 1
        keys |= top
        keys ^= signed
    else:
        keys = signed ^ top if x.dtype.kind == "i" else signed
    return np.asarray(keys).view(f"u{x.itemsize}")


def _values(keys: Array, dtype: DType) -> Array:
    keys, top = keys.astype(f"u{dtype.itemsize}"), 1 << 8 * dtype.itemsize - 1
    bits = np.where(keys >= top, keys ^ top, ~keys) if is_float(dtype) else keys ^ top if dtype.kind == "i" else keys
    return as_float64(bits.view(dtype))


def _tally(rows: Array | int, digits: Array, lines: int, bits: int) -> Array:
    cells = digits.astype(np.intp)
    if lines > 1:
        cells += rows << bits
    return np.bincount(cells.reshape(-1), minlength=lines << bits).reshape(lines, 1, -1)


def _is_constant(lines: Array) -> bool:
    bits = lines.view(f"u{lines.itemsize}")
    return bool((bits[:, -1] == bits[:, 0]).all() and (bits == bits[:, :1]).all())


class Digit(NamedTuple):
    """One round of narrowing down: it counts the values of some bits, among the keys that begin as the wanted one does.

    After the first round, the second input is the least key that begins so.
    """

    dtype: DType
    shift: int  # how many bits lie below these
    bits: int

    def part(self, block: Block) -> State:
        """Counting one value over and over is slow, so a block of nothing else is counted from its first element."""
        stored = block.stored
        if block.chosen is not None or not _is_constant(stored):
            return self._counted(block)
        counts, n, spoilt, below, above = self._counted(replace(block, stored=stored[:, :1], _x=None))
        return *(each * stored.shape[1] for each in (counts, n, spoilt, below)), above

    def _counted(self, block: Block) -> State:
        keys, shift, bits = _keys(block.stored)[..., 0], self.shift, self.bits
        x = block.x if is_float(self.dtype) else None
        nans = block.among_chosen(np.isnan(x)) if x is not None and np.isnan(x.max()) else None
        spoilt = np.zeros((len(keys), 1), INT64) if nans is None or block.skip_nan else count_true(nans)
        block.skip_nan = block.skip_nan and nans is not None
        kept, n = None if block.kept is None else block.kept[..., 0], block.count()
        below, above = np.zeros_like(n), np.full(n.shape, greatest(UINT64), UINT64)

        if shift + bits == 8 * keys.itemsize and kept is None:
            counts = _tally(np.arange(len(keys))[:, None], keys >> shift, len(keys), bits)
        else:
            is_first = shift + bits == 8 * keys.itemsize
            start = np.zeros((len(keys), 1), keys.dtype) if is_first else block.y[:, 0].astype(keys.dtype)
            offsets, last = keys - start, (1 << shift + bits) - 1  # a key below the start wraps to a large offset
            inside = np.flatnonzero(offsets <= last if kept is None else (offsets <= last) & kept)
            counts = _tally(inside // keys.shape[1], offsets.reshape(-1)[inside] >> shift, len(keys), bits)
            below = block.count((keys < start)[..., None])
            if not shift and not is_first:  # the upper neighbour may be the first key of all that lie beyond
                beyond = offsets - (last + 1)
                nearest = (beyond if kept is None else blend(kept, beyond, greatest(keys.dtype))).min(1, keepdims=True)
                is_beyond = n > below + counts.sum(2)
                above = np.where(is_beyond, nearest + start + (last + 1), above)
        return counts, *(each[..., None] for each in (n, spoilt, below, above))

    def _found(self, counts: Array, rank: Array) -> Array:
        """The digit of the key that has this rank among those counted."""
        return np.asarray((np.cumsum(counts, -1) <= rank).sum(-1, UINT64, keepdims=True))

    def narrowed(
        self, quantile: Quantile, counts: Array, n: Array, _spoilt: Array, below: Array, _above: Array
    ) -> Array:
        """What to add to the start, for the next round."""
        return np.asarray(self._found(counts, quantile.locate(n)[0] - below) << self.shift)

    def upper(self, quantile: Quantile, counts: Array, n: Array, _spoilt: Array, below: Array, _above: Array) -> Array:
        """In the last round, the upper neighbour's digit. It is 2 ** bits if that lies beyond those counted."""
        rank, weight = quantile.locate(n)
        return self._found(counts, rank + (weight > 0) - below)

    def weight(self, quantile: Quantile, _counts: Array, n: Array, spoilt: Array, *_: Array) -> Array:
        """NaN if the result is."""
        return np.where((n == 0) | (spoilt > 0), np.nan, quantile.locate(n)[1])

    def value(self, start: Array, digit: Array, above: Array) -> Array:
        return _values(np.where(digit >> self.bits, above, start + digit), self.dtype)


def counting_digits(digit: Digit) -> Accumulator:
    merge, fields = fieldwise(np.add, np.add, np.add, np.add, np.minimum), ("counts", "n", "spoilt", "below", "above")
    return Accumulator(digit.part, merge, key=digit, state=fields, cost=8, extent=1 << digit.bits, wide_fields=1)


def digits_for(dtype: DType, searches: int) -> list[Digit]:
    """From the top bits down. With many searches at once, each gets fewer counters, and takes more rounds."""
    most, width = 16 if searches <= 16 else 11 if searches <= 512 else 8, 8 * dtype.itemsize
    return [Digit(dtype, max(end - most, 0), min(most, end)) for end in range(width, 0, -most)]
