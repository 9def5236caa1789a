"""The reader for a primitive that decides for itself which parts of its inputs to read."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import Array
from service.core.regions import Ranges, compact, innermost_first, lengths, place_in, stretched, with_range
from service.core.specs import Spec
from service.core.views import View
from service.engine.loops.layouts import ReadLayout
from service.engine.loops.readers import NO_SLOT, Access, Bound, Reader
from service.engine.loops.tiling import Tiling, parts_of
from service.graph.forms import Assembled

_GAPS_AT_ONCE = 4
_READS_IN_A_SLAB = 8  # at most, for a file with no chunks
_INDEX_TEMPORARIES = 56  # bytes for each index: itself, its slab, its place in their order, and its coordinates


class Assembling(Reader):
    """Runs an `Assembled` form's function on the readers of its inputs."""

    def __init__(self, form: Assembled, spec: Spec, inputs: Sequence[Reader], gap: int) -> None:
        self.form, self.inputs, self._gap, self.spec = form, inputs, gap, spec
        self.cost = form.cost + sum(x.cost for x in inputs)
        self.accesses = ()
        for position, (x, view) in enumerate(zip(inputs, form.views, strict=True)):
            self.accesses += x.indirect_accesses(partial(self._layout_of, position, view))
        if form.grain:
            order = innermost_first(len(spec.shape))
            grain_bytes = Spec(spec.dtype, form.grain).nbytes
            layout = ReadLayout(order, loaded=False, computed=True, chunk=form.grain, chunk_bytes=grain_bytes)
            self.accesses += (Access(NO_SLOT, layout, is_direct=False),)

    def _layout_of(self, position: int, view: View, layout: ReadLayout) -> ReadLayout:
        x, form = self.inputs[position], self.form
        if not form.grain:
            return layout.read_in(_grid(x)).gathered(view)
        seen = layout.read_in(Tiling(x.spec.shape, form.reads[position], layout.order)).through(view)
        again = Tiling(self.spec.shape, form.grain, seen.order)
        return seen._replace(rereads=seen.rereads * math.prod(map(again.count_along, view.repeated_axes)))

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        return self.form.read(ranges, *(_Input(x, bound, self._gap) for x in self.inputs))

    def temporaries(self, size: int) -> int:
        form, size = self.form, min(size, self.spec.size)
        result = size * self.spec.dtype.itemsize
        if form.grain:
            parts = zip(self.inputs, form.reads, strict=True)
            return result + form.temporaries + sum(x.temporaries(math.prod(part)) for x, part in parts)
        indexing = min(size, form.indices) * (_INDEX_TEMPORARIES + 8 * len(self.spec.shape))
        at_once = max(size, _GAPS_AT_ONCE * self._gap)
        reading = max((x.temporaries(max(at_once, math.prod(x.layout.unit))) for x in self.inputs), default=0)
        return 2 * result + indexing + reading


def _grid(reader: Reader) -> Tiling:
    layout = reader.layout
    return Tiling(reader.spec.shape, layout.unit, layout.order, layout.offsets)


class _Input(NamedTuple):
    """A reader as a `Readable`."""

    reader: Reader
    bound: Bound
    gap: int

    @property
    def is_free(self) -> bool:
        return self.reader.is_free

    def read(self, ranges: Ranges) -> Array:
        self.bound.check()
        return self.reader.read(ranges, self.bound)

    def take(self, ranges: Ranges, axis: int, indices: Array) -> Array:
        if self.is_free:
            return np.take_along_axis(
                self.read(with_range(ranges, axis, range(self.reader.spec.shape[axis]))), indices, axis
            )
        ranges, layout = with_range(ranges, axis, range(1)), self.reader.layout
        result = np.empty(np.broadcast_shapes(lengths(ranges), indices.shape), self.reader.spec.dtype)
        # Indices that lie near each other in storage are served by one read, of a slab.
        inner = math.prod(len(ranges[each]) for each in layout.order[: layout.order.index(axis)])
        near = min(max(self.gap // inner, 1), self.reader.spec.shape[axis])
        thickness = layout.unit[axis] if layout.chunk else near
        grid = replace(_grid(self.reader), tile=(*layout.unit[:axis], thickness, *layout.unit[axis + 1 :]))
        at_once = max(result.size, _GAPS_AT_ONCE * self.gap) // math.prod(grid.tile)
        for part in parts_of(ranges, grid, max(at_once, 1), fixed=(axis,)):
            # Along an axis where the tensor is broadcast, a part serves every index.
            parts = zip(place_in(part, ranges), ranges, strict=True)
            place = tuple(at if len(positions) > 1 else slice(None) for at, positions in parts)
            self._take_in_slabs(result[place], part, axis, thickness, compact(stretched(indices, result.shape)[place]))
        return result

    def _starts_of_reads(self, rising: Array, axis: int, thickness: int) -> Array:
        """One read serves the indices in a slab. With no chunks, it also ends where many rows can be skipped."""
        layout = self.reader.layout
        is_apart = np.diff((rising + layout.offsets[axis]) // thickness) > 0
        if not layout.chunk:
            is_apart |= np.diff(rising) > max(thickness // _READS_IN_A_SLAB, 1)
        return np.flatnonzero(is_apart) + 1

    def _take_in_slabs(self, target: Array, ranges: Ranges, axis: int, thickness: int, indices: Array) -> None:
        indices = stretched(indices, (*indices.shape[:axis], target.shape[axis], *indices.shape[axis + 1 :]))
        flat = indices.ravel()
        order = np.argsort(flat)
        for members in np.split(order, self._starts_of_reads(flat[order], axis, thickness)):
            wanted = flat[members]
            low, high = int(wanted[0]), int(wanted[-1])
            values = self.read(with_range(ranges, axis, range(low, high + 1)))
            values = stretched(values, (*target.shape[:axis], high + 1 - low, *target.shape[axis + 1 :]))
            coordinates = enumerate(np.unravel_index(members, indices.shape))
            places: list[Any] = [
                at if each == axis or indices.shape[each] > 1 else slice(None) for each, at in coordinates
            ]
            target[tuple(places)] = values[(*places[:axis], wanted - low, *places[axis + 1 :])]
