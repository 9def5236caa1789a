"""The chunks of a Zarr array. One that is absent stands for the fill value, so absence must be beyond doubt."""

import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import Array
from service.core.errors import show
from service.runtime.requester import requester
from service.storage.chunked import Buffers, ChunkedArray, ChunkPart
from service.storage.codecs import DamagedChunkError, copies_in, decoded
from service.storage.formats.zarr.metadata import ChunkEncoding, Metadata, Rare, Shards
from service.storage.formats.zarr.watch import Sighting, Watch
from service.storage.helpers.pool import HelperError, ask
from service.storage.stores.store import Entry, Fetched, Wanted, changed, damaged, unreadable

KEPT_INDEX_BYTES = 2**22
MOST_KEPT_INDEXES = 256
_CHECKSUM_BYTES = 4
_ABSENT = 2**64 - 1


class _Index(NamedTuple):
    """Where a shard has its chunks."""

    entries: Array | None  # None if there is no such shard
    version: Hashable


def _fault_of(rare: Rare) -> tuple[str | None, int]:
    try:
        ask("zarr.check", metadata=rare.metadata, codecs=rare.codecs)
    except HelperError as error:
        return str(error), len(rare.metadata)
    return None, len(rare.metadata)


class ZarrArray(ChunkedArray):
    """One array, as its metadata was when it was opened."""

    def __init__(self, folder: Entry, metadata: Metadata, key: str, version: Hashable) -> None:
        """`key` and `version` are those of the metadata's file."""
        spec, encoding = metadata.spec, metadata.encoding
        if isinstance(encoding, Rare) and (fault := requester().remembered(encoding, partial(_fault_of, encoding))):
            raise unreadable(folder.name, fault)
        unfilled = -(2**63) if metadata.stored_dtype else 0  # as the zarr package has it
        fill = spec.dtype.type(unfilled) if metadata.fill is None else metadata.fill
        copies = copies_in(encoding.codecs) if isinstance(encoding, ChunkEncoding) else 4
        super().__init__(folder.name, spec, metadata.chunk, fill, remote=folder.is_remote, copies=copies)
        self.attributes = metadata.attributes
        self.stored_dtype = metadata.stored_dtype
        self.implied_fill = metadata.fill if metadata.marks_missing_by_fill else None
        self.held_bytes = 2 * metadata.shards.index_bytes + KEPT_INDEX_BYTES if metadata.shards else 0
        self._folder, self._metadata, self._own = folder, metadata, Wanted(key, 1, 0)
        self._watch = Watch(folder, Sighting(key, version), pins_all=bool(metadata.shards))
        self._indexes: dict[str, _Index] = {}
        self._has_sound_keys = False

    @property
    def most_stored_bytes(self) -> int:
        is_rare = isinstance(self._metadata.encoding, Rare)  # a filter may widen the elements
        return super().most_stored_bytes * (8 // self.spec.dtype.itemsize + 1 if is_rare else 1)

    def fetch(self, parts: Iterable[ChunkPart]) -> Iterator[tuple[ChunkPart, Any]]:
        if shards := self._metadata.shards:
            wanted = (self._in_its_shard(shards, part) for part in parts)
        else:
            wanted = (Wanted(self._metadata.key_of(part.chunk), self.most_stored_bytes, None, part) for part in parts)
        return self._checked(self._folder.fetch(chain(wanted, [self._own])))

    def _checked(self, arriving: Iterable[tuple[Wanted, Fetched | None]]) -> Iterator[tuple[ChunkPart, Any]]:
        """The chunks of a store that has gone are absent too. So its metadata has to be there after they were not."""
        has_gaps, sightings = False, []
        for wanted, found in arriving:
            if wanted.size:
                sightings.append(Sighting.of(wanted.key, found))
                self._check_fits_its_index(sightings[-1])
            if wanted is self._own:
                continue
            has_gaps = has_gaps or not found
            yield wanted.note, found and (wanted.key, found.data)
        self._watch.judge(list(dict.fromkeys(sightings)))
        if has_gaps:
            self._check_keys()

    def _check_fits_its_index(self, shard: Sighting) -> None:
        """Before a chunk is decoded, since by an old index a new shard would seem damaged."""
        if (index := self._indexes.get(shard.key)) and index.version != shard.version:
            raise changed(self.name)

    def _check_keys(self) -> None:
        """Whether chunks only seem absent, because they are named in another way than the metadata says."""
        if self._has_sound_keys:
            return
        first = self._metadata.key_of([0] * len(self.chunk)).partition("/")[0]
        for name in self._folder.some_names():
            if re.fullmatch(r"(c|\d+)(\.\d+)*", name) and re.sub(r"\d+", "0", name) != first:
                expected = show(self._metadata.key_of([0] * len(self.chunk)))
                fault = f"By its metadata the first chunk is {expected}, but its folder has {show(name)}."
                raise unreadable(self.name, f"{fault} Mend its dimension_separator or chunk_key_encoding.")
        self._has_sound_keys = True

    def _in_its_shard(self, shards: Shards, part: ChunkPart) -> Wanted:
        """It is empty for a chunk that was never written."""
        key = self._metadata.key_of(place // count for place, count in zip(part.chunk, shards.grid, strict=True))
        within = tuple(place % count for place, count in zip(part.chunk, shards.grid, strict=True))
        offset, size = (_ABSENT, _ABSENT) if (index := self._index(shards, key)) is None else index[within].tolist()
        if offset == size == _ABSENT:
            return Wanted(key, 0, 0, part)
        if not 0 < size <= self.most_stored_bytes or offset >= 2**63:
            raise damaged(self._folder.name_of(key), "its index has a chunk that cannot be")
        return Wanted(key, size, offset, part)

    def _index(self, shards: Shards, key: str) -> Array | None:
        with suppress(KeyError):
            return self._indexes[key].entries
        size = shards.index_bytes + _CHECKSUM_BYTES * len(shards.index_codecs)
        ((_, found),) = self._folder.fetch([Wanted(key, size, 0 if shards.index_first else -size)])
        self._watch.judge([Sighting.of(key, found)])
        try:
            data = found and decoded(found.data, shards.index_codecs, shards.index_bytes, Buffers())
        except DamagedChunkError as error:
            raise damaged(self._folder.name_of(key), f"of its index, {error}, as if it were cut short") from None
        index = None if data is None else np.frombuffer(data, "<u8").reshape(*shards.grid, 2)
        kept = _Index(index, found and found.version)
        is_full = len(self._indexes) >= min(KEPT_INDEX_BYTES // size, MOST_KEPT_INDEXES)
        self._indexes = ({} if is_full else self._indexes) | {key: kept}  # a new map, as other threads read it
        return index

    def decode(self, part: ChunkPart, stored: Any, buffers: Buffers) -> Array:
        (key, data), encoding, width = stored, self._metadata.encoding, self.spec.dtype.itemsize
        try:
            if isinstance(encoding, Rare):
                data = ask("zarr.decode", metadata=encoding.metadata, chunk=data, nbytes=self.chunk_bytes)
                return np.ndarray(self.chunk, f"<u{width}", data)
            data = decoded(data, encoding.codecs, self.chunk_bytes, buffers)
        except DamagedChunkError as error:
            raise damaged(self._folder.name_of(key), str(error)) from None
        except HelperError as error:
            raise unreadable(self._folder.name_of(key), str(error)) from None
        shape = [self.chunk[axis] for axis in encoding.axes]
        values: Array = np.ndarray(shape, f"{'>' if encoding.big_endian else '<'}u{width}", data)
        return values.transpose(sorted(range(len(shape)), key=encoding.axes.__getitem__))

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"fillValue": None} if self._metadata.fill is None else {})
