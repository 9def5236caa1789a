"""Opening and reading one file, with every failure as a refusal that names it.

Files are read with pread and never mapped, because touching a mapping of a file that was cut short kills the process.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from service.core.errors import Refusal, show


def unreadable(name: str, fault: str) -> Refusal:
    return Refusal("unreadable_file", f"{show(name)} cannot be read. {fault}")


def refusal_for(name: str, error: OSError) -> Refusal:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return Refusal("overloaded", f"Too many files were open to read {show(name)}. Try again after Retry-After.")
    return unreadable(name, f"{error.strerror}.")


@contextmanager
def opening(name: str, missing: Refusal) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
        raise missing if absent else refusal_for(name, error) from None


def inside(path: Path, bound: Path) -> Path | None:
    """Where a path really leads, unless that is outside a folder."""
    real = Path(os.path.realpath(path, strict=True))  # otherwise it stops resolving at a loop of links
    return real if real.is_relative_to(bound) else None


class Version(NamedTuple):
    """What tells that a file has been written to, on any machine that sees it."""

    size: int
    modified: int

    @classmethod
    def of(cls, file: Path | int) -> Self:
        status = os.stat(file)
        return cls(status.st_size, status.st_mtime_ns)

    def check(self, file: Path | int, name: str) -> None:
        with opening(name, _gone(name)):
            if self.of(file) != self:
                raise unreadable(name, "It changed while it was being read.")


def _gone(name: str) -> Refusal:
    return unreadable(name, "It was removed while it was being read, or a Dask worker does not have it at that path.")


class File:
    """An open file. It stays readable if its name is replaced or removed."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # or a named pipe would be waited for
        if not stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            os.close(self._descriptor)
            raise unreadable(name, "It is not a regular file.")
        self.version = Version.of(self._descriptor)
        self.size = self.version.size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Remote, (self.path, self.name, self.version)

    @contextmanager
    def steady(self) -> Iterator["File"]:
        """For reads that would be wrong if the file were written to in place."""
        yield self
        self.version.check(self._descriptor, self.name)

    def read(self, offset: int, size: int) -> bytes:
        data = bytearray(size)
        self.fill(memoryview(data), offset)
        return bytes(data)

    def fill(self, target: memoryview, offset: int) -> None:
        while target:
            try:
                count = os.preadv(self._descriptor, [target], offset)
            except OSError as error:
                raise refusal_for(self.name, error) from None
            if not count:
                raise unreadable(self.name, f"It is cut short: there is nothing at byte {offset}.")
            target, offset = target[count:], offset + count


@dataclass
class _Remote:
    """A File on a cluster's worker. Nothing owns it there, so it is open only during a read."""

    path: Path
    name: str
    version: Version

    @contextmanager
    def steady(self) -> Iterator[File]:
        with opening(self.name, _gone(self.name)), File(self.path, self.name) as file:
            file.version = self.version
            with file.steady():
                yield file
