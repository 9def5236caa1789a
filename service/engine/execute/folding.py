"""Running a sweep: blocks fold into a span's state, and spans into the result. All routes share this."""

from collections.abc import Callable, Sequence

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.regions import Region, cut, moved, origin_of, shape_of
from service.core.specs import collapsed
from service.engine.compile.tiling import Tiling, Tuning, consecutive_tiles, tile_shape
from service.kernels.layout import is_fortran
from service.kernels.numeric import canonical, convert
from service.kernels.states import State
from service.ops.plan import Sweep


def fold_span(sweep: Sweep, arrays: Sequence[Array], span: Region, tuning: Tuning, check: Callable[[], None]) -> State:
    """The state of one span. `check` is called between blocks, and raises to stop the work."""
    shape, origin = shape_of(span), origin_of(span)
    if sweep.in_place and (state := sweep.in_place(arrays[0], origin)):
        return state
    arrays = [array if array.shape == shape else np.broadcast_to(array, shape) for array in arrays]
    fortran = is_fortran(arrays[0])
    size = tuning.block_size(sweep.scratch_per_element)
    tile = tile_shape(shape, sweep.axes, fortran, size, tuning.block_results, tuning.memory_run)
    if tile == shape:
        return sweep.part([canonical(array) for array in arrays], origin)
    partial = Partial(sweep, shape)
    for block in Tiling(shape, tile, fortran):
        check()
        start = origin_of(moved(block, span))
        partial.add(block, sweep.part([canonical(array[block]) for array in arrays], start))
    return partial.state


def _target(region: Region, axes: Shape) -> Region:
    return tuple([slice(0, 1) if axis in axes else part for axis, part in enumerate(region)])


class Partial:
    """The merged states of the regions of a domain, which must be added in a tiling's order."""

    def __init__(self, sweep: Sweep, domain: Shape) -> None:
        self._sweep = sweep
        self._shape = collapsed(domain, sweep.axes)
        self.state: State = ()

    def add(self, region: Region, state: State) -> None:
        axes = self._sweep.axes
        if state[0].shape == self._shape:
            self.state = self._sweep.merge(self.state, state) if self.state else state
            return
        self.state = self.state or tuple([np.empty(self._shape, field.dtype) for field in state])
        target = _target(region, axes)
        if any(region[axis].start for axis in axes):
            state = self._sweep.merge(tuple([field[target] for field in self.state]), state)
        for field, value in zip(self.state, state, strict=True):
            field[target] = value


def conclude(sweep: Sweep, state: State) -> Array:
    """Finish a state, in the result's dtype. An integer result wraps, as a sum does."""
    result = np.asarray(sweep.finish(*state))
    return result.astype(sweep.dtype, copy=False) if sweep.dtype.kind in "iu" else convert(result, sweep.dtype)


class Total:
    """A sweep's result, built from the states of its spans."""

    def __init__(self, sweep: Sweep, spans: Tiling, tuning: Tuning) -> None:
        self._sweep = sweep
        self._tuning = tuning
        self._result = np.empty(collapsed(sweep.domain, sweep.axes), sweep.dtype)
        # A span that covers the reduced axes can be finished at once, and its state dropped.
        self._partial = Partial(sweep, sweep.domain) if spans.splits(sweep.axes) else None

    def add(self, span: Region, state: State) -> None:
        if self._partial:
            self._partial.add(span, state)
        else:
            self._write(cut(self._result, _target(span, self._sweep.axes)), state)

    def result(self) -> Array:
        if self._partial:
            self._write(self._result, self._partial.state)
        return self._result.reshape(self._sweep.shape)

    def _write(self, result: Array, state: State) -> None:
        most = self._tuning.block_results
        if result.size <= most:
            result[...] = conclude(self._sweep, state)
            return
        for block in consecutive_tiles(result.shape, most):
            result[block] = conclude(self._sweep, tuple([field[block] for field in state]))
