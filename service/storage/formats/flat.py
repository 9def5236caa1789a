"""Arrays that lie in a file as one run of bytes: .npy and safetensors."""

from collections.abc import Sequence

import numpy as np

from service.core.dtypes import Array
from service.core.errors import Refusal
from service.engine.sources import swap_bytes
from service.storage.arrays import PAGE, DiskArray
from service.storage.stores.disk import File, unreadable
from service.wire import npy
from service.wire.tensors import Header

GATHER_BYTES = 2**20  # the most that is read at once in order to pick elements out of it


class FlatArray(DiskArray):
    def __init__(self, name: str, file: File, offset: int, header: Header) -> None:
        self.name, self.spec, self.fortran = name, header.spec, header.fortran
        self._file, self._offset, self._big_endian = file, offset, header.big_endian
        if file.size < offset + self.spec.nbytes:
            raise unreadable(name, f"It is cut short: {self.spec} needs {self.spec.nbytes} bytes from byte {offset}.")

    def read(self, ranges: Sequence[range]) -> Array:
        flip = slice(None, None, -1 if self.fortran else 1)
        values = np.empty([len(positions) for positions in ranges[flip]], self.spec.dtype)
        offset, stride, strides = self._offset, values.itemsize, list[int]()
        for positions, size in zip(ranges[flip][::-1], self.spec.shape[flip][::-1], strict=True):
            offset += positions.start * stride
            strides.insert(0, positions.step * stride)
            stride *= size
        with self._file.steady() as file:
            _gather(file, values, offset, strides)
        values = swap_bytes(values) if self._big_endian else values
        return values.T if self.fortran else values


def _gather(file: File, target: Array, offset: int, strides: list[int]) -> None:
    """Read straight into place where the elements are adjacent, and over gaps where those are under a page."""
    extent, gap = target.itemsize, 0
    for size, stride in zip(target.shape[::-1], strides[::-1], strict=True):
        if size > 1:
            gap = max(gap, stride - extent)
            extent += (size - 1) * stride
    if not gap:
        file.fill(target.reshape(-1).view(np.uint8).data, offset)
    elif gap <= PAGE and extent <= GATHER_BYTES:
        cover = np.empty(extent, np.uint8)
        file.fill(cover.data, offset)
        target[...] = np.ndarray(target.shape, target.dtype, cover, strides=strides)
    elif gap > PAGE or len(target) == 1:
        for index in range(len(target)):
            _gather(file, target[index, ...], offset + index * strides[0], strides[1:])
    else:
        half = len(target) // 2
        _gather(file, target[:half], offset, strides)
        _gather(file, target[half:], offset + half * strides[0], strides)


def open_npy(file: File) -> FlatArray:
    try:
        length = npy.header_bytes(file.read(0, min(npy.PREFIX_BYTES, file.size)))
        header = npy.read_header(file.read(0, min(length, file.size)))
    except Refusal as refusal:
        raise unreadable(file.name, refusal.detail) from None
    return FlatArray(file.name, file, length, header)
