"""Exact percentiles. Short lines are sorted. A long one is narrowed down by counting its values' bits, a few at a time.

Either way, a percentile comes down to two neighbours in order, and the weight of the upper one.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import FLOAT64, INT64, UINT64, Array, DType, greatest, is_float
from service.kernels import stand_ins
from service.kernels.accumulator import Accumulator, State, fieldwise
from service.kernels.blocks import Block
from service.kernels.masks import count_true
from service.kernels.numeric import blend
from service.kernels.sorting import in_rows, keys_of, values_of

_LONG_RUN = 8  # elements

# For the position `rank + part / whole`: the rank of the lower neighbour, and the weight of the one after it.
METHODS: dict[str, Callable[[Array, Array, Array], tuple[Any, Any]]] = {
    "linear": lambda rank, part, whole: (rank, part / whole),
    "lower": lambda rank, part, _: (rank, 0 * part),
    "higher": lambda rank, part, _: (rank + (part > 0), 0 * part),
    "nearest": lambda rank, part, whole: (rank + (2 * part + rank % 2 > whole), 0 * part),  # a half goes to the even
    "midpoint": lambda rank, part, _: (rank, (part > 0) / 2),
}


class Quantiles(NamedTuple):
    """Which ones, and what to take where one lies between two elements."""

    fractions: tuple[tuple[int, int], ...]  # from 0 to 1, as numerator and denominator
    method: str

    def locate(self, counts: Array) -> tuple[Array, Array]:
        """In lines of these lengths: the rank of each lower neighbour, and the weight of the one after it.

        The last axis of `counts` has length 1, and becomes that of the quantiles.
        """
        distinct, which = np.unique(counts[..., 0], return_inverse=True)
        numerators, denominators = np.array(self.fractions, object).T  # Python's integers are exact at any size
        scaled = np.maximum(distinct - 1, 0).astype(object)[:, None] * numerators
        ranks, weights = METHODS[self.method](scaled // denominators, scaled % denominators, denominators)
        return ranks.astype(INT64)[which], weights.astype(FLOAT64)[which]


def interpolate(low: Array, high: Array, weight: Array) -> Array:
    """From the nearer neighbour, or as a weighted sum where the gap is infinite. A weight of NaN gives NaN."""
    gap = high - low
    near = np.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    return np.where(
        (weight == 0) | ((low == high) & (weight < 1)),
        low + 0,
        np.where(np.isfinite(gap), near, low * (1 - weight) + high * weight),
    )


def _settle(lines: Array, first: int, last: int) -> None:
    """Give the places from `first` to `last` what a sort would. A partition takes about a third of a sort's time."""
    length = lines.shape[1]
    if last - first <= 1 and length >= 128:
        lines.partition(last)
        if first < last:
            lines[:, first] = lines[:, :last].max(1)
    elif last - first <= length // 4 and length >= 1024:
        lines.partition(last)
        lines[:, :last].partition(first)
        lines[:, first:last].sort()
    else:
        lines.sort()


def sorting_lines(quantiles: Quantiles) -> Accumulator:
    def part(block: Block) -> State:
        x, chosen = block.x, block.chosen
        lines = in_rows((x if chosen is None else blend(chosen, x, greatest(x.dtype)))[..., 0])
        if lines.itemsize < 4:  # NumPy's partition is vectorised for wider ones
            lines = lines.astype(np.int32)
        counts = np.full((len(lines), 1), lines.shape[1]) if chosen is None else count_true(chosen)
        if is_float(lines.dtype) and np.isnan(lines.max()):
            nans = count_true(np.isnan(lines)[..., None])  # they sort last. One that counts leaves nothing to take.
            counts = counts - nans if block.skip_nan else np.where(nans, 0, counts)
        lower, weights = quantiles.locate(counts)
        upper = lower + (weights > 0)
        if (is_defined := counts[:, 0] > 0).any():
            _settle(lines, lower[is_defined].min(), upper[is_defined].max())
        rows = np.arange(len(lines))[:, None]
        low, high = (np.where(counts > 0, lines[rows, ranks].astype(FLOAT64), np.nan) for ranks in (lower, upper))
        return low[:, None], high[:, None], weights[:, None]

    fields = ("low", "high", "weight")
    extent = len(quantiles.fractions)
    return Accumulator(part, fieldwise(), key=quantiles, state=fields, cost=32, extent=extent, whole_lines=True)


def _count(cells: Array, size: int) -> Array:
    """Counting one cell over and over is slow, so long runs of one are counted by their lengths."""
    changes = cells[1:] != cells[:-1]
    if not cells.size or np.count_nonzero(changes) > cells.size // _LONG_RUN:
        return np.bincount(cells.astype(np.intp, copy=False), minlength=size)
    ends = np.append(np.flatnonzero(changes), cells.size - 1)
    counts = np.zeros(size, INT64)
    np.add.at(counts, cells[ends], np.diff(ends, prepend=-1))
    return counts


def _tally(cells: Array, size: int, counted: Array | None = None) -> Array:
    """How often each of `size` cells occurs in each line, as [lines, 1, size]."""
    lines, length = cells.shape
    if counted is None or counted.all():
        if lines > 1:
            cells = np.add(cells, np.arange(lines)[:, None] * size, dtype=np.intp, casting="unsafe", order="C")
    else:
        found = np.flatnonzero(counted)
        cells = cells.reshape(-1)[found]
        if lines > 1:
            cells = cells.astype(np.intp) + found // length * size
    return _count(cells.reshape(-1), lines * size).reshape(lines, 1, size)


def _cells_at(counts: Array, ranks: Array) -> Array:
    """The cell that holds each rank, or one more than the last if that lies beyond all that were counted."""
    size = counts.shape[-1]
    totals = np.cumsum(counts)  # over all lines, so that one search serves them all
    starts = np.arange(0, counts.size, size).reshape(*counts.shape[:-1], 1)
    found = np.searchsorted(totals, ranks + totals[starts] - counts[..., :1], "right") - starts
    return np.asarray(found.clip(0, size).astype(UINT64))


class Digit(NamedTuple):
    """One round of narrowing down: it counts the values of some bits, among the keys that begin as the wanted one does.

    After the first round, the second input is the least key that begins so.
    """

    dtype: DType
    shift: int  # how many bits lie below these
    bits: int

    @property
    def is_first(self) -> bool:
        return self.shift + self.bits == 8 * self.dtype.itemsize

    @property
    def last(self) -> int:
        """How far the last key that is counted lies from the start."""
        return (1 << self.shift + self.bits) - 1

    @property
    def looks_beyond(self) -> bool:
        """In the last of several rounds, the upper neighbour may be the first key of all that lie beyond."""
        return not self.shift and not self.is_first

    def start_of(self, block: Block) -> Array:
        dtype = np.dtype(f"u{self.dtype.itemsize}")
        return np.zeros((len(block.stored), 1), dtype) if self.is_first else block.y[:, 0].astype(dtype)

    def part(self, block: Block) -> State:
        return self.compiled(block) or self._counted(block)

    def compiled(self, block: Block) -> State | None:
        state: State | None = stand_ins.attempt("digits", self, block)
        return state

    def _counted(self, block: Block) -> State:
        keys, size = keys_of(block.stored)[..., 0], 1 << self.bits
        x = block.x if is_float(self.dtype) else None
        nans = block.among_chosen(np.isnan(x)) if x is not None and np.isnan(x.max()) else None
        spoilt = np.zeros((len(keys), 1), INT64) if nans is None or block.skip_nan else count_true(nans)
        block.skip_nan = block.skip_nan and nans is not None
        kept, n = None if block.kept is None else block.kept[..., 0], block.count()
        below, above = np.zeros_like(n), np.full(n.shape, greatest(UINT64), UINT64)

        if self.is_first:
            counts = _tally(keys >> self.shift if self.shift else keys, size, kept)
        else:
            start = self.start_of(block)
            below = block.count((keys < start)[..., None])
            offsets = keys - start  # a key below the start wraps to a large offset
            inside = offsets <= self.last if kept is None else (offsets <= self.last) & kept
            counts = _tally(offsets >> self.shift if self.shift else offsets, size, inside)
            if self.looks_beyond:
                offsets -= size
                beyond = offsets if kept is None else blend(kept, offsets, greatest(keys.dtype))
                is_beyond = n > below + count_true(inside[..., None])
                above = np.where(is_beyond, beyond.min(1, keepdims=True) + start + size, above)
        return counts, *(each[..., None] for each in (n, spoilt, below, above))

    def narrowed(self, quantile: Quantiles, counts: Array, n: Array, _: Array, below: Array, _above: Array) -> Array:
        """What to add to the start, for the next round."""
        return np.asarray(_cells_at(counts, quantile.locate(n)[0] - below) << self.shift)

    def upper(self, quantile: Quantiles, counts: Array, n: Array, _spoilt: Array, below: Array, _above: Array) -> Array:
        """In the last round, the upper neighbour's digit. It is 2 ** bits if that lies beyond those counted."""
        rank, weight = quantile.locate(n)
        return _cells_at(counts, rank + (weight > 0) - below)

    def weight(self, quantiles: Quantiles, _counts: Array, n: Array, spoilt: Array, *_: Array) -> Array:
        """NaN if the result is."""
        return np.where((n == 0) | (spoilt > 0), np.nan, quantiles.locate(n)[1])

    def value(self, start: Array, digit: Array, above: Array) -> Array:
        return values_of(np.where(digit >> self.bits, above, start + digit), self.dtype)


def counting_digits(digit: Digit) -> Accumulator:
    merge = fieldwise(np.add, np.add, np.add, np.add, np.minimum)
    fields = ("counts", "n", "spoilt", "below", "above")
    return Accumulator(
        digit.part,
        merge,
        key=digit,
        state=fields,
        cost=8,
        extent=1 << digit.bits,
        wide_fields=1,
        in_place=digit.compiled,
    )


def _digits(dtype: DType, width: int, most: int) -> list[Digit]:
    """The low `width` bits, from the top down."""
    return [Digit(dtype, max(end - most, 0), min(most, end)) for end in range(width, 0, -most)]


def digits_for(dtype: DType, searches: int) -> list[Digit]:
    """With many searches at once, each gets fewer counters, and takes more rounds."""
    return _digits(dtype, 8 * dtype.itemsize, 16 if searches <= 16 else 11 if searches <= 512 else 8)


class Refinement(NamedTuple):
    """A round of narrowing down for many ranks at once, in work that does not depend on how many they are.

    Each round counts the elements of some cells, which are in the order of the values. The first round's cells are the
    top digits. A later round splits each cell that held a wanted rank by the next digit, and merges those in between.
    With digits of one bit, if cells 1 and 4 of 6 were wanted:

        before   0    1      2  3    4      5
        after    0    1 2    3       4 5    6        and 7, for what takes no part

    So a cell's place within its group is its digit, and the running total of the counts still gives ranks.
    """

    digit: Digit
    ranks: int  # how many are wanted in each line

    @property
    def group(self) -> int:
        """The cells for one wanted rank: all that lies before it, and one for each digit."""
        return 1 + (1 << self.digit.bits)

    @property
    def size(self) -> int:
        return self.ranks * self.group + 2

    def split(self, cells: Array, size: int, wanted: Array, keys: Array) -> Array:
        """The new cell of each key of one line, from its cell among the `size` of the round before."""
        wanted = np.unique(wanted).astype(INT64)
        lengths = np.diff(wanted, prepend=-1, append=size)
        table = np.repeat(np.arange(len(lengths), dtype=np.int32) * self.group, lengths)
        table[wanted] += 1
        new = table.take(cells)
        digits = (keys >> self.digit.shift).astype(np.int32)
        digits &= (1 << self.digit.bits) - 1
        digits *= new // self.group * self.group != new  # a merged cell is the first of its group, and takes no digit
        new += digits
        return new

    def part(self, block: Block) -> State:
        return (_tally(block.stored[..., 0], self.size),)


def refinements_for(first: Digit, ranks: int) -> list[Refinement]:
    """A line gets about as many counters as two whole digits of 16 bits would, at most."""
    bits = min(17 - (ranks - 1).bit_length(), 8)
    return [Refinement(digit, ranks) for digit in _digits(first.dtype, first.shift, bits)]


def counting_cells(refinement: Refinement) -> Accumulator:
    return Accumulator(
        refinement.part, fieldwise(np.add), key=refinement, cost=8, temporaries=3, extent=refinement.size
    )


def wanted_cells(quantiles: Quantiles, counts: Array, n: Array | None = None, *_: Array) -> Array:
    """Those of all the lower neighbours, and then those of the upper ones."""
    ranks, weights = quantiles.locate(counts[..., :-1].sum(-1, keepdims=True) if n is None else n)
    return _cells_at(counts, np.concatenate([ranks, ranks + (weights > 0)], -1))


def cells_of(line: Array, first: Digit, rounds: Sequence[Refinement], wanted: Sequence[Array]) -> Array:
    """Each element's cell in the last of these rounds, from the cells that were wanted before each."""
    keys = keys_of(line)
    cells = (keys >> first.shift).astype(np.intp)
    size = 1 << first.bits
    for refinement, own in zip(rounds, wanted, strict=True):
        cells = refinement.split(cells, size, np.minimum(own, size - 1), keys)
        size = refinement.size
    return cells


def value_in_cells(first: Digit, rounds: Sequence[Refinement], top: Array, *cells: Array) -> Array:
    """The value that was in these cells, round after round."""
    keys = top << first.shift
    for refinement, own in zip(rounds, cells, strict=True):
        keys |= (own % refinement.group - 1) << refinement.digit.shift
    return values_of(keys, first.dtype)
