"""A loop reads, runs a block program and folds. A pass runs one loop, or several that share what they read."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from service.core.dtypes import Array, Shape
from service.core.regions import Ranges, Region, all_of, cut, moved, origin_of, ranges_of, shape_of
from service.core.reshapes import Regrouping, preimages
from service.core.views import View
from service.engine.loops.folding import block_results, block_run, block_size, fold_arrays, fold_tiles, whole_lines
from service.engine.loops.layouts import orders_of
from service.engine.loops.program import Program
from service.engine.loops.readers import Bound
from service.engine.loops.sources import Source, Window
from service.engine.loops.tiling import Tiling, consecutive_tiles, results_in, tile_shape
from service.engine.loops.tuning import Tuning
from service.kernels.accumulator import State
from service.kernels.folds import Unreduced
from service.kernels.grouping import Fold
from service.kernels.numeric import canonical


@dataclass(frozen=True, eq=False)
class Loop:
    """Everything that is computed over one domain from the same reads."""

    domain: Shape
    program: Program
    folds: tuple[Fold, ...]
    operands: tuple[tuple[int, ...], ...]  # for each fold, which of the program's outputs it takes
    tuning: Tuning
    writes: bool = False  # whether a result goes to a file, in C order

    @cached_property
    def axes(self) -> Shape:
        """The reduced ones. If no direction suits all the folds, tiles take the one that reads best."""
        choices = {fold.axes for fold in self.folds}
        return choices.pop() if len(choices) == 1 else tuple(range(len(self.domain)))

    @cached_property
    def block(self) -> int:
        """How many elements the program takes at a time."""
        temporaries = self.program.temporaries + max((fold.temporaries for fold in self.folds), default=1)
        most = self.tuning.block_size(temporaries)
        # Kept blocks are copied into one result, which costs a step or two more than the cache saves them.
        is_short = self.keeps_all and len(self.program.instructions) <= 2
        return max(most if is_short else min(most, self.tuning.fused_block), self.least_block)

    @cached_property
    def keeps_all(self) -> bool:
        return all(isinstance(fold, Unreduced) for fold in self.folds)

    @cached_property
    def least_block(self) -> int:
        return max((fold.least_block for fold in self.folds), default=1)

    @cached_property
    def must_drive(self) -> bool:
        """Whether it cannot take its domain in whatever parts another loop's spans would give it."""
        return any(fold.whole_axes or fold.in_order for fold in self.folds)

    @cached_property
    def is_one_block(self) -> bool:
        sizes = [self.block, *(block_size(fold, self.tuning) // 2 for fold in self.folds)]
        return math.prod(self.domain) <= min(sizes)

    @cached_property
    def _orders(self) -> tuple[Shape, ...]:
        return orders_of((access.layout for access in self.program.accesses), self.domain)

    def fold(self, region: Region, bound: Bound) -> list[State]:
        """The state of each fold over a region, which is read all at once."""
        arrays, shape = self.program.read(ranges_of(region), bound), shape_of(region)
        if not self.program.instructions:  # each fold can take blocks of the size that suits it
            return self._fold_block(arrays, region, bound)

        def fold_block(block: Region) -> list[State]:
            return self._fold_block([cut(array, block) for array in arrays], moved(block, region), bound)

        results = self.block // max(*(fold.extent for fold in self.folds), 1)
        unit = whole_lines(shape, self.folds)
        run = min(block_run(fold, self.tuning) for fold in self.folds)
        tile = tile_shape(shape, self.axes, self._orders, self.block, results, run, unit)
        return fold_tiles(self.folds, Tiling(shape, tile, self._orders[0]), fold_block, bound.check)

    def fold_all(self, bound: Bound) -> list[State]:
        """The state of each fold over a domain of one span. Most small calls are no more than this."""
        if not self.is_one_block:
            return self.fold(all_of(self.domain), bound)
        values = self.program.run_on_all(self.domain, bound)
        states = []
        for number, fold in enumerate(self.folds):
            blocks = [canonical(values[index]) for index in self.operands[number]]
            states.append(fold.part(blocks, (0,) * len(self.domain)))
        return states

    def fold_in_pieces(self, region: Region, pieces: Tiling, bound: Bound) -> list[State]:
        return fold_tiles(self.folds, pieces, lambda piece: self.fold(moved(piece, region), bound), bound.check)

    def _fold_block(self, blocks: Sequence[Array], region: Region, bound: Bound) -> list[State]:
        values = self.program.run(blocks, shape_of(region))
        pairs = zip(self.folds, self.operands, strict=True)
        return [fold_arrays(fold, [values[i] for i in own], region, self.tuning, bound.check) for fold, own in pairs]


class SharedRead(NamedTuple):
    """The part of a stored tensor that goes with each span of a pass, and is read once for all its loops."""

    slot: int
    view: View
    placement: View | None = None  # where the view lies in the pass's domain, if it is not all of that

    def part(self, span: Region) -> Ranges | None:
        ranges = self.placement.preimage(ranges_of(span)) if self.placement else ranges_of(span)
        return None if ranges is None else self.view.image(ranges)


class Follower(NamedTuple):
    """A loop over another domain than its pass's. With each span, it does whatever lies in one shared read."""

    loop: Loop
    shared_read: SharedRead
    steps: tuple[View | Regrouping, ...]  # from the stored tensor out to the loop's domain

    @property
    def piece(self) -> int:
        """How many elements it reads at once. A reshape copies them out of the shared read, so it takes few."""
        is_reshaped = any(isinstance(step, Regrouping) for step in self.steps)
        return max(self.loop.tuning.span // 8, 1) if is_reshaped else math.prod(self.loop.domain)


# What one span adds to the results: for each loop, some regions of its domain with the state of each fold.
Folded: TypeAlias = list[list[tuple[Region, list[State]]]]


@dataclass(frozen=True, eq=False)
class Pass:
    """One sweep over stored tensors, span by span."""

    driver: Loop  # the loop whose domain the spans cut up
    spans: Tiling
    piece: Shape  # how much of a span is read at once. A piece of a flat file is folded while it is in the cache.
    shared_reads: tuple[SharedRead, ...] = ()
    followers: tuple[Follower, ...] = ()

    @property
    def loops(self) -> tuple[Loop, ...]:
        return self.driver, *(follower.loop for follower in self.followers)

    @cached_property
    def is_small(self) -> bool:
        """Whether it is one span of one loop over arrays, whose results can be finished and held all at once."""
        driver = self.driver
        if self.spans.count != 1 or self.followers or driver.writes or any(fold.in_order for fold in driver.folds):
            return False
        if not all(access.layout.loaded for access in driver.program.accesses):
            return False
        return all(results_in(driver.domain, fold.axes) <= block_results(fold, driver.tuning) for fold in driver.folds)

    @property
    def is_uncut(self) -> bool:
        return all(loop.keeps_all for loop in self.loops) or (self.is_small and self.driver.is_one_block)

    def run(self, span: Region, bound: Bound) -> Folded:
        if self.shared_reads:
            bound = self._with_shared_reads(span, bound)
        return [
            [(span, self._fold(span, bound))],
            *[list(self._follow(follower, span, bound)) for follower in self.followers],
        ]

    def _fold(self, span: Region, bound: Bound) -> list[State]:
        if self.piece == self.spans.tile:
            return self.driver.fold(span, bound)
        return self.driver.fold_in_pieces(span, self.pieces_of(span), bound)

    def pieces_of(self, span: Region) -> Tiling:
        return Tiling(shape_of(span), tuple(map(min, self.piece, shape_of(span))), self.spans.order)

    def _with_shared_reads(self, span: Region, bound: Bound) -> Bound:
        tensors = dict(bound.tensors)
        for shared_read in self.shared_reads:
            if (
                isinstance(source := tensors[shared_read.slot], Source)
                and (ranges := shared_read.part(span)) is not None
            ):
                tensors[shared_read.slot] = Window(source, ranges, source.read(ranges))
        return bound._replace(tensors=tensors)

    def _follow(self, follower: Follower, span: Region, bound: Bound) -> Iterator[tuple[Region, list[State]]]:
        if (shared := follower.shared_read.part(span)) is not None:
            for ranges in preimages(follower.steps, shared):
                bound.check()
                region = tuple([slice(each.start, each.start + len(each)) for each in ranges])
                pieces = consecutive_tiles(shape_of(region), follower.piece)
                yield region, follower.loop.fold_in_pieces(region, pieces, bound)


@dataclass(frozen=True, eq=False)
class Picking:
    """A pass that picks rows out of its blocks, in C order."""

    pick: Callable[..., Array]
    program: Program
    spans: Tiling
    block: int

    def run(self, span: Region, bound: Bound) -> list[Array]:
        arrays, picked = self.program.read(ranges_of(span), bound), []
        for block in consecutive_tiles(shape_of(span), self.block):
            bound.check()
            values = self.program.run([cut(array, block) for array in arrays], shape_of(block))
            picked.append(self.pick(origin_of(moved(block, span)), *map(canonical, values)))
        return picked
