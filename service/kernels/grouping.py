"""Any reduction, for each group of elements that have one group id.

Group ids come as slots: 1 to `groups` for the groups, with 0 and `groups + 1` for what is left out on either side.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, ClassVar, TypeAlias, cast

import numpy as np

from service.core.dtypes import FLOAT64, INT64, UINT64, Array, Shape
from service.core.regions import along
from service.core.specs import Spec, collapsed
from service.kernels import stand_ins
from service.kernels.accumulator import SPARE_SHARE, Accumulator, Merge, State, fieldwise
from service.kernels.binning import FEW_BINS
from service.kernels.blocks import Block, BlockPlace
from service.kernels.folds import Reducing, Unreduced
from service.kernels.numeric import canonical, working

FEW_LINES = 8  # with fewer in a block, sorting its group ids would take longer than reducing it
LARGE_GROUP = 2**15  # elements, beside which a few calls for each group cost little


def cells_of(slots: Array, shape: Shape, groups: int) -> Array:
    """For each element of an [outer, reduced, inner] block, where it counts in [outer, inner, groups + 2]."""
    outer, _, inner = shape
    if outer == inner == 1:
        return slots.astype(np.intp, copy=False).reshape(-1)
    return (slots + np.arange(0, outer * inner * (groups + 2), groups + 2).reshape(outer, 1, inner)).reshape(-1)


@dataclass(slots=True)
class GroupedBlock(Block):
    """A block whose counts, sums and extremes come out for each group, as [outer, inner, groups]."""

    cells: Array = field(kw_only=True)
    groups: int = field(kw_only=True)

    @property
    def _size(self) -> int:
        return math.prod((*self.stored.shape[::2], self.groups + 2))

    def _of_groups(self, found: Array) -> Array:
        return found.reshape(*self.stored.shape[::2], -1)[..., 1:-1]

    def count(self, mask: Array | None = None) -> Array:
        if (kept := self.kept) is not None:
            mask = kept if mask is None else mask & kept
        cells = self.cells if mask is None else self.cells * mask.reshape(-1)
        return self._of_groups(np.bincount(cells.reshape(-1), minlength=self._size))

    def float_sum(self, values: Array) -> Array:
        return self._of_groups(np.bincount(self.cells, self.filled(values, 0).reshape(-1), self._size))

    def sum(self, values: Array) -> Array:
        if values.dtype.kind == "f":
            return self.float_sum(values)
        return self.extreme(np.add, values.astype(INT64 if values.dtype.kind == "i" else UINT64), 0)

    def sum_of_products(self, a: Array, b: Array, out: Array | None = None) -> Array:
        return self.float_sum(np.multiply(a, b, out=out, dtype=FLOAT64))

    def extreme(self, pick: np.ufunc, values: Array, worst: Any) -> Array:
        found = np.full(self._size, worst, values.dtype)
        pick.at(found, self.cells, self.filled(values, worst).reshape(-1))
        return self._of_groups(found)


def counting_slots(groups: int) -> Accumulator:
    """How often each slot occurs."""

    def part(block: Block) -> State:
        return stand_ins.attempt("count slots", block, groups) or in_numpy(block)

    def in_numpy(block: Block) -> State:
        slots = block.stored
        if slots.size == slots.shape[1] >= LARGE_GROUP and slots.itemsize == 1 and groups <= FEW_BINS:
            # np.bincount would widen them, and keep other threads waiting.
            is_in = np.equal.outer(np.arange(1, groups + 1, dtype=slots.dtype), slots.ravel())
            return (np.array([[list(map(np.count_nonzero, is_in))]], INT64),)
        cells = cells_of(slots, slots.shape, groups)
        return (GroupedBlock(slots, block.y, False, block.place, cells=cells, groups=groups).count(),)

    return Accumulator(part, fieldwise(np.add), key=("slots", groups), cost=8, extent=groups, wide_temporaries=3)


def counting_values(groups: int) -> Accumulator:
    """How often each value occurs in a whole tensor of small unsigned integers, each of which is below `groups`."""

    def part(block: Block) -> State:
        if state := stand_ins.attempt("count values", block, groups):
            return cast(State, state)
        cells = cells_of(block.stored, block.stored.shape, groups)
        outer, _, inner = block.stored.shape
        counts = np.bincount(cells, minlength=outer * inner * (groups + 2))
        return (counts.reshape(outer, inner, -1)[..., :groups],)

    return Accumulator(part, fieldwise(np.add), key=("values", groups), cost=4, extent=groups, wide_temporaries=2)


@dataclass(frozen=True)
class Grouping:
    """A fold whose last input is slots, which are the same for every line. Its states have an axis of groups."""

    each: Reducing  # what is done to one group
    extent: int

    whole_axes: ClassVar[Shape] = ()
    in_order: ClassVar = False

    def part(self, blocks: Sequence[Array], origin: Shape) -> State:
        *values, slots = blocks
        axes, shape = self.axes, values[0].shape
        arranged = [_arranged(each, axes) for each in values]
        line, place = _line_of(slots, axes), BlockPlace(self.each.spec.shape, axes, shape, origin)
        state = self._compiled(arranged[0], line) or self._scattered(arranged, line, place)
        return self._restored(state or self._sorted(arranged, line, place), shape)

    def _restored(self, state: State, shape: Shape) -> State:
        return tuple([each.reshape(*collapsed(shape, self.axes), self.extent) for each in state])

    def _compiled(self, x: Array, line: Array) -> State | None:
        name = None if self.each.condition else f"{self.each.accumulator.stand_in} by group"
        state: State | None = stand_ins.attempt(name, x, line, self.extent, self.each.skip_nan)
        return state

    def _scattered(self, values: Sequence[Array], line: Array, place: BlockPlace) -> State | None:
        x = values[0]
        if not (by_group := self.each.accumulator.by_group) or x.shape[0] * x.shape[2] >= FEW_LINES:
            return None
        cells = cells_of(line[None, :, None], x.shape, self.extent)
        y = working(values[1]) if len(values) > 1 else x
        block = GroupedBlock(x, y, self.each.skip_nan, place, cells=cells, groups=self.extent)
        return by_group(self.each.tested(block))

    def _sorted(self, values: Sequence[Array], line: Array, place: BlockPlace) -> State:
        """Groups of one size make a dense block together, so even a million groups take few calls."""
        x = values[0]
        outer, _, inner = x.shape
        state = [np.full((outer, self.extent, inner), blank.reshape(())) for blank in self._blank(x, place)]
        for groups, members in _of_equal_size(line, self.extent):
            found = self._on_runs.part([each.take(members, axis=1) for each in values], (0, 0, 0, 0))
            for name, whole, own in zip(self.each.accumulator.state, state, found, strict=True):
                own = own[:, :, 0]
                if name == self.each.accumulator.positions:  # among the group's members, so far
                    own = place.position(np.where(own < 0, -1, members[np.arange(len(members))[:, None], own]))
                whole[:, groups] = own
        return tuple([each.transpose(0, 2, 1) for each in state])

    def _blank(self, x: Array, place: BlockPlace) -> State:
        """The state of a group with no elements."""
        accumulator, one = self.each.accumulator, np.zeros((1, 1, 1), x.dtype)
        return accumulator.part(Block(one, one, False, place, np.full(one.shape, accumulator.idle_answer)))

    @cached_property
    def _on_runs(self) -> Reducing:
        return replace(self.each, spec=Spec(self.each.spec.dtype, (1, 1, self.each.spec.size, 1)), axes=(2,))

    def in_place(self, arrays: Sequence[Array], origin: Shape) -> State | None:
        values, axes = arrays[0], self.axes
        is_as_it_lies = len(axes) == 1 and values.flags.c_contiguous
        if is_as_it_lies and (state := self._compiled(_arranged(values, axes), _line_of(arrays[-1], axes))):
            return self._restored(state, values.shape)
        return self._group_by_group(arrays, origin)

    def _group_by_group(self, arrays: Sequence[Array], origin: Shape) -> State | None:
        """A few large groups of whole rows are reduced one by one, with no block to sort."""
        values, slots, axes = arrays[0], arrays[-1], self.axes
        if len(axes) != 1 or self.each.accumulator.ordered or values.size < self.extent * LARGE_GROUP:
            return None
        rows = values.shape[axes[0]]
        if not SPARE_SHARE <= rows <= values.size // SPARE_SHARE:
            return None
        line, shape = _line_of(slots, axes), collapsed(values.shape, axes)
        blanks = self._blank(values, BlockPlace(self.each.spec.shape, axes, values.shape, origin))
        state = [np.full((self.extent, *shape), blank.reshape(())) for blank in blanks]
        for groups, members in _of_equal_size(line, self.extent):
            for group, own in zip(groups, members, strict=True):
                for whole, found in zip(state, self._of_rows(arrays[:-1], own, origin), strict=True):
                    whole[group] = found
        return tuple([np.moveaxis(each, 0, -1) for each in state])

    def _of_rows(self, arrays: Sequence[Array], rows: Array, origin: Shape) -> State:
        (axis,), each = self.axes, self.each
        values = arrays[0]
        is_one_run = rows[-1] - rows[0] + 1 == len(rows)
        run = along(axis, slice(rows[0], rows[-1] + 1))
        if is_one_run and (state := each.in_place([array[run] for array in arrays], origin)):
            return state
        step = values.shape[axis] // SPARE_SHARE

        def slabs(start: int) -> list[Array]:
            """`take` would copy all of an array, unless it is contiguous."""
            some = rows[start : start + step]
            return [canonical(array.swapaxes(0, axis)[some].swapaxes(0, axis)) for array in arrays]

        return reduce(each.merge, (each.part(slabs(start), origin) for start in range(0, len(rows), step)))

    @property
    def axes(self) -> Shape:
        return self.each.axes

    @property
    def merge(self) -> Merge:
        return self.each.merge

    @property
    def cost(self) -> float:
        return self.each.cost + 8

    @property
    def temporaries(self) -> int:
        return self.each.temporaries + 32

    @property
    def state_bytes(self) -> int:
        return self.each.state_bytes * self.extent

    @property
    def least_block(self) -> int:
        return 2 * self.extent


@dataclass(frozen=True)
class GroupedLines(Grouping):
    """For an accumulator that needs whole lines, and has an axis of its own. A state has that once for each group."""

    @property
    def whole_axes(self) -> Shape:  # type: ignore[override]
        return self.axes

    def part(self, blocks: Sequence[Array], origin: Shape) -> State:
        (values, slots), axes = blocks, self.axes
        lines = np.moveaxis(values, axes, range(len(axes))).reshape(1, math.prod(values.shape[a] for a in axes), -1)
        shape = (lines.shape[2], self.extent // self.each.extent, self.each.extent)
        blanks = self._blank(lines, BlockPlace(self.each.spec.shape, axes, values.shape, origin))
        state = [np.full(shape, blank.reshape(-1)) for blank in blanks]
        for groups, members in _of_equal_size(_line_of(slots, axes), shape[1]):
            found = self._on_runs.part([lines[:, members]], (0, 0, 0, 0))
            for whole, own in zip(state, found, strict=True):
                whole[:, groups] = own[0, :, 0].swapaxes(0, 1)
        return tuple([each.reshape(*collapsed(values.shape, axes), self.extent) for each in state])

    def in_place(self, arrays: Sequence[Array], origin: Shape) -> State | None:
        return None

    @property
    def temporaries(self) -> int:
        """A few copies of the values. With few lines, the order of the slots counts too."""
        has_few_lines = self.each.spec.size < FEW_LINES * self.each.least_block
        return 6 * max(self.each.spec.dtype.itemsize, 4) + 4 + 64 * has_few_lines

    @property
    def state_bytes(self) -> int:
        return self.each.state_bytes * (self.extent // self.each.extent)

    @property
    def least_block(self) -> int:
        return max(self.each.least_block, 2 * self.extent)


def _arranged(x: Array, axes: Shape) -> Array:
    """As [outer, reduced, inner]."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    before, after = ([axis for axis in kept if (axis < min(axes, default=0)) == side] for side in (True, False))
    sizes = [math.prod(x.shape[axis] for axis in group) for group in (before, axes, after)]
    return x.transpose(*before, *axes, *after).reshape(sizes)


def _line_of(slots: Array, axes: Shape) -> Array:
    return slots[tuple(slice(None) if axis in axes else 0 for axis in range(slots.ndim))].reshape(-1)


def _of_equal_size(line: Array, groups: int) -> Iterator[tuple[Array, Array]]:
    """For each size that groups have: those groups, and a row for each of where its members are, in order."""
    counts = np.bincount(line, minlength=groups + 2)
    order = np.argsort(line.astype(np.min_scalar_type(groups + 1)), kind="stable")
    starts, sizes = (np.cumsum(counts) - counts)[1:-1], counts[1:-1]
    present = np.flatnonzero(sizes)
    present = present[np.argsort(sizes[present])]
    for same in np.split(present, np.flatnonzero(np.diff(sizes[present])) + 1) if present.size else ():
        yield same, order[starts[same, None] + np.arange(sizes[same[0]])]


Fold: TypeAlias = Reducing | Grouping | Unreduced
