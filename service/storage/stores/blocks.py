"""A file for code that reads a little here and a little there, which on a remote store would be a request each time."""

import io
import os
from functools import lru_cache
from typing import Any

from service.storage.stores.store import Blob

KEPT_BLOCKS = 8


class Blocks(io.RawIOBase):
    """It fetches whole blocks, and keeps the last few. `at` is safe on several threads."""

    def __init__(self, file: Blob) -> None:
        side = self._side = 2**20 if file.is_remote else 2**16
        self._size, self._position, self.most_bytes = file.size, 0, min(KEPT_BLOCKS * side, file.size)
        self._block = lru_cache(KEPT_BLOCKS)(lambda start: file.read(start, min(side, file.size - start)))

    def at(self, offset: int, size: int) -> bytes:
        """Fewer bytes only at the end."""
        end = min(offset + size, self._size)
        starts = range(offset - offset % self._side, end, self._side) if offset < end else ()
        return b"".join(self._block(start)[max(offset - start, 0) : end - start] for start in starts)

    def readinto(self, target: Any) -> int:
        data = self.at(self._position, len(target))
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]) < 0:
            raise OSError("There is nothing before the start of a file.")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
