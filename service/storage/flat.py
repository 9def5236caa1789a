"""Arrays that lie in a file as one run of bytes: .npy and safetensors.

They are read with pread and never mapped, because touching a mapping of a file that was cut short kills the process.
"""

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from service.engine.sources import swap_bytes
from service.ops.dtypes import Array
from service.ops.errors import Refusal
from service.storage.arrays import PAGE, DiskArray, unreadable
from service.wire import npy
from service.wire.tensors import Header

GATHER_BYTES = 2**20  # the most that is read at once in order to pick elements out of it


class File:
    """An open file. It stays readable if its name is replaced or removed. A pickled copy opens the same path."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        # Not blocking, so that a named pipe is refused and not waited for.
        self._file = open(path, "rb", 0, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))  # noqa: SIM115
        status = os.fstat(self._file.fileno())
        self.size, self.version = status.st_size, (status.st_size, status.st_mtime_ns)
        if not stat.S_ISREG(status.st_mode):
            self._file.close()
            raise unreadable(name, "It is not a regular file.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):  # a worker's copy has no owner to close it
            self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Remote, (self.path, self.name, self.version)

    def read(self, offset: int, size: int) -> bytes:
        data = bytearray(size)
        self.fill(memoryview(data), offset)
        return bytes(data)

    def fill(self, target: memoryview, offset: int) -> None:
        while target:
            try:
                count = os.preadv(self._file.fileno(), [target], offset)
            except OSError as error:
                raise unreadable(self.name, f"{error.strerror}.") from None
            if not count:
                raise unreadable(self.name, f"It is cut short: there is nothing at byte {offset}.")
            target, offset = target[count:], offset + count


@dataclass
class _Remote:
    """A file on a cluster's worker. It opens on first use, where a failure can be reported as that task's."""

    path: Path
    name: str
    version: tuple[int, int]
    _file: File | None = None

    def fill(self, target: memoryview, offset: int) -> None:
        if self._file is None:
            try:
                self._file = File(self.path, self.name)
            except OSError as error:
                advice = "Workers need --data's files at the same path."
                raise unreadable(self.name, f"A Dask worker could not open it: {error.strerror}. {advice}") from None
        if self._file.version != self.version:
            raise unreadable(self.name, "It changed while it was being read.")
        self._file.fill(target, offset)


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
        self._gather(values, offset, strides)
        values = swap_bytes(values) if self._big_endian else values
        return values.T if self.fortran else values

    def _gather(self, target: Array, offset: int, strides: list[int]) -> None:
        """Read straight into place where the elements are adjacent, and over gaps where those are under a page."""
        extent, gap = target.itemsize, 0
        for size, stride in zip(target.shape[::-1], strides[::-1], strict=True):
            if size > 1:
                gap = max(gap, stride - extent)
                extent += (size - 1) * stride
        if not gap:
            self._file.fill(target.reshape(-1).view(np.uint8).data, offset)
        elif gap <= PAGE and extent <= GATHER_BYTES:
            cover = np.empty(extent, np.uint8)
            self._file.fill(cover.data, offset)
            target[...] = np.ndarray(target.shape, target.dtype, cover, strides=strides)
        elif gap > PAGE or len(target) == 1:
            for index in range(len(target)):
                self._gather(target[index, ...], offset + index * strides[0], strides[1:])
        else:
            half = len(target) // 2
            self._gather(target[:half], offset, strides)
            self._gather(target[half:], offset + half * strides[0], strides)


def open_npy(file: File) -> FlatArray:
    try:
        length = npy.header_bytes(file.read(0, min(npy.PREFIX_BYTES, file.size)))
        header = npy.read_header(file.read(0, min(length, file.size)))
    except Refusal as refusal:
        raise unreadable(file.name, refusal.detail.partition(" For raw bytes")[0]) from None
    return FlatArray(file.name, file, length, header)
