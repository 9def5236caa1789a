"""Scratch files, which have no name. So no other user can open one, and it is gone when its process ends."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from service.core.files import write_all
from service.core.sizes import short_size


class NoScratchError(Exception):
    """The quota or the disk is full, or the folder cannot be used. The work has to do without."""


@contextmanager
def _using_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoScratchError(error.strerror) from None


class ScratchFile:
    """Several threads may read and write it at once."""

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = file.fileno()

    def write(self, data: memoryview, offset: int) -> None:
        with _using_the_disk():
            try:
                write_all(self._descriptor, data, offset)
            except OSError:
                os.ftruncate(self._descriptor, 0)  # a full disk needs the room back now
                raise

    def read(self, target: memoryview, offset: int) -> None:
        with _using_the_disk():
            if os.preadv(self._descriptor, [target], offset) < len(target):
                raise NoScratchError("the copy was cut short")


class Scratch:
    """One process's part of --scratch-quota."""

    def __init__(self, folder: Path | None, quota: int) -> None:
        self.quota = quota
        self._folder = folder
        self._taken = 0
        self._lock = threading.Lock()

    def room(self) -> int:
        """How large a file could be now. Half of what is free on the disk is left to others."""
        return max(min(self.quota, (self._free_on_disk() or 0) // 2) - self._taken, 0)

    def shortage(self) -> str:
        """Why a copy cannot be written now, in words for a plan."""
        free = self._free_on_disk()
        if free is None:
            return "the scratch folder is missing or cannot be written"
        limit = "in its quota" if self.quota <= free // 2 else "on its disk"
        return f"scratch space has room for {short_size(self.room())} {limit}"

    def _free_on_disk(self) -> int | None:
        """None if the folder cannot be used."""
        try:
            folder = self._folder or Path(tempfile.gettempdir())
            is_usable = folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)
            return shutil.disk_usage(folder).free if is_usable else None
        except OSError:
            return None

    @contextmanager
    def file(self, nbytes: int) -> Iterator[ScratchFile]:
        with self._lock:
            if nbytes > self.room():
                raise NoScratchError("there is no room")
            self._taken += nbytes
        try:
            with _using_the_disk():
                file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115 - it is closed below
            with file:
                yield ScratchFile(file)
        finally:
            with self._lock:
                self._taken -= nbytes
