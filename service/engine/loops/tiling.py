"""Cutting a domain into rectangles: spans for threads and machines, and blocks for the cache."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from service.core.dtypes import Shape
from service.core.regions import Ranges, Region, innermost_first, slabs_of

ROUND = 1024  # long sides are multiples of this, so that short rows can be joined into long ones


@dataclass(frozen=True)
class Tiling:
    """A grid of tiles over a domain."""

    domain: Shape
    tile: Shape
    order: Shape  # the axes, from the one along which tiles follow each other first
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

    @cached_property
    def cut_axes(self) -> Shape:
        return tuple(axis for axis in self.order if len(self._starts[axis]) > 1)

    @property
    def is_consecutive(self) -> bool:
        """Whether each tile is one run, in a tensor that is stored in this order."""
        outer = self.order[self.order.index(self.cut_axes[0]) + 1 :] if self.cut_axes else ()
        return all(self.tile[axis] == 1 for axis in outer)

    def count_along(self, axis: int) -> int:
        return len(self._starts[axis])

    def along(self, axis: int) -> list[range]:
        """The positions of each tile along one axis."""
        side, size = self.tile[axis], self.domain[axis]
        return [range(max(start, 0), min(start + side, size)) for start in self._starts[axis]]

    def __iter__(self) -> Iterator[Region]:
        """Along any axes, the tile at 0 comes first. Lazy: there may be billions."""
        return map(self.tile_at, range(self.count))

    def tile_at(self, index: int) -> Region:
        region = [slice(0, size) for size in self.domain]
        for axis in self.cut_axes:
            index, place = divmod(index, len(self._starts[axis]))
            start = self._starts[axis][place]
            region[axis] = slice(max(start, 0), min(start + self.tile[axis], self.domain[axis]))
        return tuple(region)


def tiles_touched(positions: range, side: int, phase: int) -> int:
    """Along one axis of a grid."""
    return min((positions[-1] + phase) // side - (positions[0] + phase) // side + 1, len(positions))


def run_in(tile: Shape, domain: Shape, order: Shape) -> tuple[int, int]:
    """How many of a tile's elements are consecutive in a tensor of this order, and how far apart such runs start.

    A tile that is one run has both alike.
    """
    run = 1
    for place, axis in enumerate(order):
        if tile[axis] < domain[axis]:
            has_more_runs = any(tile[outer] > 1 for outer in order[place + 1 :])
            return run * tile[axis], run * (domain[axis] if has_more_runs else tile[axis])
        run *= domain[axis]
    return run, run


def results_in(tile: Shape | list[int], axes: Shape) -> int:
    return math.prod(size for axis, size in enumerate(tile) if axis not in axes)


@lru_cache(maxsize=1024)
def tile_shape(
    domain: Shape,
    axes: Shape,
    orders: tuple[Shape, ...],
    size: int,
    results: int,
    run: int | None,
    unit: Shape | None = None,
) -> Shape:
    """A tile of whole units, with at most `size` elements that reduce to at most `results`, if one unit allows it.

    It takes `run` consecutive elements, for fast reading, and then grows along the reduced axes first, which leaves
    the least to merge. With no `run`, the whole tile is consecutive. Tensors that are stored in different `orders` each
    get a run of their own, which for a matrix and a transpose makes a square.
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

    room = size if axes else min(size, results)
    each = min(run or room, round(room ** (1 / len(orders))))
    for count, order in enumerate(orders, 1):
        for axis in order:
            if not grow(axis, min(each**count, size)):
                break
    if run:
        for axis in sorted(orders[0], key=lambda axis: axis not in axes):
            grow(axis, size)
    return tuple(tile)


def consecutive_tiles(domain: Shape, size: int, fortran: bool = False) -> Tiling:
    """Tiles of at most `size` elements, each of which is one run in storage order."""
    order = innermost_first(len(domain), fortran)
    return Tiling(domain, tile_shape(domain, (), (order,), size, size, None), order)


def parts_of(ranges: Ranges, grid: Tiling, count: int, fixed: Shape) -> Iterator[Ranges]:
    """The ranges, cut along a grid into parts of at most `count` of its tiles, and just one along the `fixed` axes."""
    cuts: list[Iterable[range]] = [()] * len(ranges)
    for axis in grid.order:
        positions = ranges[axis]
        side = grid.tile[axis]
        phase = grid.phase[axis] if grid.phase else 0
        touched = tiles_touched(positions, side, phase)
        taken = 1 if axis in fixed else min(count, touched)
        stride = positions.step if side == 1 else 1
        cuts[axis] = [positions] if taken == touched else slabs_of(positions, side * taken * stride, phase)
        count //= taken
    return itertools.product(*cuts)
