"""The files of a series mostly have the same headers, byte for byte, so that one's description does for the next.

libhdf5 knows of a dataset only what it has read. If a file has the same links in its root as the last one, and the same
bytes wherever the library read on from those, then it has the same datasets. Their values and the root's attributes,
such as a history, may differ.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import h5py
import msgpack

from service.storage.helpers.child import ParentsFile

MOST_NOTED = 2**20  # bytes of headers

Abouts = dict[str, dict[str, Any]]  # of each dataset, by its path


class NotingFile:
    """A file that notes what is read of it, while `noted` is not None."""

    def __init__(self, file: ParentsFile) -> None:
        self._file, self._room = file, MOST_NOTED
        self.size, self.read, self.seek, self.tell = file.size, file.read, file.seek, file.tell
        self.noted: dict[tuple[int, int], bytes] | None = None

    def readinto(self, target: Any) -> int:
        offset, count = self._file.seek(0, os.SEEK_CUR), self._file.readinto(target)
        if self.noted is not None:
            self._room -= count
            if self._room < 0:
                self.noted = None
            else:
                self.noted[offset, len(target)] = bytes(target[:count])
        return count

    def has(self, noted: dict[tuple[int, int], bytes]) -> bool:
        for (offset, size), data in noted.items():
            self.seek(offset)
            if self.read(size) != data:
                return False
        return True


class _Described(NamedTuple):
    links: list[Any]
    noted: dict[tuple[int, int], bytes]
    packed_abouts: bytes


_last: list[_Described] = []


def _links(root: Any) -> list[Any] | None:
    """Where each leads. None if one is soft, since its target is written among what is not compared."""
    found = [root.id.get_create_plist().get_userblock()]  # from whose end addresses count
    for name in root.id:
        link = root.id.links.get_info(name)
        if link.type != h5py.h5l.TYPE_HARD:
            return None
        found.append((name, link.u))
    return found


def described(file: NotingFile, root: Any, describe: Callable[[Any], Abouts]) -> Abouts:
    """What `describe` gives for a file that has just been opened. It may not look at the root's attributes."""
    file.noted = {}
    links = _links(root)
    if _last and _last[0].links == links and file.has(_last[0].noted):
        file.noted = None
        return dict(msgpack.unpackb(_last[0].packed_abouts))
    abouts = describe(root)
    noted, file.noted = file.noted, None
    if links and noted and not any("fault" in each for each in abouts.values()):
        _last[:] = [_Described(links, noted, msgpack.packb(abouts, unicode_errors="replace"))]
    return abouts
