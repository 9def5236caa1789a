"""The folder of one Zarr array, as a store for the zarr package.

Zarr reads a chunk that it does not get as the fill value. Its own LocalStore gives nothing, or too few bytes, for a
broken link, a folder or a shard that is cut short, and it follows links anywhere. This store refuses all of those.
"""

import asyncio
import stat
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype

from service.core.errors import Refusal, show
from service.storage.stores.disk import File, inside, opening, unreadable


def _bounds(request: ByteRequest | None, size: int) -> tuple[int, int]:
    match request:
        case RangeByteRequest(start, end):
            return start, end
        case OffsetByteRequest(offset):
            return offset, size
        case SuffixByteRequest(suffix):
            return size - suffix, size
    return 0, size


class ZarrFolder(Store):
    """A folder as a read-only store for the zarr package, with our own checks on each read."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, path: Path, name: str, bound: Path) -> None:
        super().__init__(read_only=True)
        self._path, self._name, self._bound = path, name, bound

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ZarrFolder) and other._path == self._path

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        return await asyncio.to_thread(self._read, key, prototype, byte_range)

    def _read(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None) -> Buffer | None:
        name = f"{self._name}/{key}"
        with opening(name, unreadable(name, "It is a broken link, or was removed while it was being read.")):
            if not (path := self._locate(key, name)):
                return None
            with File(path, name) as file, file.steady():
                start, end = _bounds(byte_range, file.size)
                if not 0 <= start < end <= file.size:
                    raise unreadable(name, f"It is cut short, at {file.size} bytes.")
                data = np.empty(end - start, np.uint8)
                file.fill(data.data, start)
        return prototype.buffer.from_array_like(data)

    def _locate(self, key: str, name: str) -> Path | None:
        """None for what was never written."""
        path = self._path
        for part in key.split("/"):
            path /= part
            try:
                is_link = stat.S_ISLNK(path.lstat().st_mode)
            except FileNotFoundError:
                return None
            if is_link:
                if not (real := inside(path, self._bound)):
                    raise Refusal("file_not_found", f"{show(name)} is a link that leads outside --data.")
                path = real
        return path

    def _unused(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("Reading an array takes only `get`.")

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unused
