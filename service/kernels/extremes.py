"""Accumulators that pick a least or greatest element: its value, its position, or how many share it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from service.core.dtypes import Array, DType, greatest, least
from service.kernels import halves
from service.kernels.accumulator import Accumulator, State, fieldwise
from service.kernels.blocks import Block
from service.kernels.masks import count_true, first_true
from service.kernels.numeric import blend, magnitude, working

# What a part of a tensor offered to choose from. Parts merge by taking the greater.
NOTHING, ONLY_NANS, NUMBERS = np.arange(3, dtype=np.uint8)

_picking = partial(Accumulator, is_memory_bound=True, temporaries=5, independent_lines=True)


def _same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _has_nan(values: Array) -> bool:
    return values.dtype.kind == "f" and bool(np.count_nonzero(values != values))


def _unless_skipped(block: Block, best: Array) -> Array | None:
    """None if a NaN won that should have been skipped."""
    return None if block.skip_nan and _has_nan(best) else best


@dataclass(frozen=True)
class Extreme:
    """One kind of extreme, with an accumulator for each thing that can be asked about it."""

    name: str
    pick: np.ufunc
    beats: np.ufunc
    search: Callable[[Array, int], Array]
    worst: Callable[[DType], Any]
    absolute: bool = False

    def _values(self, x: Array) -> Array:
        return magnitude(x) if self.absolute else x

    def filler(self, dtype: DType) -> Any:
        return max(self.worst(dtype), 0) if self.absolute else self.worst(dtype)

    def _best(self, block: Block, values: Array) -> tuple[Array, Array | None]:
        """The extreme and the mask of candidates. NaNs are rare, so they are masked only once one has turned up."""
        if block.chosen is None and (best := _unless_skipped(block, self.pick.reduce(values, 1))) is not None:
            return best, None
        return self.pick.reduce(block.filled(values, self.filler(values.dtype)), 1), block.kept

    def _plain_best(self, x: Array) -> Array | None:
        """The extreme with no temporary, in its working dtype. None if there is a NaN, or if that cannot be done."""
        if self.absolute:
            return None
        if x.dtype in halves.INFINITY:
            best = halves.extreme(x, greatest=self.pick is np.maximum)
            return None if best is None else working(best)
        best = np.asarray(self.pick.reduce(x, 1))
        return None if _has_nan(best) else best

    def _search_columns(self, block: Block) -> State | None:
        """Find each column's winning group of rows in one plain read, and search only that group."""
        x = block.stored
        outer, rows, inner = x.shape
        group = 16 if rows < 1024 else 32
        if rows % group or rows < max(256, 1024 // x.itemsize**2) or not (x.flags.c_contiguous and x.flags.aligned):
            return None
        if (of_groups := self._plain_best(x.reshape(-1, group, inner))) is None:
            return None
        of_groups = of_groups.reshape(outer, -1, inner)
        best = self.pick.reduce(of_groups, 1)
        start = first_true(of_groups == best[:, None]) * group
        first = (np.arange(outer)[:, None] * rows + start) * inner + np.arange(inner)
        members = x.reshape(-1).take(first[:, None] + np.arange(group)[:, None] * inner)
        return best, block.position(start + first_true(working(members) == best[:, None]))

    def _winners(self, block: Block) -> tuple[Array, Array]:
        if block.is_half and block.chosen is None and (best := self._plain_best(block.stored)) is not None:
            return best, halves.equal(block.stored, best.astype(block.stored.dtype)[:, None])
        values = self._values(block.x)
        best, candidates = self._best(block, values)
        winners = _same(values, best[:, None]) if _has_nan(best) else values == best[:, None]
        return best, winners if candidates is None else winners & candidates

    @cached_property
    def value(self) -> Accumulator:
        def in_place(block: Block) -> State | None:
            best = None if block.chosen is not None else self._plain_best(block.stored)
            return None if best is None else (best, np.full(best.shape, NUMBERS))

        def part(block: Block) -> State:
            if block.is_half and (state := in_place(block)):
                return state
            chosen = block.chosen
            best, candidates = self._best(block, self._values(block.x))
            if candidates is None:
                return best, np.full(best.shape, NUMBERS)
            offered = ONLY_NANS if chosen is None else chosen.any(1) * ONLY_NANS
            return best, np.maximum(offered, candidates.any(1) * NUMBERS)

        def finish(best: Array, offered: Array) -> Array:
            # Adding zero turns -0.0 into 0.0, so that the order of a tie between them cannot show.
            if best.dtype.kind != "f":
                return best
            return best + 0 if offered.min() == NUMBERS else np.where(offered == ONLY_NANS, np.nan, best + 0)

        def by_group(block: Block) -> State:
            values = self._values(block.x)
            skips_some = block.skip_nan and _has_nan(values)
            block.skip_nan = False  # so that a group of only NaNs counts as having elements
            has_elements = block.count() > 0
            block.skip_nan = skips_some
            has_numbers = block.count() > 0 if skips_some else has_elements
            best = block.extreme(self.pick, values, self.filler(values.dtype))
            return best, np.maximum(has_elements * ONLY_NANS, has_numbers * NUMBERS)

        merge = fieldwise(self.pick, np.maximum)
        state = ("best", "offered")
        return _picking(
            part, merge, finish, state, stand_in=self.name, in_place=in_place, by_group=by_group, picks_one=True
        )

    @cached_property
    def position(self) -> Accumulator:
        def search_rows(block: Block) -> State | None:
            if block.chosen is not None or block.stored.shape[2] > 1:
                return None
            values = self._values(block.x)
            index = self.search(values, 1)
            best = _unless_skipped(block, values[np.arange(len(values)), index[:, 0]])
            return None if best is None else (best, block.position(index))

        def in_place(block: Block) -> State | None:
            if block.stored.shape[2] > 1:
                return self._search_columns(block)
            # NumPy's search copies an array that is strided or read-only.
            return search_rows(block) if block.stored.flags.carray and not (block.is_half or self.absolute) else None

        def part(block: Block) -> State:
            if (self.absolute or not block.is_half) and (state := search_rows(block)):
                return state
            best, winners = self._winners(block)
            return best, block.position(first_true(winners))

        def merge(earlier: State, later: State) -> State:
            (a, at_a), (b, at_b) = earlier, later
            # A part with no candidate has the worst value and position -1, which is the greatest when unsigned.
            sooner = at_b.view(np.uint64) < at_a.view(np.uint64)
            best = self.pick(a, b)
            if _has_nan(best):
                b_wins = _same(b, best) & (sooner | ~_same(a, best))
            else:
                b_wins = self.beats(b, a) | (sooner & (b == a))
            return best, blend(b_wins, at_b, at_a)

        return _picking(
            part,
            merge,
            lambda _, position: position,
            ("best", "position"),
            positions="position",
            stand_in=f"position of the {self.name}",
            in_place=in_place,
        )

    @cached_property
    def ties(self) -> Accumulator:
        def part(block: Block) -> State:
            best, winners = self._winners(block)
            return best, count_true(winners)

        def merge(earlier: State, later: State) -> State:
            (a, ties_a), (b, ties_b) = earlier, later
            best = self.pick(a, b)
            return best, ties_a * _same(a, best) + ties_b * _same(b, best)

        return _picking(part, merge, state=("best", "ties"))

    def share_of_pair(self, x: Array, y: Array) -> Array:
        """The slope by x of the extreme of x and y."""
        best = self.pick(x, y)
        return np.asarray(_same(x, best) / (1 + _same(x, y)))

    def share(self, x: Array, best: Array, ties: Array) -> Array:
        """The extreme's slope by each element."""
        return np.where(_same(self._values(x), best), (np.sign(x) if self.absolute else 1) / ties, 0)


LEAST = Extreme("least", np.minimum, np.less, np.ndarray.argmin, greatest)
GREATEST = Extreme("greatest", np.maximum, np.greater, np.ndarray.argmax, least)
LEAST_ABS = Extreme("least magnitude", np.minimum, np.less, np.ndarray.argmin, greatest, absolute=True)
GREATEST_ABS = Extreme("greatest magnitude", np.maximum, np.greater, np.ndarray.argmax, least, absolute=True)
