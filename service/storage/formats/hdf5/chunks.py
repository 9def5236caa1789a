"""An HDF5 dataset in chunks. libhdf5 says where they are, and decodes only those that we cannot."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.errors import show
from service.core.regions import Ranges, along
from service.core.specs import Spec, check_shape
from service.engine.loops.tiling import consecutive_tiles
from service.storage.chunked import Buffers, ChunkedArray, ChunkPart
from service.storage.codecs import CODECS, DamagedChunkError, copies_in, decoded
from service.storage.conventions import unwritten_in_netcdf
from service.storage.formats.format import parsing
from service.storage.formats.hdf5.index import BATCH, ChunkIndex
from service.storage.helpers.pool import HelperError, ask
from service.storage.stores.store import Blob, Extent, damaged, unreadable

_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 32001: "blosc", 32015: "zstd"}  # by their registered numbers
_UNCHUNKED_AT_ONCE = 2**18  # elements
_LEFT_TO_THE_LIBRARY = object()


def _ask(file: Blob, name: str, path: bytes, task: str, **arguments: Any) -> Any:
    try:
        return ask(f"hdf5_chunks.{task}", file, path=path, **arguments)
    except HelperError as error:
        raise unreadable(name, str(error)) from None


def _can_be_walked(unlimited: list[bool]) -> bool:
    """An extensible array puts its one unlimited axis first, and `chunk_iter` gives coordinates as if it did not."""
    return sum(unlimited) != 1 or unlimited[0]


class Hdf5Array(ChunkedArray):
    """It also stands in for a dataset that has no chunks, if that was never written or only the library can read it."""

    def __init__(self, name: str, file: Blob, spec: Spec, about: dict[str, Any], is_netcdf: bool) -> None:
        self._file, self._about = file, about
        self._ask = partial(_ask, file, name, about["path"])
        self._stored_shape = (*about["shape"], *about["element_shape"])
        self._bits = np.dtype(f"{'>' if about['is_big_endian'] else '<'}u{spec.dtype.itemsize}")
        filters = about["filters"]
        for number, title, is_installed in filters:
            if not (is_installed or all(each[0] in _FILTERS for each in filters)):
                raise unreadable(name, f"It uses the filter {show(title)} ({number}), which is not installed.")
        names = [_FILTERS.get(number, "") for number, *_ in filters]
        # A chunk at an edge may be stored unfiltered. After a shuffle alone, nothing would show that.
        self._is_ours = about["chunks"] and about["is_standard"] and all(names) and names != ["shuffle"]
        element_bytes = spec.dtype.itemsize * math.prod(about["element_shape"])
        self._codecs = [CODECS[each]._replace(width=element_bytes) for each in names if each]
        with parsing(name):
            chunk = about["chunks"] or consecutive_tiles(tuple(max(n, 1) for n in spec.shape), _UNCHUNKED_AT_ONCE).tile
            chunk = check_shape(tuple(chunk))
        if len(chunk) != len(spec.shape) or 0 in chunk:
            raise damaged(name, "its chunks do not fit its shape")
        fill_bits = np.frombuffer(about["fill"] or bytes(spec.dtype.itemsize), self._bits)
        fill = fill_bits.astype(f"u{spec.dtype.itemsize}").view(spec.dtype)[0]
        super().__init__(name, spec, chunk, fill, remote=file.is_remote, copies=max(copies_in(self._codecs), 3))
        self._beyond = fill if about["has_own_fill"] or not is_netcdf else unwritten_in_netcdf(spec.dtype)
        self._grid = tuple(-(-size // side) for size, side in zip(self._stored_shape, chunk, strict=True))
        self._index = ChunkIndex(
            name,
            (file.identity, about["path"]),
            self._ask,
            math.prod(self._grid),
            self.most_stored_bytes,
            _can_be_walked(about["unlimited"]),
        )

    def prepare(self) -> None:
        if self._is_ours and all(self._grid):
            self._index.prepare()

    def fetch(self, parts: Iterable[ChunkPart]) -> Iterator[tuple[ChunkPart, Any]]:
        if not self._is_ours:
            return ((part, _LEFT_TO_THE_LIBRARY if self._about["is_written"] else None) for part in parts)
        arriving = self._file.fetch(self._extents(iter(parts)))
        return ((each.note[0], (data, each.note[1]) if each.size else None) for each, data in arriving)

    def _extents(self, parts: Iterator[ChunkPart]) -> Iterator[Extent]:
        """One is empty for a chunk that was never written."""
        while batch := list(islice(parts, BATCH)):
            numbers = [self._number(part) for part in batch]
            locations = iter(self._index.locate([number for number in numbers if number is not None]))
            for part, number in zip(batch, numbers, strict=True):
                offset, size, skipped = (0, 0, 0) if number is None else next(locations)
                yield Extent(offset, size, None, (part, skipped))

    def _number(self, part: ChunkPart) -> int | None:
        """None if it lies among the records that only other variables have."""
        number = 0
        for place, count in zip(part.chunk, self._grid, strict=True):
            if place >= count:
                return None
            number = number * count + place
        return number

    def decode(self, part: ChunkPart, stored: Any, buffers: Buffers) -> Array:
        if stored is not _LEFT_TO_THE_LIBRARY:
            data, skipped = stored
            codecs = [codec for bit, codec in enumerate(self._codecs) if not skipped >> bit & 1]
            try:
                return np.ndarray(self.chunk, self._bits, decoded(data, codecs, self.chunk_bytes, buffers))
            except DamagedChunkError as error:
                if not self._may_be_sound(data):
                    raise damaged(self.name, f"of the chunk at {list(self._origin(part))}, {error}") from None
        chunk = self._ask("read_chunk", nbytes=self.chunk_bytes, origin=self._origin(part), shape=self.chunk)
        return np.ndarray(self.chunk, self._bits, chunk)

    def _may_be_sound(self, data: memoryview) -> bool:
        """The library also knows unfiltered chunks at an edge, and an old form of the checksum."""
        has_checksum = any(codec.name == "fletcher32" for codec in self._codecs)
        is_plain = self._codecs and len(data) == self.chunk_bytes
        return all(is_installed for *_, is_installed in self._about["filters"]) and bool(has_checksum or is_plain)

    def _origin(self, part: ChunkPart) -> Shape:
        return tuple(place * side for place, side in zip(part.chunk, self.chunk, strict=True))

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        finish = super().begin(ranges)

        def with_unwritten_records() -> Array:
            values = finish()
            for axis, (positions, size) in enumerate(zip(ranges, self._stored_shape, strict=True)):
                values[along(axis, slice(len(range(positions.start, size, positions.step)), None))] = self._beyond
            return values

        return finish if self._stored_shape == self.spec.shape else with_unwritten_records

    def describe(self) -> dict[str, Any]:
        found = super().describe()
        if not self._about["chunks"]:
            del found["chunks"]
        if self._about["fill"] is None:
            del found["fillValue"]
        return found
