"""Any accumulator over a moving window, by van Herk's method: three merges for each element, whatever the window.

The line is cut into segments as long as the window. A window is then the end of one segment and the start of the next:

    elements              1  2  3 | 4  5  6
    sums to the end       6  5  3 |
    sums from the start           | 4  9 15
    windows of three      6, 5 + 4, 3 + 9

Nothing is ever taken out of a total. So an error, a NaN or an infinity stays in the windows that have its element.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np

from service.core.dtypes import AS_FLOAT, FLOAT64, INT64, Array, DType, greatest, least
from service.kernels import stand_ins
from service.kernels.accumulator import Accumulator, Merge, State, single, sums
from service.kernels.blocks import Block, BlockPlace
from service.kernels.moments import variance
from service.kernels.numeric import working
from service.kernels.scaled_sums import SUMMING, as_mean, in_range

LONG_ROW = 2048  # elements, beside which a call costs little

States: TypeAlias = Callable[[slice, slice], State]

_BUT_THE_FIRST = slice(1, None)
_BUT_THE_LAST = slice(-1)
_BACKWARD = slice(None, None, -1)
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
        if (found := stand_ins.attempt("moving window", self, lines, start, count)) is not None:
            return np.asarray(found)
        size = self.size
        first = self.before - start  # where the lines begin, once the first window begins at 0
        stop = first + len(lines)
        padded = np.empty(((-(-count // size) + 1) * size, *lines.shape[1:]), working(lines[:0]).dtype)
        padded[:first] = padded[stop:] = 0
        padded[first:stop] = working(lines)
        accumulator, dtype = self.accumulator(lines.dtype), AS_FLOAT.of(lines.dtype)
        if not self.skip_nan:
            result = _moving(accumulator, padded, None, size, dtype)[:count]
            result[:first] = result[max(stop - size + 1, 0) :] = np.nan
            return result

        is_number = padded == padded
        is_number[:first] = is_number[stop:] = False
        result = _moving(accumulator, padded, is_number, size, dtype)[:count]
        result[_moving(_COUNTING, padded, is_number, size, INT64)[:count] < self.min_count] = np.nan
        return result


def _moving(accumulator: Accumulator, padded: Array, chosen: Array | None, size: int, dtype: DType) -> Array:
    """Of the window that begins at each place, in all segments but the last."""
    shape = (len(padded) // size, size, padded[0].size)

    def states(segments: slice, places: slice) -> State:
        """Of single elements, as [segments, places, lines]."""
        x = padded.reshape(shape)[segments, places]
        flat = (len(x), 1, -1)
        mask = None if chosen is None else chosen.reshape(shape)[segments, places].reshape(flat)
        block = Block(x.reshape(flat), x, False, _NOWHERE, mask)
        return tuple([field.reshape(x.shape) for field in accumulator.part(block)])

    result = np.empty((shape[0] - 1, *shape[1:]), dtype)
    windows = _place_by_place if result[:, 0].size >= LONG_ROW else _all_at_once
    for places, state in windows(states, accumulator.merge, size):
        result[:, places] = accumulator.finish(*state)
    return result.reshape(-1, *padded.shape[1:])


def _place_by_place(states: States, merge: Merge, size: int) -> Iterator[tuple[slice, State]]:
    """For many segments and lines. Each step takes one place of them all, which stays in the cache."""
    places = [slice(place, place + 1) for place in range(size)]
    to_the_end = list(accumulate((states(_BUT_THE_LAST, place) for place in reversed(places)), merge))
    from_the_start = accumulate((states(_BUT_THE_FIRST, place) for place in places), merge)
    yield places[0], to_the_end.pop()
    for place in places[1:]:
        yield place, merge(to_the_end.pop(), next(from_the_start))


def _all_at_once(states: States, merge: Merge, size: int) -> Iterator[tuple[slice, State]]:
    """For few of them, where a call for each place would take longer than its work."""
    to_the_end = _at(_scan(merge, _at(states(_BUT_THE_LAST, slice(None)), _BACKWARD)), _BACKWARD)
    yield slice(1), _at(to_the_end, slice(1))
    if size > 1:
        from_the_start = _scan(merge, states(_BUT_THE_FIRST, _BUT_THE_LAST))
        yield _BUT_THE_FIRST, merge(_at(to_the_end, _BUT_THE_FIRST), from_the_start)


def _at(state: State, places: slice) -> State:
    return tuple([field[:, places] for field in state])


def _scan(merge: Merge, state: State) -> State:
    """Each place merged with all before it, up and down Brent and Kung's tree: twice the work, in few calls."""
    state = tuple([field.copy() for field in state])
    count = state[0].shape[1]
    gaps = [1 << power for power in range(count.bit_length())]
    up = [(2 * gap - 1, gap) for gap in gaps if 2 * gap <= count]
    down = [(3 * gap - 1, gap) for gap in reversed(gaps) if 3 * gap <= count]
    for first, gap in up + down:
        later = slice(first, count, 2 * gap)
        merged = merge(_at(state, slice(first - gap, count - gap, 2 * gap)), _at(state, later))
        for field, values in zip(state, merged, strict=True):
            field[:, later] = values
    return state
