"""A local folder as a store. Every failure is a refusal that names its file, and no link is followed out.

Files are read with pread and never mapped, because touching a mapping of a file that was cut short kills the process.
"""

import errno
import os
import secrets
import stat
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from service.core.errors import Refusal, show
from service.runtime.requester import requester
from service.storage import hub_cache
from service.storage.stores.reach import EVERYTHING, Reach
from service.storage.stores.store import (
    ZARR_METADATA,
    Blob,
    Entry,
    Extent,
    Fetched,
    Wanted,
    changed,
    cut_short,
    is_hidden,
    removed,
    unreadable,
)

BYTES_PER_NAME = 64  # beside its characters
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay")


def refusal_for(name: str, error: OSError) -> Refusal:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return Refusal("overloaded", "Too many files were open to read another. Try again after Retry-After.")
    return unreadable(name, f"{error.strerror}.")


@contextmanager
def opening(name: str, missing: Refusal | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise (missing or removed(name)) if error.errno in _ABSENT else refusal_for(name, error) from None


def _version(status: os.stat_result) -> tuple[int, int]:
    """What tells that a file has been written to, on any machine that sees it."""
    return status.st_size, status.st_mtime_ns


def may_change_unseen(touched: float) -> bool:
    """Whether a file that last changed then is still within that tick of its clock."""
    return abs(time.time() - touched) < (0.02 if touched % 1 else 2)


def _identity(status: os.stat_result) -> Hashable:
    """One that could change again unseen equals no other."""
    if may_change_unseen(status.st_ctime):
        return secrets.token_bytes()
    return status.st_dev, status.st_ino, status.st_ctime_ns, _version(status)


@lru_cache(64)
def _is_local(device: int) -> bool:
    """Only Linux says."""
    with suppress(OSError):
        for mount in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return mount.partition(" - ")[2].split()[0] in _LOCAL_FILE_SYSTEMS
    return False


def _last_written(path: str) -> float:
    """When a file was written or put in its place. For one that is absent, when its folder last gained or lost any."""
    folder = os.path.dirname(path)
    try:
        status = os.stat(path)
    except FileNotFoundError:
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        status = os.stat(folder)
    # The ctime alone would count a new mode or hard link. The mtime alone can be set to anything.
    return min(status.st_ctime, max(status.st_mtime, os.stat(folder).st_mtime))


def names_in(folder: Path | str, suffix: str = "") -> Sequence[str]:
    """Those with this suffix, without it and in order. Bytes that are not UTF-8 are written as escapes."""
    asking = requester()

    def listed() -> tuple[list[str], int]:
        names = []
        with os.scandir(folder) as entries:
            for entry in entries:
                asking.check()
                if (name := entry.name).endswith(suffix):
                    names.append((name if name.isascii() else _as_text(name)).removesuffix(suffix))
        return sorted(names), sum(map(len, names)) + BYTES_PER_NAME * len(names)

    return asking.remembered(("names", suffix, _identity(os.stat(folder))), listed)


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


class File(Blob):
    """An open file. It stays readable if its name is replaced or removed."""

    def __init__(self, path: Path | str, name: str) -> None:
        self.path, self.name = path, name
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # or a named pipe would be waited for
        if not stat.S_ISREG((status := os.fstat(self._descriptor)).st_mode):
            os.close(self._descriptor)
            raise unreadable(name, "It is not a regular file.")
        self.status = status
        self.size, self.version, self.identity = status.st_size, _version(status), _identity(status)

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        return _FileElsewhere, (self.path, self.name, self.size, self.version, self.identity)

    def fetch(self, extents: Iterable[Extent]) -> Iterator[tuple[Extent, memoryview]]:
        check = requester().check
        for extent in extents:
            check()
            if extent.offset + extent.size > self.size:
                raise cut_short(self.name, self.size)
            data = extent.into or np.empty(extent.size, np.uint8).data
            self.fill(data, extent.offset)
            yield extent, data
        self.check_unchanged()

    def check_unchanged(self) -> None:
        if _version(os.fstat(self._descriptor)) != self.version:
            raise changed(self.name)

    def fill(self, target: memoryview, offset: int) -> None:
        while target:
            try:
                count = os.preadv(self._descriptor, [target], offset)
            except OSError as error:
                raise refusal_for(self.name, error) from None
            if not count:
                raise cut_short(self.name, offset)
            target, offset = target[count:], offset + count


@dataclass
class _FileElsewhere(Blob):
    """A File on a cluster's worker. Nothing owns it there, so it is open only during a read."""

    path: Path | str
    name: str
    size: int
    version: tuple[int, int]
    identity: Hashable

    def fetch(self, extents: Iterable[Extent]) -> Iterator[tuple[Extent, memoryview]]:
        with opening(self.name), File(self.path, self.name) as file:
            if file.version != self.version:
                raise changed(self.name)
            yield from file.fetch(extents)


class DiskEntry(Entry):
    """A file or folder by its real path. With a `bound`, nothing outside that or hidden in it is reached."""

    place: str

    def __init__(
        self, path: str, name: str, bound: Path | None, status: os.stat_result | None = None, reach: Reach = EVERYTHING
    ) -> None:
        """Without a `status`, it is a folder."""
        self.place, self.name, self._bound, self.reach = path, name, bound, reach
        self.is_folder = status is None or stat.S_ISDIR(status.st_mode)
        self._identity = (path, _identity(status)) if status and not self.is_folder else None

    @property
    def identity(self) -> Hashable:
        return self._identity

    @property
    def is_whole(self) -> bool:
        return self.reach == EVERYTHING or self.reach.covers(self._from_root(self.place))

    def within(self, reach: Reach) -> "DiskEntry":
        return DiskEntry(self.place, self.name, self._bound, reach=reach)

    def _from_root(self, path: str) -> str:
        return path.removeprefix(str(self._bound)).lstrip("/")

    def open(self) -> File:
        with opening(self.name):
            return File(self.place, self.name)

    def child(self, part: str) -> "DiskEntry | None":
        name = self.name_of(part)
        if self._bound and is_hidden(part):
            return None
        try:
            if found := self._follow(self.place, part, name):
                entry = DiskEntry(found[0], name, self._bound, found[1], self.reach)
                is_disguised = self._bound and entry.is_folder and os.path.basename(entry.place) in ZARR_METADATA
                return None if is_disguised else entry
        except OSError as error:
            hint = ", or to a name that starts with a dot" if self._bound else ""
            hint += "" if self.reach == EVERYTHING else " or that this key may not read"
            nowhere = Refusal("file_not_found", f"{show(name)} is a link that leads nowhere{hint}.")
            raise nowhere if error.errno in _ABSENT else refusal_for(name, error) from None
        except Refusal:
            raise
        except ValueError:  # a character that no path can have
            return None
        if "\\x" in part and part in self.names():
            raise unreadable(name, "Its name is not UTF-8. Rename it.")
        return None

    def _follow(self, folder: str, part: str, name: str) -> tuple[str, os.stat_result] | None:
        """The real path of an entry and its status, or None if there is none."""
        path = f"{folder.removesuffix('/')}/{part}"
        is_named, own = part not in (".", ".."), self._from_root(path)
        if is_named and not self.reach.may_find(own):
            return None
        try:
            if is_named and not stat.S_ISLNK((status := os.lstat(path)).st_mode):
                return (path, status) if self.reach.finds(own, is_folder=stat.S_ISDIR(status.st_mode)) else None
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
                return None
            raise
        real = os.path.realpath(path, strict=True)  # otherwise it stops resolving at a loop of links
        if not self._bound:
            return real, os.stat(real)
        if not Path(real).is_relative_to(self._bound):
            detail = f"{show(name)} is a link, and links are not followed out of --data."
            raise Refusal("file_not_found", detail + hub_cache.advice(self._bound, Path(real)))
        target = self._from_root(real)
        if is_hidden(target) or (target and not self.reach.shows(target, is_folder=os.path.isdir(real))):
            raise FileNotFoundError(errno.ENOENT, name)  # just as if its target were not there
        return real, os.stat(real)

    def parent(self) -> "DiskEntry | None":
        if Path(self.place) == (self._bound or Path("/")):
            return None
        return DiskEntry(os.path.dirname(self.place), self.name_of(".."), self._bound, reach=self.reach)

    def has_our_clock(self) -> bool:
        with opening(self.name):
            return _is_local(os.stat(self.place).st_dev)

    def has_written_any(self, keys: Iterable[str], since: float) -> bool:
        """A date in the future is from before the clock was put back."""
        with opening(self.name):
            return any(since < _last_written(f"{self.place}/{key}") <= time.time() for key in keys)

    def names(self, *, fresh: bool = True) -> Sequence[str]:
        with opening(self.name):
            names = names_in(self.place)
        if self.is_whole:
            return names
        return [name for name in names if self.reach.shows(self._from_root(f"{self.place}/{name}"))]

    def check_available(self) -> None:
        if not os.path.isdir(self.place):
            raise Refusal("storage_unavailable", "The folder that --data names is gone.")

    def some_names(self) -> Iterable[str]:
        if not self.is_whole:
            return self.names()
        with opening(self.name), os.scandir(self.place) as entries:
            return [entry.name for entry in islice(entries, 64)]

    def fetch(self, wanted: Iterable[Wanted]) -> Iterator[tuple[Wanted, Fetched | None]]:
        check = requester().check
        for each in wanted:
            check()
            name = self.name_of(each.key)
            try:
                found = self._fetch(each, name) if each.size else None
            except OSError as error:
                gone = unreadable(name, "It is a broken link, or was removed while it was being read.")
                raise gone if error.errno in _ABSENT else refusal_for(name, error) from None
            yield each, found

    def _fetch(self, wanted: Wanted, name: str) -> Fetched | None:
        path = self.place
        for part in wanted.key.split("/"):
            if not (found := self._follow(path, part, name)):
                return None
            path = found[0]
        with File(path, name) as file:
            ((_, data),) = file.fetch([Extent(*wanted.bounds(name, file.size))])
            return Fetched(data, file.version, file.status.st_ctime)
