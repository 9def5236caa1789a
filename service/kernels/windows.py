"""Any accumulator over a moving window, by van Herk's method: three merges for each element, whatever the window.

The line is cut into segments as long as the window. A window is then the end of one segment and the start of the next:

    elements              1  2  3 | 4  5  6
    sums to the end       6  5  3 |
    sums from the start           | 4  9 15
    windows of three      6, 5 + 4, 3 + 9

Nothing is ever taken out of a total. So an error, a NaN or an infinity stays in the windows that have its element.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from service.core.dtypes import FLOAT64, Array, DType, greatest, least
from service.kernels.accumulator import Accumulator, Merge, State, single, sums
from service.kernels.blocks import Block, BlockPlace
from service.kernels.moments import variance
from service.kernels.numeric import working
from service.kernels.scaled_sums import SUMMING, as_mean, in_range

LONG_ROW = 2048  # elements, beside which a call costs little

_NOWHERE = BlockPlace((), (), (), ())
_COUNTING = sums(n=lambda block: block.count())


def _widened(block: Block) -> Array:
    """Each line of the block is one element."""
    return block.filled(block.x, 0)[:, 0].astype(FLOAT64)


def _extreme(pick: np.ufunc, is_greatest: bool) -> Accumulator:
    def part(block: Block) -> Array:
        return block.filled(block.x, (least if is_greatest else greatest)(block.x.dtype))[:, 0]

    return replace(single(part, pick), finish=lambda found: found + 0)  # which makes a zero positive


ACCUMULATORS = {
    "sum": replace(sums(total=_widened), for_float64=SUMMING.for_float64),
    "mean": in_range(
        sums(total=_widened, n=lambda block: block.count(), finish=np.divide), as_mean, total=lambda block: [block.x]
    ),
    "min": _extreme(np.minimum, is_greatest=False),
    "max": _extreme(np.maximum, is_greatest=True),
    "std": variance(bias_corrected=False, root=True),
}


class Window(NamedTuple):
    """What is worked out around each element of a line."""

    reduce: str
    before: int  # elements
    after: int
    min_count: int  # with fewer numbers in it, the result is NaN
    skip_nan: bool  # whether it may do with fewer than all

    @property
    def size(self) -> int:
        return self.before + 1 + self.after

    def accumulator(self, dtype: DType) -> Accumulator:
        accumulator = ACCUMULATORS[self.reduce]
        if dtype == FLOAT64:
            return accumulator.for_float64 or accumulator
        if self.reduce == "mean" and not self.skip_nan:  # there is nothing to count
            return replace(ACCUMULATORS["sum"], finish=lambda total: total / self.size)
        return accumulator

    def temporaries(self, dtype: DType) -> int:
        """Bytes for each element of the padded lines."""
        return 16 + 24 * self.skip_nan + 44 * len(self.accumulator(dtype).state)

    def over(self, lines: Array, start: int, count: int) -> Array:
        """The results at `count` places from `start`, along the first axis. Past its ends there are no elements."""
        size = self.size
        first = self.before - start  # where the lines begin, once the first window begins at 0
        padded = np.zeros(((-(-count // size) + 1) * size, *lines.shape[1:]), working(lines[:0]).dtype)
        padded[first : first + len(lines)] = working(lines)
        accumulator = self.accumulator(lines.dtype)
        if not self.skip_nan:
            result = _moving(accumulator, padded, None, size)[:count]
            result = result if result.dtype.kind == "f" else result.astype(FLOAT64)
            result[:first] = np.nan
            result[max(first + len(lines) - size + 1, 0) :] = np.nan
            return result

        is_number = padded == padded
        is_number[:first] = False
        is_number[first + len(lines) :] = False
        counts = _moving(_COUNTING, padded, is_number, size)[:count]
        return np.where(counts >= self.min_count, _moving(accumulator, padded, is_number, size)[:count], np.nan)


def _moving(accumulator: Accumulator, padded: Array, chosen: Array | None, size: int) -> Array:
    """Of the window that begins at each place, in all segments but the last."""

    def in_rows(values: Array) -> Array:
        """All the segments' first elements, then their second ones, and so on."""
        return values.reshape(-1, size, values[0].size).swapaxes(0, 1).reshape(1, 1, -1)

    x = in_rows(padded)
    elements = accumulator.part(Block(x, x, False, _NOWHERE, None if chosen is None else in_rows(chosen)))
    fields = [field.reshape(size, len(padded) // size, -1) for field in elements]
    to_the_end = tuple([field[:, :-1].copy() for field in fields])
    from_the_start = tuple([np.require(field[:-1, 1:], requirements="W") for field in fields])
    _scan(accumulator.merge, tuple([field[::-1] for field in to_the_end]))
    _scan(accumulator.merge, from_the_start)

    joined = accumulator.merge(_rows(to_the_end, slice(1, None)), from_the_start)
    whole_segments = accumulator.finish(*_rows(to_the_end, slice(1)))
    result = np.empty((len(padded) // size - 1, size, padded[0].size), whole_segments.dtype)
    result[:, :1] = whole_segments.swapaxes(0, 1)
    result[:, 1:] = accumulator.finish(*joined).swapaxes(0, 1)
    return result.reshape(-1, *padded.shape[1:])


def _rows(state: State, rows: slice) -> State:
    return tuple([field[rows] for field in state])


def _scan(merge: Merge, state: State) -> None:
    """Merge into each row all those before it."""
    count = len(state[0])
    for first, gap, step in _steps(count, state[0].size >= count * LONG_ROW):
        later = slice(first, count, step)
        merged = merge(_rows(state, slice(first - gap, count - gap, step)), _rows(state, later))
        for field, values in zip(state, merged, strict=True):
            field[later] = values


def _steps(count: int, rows_are_long: bool) -> Iterator[tuple[int, int, int]]:
    """Each is the first row that takes in another, how far back that lies, and the step to the next such row.

    Long rows go one by one. Short ones go up and down Brent and Kung's tree, which is twice the work in few calls.
    """
    if rows_are_long:
        yield from ((row, 1, count) for row in range(1, count))
        return
    gaps = [1 << power for power in range(count.bit_length())]
    yield from ((2 * gap - 1, gap, 2 * gap) for gap in gaps if 2 * gap <= count)
    yield from ((3 * gap - 1, gap, 2 * gap) for gap in reversed(gaps) if 3 * gap <= count)
