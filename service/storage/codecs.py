"""The common codecs. Each writes no more than the room that it is given, and the slow ones release the GIL."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import deflate
import numpy as np
import zstandard
from numcodecs import CRC32C, Fletcher32, blosc

from service.core.dtypes import Array
from service.storage.chunked import Buffers

CHECKSUM_ROOM = 64  # bytes by which a chunk may be longer between two codecs
_BLOSC_HEADER = 16


class DamagedChunkError(Exception):
    """Its text says how."""


class Codec(NamedTuple):
    """One step from a chunk's stored bytes toward its values."""

    name: str
    undo: Callable[[memoryview, Array, int], memoryview]  # from the bytes, some room, and the width of an element
    width: int = 0
    copies: bool = True


def _zlib(data: memoryview, room: Array, _: int) -> memoryview:
    return memoryview(deflate.zlib_decompress(data, len(room)))


def _gzip(data: memoryview, room: Array, _: int) -> memoryview:
    return memoryview(deflate.gzip_decompress(data, len(room)))


def _zstd(data: memoryview, room: Array, _: int) -> memoryview:
    reader = zstandard.ZstdDecompressor().stream_reader(data, read_size=len(data), read_across_frames=True)
    return room.data[: reader.readinto(room.data)]


def _blosc(data: memoryview, room: Array, _: int) -> memoryview:
    """c-blosc trusts the sizes in its header."""
    _, size, _, stored = np.frombuffer(data[:_BLOSC_HEADER], "<u4").tolist()
    if size > len(room) or stored > len(data):
        raise ValueError
    blosc.decompress(data, room[:size])
    return room.data[:size]


def _unshuffle(data: memoryview, room: Array, width: int) -> memoryview:
    """numcodecs' own holds the GIL. Bytes after the last whole element stay as they are."""
    shuffled, whole = np.frombuffer(data, np.uint8), len(data) - len(data) % width
    planes = shuffled[:whole].reshape(width, -1)
    if width in (2, 4):  # twice as fast as scattering bytes
        elements = room[:whole].view(f"<u{width}")
        elements[:] = planes[-1]
        for plane in planes[-2::-1]:
            elements <<= 8
            elements |= plane
    else:
        for place, plane in enumerate(planes):
            room[place:whole:width] = plane
    room[whole : len(data)] = shuffled[whole:]
    return room.data[: len(data)]


def _crc32c(data: memoryview, *_: object) -> memoryview:
    return memoryview(CRC32C().decode(data))


def _fletcher32(data: memoryview, *_: object) -> memoryview:
    if len(data) <= 4:  # numcodecs does not look
        raise ValueError
    return memoryview(Fletcher32().decode(data))


CODECS = {
    codec.name: codec
    for codec in (
        Codec("zlib", _zlib),
        Codec("gzip", _gzip),
        Codec("zstd", _zstd),
        Codec("blosc", _blosc),
        Codec("shuffle", _unshuffle),
        Codec("crc32c", _crc32c, copies=False),
        Codec("fletcher32", _fletcher32, copies=False),
    )
}


def copies_in(codecs: Sequence[Codec]) -> int:
    return 1 + sum(codec.copies for codec in codecs)


def decoded(data: memoryview, codecs: Sequence[Codec], nbytes: int, buffers: Buffers) -> memoryview:
    """`codecs` are in the order in which they were applied, and the chunk had `nbytes` before that."""
    for number, (name, undo, width, _) in enumerate(reversed(codecs)):
        try:
            data = undo(data, buffers.of_size(number, nbytes + nbytes // 256 + CHECKSUM_ROOM), width)
        except (ValueError, RuntimeError, deflate.DeflateError, zstandard.ZstdError):
            raise DamagedChunkError(f"{name} rejects it") from None
    if len(data) != nbytes:
        raise DamagedChunkError(f"it does not have the {nbytes} bytes of a chunk")
    return data
