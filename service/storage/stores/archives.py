"""A zip archive as a store: its members as files, and the paths that they share as folders."""

import os
import struct
import zipfile
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from service.core.errors import Refusal
from service.runtime.requester import requester
from service.storage.stores.blocks import Blocks
from service.storage.stores.checksums import Checksummed
from service.storage.stores.members import Deflated, Section
from service.storage.stores.store import (
    Blob,
    Entry,
    Extent,
    Fetched,
    Wanted,
    check_header_size,
    cut_short,
    damaged,
    unreadable,
)

KEPT_MEMBERS = 4  # that are read in parts, as shards are

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # a signature, and the lengths of the name and the extra field
_LONGEST_LOCAL_HEADER = _LOCAL_HEADER.size + 2 * 0xFFFF
_BYTES_PER_DIRECTORY_BYTE = 16  # that zipfile's objects take
_IS_ENCRYPTED = 1


class _DirectoryReader:
    """zipfile reads an archive's directory in one piece, which is the time to see if there is room for it."""

    def __init__(self, file: Blob) -> None:
        self._file = file
        self._blocks = Blocks(file)
        self._position = self.weight = 0

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            size = self._file.size - self._position
        check_header_size(self._file.name, size)
        self.weight += _BYTES_PER_DIRECTORY_BYTE * size
        requester().reserve(_BYTES_PER_DIRECTORY_BYTE * size)
        data = self._blocks.at(self._position, size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}[whence]
        if position < 0:
            raise OSError("There is nothing before the start of a file.")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


class _Directory(NamedTuple):
    infos: dict[str, zipfile.ZipInfo]  # of a path that was written twice, the later one
    paths: list[str]  # in order
    offsets: list[int]  # of the members, in order, and then the end of the file


def _read_directory(file: Blob) -> tuple[_Directory, int]:
    reader = _DirectoryReader(file)
    try:
        with zipfile.ZipFile(reader) as archive:
            every = archive.infolist()
    except Refusal:
        raise
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, struct.error):
        raise damaged(file.name, "it has no sound zip directory at its end, as if it were cut short") from None
    infos = {each.filename: each for each in every if not each.filename.endswith("/")}
    offsets = sorted(each.header_offset for each in every)
    return _Directory(infos, sorted(infos), [*offsets, file.size]), reader.weight


def _header_bytes(name: str, start: bytes | memoryview) -> int:
    """The length of what comes before a member's own bytes."""
    if len(start) < _LOCAL_HEADER.size or start[:4] != b"PK\3\4":
        raise damaged(name, "it is not where the zip directory says")
    return _LOCAL_HEADER.size + int(sum(_LOCAL_HEADER.unpack_from(start)[1:]))


class Archive:
    """An open zip file."""

    def __init__(self, file: Blob) -> None:
        self.file = file
        directory = requester().remembered(("zip", file.identity), partial(_read_directory, file))
        self._infos, self.paths, self._offsets = directory
        self._kept = lru_cache(KEPT_MEMBERS)(self.open)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker reads the directory once, and is not sent it with each task."""
        return Archive, (self.file,)

    def __contains__(self, path: str) -> bool:
        return path in self._infos

    def _info(self, path: str, name: str) -> zipfile.ZipInfo:
        info = self._infos[path]
        if info.flag_bits & _IS_ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise unreadable(name, "It is encrypted, or is compressed by another method than deflate.")
        if not 0 <= info.header_offset < self.file.size:
            raise damaged(name, "it is not where the zip directory says")
        return info

    def open(self, path: str, name: str) -> Blob:
        info = self._info(path, name)
        start = info.header_offset + _header_bytes(name, self.file.read(info.header_offset, _LOCAL_HEADER.size))
        stored = Section(self.file, name, start, info.compress_size)
        if info.compress_type == zipfile.ZIP_DEFLATED:
            return Deflated(stored, info.file_size, info.CRC)
        return Checksummed(stored, info.CRC)

    def extent_for(self, path: str, name: str, wanted: Wanted) -> Extent:
        """What to fetch for a member or a part of one. Its note makes the wanted bytes out of those."""
        info = self._info(path, name)
        offset, size = wanted.bounds(name, info.file_size)
        if wanted.offset is None:  # with its header, so that one request is enough
            to_next = self._offsets[bisect_right(self._offsets, info.header_offset, hi=len(self._offsets) - 1)]
            nbytes = min(to_next - info.header_offset, _LONGEST_LOCAL_HEADER + min(info.compress_size, 2 * size + 64))
            return Extent(info.header_offset, nbytes, None, partial(_unpacked, name, info))
        member = self._kept(path, name)
        if isinstance(member, Checksummed):
            return Extent(member.file.offset + offset, size, None, memoryview)
        return Extent(0, 0, None, lambda _: memoryview(member.read(offset, size)))


def _unpacked(name: str, info: zipfile.ZipInfo, record: memoryview) -> memoryview:
    data = record[_header_bytes(name, record) :][: info.compress_size]
    if info.compress_type == zipfile.ZIP_DEFLATED:
        try:
            data = memoryview(zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, info.file_size))
        except zlib.error:
            raise damaged(name, "it does not inflate") from None
    if len(data) != info.file_size:
        raise cut_short(name, len(data))
    if zlib.crc32(data) != info.CRC:
        raise damaged(name, "its checksum is wrong")
    return data


class ArchiveEntry(Entry):
    """A member, or else a folder, in which there may be nothing. The path of the whole archive is ""."""

    def __init__(self, archive: Archive, path: str = "") -> None:
        self._archive, self._path = archive, path
        self.name = f"{archive.file.name}/{path}" if path else archive.file.name
        self.place = archive.file.identity, path
        self.is_folder = path not in archive
        self.is_remote = archive.file.is_remote

    def _path_of(self, part: str) -> str:
        return f"{self._path}/{part}" if self._path else part

    def open(self) -> Blob:
        return self._archive.open(self._path, self.name)

    def child(self, part: str) -> "ArchiveEntry":
        return ArchiveEntry(self._archive, self._path_of(part))

    def parent(self) -> "ArchiveEntry | None":
        return ArchiveEntry(self._archive, self._path.rpartition("/")[0]) if self._path else None

    def some_names(self) -> Iterable[str]:
        start, paths = self._path_of(""), self._archive.paths
        first = bisect_left(paths, start)
        below = (path for path in paths[first : first + 64] if path.startswith(start))
        return {path.removeprefix(start).partition("/")[0] for path in below}

    def fetch(self, wanted: Iterable[Wanted]) -> Iterator[tuple[Wanted, Fetched | None]]:
        return _unpacking(self._archive.file.fetch(map(self._extent_for, wanted)))

    def _extent_for(self, wanted: Wanted) -> Extent:
        path = self._path_of(wanted.key)
        if not wanted.size or path not in self._archive:
            return Extent(0, 0, None, (wanted, None))
        extent = self._archive.extent_for(path, self.name_of(wanted.key), wanted)
        return extent._replace(note=(wanted, extent.note))


def _unpacking(arriving: Iterable[tuple[Extent, memoryview]]) -> Iterator[tuple[Wanted, Fetched | None]]:
    for extent, data in arriving:
        wanted, unpack = extent.note
        yield wanted, Fetched(unpack(data), Section.version) if unpack else None
