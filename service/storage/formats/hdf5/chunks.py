"""An HDF5 dataset in chunks. libhdf5 says where they are, and decodes only those that we cannot."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.errors import show
from service.core.regions import Ranges, along
from service.core.specs import Spec, check_shape, strides_of
from service.engine.loops.tiling import consecutive_tiles
from service.engine.runtime.requester import requester
from service.storage.chunked import Buffers, ChunkedArray, ChunkPart
from service.storage.codecs import CODECS, DamagedChunkError, copies_in, decoded
from service.storage.conventions import unwritten_in_netcdf
from service.storage.formats.format import parsing
from service.storage.helpers.pool import HelperError, ask_about
from service.storage.stores.store import Blob, Extent, damaged, unreadable

_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 32001: "blosc", 32015: "zstd"}  # by their registered numbers
_UNCHUNKED_AT_ONCE = 2**18  # elements
_LEFT_TO_THE_LIBRARY = object()


class Hdf5Array(ChunkedArray):
    """It also stands in for a dataset that has no chunks, if that was never written or only the library can read it."""

    _index: Array | None = None  # rows of numbers in the grid, offsets, sizes and filter masks, in order of the first

    def __init__(self, name: str, file: Blob, spec: Spec, about: dict[str, Any], is_netcdf: bool) -> None:
        self._file, self._about, self._stored_shape = file, about, tuple(about["shape"])
        self._bits = np.dtype(f"{about['dtype'][0]}u{spec.dtype.itemsize}")
        filters = about["filters"]
        for number, title, is_installed in filters:
            if not (is_installed or all(each[0] in _FILTERS for each in filters)):
                raise unreadable(name, f"It uses the filter {show(title)} ({number}), which is not installed.")
        names = [_FILTERS.get(number, "") for number, *_ in filters]
        # A chunk at an edge may be stored unfiltered. After a shuffle alone, nothing would show that.
        self._is_ours = about["chunks"] and about["is_standard"] and all(names) and names != ["shuffle"]
        self._codecs = [CODECS[each]._replace(width=spec.dtype.itemsize) for each in names if each]
        with parsing(name):
            chunk = about["chunks"] or consecutive_tiles(tuple(max(n, 1) for n in spec.shape), _UNCHUNKED_AT_ONCE).tile
            chunk = check_shape(tuple(chunk))
        if len(chunk) != len(spec.shape) or 0 in chunk:
            raise damaged(name, "its chunks do not fit its shape")
        fill = np.frombuffer(about["fill"], about["dtype"])[0]
        super().__init__(name, spec, chunk, fill, remote=file.is_remote, copies=max(copies_in(self._codecs), 3))
        self._beyond = fill if about["has_own_fill"] or not is_netcdf else unwritten_in_netcdf(spec.dtype)
        self._grid = tuple(-(-size // side) for size, side in zip(self._stored_shape, chunk, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_index": None}  # a worker gets its own once, rather than this with every task

    def prepare(self) -> None:
        if self._is_ours:
            requester().reserve(self._chunks().nbytes)

    def _ask(self, task: str, **arguments: Any) -> Any:
        try:
            return ask_about(self._file, f"hdf5.{task}", path=self._about["path"], **arguments)
        except HelperError as error:
            raise unreadable(self.name, str(error)) from None

    def _chunks(self) -> Array:
        if self._index is None:
            self._index = requester().remembered(("chunks", self._file.identity, self._about["path"]), self._indexed)
        return self._index

    def _indexed(self) -> tuple[Array, int]:
        rows = np.frombuffer(self._ask("chunk_index"), np.int64).reshape(-1, len(self.chunk) + 3)
        with requester().holding(4 * rows.nbytes):
            places, misfits = np.divmod(rows[:, :-3], self.chunk)
            index = np.vstack([places @ strides_of(self._grid), rows[:, -3:].T])
            index = index[:, np.argsort(index[0])].copy()
            is_astray = misfits.any() or ((places < 0) | (places >= self._grid)).any() or not np.diff(index[0]).all()
            if is_astray or (index[1:3] <= 0).any() or (index[2] > self.most_stored_bytes).any():
                raise damaged(self.name, "its index of chunks does not fit its shape")
        return index, index.nbytes

    def fetch(self, parts: Iterable[ChunkPart]) -> Iterator[tuple[ChunkPart, Any]]:
        if not self._is_ours:
            return ((part, _LEFT_TO_THE_LIBRARY if self._about["is_written"] else None) for part in parts)
        arriving = self._file.fetch(map(self._extent, parts))
        return ((each.note[0], (data, each.note[1]) if each.size else None) for each, data in arriving)

    def _extent(self, part: ChunkPart) -> Extent:
        """It is empty for a chunk that was never written."""
        index, number = self._chunks(), 0
        for place, count in zip(part.chunk, self._grid, strict=True):
            number = number * count + place if place < count and number >= 0 else -1
        if (at := index[0].searchsorted(number)) == index.shape[1] or index[0, at] != number:
            return Extent(0, 0, None, (part, 0))
        _, offset, size, skipped = index[:, at].tolist()
        return Extent(offset, size, None, (part, skipped))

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
        return found if self._about["chunks"] else {key: found[key] for key in found if key != "chunks"}
