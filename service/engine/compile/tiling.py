"""Cutting a domain into rectangles: spans for threads and machines, and blocks for the cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from service.core.dtypes import Shape
from service.core.regions import Region

ROUND = 1024  # long sides are multiples of this, so that short rows can be joined into long ones


@dataclass(frozen=True)
class Tiling:
    domain: Shape
    tile: Shape
    fortran: bool = False
    phase: Shape | None = None  # the first tile along each axis is shorter by this much

    @cached_property
    def _starts(self) -> list[range]:
        phases = self.phase or (0,) * len(self.domain)
        return [
            range(-phase if tile < size else 0, size, tile)
            for size, tile, phase in zip(self.domain, self.tile, phases, strict=True)
        ]

    @cached_property
    def count(self) -> int:
        return math.prod(map(len, self._starts))

    def splits(self, axes: Shape) -> bool:
        return any(len(self._starts[axis]) > 1 for axis in axes)

    def __iter__(self) -> Iterator[Region]:
        """In storage order, so along any axes the tile at 0 comes first. Lazy: there may be billions."""
        region = [slice(0, size) for size in self.domain]
        split = [axis for axis in innermost_first(self.domain, self.fortran) if len(self._starts[axis]) > 1]
        for index in range(self.count):
            rest = index
            for axis in split:
                rest, digit = divmod(rest, len(self._starts[axis]))
                start = self._starts[axis][digit]
                region[axis] = slice(max(start, 0), min(start + self.tile[axis], self.domain[axis]))
            yield tuple(region)


def innermost_first(shape: Shape, fortran: bool) -> range:
    return range(len(shape))[:: 1 if fortran else -1]


def results_in(tile: Shape | list[int], axes: Shape) -> int:
    return math.prod(size for axis, size in enumerate(tile) if axis not in axes)


@lru_cache(maxsize=1024)
def tile_shape(
    domain: Shape, axes: Shape, fortran: bool, size: int, results: int, run: int | None, unit: Shape | None = None
) -> Shape:
    """A tile of whole units, with at most `size` elements that reduce to at most `results`, if one unit allows it.

    It takes `run` consecutive elements, for fast reading, and then grows along the reduced axes first, which leaves
    the least to merge. With no `run`, the whole tile is consecutive.
    """
    unit = unit or (1,) * len(domain)
    tile = [max(min(extent, step), 1) for extent, step in zip(domain, unit, strict=True)]

    def grow(axis: int, limit: int) -> bool:
        most = limit // (math.prod(tile) // tile[axis])
        if axis not in axes:
            most = min(most, results // (results_in(tile, axes) // tile[axis]))
        fits = most >= domain[axis]
        step = ROUND if unit[axis] == 1 and most >= 8 * ROUND else unit[axis]
        tile[axis] = max(tile[axis], domain[axis] if fits else most - most % step)
        return tile[axis] >= domain[axis]

    order = innermost_first(domain, fortran)
    for axis in order:
        if not grow(axis, min(run or size, size)):
            break
    if run:
        for axis in sorted(order, key=lambda axis: axis not in axes):
            grow(axis, size)
    return tuple(tile)


def consecutive_tiles(domain: Shape, size: int, fortran: bool = False) -> Tiling:
    """Tiles of at most `size` elements, each of which is one run in storage order."""
    return Tiling(domain, tile_shape(domain, (), fortran, size, size, None), fortran)


@dataclass(frozen=True, eq=False)
class Tuning:
    """Sizes that change how work is cut, and never a result beyond rounding. None depends on the thread count."""

    block_scratch: int = 15 * 2**20  # bytes of temporaries for one block, at worst
    block_results: int = 2**16
    span: int = 2**22  # elements, which is what one turn on a thread takes
    span_visits: int = 2**25
    span_state: int = 2**21  # bytes
    stream_span: int = 2**21  # bytes
    disk_span: int = 2**24  # bytes
    disk_piece: int = 2**21  # bytes
    memory_run: int = 2**12  # elements
    disk_run: int = 2**16

    def block_size(self, scratch_per_element: int) -> int:
        """A power of two, so that blocks tile the usual shapes evenly."""
        return 1 << max((self.block_scratch // scratch_per_element).bit_length() - 1, 0)
