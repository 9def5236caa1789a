"""Arrays that lie in a file as one run of bytes: .npy and safetensors."""

import copy

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.errors import Refusal
from service.core.regions import Ranges, innermost_first, lengths
from service.core.specs import Spec, strides_of
from service.engine.loops.layouts import ReadLayout
from service.engine.loops.sources import swap_bytes
from service.storage.arrays import DiskArray
from service.storage.formats.format import FileFormat
from service.storage.stores.disk import File, unreadable
from service.wire import npy
from service.wire.replies import raw_bytes
from service.wire.tensors import Header

SHORT_GAP = 2**10  # bytes that are cheaper to read than to skip
GATHER_BYTES = 2**20  # the most that is read at once in order to pick elements out of it


class FlatArray(DiskArray):
    """An array whose elements follow each other in a file, from `offset` on."""

    def __init__(self, name: str, file: File, offset: int, header: Header) -> None:
        self.name, self.spec = name, header.spec
        self._file, self._offset, self._header = file, offset, header
        order, itemsize = innermost_first(len(self.spec.shape), header.fortran), self.spec.dtype.itemsize
        self.layout = ReadLayout(order, loaded=False, on_disk=True, contiguous=not header.fortran, chunk_bytes=itemsize)
        if file.size < offset + self.spec.nbytes:
            raise unreadable(name, f"It is cut short: {self.spec} needs {self.spec.nbytes} bytes from byte {offset}.")

    def read(self, ranges: Ranges) -> Array:
        flip = slice(None, None, -1 if self._header.fortran else 1)
        values = np.empty(lengths(ranges[flip]), self.spec.dtype)
        axes = list(zip(ranges[flip], strides_of(self.spec.shape[flip]), strict=True))
        offset = self._offset + values.itemsize * sum(positions.start * stride for positions, stride in axes)
        with self._file.steady() as file:
            _gather(file, values, offset, [values.itemsize * positions.step * stride for positions, stride in axes])
        values = swap_bytes(values) if self._header.big_endian else values
        return values.T if self._header.fortran else values

    def reshape(self, shape: Shape) -> "FlatArray":
        reshaped = copy.copy(self)
        reshaped.spec = Spec(self.spec.dtype, shape)
        return reshaped


def _gather(file: File, target: Array, offset: int, strides: list[int]) -> None:
    """Read straight into place where the elements are adjacent, and over gaps where those are short."""
    extent, gaps = target.itemsize, [0]  # from the innermost axis out
    for size, stride in zip(target.shape[::-1], strides[::-1], strict=True):
        gaps.append(stride - extent if size > 1 else 0)
        extent += (size - 1) * stride
    gap = max(gaps)
    if not gap:
        file.fill(raw_bytes(target), offset)
    elif gap <= SHORT_GAP and extent <= GATHER_BYTES:
        cover = np.empty(extent, np.uint8)
        file.fill(cover.data, offset)
        target[...] = np.ndarray(target.shape, target.dtype, cover, strides=strides)
    elif gap > SHORT_GAP and not any(gaps[:-1]):  # rows that are far apart, of which there may be very many
        data, row = raw_bytes(target), target.nbytes // len(target)
        for index in range(len(target)):
            file.fill(data[index * row : (index + 1) * row], offset + index * strides[0])
    elif gap > SHORT_GAP or len(target) == 1:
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


NPY = FileFormat(
    "a/b.npy",
    lambda found: found.name.endswith(".npy") and not found.path.is_dir(),
    lambda found, member, files: None if member else open_npy(files.enter_context(File(found.path, found.name))),
)
