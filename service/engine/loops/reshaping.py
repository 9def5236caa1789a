"""Readers of reshaped tensors."""

import math

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.regions import Ranges, along, innermost_first, lengths, with_range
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
        self._fill(result, ranges, max(result.size, self.gap), bound)
        return result

    def scratch(self, size: int) -> int:
        run = min(max(size, self.gap), self.spec.size)
        return (min(size, run) + run) * self.spec.dtype.itemsize + self.base.scratch(run)

    def _fill(self, target: Array, ranges: Ranges, most: int, bound: Bound) -> None:
        """Read one run that covers the gaps too, unless those are so large that two reads are better."""
        axes, strides = self.step.new_axes, strides_of(self.step.new)
        own = ranges[axes.start : axes.stop]
        start, last = (sum(each[end] * stride for each, stride in zip(own, strides, strict=True)) for end in (0, -1))
        covered = (last + 1 - start) * target.size // math.prod(lengths(own))
        axis = next((axis for axis in axes if len(ranges[axis]) > 1), axes.start)
        if covered > most or covered - target.size > self.gap * len(ranges[axis]):
            half = len(ranges[axis]) // 2
            for part in slice(half), slice(half, None):
                self._fill(target[along(axis, part)], with_range(ranges, axis, ranges[axis][part]), most, bound)
        elif covered == target.size:
            self._read_run(target.reshape(self._flat(target.shape, last + 1 - start), copy=False), start, ranges, bound)
        else:
            run = np.empty(self._flat(target.shape, last + 1 - start), target.dtype)
            self._read_run(run, start, ranges, bound)
            steps = [run.strides[axes.start] * each.step * stride for each, stride in zip(own, strides, strict=True)]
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

    def scratch(self, size: int) -> int:
        return 0 if self.is_free else self.in_window.scratch(size)


def rerouted(base: Reader, route: Route, gap: int) -> Reader:
    if route and isinstance(route[-1], Reshape) and isinstance(base, Stored) and base.layout.contiguous:
        return _in_steps(Reshaped(base, route[-1], gap), route[:-1], gap)
    return _in_steps(base, route, gap)


def _in_steps(base: Reader, route: Route, gap: int) -> Reader:
    for step in in_simple_steps(route):
        base = viewed(base, step) if isinstance(step, View) else Regrouped(base, step, gap)
    return base
