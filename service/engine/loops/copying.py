"""A copy of an input that can be read in any order: in memory, or in small tiles in a scratch file."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from service.core.dtypes import Array, DType, Shape
from service.core.regions import (
    Ranges,
    Region,
    cut,
    innermost_first,
    is_inside,
    lengths,
    place_in,
    ranges_of,
)
from service.core.specs import Spec, strides_of
from service.engine.loops.layouts import PAGE, ReadLayout, in_memory
from service.engine.loops.program import Program
from service.engine.loops.readers import Bound
from service.engine.loops.sources import Source, read_part
from service.engine.loops.tiling import Tiling
from service.runtime.scratch import ScratchFile


@dataclass(frozen=True, eq=False)
class Copying:
    """A pass that reads part of an input in the order in which it is stored, and so decodes each chunk once."""

    slot: int
    program: Program  # it only reads the part
    spans: Tiling  # over the part
    whole: Spec
    part: Ranges
    tile: Shape | None = None  # of the scratch file. With none, the copy is in memory.

    @property
    def spec(self) -> Spec:
        return Spec(self.whole.dtype, self.spans.domain)

    @property
    def held_bytes(self) -> int:
        return 0 if self.tile else self.spec.nbytes

    @property
    def is_whole(self) -> bool:
        return self.spec.shape == self.whole.shape

    @cached_property
    def layout(self) -> ReadLayout:
        """Of the input, once the copy stands in for it."""
        rank = len(self.part)
        if not self.tile:
            return in_memory(rank) if self.is_whole else ReadLayout(innermost_first(rank), loaded=False)
        chunk = tuple(side * positions.step for side, positions in zip(self.tile, self.part, strict=True))
        return ReadLayout(
            innermost_first(rank),
            loaded=False,
            on_disk=True,
            chunk=chunk,
            phase=tuple(-positions.start % side for side, positions in zip(chunk, self.part, strict=True)),
            chunk_bytes=max(Spec(self.whole.dtype, self.tile).nbytes, min(PAGE, self.spec.nbytes)),
        )

    def run(self, span: Region, bound: Bound) -> Array:
        (values,) = self.program.read(ranges_of(span), bound)
        return values

    def standing_in(self, original: Source, values: "Array | Tiles") -> Array | Source:
        """What later stages find in the input's slot."""
        if self.is_whole and isinstance(values, np.ndarray):
            return values
        return PartlyCopied(original, self.part, values)


@dataclass
class PartlyCopied(Source):
    """A tensor of which one part is read from a copy."""

    original: Source
    part: Ranges
    values: Array | Source

    def read(self, ranges: Ranges) -> Array:
        if not is_inside(ranges, self.part):
            return self.original.read(ranges)
        places = place_in(ranges, self.part)
        return read_part(self.values, tuple(range(each.start, each.stop, each.step) for each in places))


class Tiles(Source):
    """A tensor in a scratch file, written a span at a time. Each span is cut into tiles, which lie in C order.

    With 10 rows in spans of 4, and tiles of 3 rows, tiles start at rows 0, 3, 4, 7 and 8. No tile is padded, and none
    is in two spans, so each is written once and whole.
    """

    def __init__(self, file: ScratchFile, dtype: DType, spans: Tiling, tile: Shape) -> None:
        self.spec = Spec(dtype, spans.domain)
        self._file = file
        self._edges = [
            [*(start for span in spans.along(axis) for start in range(span.start, span.stop, side)), size]
            for axis, (side, size) in enumerate(zip(tile, spans.domain, strict=True))
        ]

    def __setitem__(self, span: Region, values: Array) -> None:
        ranges = ranges_of(span)
        for tile, _ in self._tiles_in(ranges):
            data = np.ascontiguousarray(cut(values, place_in(tile, ranges)))
            self._file.write(data.reshape(-1).view(np.uint8).data, self._offset_of(tile))

    def read(self, ranges: Ranges) -> Array:
        result = np.empty(lengths(ranges), self.spec.dtype)
        for tile, wanted in self._tiles_in(ranges):
            data = np.empty(lengths(tile), self.spec.dtype)
            self._file.read(data.reshape(-1).view(np.uint8).data, self._offset_of(tile))
            result[place_in(wanted, ranges)] = data[place_in(wanted, tile)]
        return result

    def _tiles_in(self, ranges: Ranges) -> Iterator[tuple[Ranges, Ranges]]:
        """Each tile that has some of these positions, and which those are."""
        for sides in itertools.product(*map(_sides_along, self._edges, ranges)):
            tile, wanted = zip(*sides, strict=True)
            yield tile, wanted

    def _offset_of(self, tile: Ranges) -> int:
        """Before it lie the whole layers of tiles, then the rows of tiles in its layer, and so on."""
        sides, strides = lengths(tile), strides_of(self.spec.shape)
        before = sum(math.prod(sides[:axis]) * each.start * strides[axis] for axis, each in enumerate(tile))
        return before * self.spec.dtype.itemsize


def _sides_along(edges: list[int], positions: range) -> Iterator[tuple[range, range]]:
    while positions:
        index = bisect_right(edges, positions[0])
        side = range(edges[index - 1], edges[index])
        count = len(range(positions.start, side.stop, positions.step))
        yield side, positions[:count]
        positions = positions[count:]
