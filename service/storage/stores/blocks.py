"""A file for code that reads a little here and a little there, which on a remote store would be a request each time."""

from functools import lru_cache

from service.storage.stores.store import Blob

KEPT_BLOCKS = 8


class Blocks:
    """It fetches whole blocks, and keeps the last few. It is safe on several threads."""

    def __init__(self, file: Blob) -> None:
        side = self._side = 2**20 if file.is_remote else 2**16
        self._size = file.size
        self.most_bytes = min(KEPT_BLOCKS * side, file.size)
        self._block = lru_cache(KEPT_BLOCKS)(lambda start: file.read(start, min(side, file.size - start)))

    def at(self, offset: int, size: int) -> bytes:
        """Fewer bytes only at the end."""
        end = min(offset + size, self._size)
        starts = range(offset - offset % self._side, end, self._side) if offset < end else ()
        return b"".join(self._block(start)[max(offset - start, 0) : end - start] for start in starts)
