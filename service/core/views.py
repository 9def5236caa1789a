"""Slices, transposes, diagonals and broadcasts as one kind of data, so that any chain of them is a single view."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from service.core.dtypes import Array, Shape
from service.core.regions import Ranges


class Pick(NamedTuple):
    """The positions that a view takes along one axis of its base: start + step * i, as i runs along its own `axis`."""

    start: int
    step: int = 0
    axis: int | None = None  # with none, just `start` is taken


class View(NamedTuple):
    """A tensor of `shape` whose elements are those of a `base` tensor. Make one with `view_of`.

    Two picks that follow one axis make a diagonal. Along an axis that no pick follows, the view repeats itself.
    """

    base: Shape
    shape: Shape
    picks: tuple[Pick, ...]

    @property
    def repeated_axes(self) -> Shape:
        followed = {pick.axis for pick in self.picks}
        return tuple(axis for axis, size in enumerate(self.shape) if size != 1 and axis not in followed)

    @property
    def diagonal_axes(self) -> Shape:
        followed = [pick.axis for pick in self.picks]
        return tuple(axis for axis in range(len(self.shape)) if followed.count(axis) > 1)

    def of(self, inner: "View") -> "View":
        """This view of another view, as a view of that one's base."""

        def carried(pick: Pick) -> Pick:
            if pick.axis is None:
                return pick
            start, step, axis = self.picks[pick.axis]
            return Pick(pick.start + pick.step * start, pick.step * step, axis)

        return View(inner.base, self.shape, tuple(map(carried, inner.picks)))

    def inverse(self) -> "View | None":
        """The view that gives the base back, if this one shows each element exactly once."""
        if self.repeated_axes or math.prod(self.shape) != math.prod(self.base) or 0 in self.shape:
            return None
        back = {pick.axis: Pick(pick.start, pick.step, axis) for axis, pick in enumerate(self.picks)}
        return View(self.shape, self.base, tuple(back.get(axis, Pick(0)) for axis in range(len(self.shape))))

    def within(self, outer: "View") -> "View | None":
        """The same elements as a view of another view of the base, if that one shows them all and is no diagonal."""
        picks = [Pick(0)] * len(outer.shape)
        for own, around in zip(self.picks, outer.picks, strict=True):
            if around.axis is None:
                if own != around:
                    return None
                continue
            start, offset = divmod(own.start - around.start, around.step)
            step, misfit = divmod(own.step, around.step)
            ends = start, start + (0 if own.axis is None else step * (self.shape[own.axis] - 1))
            if offset or misfit or not 0 <= min(ends) <= max(ends) < outer.shape[around.axis]:
                return None
            picks[around.axis] = Pick(start, step, own.axis)
        return View(outer.shape, self.shape, tuple(picks))

    def image(self, ranges: Ranges) -> Ranges:
        """The part of the base that a part of the view lies in. For a diagonal, that is a square."""
        found = []
        for start, step, axis in self.picks:
            if axis is None:
                found.append(range(start, start + 1))
            else:
                own = ranges[axis]
                ends = start + step * own[0], start + step * own[-1]
                found.append(range(min(ends), max(ends) + 1, abs(step) * own.step if len(own) > 1 else 1))
        return tuple(found)

    def preimage(self, ranges: Ranges) -> Ranges | None:
        """The part of the view that lies in a part of the base, if any does."""
        found = list(map(range, self.shape))
        for pick, targets in zip(self.picks, ranges, strict=True):
            if pick.axis is not None:
                found[pick.axis] = _landing_in(targets, pick, found[pick.axis])
            elif pick.start not in targets:
                return None
        return tuple(found) if all(found) else None

    def arrange(self, image: Array) -> Array:
        """The values of an `image` in the view's own axes, with no copy. A repeated axis has size 1."""
        if any(pick.step < 0 for pick in self.picks):
            image = image[tuple([slice(None, None, -1 if pick.step < 0 else 1) for pick in self.picks])]
        axes = [-1 if pick.axis is None else pick.axis for pick in self.picks]
        for axis in range(len(self.shape)):
            while axes.count(axis) > 1:
                first = axes.index(axis)
                second = axes.index(axis, first + 1)
                image = image.diagonal(0, first, second)  # which takes out the two axes, and appends one
                del axes[second], axes[first]
                axes.append(axis)
        sizes = dict(zip(axes, image.shape, strict=True))
        in_order = image.transpose(sorted(range(len(axes)), key=axes.__getitem__))
        return in_order.reshape([sizes.get(axis, 1) for axis in range(len(self.shape))])


def _landing_in(targets: range, pick: Pick, indices: range) -> range:
    """Those of the indices that a pick takes to one of the targets."""
    start, step = pick.start + pick.step * indices.start, pick.step * indices.step
    near, far = (targets[0], targets[-1]) if step > 0 else (targets[-1], targets[0])
    first, last = max(-((start - near) // step), 0), (far - start) // step
    # Solve start + step * k = targets.start, modulo targets.step.
    common = math.gcd(step, targets.step)
    multiple, remainder = divmod(targets.start - start, common)
    if remainder or last < first:
        return range(0)
    period = targets.step // common
    k = multiple * pow(step // common, -1, period)
    return indices[first + (k - first) % period : last + 1 : period]


def view_of(base: Shape, shape: Shape, picks: Iterable[Pick]) -> View:
    """No pick follows an axis of size 1, so that views which show the same are equal."""
    plain = (pick if pick.axis is not None and shape[pick.axis] != 1 else Pick(pick.start) for pick in picks)
    return View(base, shape, tuple(plain))


def following(base: Shape, shape: Shape, axes: Iterable[int | None]) -> View:
    """Each axis of the base runs in step with one of the view's, or stays at 0."""
    return view_of(base, shape, (Pick(0, 1, axis) for axis in axes))


def broadcasting(base: Shape, shape: Shape) -> View:
    added = len(shape) - len(base)
    return following(base, shape, (None if size == 1 else added + axis for axis, size in enumerate(base)))


@lru_cache(1024)  # asked for with every array that is opened
def everything(base: Shape) -> View:
    return broadcasting(base, base)


def permuting(base: Shape, order: Shape) -> View:
    return following(base, tuple(base[axis] for axis in order), map(order.index, range(len(base))))


def diagonal_of(base: Shape, offset: int = 0) -> View:
    """Of each matrix in the last two axes."""
    *batch, rows, columns = base
    row, column, last = max(-offset, 0), max(offset, 0), len(batch)
    picks = [*(Pick(0, 1, axis) for axis in range(last)), Pick(row, 1, last), Pick(column, 1, last)]
    return view_of(base, (*batch, max(min(rows - row, columns - column), 0)), picks)


def part_of(base: Shape, shape: Shape, axis: int, start: int) -> View:
    """A part of this shape, from `start` along one axis."""
    return view_of(base, shape, (Pick(start if each == axis else 0, 1, each) for each in range(len(base))))
