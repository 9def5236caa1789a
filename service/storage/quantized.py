"""Quantised weights, multiplied by their scales as they are read. Those lie in other tensors, or in each block."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from service.core.dtypes import FLOAT32, Array
from service.core.errors import Refusal, show
from service.core.regions import Ranges, cut, innermost_first, lengths, place_in
from service.core.specs import Spec
from service.engine.loops.layouts import REMOTE_GAP, SHORT_GAP
from service.engine.loops.tiling import consecutive_tiles
from service.runtime.requester import UNCOUNTED, requester
from service.storage.arrays import CONVERTED_AT_ONCE, Quantization, StoredArray


class Dequantized(StoredArray):
    """(weight - zero point) * scale, in float32."""

    def __init__(self, base: StoredArray, quantization: Quantization, *, is_asked_for: bool) -> None:
        self._base = base
        self._quantization = quantization
        self.name, self.shared, self.labels = base.name, base.shared, base.labels
        self.spec = Spec(FLOAT32, base.spec.shape)
        self.layout = base.layout._replace(contiguous=False)
        self.applied_unasked = () if is_asked_for else quantization.keys

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        scale, zero_point, block, _ = self._quantization
        blocks = tuple(map(_blocks_under, ranges, block))
        weights = self._base.begin(ranges)
        scales = _begin_factors(scale, blocks)
        zero_points = _begin_factors(zero_point, blocks) if zero_point else None

        def finish() -> Array:
            values = weights().astype(FLOAT32, copy=False)
            # A slice in long steps can lie across more blocks than it has elements.
            with requester().holding(Spec(scale.spec.dtype, lengths(blocks)).nbytes * (2 if zero_point else 1)):
                if zero_points:
                    self._apply(np.subtract, zero_points(), blocks, values, ranges)
                self._apply(np.multiply, scales(), blocks, values, ranges)
            return values

        return finish

    def _apply(self, ufunc: np.ufunc, grid: Array, blocks: Ranges, values: Array, ranges: Ranges) -> None:
        """In place, and a tile at a time, so that the grid is never spread to the size of all the values."""
        for tile in consecutive_tiles(values.shape, CONVERTED_AT_ONCE):
            positions = [each[part] for each, part in zip(ranges, tile, strict=True)]
            places = list(map(_places_among, blocks, positions, self._quantization.block))
            spread = cut(grid, tuple(slice(each[0], each[-1] + 1) for each in places)).astype(FLOAT32)
            for axis in reversed(range(spread.ndim)):
                if spread.shape[axis] > 1:
                    spread = spread.take(places[axis] - places[axis][0], axis)
            target = cut(values, tile)
            ufunc(target, spread, out=target)


class InBlocks(StoredArray):
    """Rows of blocks, each of which decodes by itself to `side` float32s. `stored` is bytes: [..., block, byte]."""

    def __init__(self, stored: StoredArray, side: int, decode: Callable[[Array], Array]) -> None:
        self._stored, self._side, self._decode = stored, side, decode
        *rows, count, self._block_bytes = stored.spec.shape
        self.name, self.spec = stored.name, Spec(FLOAT32, (*rows, count * side))
        self.layout = stored.layout._replace(
            order=innermost_first(len(self.spec.shape)),
            contiguous=False,
            chunk_bytes=FLOAT32.itemsize,
            page=stored.layout.page * side * FLOAT32.itemsize // self._block_bytes,
        )

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        """A column lies in blocks that are far larger than it is, so they are fetched only some at a time."""
        most_bytes = max(self.layout.in_flight_bytes(lengths(ranges)), UNCOUNTED // 2)
        parts = (part for each in self._evenly(ranges) for part in self._parts(each, most_bytes // self._block_bytes))
        arriving = ((part, self._stored.begin((*self._blocks(part), range(self._block_bytes)))) for part in parts)
        first = next(arriving)

        def finish() -> Array:
            values = np.empty(lengths(ranges), FLOAT32)
            for part, fetched in chain([first], arriving):
                self._fill(values[place_in(part, ranges)], part, fetched())
            return values

        return finish

    def _fill(self, target: Array, ranges: Ranges, stored: Array) -> None:
        for part in self._parts(ranges, CONVERTED_AT_ONCE // self._side):
            blocks, columns = self._blocks(part), part[-1]
            decoded = self._decode(stored[place_in(blocks, self._blocks(ranges))]).reshape(*lengths(part[:-1]), -1)
            step = columns.step if blocks[-1].step == 1 else self._side
            target[place_in(part, ranges)] = decoded[..., columns[0] % self._side :: step][..., : len(columns)]

    def _blocks(self, ranges: Ranges) -> Ranges:
        return (*ranges[:-1], _blocks_under(ranges[-1], self._side))

    def _evenly(self, ranges: Ranges) -> list[Ranges]:
        """Columns that are far apart, as several sets whose blocks are evenly spaced, so that none between is read.

        With blocks of 32, `::5000` is `0::20000`, `5000::20000`, `10000::20000` and `15000::20000`.
        """
        columns = ranges[-1]
        gap = (columns.step // self._side - 1) * self._block_bytes
        is_far = gap > (REMOTE_GAP if self.layout.remote else SHORT_GAP)
        period = self._side // math.gcd(columns.step, self._side) if is_far else 1
        return [(*ranges[:-1], columns[start::period]) for start in range(min(period, len(columns)))]

    def _parts(self, ranges: Ranges, most_blocks: int) -> Iterator[Ranges]:
        blocks, columns = self._blocks(ranges), ranges[-1]
        for tile in consecutive_tiles(lengths(blocks), most_blocks):
            *rows, own = (each[part] for each, part in zip(blocks, tile, strict=True))
            start, stop = (bisect_left(columns, block * self._side) for block in (own[0], own[-1] + 1))
            if start < stop:
                yield (*rows, columns[start:stop])


def _begin_factors(factors: StoredArray, blocks: Ranges) -> Callable[[], Array]:
    """One for each block. In the file they may lack axes of length 1 at their end, or have more of them."""
    rank = len(factors.spec.shape)
    finish = factors.begin((*blocks, *[range(1)] * rank)[:rank])
    return lambda: finish().reshape(lengths(blocks))


def _blocks_under(positions: range, side: int) -> range:
    step = positions.step // side if positions.step % side == 0 else 1
    return range(positions[0] // side, positions[-1] // side + 1, step)


def _places_among(blocks: range, positions: range, side: int) -> Array:
    """For each position, which of these blocks it lies in. One number will do if there is only one."""
    positions = positions[:1] if len(blocks) == 1 else positions
    return (np.arange(positions.start, positions.stop, positions.step) // side - blocks.start) // blocks.step


def check_scaled_once(inputs: Iterable[object]) -> None:
    """Someone who reads a weight together with its scale may well mean to multiply them."""
    arrays = [each for each in inputs if isinstance(each, StoredArray)]
    applied = {key.rpartition("/")[2]: array for array in arrays for key in array.applied_unasked}
    for array in arrays:
        # By the tensor's own name, since a file, a shard and an index can all lead to it.
        if weight := applied.get(array.name.rpartition("/")[2]):
            raise Refusal(
                "invalid_field",
                f"{show(weight.name)} is read with {show(array.name)} applied, which is also an input. On the weight, "
                "set decode to false (--no-decode) to apply it yourself, or to true (--decode) to keep it applied.",
                "inputs",
            )
