"""Local arrays on their way to a server: one as a stream, and several in one msgpack body."""

import math
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from service.core.dtypes import name_of, raw_bytes
from service.core.regions import ranges_of
from service.core.sizes import MIB
from service.engine.loops.sources import Source
from service.engine.loops.tiling import consecutive_tiles

PIECE_BYTES = 4 * MIB
SLAB_BYTES = 512 * MIB


def layout(source: Source) -> dict[str, Any]:
    order = "F" if source.layout.fortran else "C"
    fields = {"dtype": name_of(source.spec.dtype), "shape": list(source.spec.shape), "order": order}
    return fields | {"hasMissingValues": True} if source.has_missing_values else fields


def _pieces(source: Source) -> Iterator[bytes]:
    """In storage order. A chunked array is read a whole layer of chunks at a time, so that each is decoded once."""
    (dtype, shape), stored = source.spec, source.layout
    layer = stored.chunk[0] * math.prod(shape[1:]) * dtype.itemsize if stored.chunk else 0
    size = min(max(PIECE_BYTES, layer), SLAB_BYTES) // dtype.itemsize
    for region in consecutive_tiles(shape, size, stored.fortran):
        data = raw_bytes(source.read(ranges_of(region)).ravel("F" if stored.fortran else "C"))
        for start in range(0, len(data), PIECE_BYTES):
            yield bytes(data[start : start + PIECE_BYTES])


async def streamed(source: Source, report: Callable[[float], None]) -> AsyncIterator[bytes]:
    sent = 0
    for piece in _pieces(source):
        yield piece
        report((sent := sent + len(piece)) / source.spec.nbytes)


def inline(source: Source) -> dict[str, Any]:
    return layout(source) | {"data": b"".join(_pieces(source))}
