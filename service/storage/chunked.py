"""The one reader of chunked arrays. A format says where a chunk's bytes are, and how they are decoded."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.regions import Ranges, cut, in_parts, innermost_first, lengths, place_in
from service.core.specs import Spec
from service.engine.loops.layouts import ReadLayout
from service.runtime.requester import requester
from service.storage.arrays import StoredArray, as_json


class ChunkPart(NamedTuple):
    """What a read wants of one chunk."""

    chunk: Shape  # its place in the grid
    ranges: Ranges


class Buffers(dict[int, Array]):
    """Room for decoding, by any number that a decoder chooses. One read uses the same for all its chunks."""

    def of_size(self, number: int, nbytes: int) -> Array:
        if number not in self:
            self[number] = np.empty(nbytes, np.uint8)
        return self[number]


class ChunkedArray(StoredArray):
    """An array on a regular grid of chunks, each stored whole even at an edge. One that is absent is all `fill`."""

    def __init__(self, name: str, spec: Spec, chunk: Shape, fill: Any, *, remote: bool, copies: int) -> None:
        self.name, self.spec, self.chunk, self.fill = name, spec, chunk, fill
        self.chunk_bytes = Spec(spec.dtype, chunk).nbytes
        self.layout = ReadLayout(
            innermost_first(len(chunk)),
            loaded=False,
            on_disk=True,
            remote=remote,
            chunk=chunk,
            chunk_bytes=self.chunk_bytes,
            chunk_copies=max(copies, 2),
        )

    @abstractmethod
    def fetch(self, parts: Iterable[ChunkPart]) -> Iterator[tuple[ChunkPart, Any]]:
        """Each part in any order, with what its chunk is stored as, or None. A remote store is asked at once."""

    @abstractmethod
    def decode(self, part: ChunkPart, stored: Any, buffers: Buffers) -> Array:
        """The whole chunk, as unsigned integers of the elements' width, in either byte order."""

    @property
    def most_stored_bytes(self) -> int:
        """No codec makes a chunk much larger, so one that claims more is not read."""
        return self.chunk_bytes + self.chunk_bytes // 16 + 2**12

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        sides = self.chunk
        arriving = self.fetch(
            ChunkPart(tuple([each[0] // side for each, side in zip(own, sides, strict=True)]), own)
            for own in in_parts(ranges, sides)
        )

        def finish() -> Array:
            values = np.empty(lengths(ranges), self.spec.dtype)
            buffers = Buffers()
            check = requester().check
            bits = values.view(f"u{values.itemsize}")
            for part, stored in arriving:
                check()
                target = place_in(part.ranges, ranges)
                if stored is None:
                    cut(values, target)[...] = self.fill
                else:
                    cut(bits, target)[...] = cut(self.decode(part, stored, buffers), self._within(part))
            return values

        return finish

    def _within(self, part: ChunkPart) -> tuple[slice, ...]:
        pairs = zip(part.ranges, self.chunk, strict=True)
        return tuple([slice(each[0] % side, each[-1] % side + 1, each.step) for each, side in pairs])

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"chunks": list(self.chunk), "fillValue": as_json(np.asarray(self.fill).item())}
