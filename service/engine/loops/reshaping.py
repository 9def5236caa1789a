"""Readers of reshaped tensors."""

import math
from collections.abc import Iterator

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.regions import Ranges, along, innermost_first, lengths, place_in, with_range
from service.core.reshapes import Regrouping, Reshape, Route, in_simple_steps, rectangles
from service.core.specs import Spec, strides_of
from service.core.views import View
from service.engine.loops.readers import Bound, Reader, Stored, viewed
from service.engine.loops.sources import Window, read_part


class Regrouped(Reader):
    """A reshape of a few neighbouring axes. What is asked for is read as runs in C order, each a few rectangles."""

    def __init__(self, base: Reader, step: Regrouping, gap: int) -> None:
        self.base, self.step, self.gap = base, step, gap
        self.spec, self.cost = Spec(base.spec.dtype, step.shape), base.cost + 2
        self.accesses = base.accesses_after(Reshape(step.base, step.shape), lambda layout: layout.regrouped(step))

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        result = np.empty(lengths(ranges), self.spec.dtype)
        for part in self.parts(ranges):
            self._fill(result[place_in(part, ranges)], part, bound)
        return result

    def temporaries(self, size: int) -> int:
        run = min(max(size, self.gap), self.spec.size)
        return (min(size, run) + run) * self.spec.dtype.itemsize + self.base.temporaries(run)

    def parts(self, ranges: Ranges, most: int | None = None) -> Iterator[Ranges]:
        """Each is read as one run that covers its gaps too. Where those are large, two reads are better."""
        axes = self.step.new_axes
        size = math.prod(lengths(ranges))
        most = most or max(size, self.gap)
        covered = len(self.run_of(ranges)) * size // math.prod(lengths(ranges[axes.start : axes.stop]))
        axis = next((axis for axis in axes if len(ranges[axis]) > 1), axes.start)
        if covered > most or covered - size > self.gap * len(ranges[axis]):
            half = len(ranges[axis]) // 2
            yield from self.parts(with_range(ranges, axis, ranges[axis][:half]), most)
            yield from self.parts(with_range(ranges, axis, ranges[axis][half:]), most)
        else:
            yield ranges

    def run_of(self, ranges: Ranges) -> range:
        """From the first element to the last, in C order among the reshaped axes."""
        axes = self.step.new_axes
        own = list(zip(ranges[axes.start : axes.stop], strides_of(self.step.new), strict=True))
        first, last = (sum(each[end] * stride for each, stride in own) for end in (0, -1))
        return range(first, last + 1)

    def _fill(self, target: Array, ranges: Ranges, bound: Bound) -> None:
        axes = self.step.new_axes
        positions = self.run_of(ranges)
        flat = self._flat(target.shape, len(positions))
        if math.prod(flat) == target.size:
            self._read_run(target.reshape(flat, copy=False), positions.start, ranges, bound)
            return
        run = np.empty(flat, target.dtype)
        self._read_run(run, positions.start, ranges, bound)
        own = zip(ranges[axes.start : axes.stop], strides_of(self.step.new), strict=True)
        steps = [run.strides[axes.start] * each.step * stride for each, stride in own]
        in_run = (*run.strides[: axes.start], *steps, *run.strides[axes.start + 1 :])
        target[...] = np.ndarray(target.shape, target.dtype, run, strides=in_run)

    def _flat(self, shape: Shape, length: int) -> Shape:
        axes = self.step.new_axes
        return (*shape[: axes.start], length, *shape[axes.stop :])

    def _read_run(self, run: Array, start: int, ranges: Ranges, bound: Bound) -> None:
        axes, filled = self.step.new_axes, 0
        for rectangle in rectangles(start, start + run.shape[axes.start], self.step.old):
            values = self.base.read((*ranges[: axes.start], *rectangle, *ranges[axes.stop :]), bound)
            length = math.prod(lengths(rectangle))
            run[along(axes.start, slice(filled, filled + length))].reshape(values.shape, copy=False)[...] = values
            filled += length


class Reshaped(Reader):
    """A stored tensor that is one run in C order, and so has every shape at no cost."""

    def __init__(self, base: Stored, step: Reshape, gap: int) -> None:
        self.base, self.spec, self.is_free = base, Spec(base.spec.dtype, step.shape), base.is_free
        self.in_window = _in_steps(base, (step,), gap)
        self.accesses = base.accesses_after(
            step, lambda layout: layout._replace(order=innermost_first(len(step.shape)))
        )

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        tensor = bound.tensors[self.base.slot]
        if isinstance(tensor, Window):
            return self.in_window.read(ranges, bound)
        return read_part(tensor.reshape(self.spec.shape), ranges)

    def temporaries(self, size: int) -> int:
        return 0 if self.is_free else self.in_window.temporaries(size)


def rerouted(base: Reader, route: Route, gap: int) -> Reader:
    if route and isinstance(route[-1], Reshape) and isinstance(base, Stored) and base.layout.contiguous:
        return _in_steps(Reshaped(base, route[-1], gap), route[:-1], gap)
    return _in_steps(base, route, gap)


def _in_steps(base: Reader, route: Route, gap: int) -> Reader:
    for step in in_simple_steps(route):
        base = viewed(base, step) if isinstance(step, View) else Regrouped(base, step, gap)
    return base
