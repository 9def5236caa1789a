"""Arrays whose elements lie in a file as they are, with no chunks and no compression."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from service.core.dtypes import Array, Shape, raw_bytes
from service.core.regions import Ranges, innermost_first, lengths
from service.core.specs import Spec, strides_of
from service.engine.loops.layouts import PAGE, REMOTE_GAP, SHORT_GAP, ReadLayout
from service.engine.loops.sources import BigEndian, Source, WithMissingValues, swap_bytes
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.stores.disk import File
from service.storage.stores.store import Blob, Extent, unreadable

GATHER_BYTES = 2**20  # the most that is read at once in order to pick elements out of it
INFLATED_PAGE = 2**20  # bytes of a compressed stream that a read may have to pass over before its own
LONGEST_REQUEST = 2**22  # bytes. A remote store sends several ranges sooner than one long one.
RETAINED_SHARE = 0.25  # of --memory, the most for an array that is kept between requests
LEAST_RETAINED = 2**14  # elements. Fewer are read as quickly as they are looked up.


class Header(NamedTuple):
    """What a run of bytes holds."""

    spec: Spec
    fortran: bool = False
    big_endian: bool = False
    has_missing_values: bool = False

    def view(self, data: bytes | bytearray | memoryview, shape: Shape) -> Array | Source:
        array: Array = np.ndarray(shape, self.spec.dtype, data, order="F" if self.fortran else "C")
        return self.marked(BigEndian(array) if self.big_endian and array.itemsize > 1 else array)

    def marked(self, values: Array | Source) -> Array | Source:
        return WithMissingValues(values) if self.has_missing_values else values


class FlatArray(StoredArray):
    """Its elements follow each other from `offset` on. With `row_bytes`, other data lies between its rows."""

    _is_retained = False

    def __init__(self, name: str, file: Blob, offset: int, header: Header, row_bytes: int | None = None) -> None:
        self.name, self.spec = name, header.spec
        self._file, self._offset, self._header, self._row_bytes = file, offset, header, row_bytes
        (dtype, shape), fortran = header.spec, header.fortran
        self.layout = ReadLayout(
            innermost_first(len(shape), fortran),
            loaded=False,
            on_disk=True,
            remote=file.is_remote,
            contiguous=not (fortran or row_bytes),
            chunk_bytes=dtype.itemsize,
            page=INFLATED_PAGE if file.is_compressed else REMOTE_GAP if file.is_remote else PAGE,
        )
        extent = (shape[0] - 1) * row_bytes + Spec(dtype, shape[1:]).nbytes if row_bytes else self.spec.nbytes
        if self.spec.size and file.size < offset + extent:
            raise unreadable(name, f"It is cut short: {self.spec} needs {extent} bytes from byte {offset}.")

    def retain(self) -> None:
        """Not from an archive, whose checksum must see every read."""
        self._is_retained = isinstance(self._file, File) and self.spec.nbytes <= requester().budget * RETAINED_SHARE

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        if not self._is_retained or math.prod(lengths(ranges)) < LEAST_RETAINED:
            return self._begin(ranges)

        def read() -> tuple[Array, int]:
            values = self._begin(ranges)()
            values.flags.writeable = False
            return values, values.nbytes

        key = self._file.identity, self._offset, self._header, self.spec, ranges
        return partial(requester().remembered_as_minor, key, read)

    def _begin(self, ranges: Ranges) -> Callable[[], Array]:
        flip = slice(None, None, -1 if self._header.fortran else 1)
        values = np.empty(lengths(ranges[flip]), self.spec.dtype)
        strides = [values.itemsize * stride for stride in strides_of(self.spec.shape[flip])]
        axes = list(zip(ranges[flip], [self._row_bytes, *strides[1:]] if self._row_bytes else strides, strict=True))
        offset = self._offset + sum(positions.start * stride for positions, stride in axes)
        steps = [positions.step * stride for positions, stride in axes]
        arriving = self._file.fetch(_extents(values, offset, steps, REMOTE_GAP if self.layout.remote else SHORT_GAP))

        def finish() -> Array:
            for extent, data in arriving:
                if extent.note:
                    target, strides = extent.note
                    target[...] = np.ndarray(target.shape, target.dtype, data, strides=strides)
            swapped = swap_bytes(values) if self._header.big_endian else values
            return swapped.T if self._header.fortran else swapped

        return finish

    def reshape(self, shape: Shape) -> "FlatArray":
        reshaped = copy.copy(self)
        reshaped.spec = Spec(self.spec.dtype, shape)
        return reshaped


def _extents(target: Array, offset: int, strides: list[int], short_gap: int) -> Iterator[Extent]:
    """Adjacent elements go straight into place. A run with short gaps is noted with the elements to pick out of it."""
    extent, gaps = target.itemsize, [0]  # from the innermost axis out
    for size, stride in zip(target.shape[::-1], strides[::-1], strict=True):
        gaps.append(stride - extent if size > 1 else 0)
        extent += (size - 1) * stride
    gap = max(gaps)
    if not gap:
        data = raw_bytes(target)
        for start in range(0, extent, LONGEST_REQUEST):
            yield Extent(offset + start, min(LONGEST_REQUEST, extent - start), data[start : start + LONGEST_REQUEST])
    elif gap <= short_gap and extent <= GATHER_BYTES:
        yield Extent(offset, extent, None, (target, strides))
    elif gap > short_gap and not any(gaps[:-1]):  # rows that are far apart, of which there may be very many
        data, row = raw_bytes(target), target.nbytes // len(target)
        for index in range(len(target)):
            yield Extent(offset + index * strides[0], row, data[index * row : (index + 1) * row])
    elif gap > short_gap or len(target) == 1:
        for index in range(len(target)):
            yield from _extents(target[index, ...], offset + index * strides[0], strides[1:], short_gap)
    else:
        half = len(target) // 2
        yield from _extents(target[:half], offset, strides, short_gap)
        yield from _extents(target[half:], offset + half * strides[0], strides, short_gap)
