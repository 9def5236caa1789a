"""Where a dataset's chunks are, and the values behind rare filters.

Chunks are numbered in C order. A location is three int64: the offset in the file, the size, and a mask of the filters
that were skipped. A chunk that was never written has zeros.

A chunk is found by watching libhdf5 read it. After raising h5py, run tests/storage/test_hdf5_indexes.py.
"""

import math
from array import array
from typing import Any

import numpy as np

from service.storage.helpers.child import ParentsFile, TaskError
from service.storage.helpers.hdf5_walk import opened, resolve

_MISFIT = "It is damaged: its index of chunks does not fit its shape."
_NEVER_WRITTEN = "chunk storage is not allocated"  # libhdf5 has no error code for it


def _grid(dataset: Any) -> list[int]:
    return [-(-size // side) for size, side in zip(dataset.shape, dataset.chunks, strict=True)]


def locate_all(file: ParentsFile, path: bytes) -> bytes:
    """By one walk over the index."""
    found = array("Q")
    with opened(file) as root:
        dataset = resolve(root, path)
        grid, sides = _grid(dataset), dataset.chunks
        dataset.id.chunk_iter(
            lambda chunk: found.extend((*chunk.chunk_offset, chunk.byte_offset, chunk.size, chunk.filter_mask))
        )
    rows = np.frombuffer(found, np.int64).reshape(-1, len(grid) + 3)
    places, misfits = np.divmod(rows[:, :-3], sides)
    if misfits.any() or ((places < 0) | (places >= grid)).any():
        raise TaskError(_MISFIT)
    table = np.zeros((math.prod(grid), 3), np.int64)
    table[np.ravel_multi_index(tuple(places.T), grid)] = rows[:, -3:]
    if np.count_nonzero(table[:, 1]) != len(rows):  # one is there twice, or has no bytes
        raise TaskError(_MISFIT)
    return table.tobytes()


class _Spy:
    """A file that notes a read into `decoy`, and does not make it."""

    def __init__(self, file: ParentsFile, decoy: Any) -> None:
        self._file, self._decoy = file, decoy
        self.size, self.read, self.seek, self.tell = file.size, file.read, file.seek, file.tell
        self.noted: list[tuple[int, int]] = []

    def readinto(self, target: Any) -> int:
        if not np.may_share_memory(target, self._decoy):
            return self._file.readinto(target)
        self.noted.append((self.tell(), len(target)))
        return len(target)


def locate(file: ParentsFile, path: bytes, numbers: list[int], most_bytes: int) -> bytes:
    """By a search of the index for each.

    `get_chunk_info_by_coord` would walk the whole index each time. Only reading a chunk searches it, so libhdf5 is
    asked to do that, and we see where it looks.
    """
    found, decoy = array("Q"), np.empty(most_bytes, np.uint8)
    spy = _Spy(file, decoy)
    with opened(spy) as root:
        dataset = resolve(root, path)
        origins = np.transpose(np.unravel_index(numbers, _grid(dataset))) * dataset.chunks
        read = dataset.id.read_direct_chunk
        for origin in origins.tolist():
            try:
                skipped, _ = read(tuple(origin), out=decoy)
            except (OSError, RuntimeError, ValueError) as error:
                if _NEVER_WRITTEN in str(error):
                    found.extend((0, 0, 0))
                elif dataset.id.chunk_iter(lambda _: True):
                    raise
                else:  # there is no index before the first chunk is written, and then any error may come
                    return np.zeros((len(numbers), 3), np.int64).tobytes()
            else:
                offset, nbytes = spy.noted.pop()
                found.extend((offset, nbytes, skipped))
    return found.tobytes()


def read_chunk(file: ParentsFile, path: bytes, origin: list[int], shape: list[int]) -> bytes:
    """In the dataset's own byte order and in C order. What lies past its edge is zero."""
    wanted = tuple(slice(start, start + side) for start, side in zip(origin, shape, strict=True))
    with opened(file) as root:
        dataset = resolve(root, path)
        elements: Any = np.asarray(dataset[wanted[: dataset.ndim]])
        values = elements[..., *wanted[dataset.ndim :]]  # an array datatype has axes of its own
        chunk = np.zeros(shape, np.empty(0, dataset.dtype).dtype)
        chunk[tuple(map(slice, values.shape))] = values
    return chunk.tobytes()
