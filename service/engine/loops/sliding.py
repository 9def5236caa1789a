"""The reader for a moving window. Each part of the result is made from that part of the input, and a halo.

Take a window of 30 days over float32 [3650, 180, 360], with one map in each chunk. Every span also reads the 29 maps
before it. So the reader asks for spans of 174 whole maps, its **grain**, and a sixth of the chunks are decoded twice.

A window of ten years over those maps would need too large a span. The grain is then long and narrow, and cuts across
the chunks. `copies.py` settles that conflict, as it does for a median.
"""

import math
from collections.abc import Iterator

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.regions import Ranges, lengths, place_in, slabs_of, with_range
from service.core.specs import Spec
from service.engine.loops.layouts import ReadLayout
from service.engine.loops.readers import NO_SLOT, Access, Bound, Reader
from service.engine.loops.tiling import Tiling, consecutive_tiles, parts_of, tile_shape
from service.engine.loops.tuning import Tuning
from service.graph.forms import Windowed
from service.kernels.numeric import canonical

HALOS_IN_A_GRAIN = (6, 4, 2)  # the first for which there is room


class Sliding(Reader):
    """Runs a `Windowed` form on the reader of its input."""

    def __init__(self, form: Windowed, spec: Spec, base: Reader, tuning: Tuning) -> None:
        self.base, self.spec = base, spec
        self._window, self._axis = window, axis = form
        self._halo = min(window.size, spec.shape[axis]) - 1
        self._per_element = window.temporaries(base.spec.dtype)
        self._block = tuning.block_size(self._per_element)
        self.cost = base.cost + self._per_element / 8

        layout = base.layout
        self._grain = grain = self._grain_for(layout, tuning)
        self._columns = Tiling(spec.shape, _with_side(grain, axis, spec.shape[axis]), layout.order, layout.phase)
        nbytes = Spec(spec.dtype, grain).nbytes
        own = ReadLayout(layout.order, loaded=False, computed=True, chunk=grain, phase=layout.phase, chunk_bytes=nbytes)
        self.accesses = (
            *base.indirect_accesses(lambda each: each.read_in(self._columns).with_halo(axis, self._halo)),
            Access(NO_SLOT, own, is_direct=False),
        )

    def _grain_for(self, layout: ReadLayout, tuning: Tuning) -> Shape:
        shape, axis, side = self.spec.shape, self._axis, layout.unit[self._axis]
        room = tuning.halo_spans * tuning.disk_span // max(self.spec.dtype.itemsize, self.base.spec.dtype.itemsize)
        unit = tuple(map(min, layout.unit, shape))
        for halos in HALOS_IN_A_GRAIN:
            length = min(max(-(-halos * self._halo // side), 1) * side, shape[axis])
            least = _with_side(unit, axis, length)
            if math.prod(least) <= max(room, math.prod(unit)):
                size = tuning.span // 4
                break
        else:
            least = _with_side((1,) * len(shape), axis, min(HALOS_IN_A_GRAIN[0] * self._halo, shape[axis]))
            size = room
        return tile_shape(shape, (axis,), (layout.order,), size, size, tuning.memory_run, least)

    def parts(self, ranges: Ranges) -> Iterator[Ranges]:
        """One read serves each. It covers the gaps of a strided range, so such a range is taken a grain at a time."""
        axis = self._axis
        positions = ranges[axis]
        for slab in [positions] if positions.step == 1 else slabs_of(positions, self._grain[axis], 0):
            yield from parts_of(with_range(ranges, axis, slab), self._columns, 1, fixed=())

    def with_halo(self, ranges: Ranges) -> Ranges:
        axis, window = self._axis, self._window
        stop = min(ranges[axis][-1] + 1 + window.after, self.spec.shape[axis])
        return with_range(ranges, axis, range(max(ranges[axis][0] - window.before, 0), stop))

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        result = np.empty(lengths(ranges), self.spec.dtype)
        for part in self.parts(ranges):
            self._fill(np.moveaxis(result[place_in(part, ranges)], self._axis, 0), part, bound)
        return result

    def _fill(self, target: Array, ranges: Ranges, bound: Bound) -> None:
        """The target has the window's axis first."""
        axis, window, wide = self._axis, self._window, self.with_halo(ranges)
        lines = np.moveaxis(self.base.read(wide, bound), axis, 0)
        for positions in slabs_of(ranges[axis], self._stretch, -ranges[axis][0]):
            (rows,) = place_in((positions,), (ranges[axis],))
            needed = self.with_halo(with_range(ranges, axis, positions))[axis]
            (own,) = place_in((needed,), (wide[axis],))
            count = positions[-1] + 1 - positions[0]
            for columns in consecutive_tiles(lines.shape[1:], max(self._block // (count + 2 * window.size), 1)):
                bound.check()
                found = window.over(canonical(lines[own, *columns]), positions[0] - needed[0], count)
                target[rows, *columns] = found[:: positions.step]

    @property
    def _stretch(self) -> int:
        """How much of a line the kernel takes at a time."""
        return max(self._block // 2, HALOS_IN_A_GRAIN[0] * self._window.size)

    def temporaries(self, size: int) -> int:
        size = min(size, self.spec.size)
        length = self.spec.shape[self._axis]
        window = self._window.size
        columns = math.prod(self._grain) // self._grain[self._axis]
        read = min(max(size, math.prod(self._grain)) + columns * self._halo, self.spec.size)
        padded = min(self._stretch, length) + 2 * window
        block = min(max(self._block, padded), padded * columns)
        return size * self.spec.dtype.itemsize + self.base.temporaries(read) + block * self._per_element


def _with_side(shape: Shape, axis: int, side: int) -> Shape:
    return (*shape[:axis], side, *shape[axis + 1 :])
