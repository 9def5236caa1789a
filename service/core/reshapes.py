"""Reshapes as data, and routes: what any chain of views and reshapes comes down to."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from service.core.dtypes import Shape
from service.core.regions import Ranges
from service.core.specs import strides_of
from service.core.views import Pick, View, following


class Reshape(NamedTuple):
    """The elements of a `base` tensor in C order, in another shape. Make one with `reshaping`."""

    base: Shape
    shape: Shape


class Regrouping(NamedTuple):
    """A reshape of a few neighbouring axes, which leaves those before and after them alone."""

    before: Shape
    old: Shape
    new: Shape
    after: Shape

    @property
    def base(self) -> Shape:
        return self.before + self.old + self.after

    @property
    def shape(self) -> Shape:
        return self.before + self.new + self.after

    @property
    def old_axes(self) -> range:
        return range(len(self.before), len(self.before) + len(self.old))

    @property
    def new_axes(self) -> range:
        return range(len(self.before), len(self.before) + len(self.new))

    def preimage(self, ranges: Ranges) -> Iterator[Ranges]:
        """The rectangles that hold the same elements as a rectangle of the base, which has no steps."""
        first, end = self.old_axes.start, self.old_axes.stop
        own, strides = ranges[first:end], strides_of(self.old)
        last_cut = max((axis for axis, each in enumerate(own) if len(each) < self.old[axis]), default=0)
        for corner in itertools.product(*own[:last_cut], own[last_cut][:1]):
            start = sum(map(operator.mul, corner, strides))
            for part in rectangles(start, start + len(own[last_cut]) * strides[last_cut], self.new):
                yield (*ranges[:first], *part, *ranges[end:])


# From the tensor that is wanted, inward to the one that has the values. It is empty if they are the same.
Route: TypeAlias = tuple[View | Reshape, ...]


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _adding_or_dropping_ones(base: Shape, shape: Shape) -> View:
    longer = (axis for axis, size in enumerate(shape) if size != 1)
    return following(base, shape, [None if size == 1 else next(longer) for size in base])


def reshaping(base: Shape, shape: Shape) -> View | Reshape:
    is_view = _without_ones(base) == _without_ones(shape)
    return _adding_or_dropping_ones(base, shape) if is_view else Reshape(base, shape)


def _keeps_order(step: View | Reshape) -> bool:
    return math.prod(step.base) == math.prod(step.shape) and step == reshaping(step.base, step.shape)


def extended(route: Route, step: View | Reshape) -> Route:
    """The route with one more step at its inner end, joined to the last where it can be."""
    if route:
        *outer, last = route
        if math.prod(step.base) == 1:  # every way to a lone element is the same
            return extended((), View(step.base, route[0].shape, (Pick(0),) * len(step.base)))
        if isinstance(last, View) and isinstance(step, View):
            return extended(tuple(outer), last.of(step))
        if _keeps_order(last) and _keeps_order(step):
            return extended(tuple(outer), reshaping(step.base, last.shape))
    return route if step.base == step.shape and _keeps_order(step) else (*route, step)


def joined(outer: Route, inner: Route) -> Route:
    return reduce(extended, inner, outer)


def repeats(route: Route) -> bool:
    """Whether it shows some element more than once."""
    return any(isinstance(step, View) and step.repeated_axes for step in route)


def preimages(steps: Sequence[View | Regrouping], ranges: Ranges) -> Iterator[Ranges]:
    """Where a part of a tensor ends up after some steps, which are given from the inside out."""
    if not steps:
        yield ranges
    elif isinstance(step := steps[0], Regrouping):
        for part in step.preimage(ranges):
            yield from preimages(steps[1:], part)
    elif (found := step.preimage(ranges)) is not None:
        yield from preimages(steps[1:], found)


def in_simple_steps(route: Route) -> list[View | Regrouping]:
    """The same route from the inside out, with each reshape cut into the smallest groups of axes that it mixes."""
    steps: list[View | Regrouping] = []
    for step in reversed(route):
        for simple in _regroupings(*step) if isinstance(step, Reshape) else [step]:
            if steps and isinstance(steps[-1], View) and isinstance(simple, View):
                steps[-1] = simple.of(steps[-1])
            else:
                steps.append(simple)
    return steps


def _regroupings(base: Shape, shape: Shape) -> Iterator[View | Regrouping]:
    old, new = _without_ones(base), _without_ones(shape)
    if old != base:
        yield _adding_or_dropping_ones(base, old)
    done: Shape = ()
    while old:
        taken = given = 1
        while (surplus := math.prod(old[:taken]) - math.prod(new[:given])) != 0:
            taken, given = (taken, given + 1) if surplus > 0 else (taken + 1, given)
        if old[:taken] != new[:given]:
            yield Regrouping(done, old[:taken], new[:given], old[taken:])
        done, old, new = done + new[:given], old[taken:], new[given:]
    if done != shape:
        yield _adding_or_dropping_ones(done, shape)


def rectangles(start: int, stop: int, shape: Shape) -> Iterator[Ranges]:
    """The elements from `start` to `stop` in C order, as at most two rectangles for each axis."""
    strides = strides_of(shape)
    while start < stop:
        corner = [start // stride % size for stride, size in zip(strides, shape, strict=True)]
        axis = next(axis for axis, stride in enumerate(strides) if start % stride == 0 and stride <= stop - start)
        count = min((stop - start) // strides[axis], shape[axis] - corner[axis])
        outer = (range(position, position + 1) for position in corner[:axis])
        yield (*outer, range(corner[axis], corner[axis] + count), *map(range, shape[axis + 1 :]))
        start += count * strides[axis]
