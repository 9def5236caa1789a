"""An expression with its labels, and the ways to move its axes that move their labels too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.labels import NAMELESS, UNLABELLED, Axis, Labels
from service.core.views import Pick, following, view_of
from service.graph.expr import Expr
from service.graph.gathering import take
from service.graph.leaves import vector
from service.graph.rearranging import rearrange, reshape
from service.ops.families.gather import CONCAT

MOST_RUNS = 8  # of neighbouring positions, that are read as views. More become a gather.


class Labelled(NamedTuple):
    """A node, and what its axes and values are called."""

    node: Expr
    labels: Labels = UNLABELLED

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.labels.axes_for(len(self.shape))

    @property
    def names(self) -> tuple[str | None, ...]:
        return tuple(axis.name for axis in self.axes)

    def with_axis(self, number: int, axis: Axis) -> "Labelled":
        axes = list(self.axes)
        axes[number] = axis
        return Labelled(self.node, self.labels.with_axes(axes))

    def arranged(self, order: Sequence[int | None]) -> "Labelled":
        """Its axes in this order. None is a new axis of size 1, and only such an axis may be left out."""
        shape = tuple(1 if number is None else self.shape[number] for number in order)
        places = (order.index(number) if number in order else None for number in range(len(self.shape)))
        axes = (NAMELESS if number is None else self.axes[number] for number in order)
        return Labelled(rearrange(self.node, following(self.shape, shape, places)), self.labels.with_axes(axes))

    def without_axis(self, number: int) -> "Labelled":
        return self.arranged([each for each in range(len(self.shape)) if each != number])

    def reversed(self, number: int) -> "Labelled":
        positions = range(self.shape[number])[::-1]
        return self._replace(node=_cut(self.node, number, positions)).with_axis(number, self.axes[number].at(positions))

    def at(self, number: int, positions: Array) -> "Labelled":
        """Along one axis. No position is out of range."""
        picked = self._replace(node=_picked(self.node, number, positions))
        return picked.with_axis(number, self.axes[number].at(positions))


def along(values: Array, number: int, rank: int) -> Expr:
    """A vector that broadcasts along one axis."""
    return reshape(vector(values), tuple(len(values) if each == number else 1 for each in range(rank)))


def _picked(x: Expr, axis: int, positions: Array) -> Expr:
    """Views where they will do, as the engine then knows beforehand what it is to read."""
    if not len(positions):
        return _cut(x, axis, range(0))
    steps = np.diff(positions)
    step = int(steps[0]) if len(steps) and steps[0] and (steps == steps[0]).all() else 1
    breaks = np.flatnonzero(steps != step) + 1
    if len(breaks) >= MOST_RUNS:
        first = int(positions.min())
        around = _cut(x, axis, range(first, int(positions.max()) + 1))
        return take(around, along(positions - first, axis, len(x.shape)), axis)
    parts = [_cut(x, axis, range(int(run[0]), int(run[-1]) + step, step)) for run in np.split(positions, breaks)]
    return CONCAT(*parts, dimensions=axis) if len(parts) > 1 else parts[0]


def _cut(x: Expr, axis: int, positions: range) -> Expr:
    ranges = [positions if each == axis else range(size) for each, size in enumerate(x.shape)]
    picks = (Pick(each.start, each.step, number) for number, each in enumerate(ranges))
    return rearrange(x, view_of(x.shape, tuple(map(len, ranges)), picks))
