"""Folding a region tile by tile, and merging the tiles' states."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.regions import Region, all_of, cut, innermost_first, moved, origin_of
from service.core.specs import collapsed
from service.engine.loops.tiling import Tiling, tile_shape
from service.engine.loops.tuning import Tuning
from service.kernels.accumulator import State
from service.kernels.folds import Reducing
from service.kernels.grouping import Fold
from service.kernels.layout import is_fortran
from service.kernels.numeric import canonical

CACHED_BYTES = 2**21  # with less, the cost of each block outweighs what a nearer cache saves
SHORT_RUN = 64  # elements, which fill a cache line in any dtype


def result_region(region: Region, axes: Shape) -> Region:
    return tuple([slice(0, 1) if axis in axes else part for axis, part in enumerate(region)])


class Partial:
    """The merged states of the regions of a domain, which must be added in a tiling's order."""

    def __init__(self, fold: Fold, domain: Shape) -> None:
        self._fold = fold
        self._shape = collapsed(domain, fold.axes)
        self.state: State = ()

    def add(self, region: Region, state: State) -> None:
        if state[0].shape[: len(self._shape)] == self._shape:
            self.state = self._fold.merge(self.state, state) if self.state else state
            return
        target = result_region(region, self._fold.axes)
        if any(region[axis].start for axis in self._fold.axes):
            state = self._fold.merge(tuple([field[target] for field in self.state]), state)
        self._write(target, state)

    def _write(self, target: Region, state: State) -> None:
        self.state = self.state or tuple(
            [np.empty(self._shape + field.shape[len(self._shape) :], field.dtype) for field in state]
        )
        for field, value in zip(self.state, state, strict=True):
            field[target] = value


class Unordered(Partial):
    """For regions that come in any order, and need not line up."""

    def __init__(self, fold: Fold, domain: Shape) -> None:
        super().__init__(fold, domain)
        self._seen = np.zeros(self._shape, bool)

    def add(self, region: Region, state: State) -> None:
        target = result_region(region, self._fold.axes)
        if (seen := self._seen[target]).any():
            merged = self._fold.merge(tuple([field[target] for field in self.state]), state)
            seen = seen[..., None] if self._fold.extent else seen
            state = merged if seen.all() else tuple([np.where(seen, *pair) for pair in zip(merged, state, strict=True)])
        self._write(target, state)
        self._seen[target] = True


def block_size(fold: Fold, tuning: Tuning) -> int:
    return max(tuning.block_size(fold.temporaries), fold.least_block)


def block_results(fold: Fold, tuning: Tuning) -> int:
    return max(tuning.block_results // max(fold.extent, 1), 1)


def block_run(fold: Fold, tuning: Tuning) -> int:
    """How many consecutive elements a block takes. Few leave it long columns, which a state as wide as k needs."""
    has_wide_state = isinstance(fold, Reducing) and fold.extent
    return min(SHORT_RUN, tuning.memory_run) if has_wide_state else tuning.memory_run


def whole_lines(shape: Shape, folds: Iterable[Fold], unit: Shape | None = None) -> Shape | None:
    """The unit of a tile, grown along the axes that these folds cannot have cut."""
    if not (axes := {axis for fold in folds for axis in fold.whole_axes}):
        return unit
    return tuple(size if axis in axes else unit[axis] if unit else 1 for axis, size in enumerate(shape))


def fold_tiles(
    folds: Sequence[Fold], tiles: Tiling, fold_tile: Callable[[Region], list[State]], check: Callable[[], None]
) -> list[State]:
    """The state of each fold over all the tiles. `check` is called between them, and raises to stop the work."""
    if tiles.tile == tiles.domain:
        return fold_tile(all_of(tiles.domain))
    partials = [Partial(fold, tiles.domain) for fold in folds]
    for tile in tiles:
        check()
        for so_far, state in zip(partials, fold_tile(tile), strict=True):
            so_far.add(tile, state)
    return [so_far.state for so_far in partials]


def fold_arrays(
    fold: Fold, arrays: Sequence[Array], region: Region, tuning: Tuning, check: Callable[[], None]
) -> State:
    """The state of a region whose values are at hand: all at once if that takes no temporaries, else in blocks."""
    first, size, results = arrays[0], block_size(fold, tuning), block_results(fold, tuning)
    if state := fold.in_place(arrays, origin_of(region)):
        return state
    if not first.flags.aligned:  # each block is copied, and the copy should stay in the cache
        size = max(min(size, CACHED_BYTES // first.itemsize), fold.least_block)
    if first.size <= min(size, results) or (first.size <= size and len(fold.axes) == first.ndim):
        return fold.part(list(map(canonical, arrays)), origin_of(region))

    def fold_block(block: Region) -> list[State]:
        return [fold.part([canonical(cut(array, block)) for array in arrays], origin_of(moved(block, region)))]

    order = innermost_first(first.ndim, is_fortran(first))
    run = block_run(fold, tuning)
    tile = tile_shape(first.shape, fold.axes, (order,), size, results, run, whole_lines(first.shape, [fold]))
    return fold_tiles([fold], Tiling(first.shape, tile, order), fold_block, check)[0]
