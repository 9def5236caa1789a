"""How many bytes a folder of uploads holds, without looking at each of them.

Processes that share the folder take turns by one lock file, which also holds the count. The count is believed only if
nothing else has changed the folder since. A file being written is locked by its writer, so one that nobody has locked
was left by a process that died. Whatever else the folder holds is neither counted nor touched.
"""

import errno
import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, ValidationError

from service.storage.upload_format import upload_status

_INCOMING = re.compile(r"\.incoming-[0-9a-f]{32}")
_OUR_LOCK = re.compile(rb'[\n\0]*|[{\n]"folder_changed".*', re.DOTALL)  # new, lost in a crash, struck out or whole


class _Count(BaseModel):
    folder_changed: int = 0
    stored: int = 0
    incoming: list[str] = []


def new_incoming(folder: Path) -> Path:
    return folder / f".incoming-{secrets.token_hex(16)}"


def _is_incoming(path: Path) -> bool:
    return bool(_INCOMING.fullmatch(path.name)) and path.is_file() and not path.is_symlink()


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


class Ledger:
    """One process's turn with the folder. It makes all changes to the folder's entries."""

    def __init__(self, folder: Path, text: bytes) -> None:
        self._folder = folder
        try:
            self._count = _Count.model_validate_json(text)
        except ValidationError:
            self._count = _Count()
        if self._count.folder_changed != folder.stat().st_mtime_ns:
            self.recount()

    def recount(self) -> None:
        paths = [self._folder / name for name in os.listdir(self._folder)]
        stored = sum(status.st_size for status in map(upload_status, paths) if status)
        self._count = _Count(stored=stored, incoming=[path.name for path in paths if _is_incoming(path)])

    def taken(self) -> int:
        """With the uploads under way, and after removing what dead writers left."""
        self._count.incoming = [name for name in self._count.incoming if self._is_in_use(self._folder / name)]
        return self._count.stored + sum(size_of(self._folder / name) for name in self._count.incoming)

    @staticmethod
    def _is_in_use(path: Path) -> bool:
        with suppress(FileNotFoundError), path.open("r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            path.unlink()
        return False

    def create(self, incoming: Path) -> BinaryIO:
        self._count.incoming.append(incoming.name)
        return incoming.open("xb", 0)

    def replace(self, incoming: Path, target: Path) -> None:
        growth = size_of(incoming) - size_of(target)
        incoming.replace(target)
        self._count.stored += growth

    def remove(self, path: Path) -> None:
        size = 0 if _is_incoming(path) else size_of(path)
        path.unlink()
        self._count.stored -= size

    def text(self) -> bytes:
        self._count.folder_changed = self._folder.stat().st_mtime_ns
        return self._count.model_dump_json().encode()


@contextmanager
def turn(folder: Path) -> Iterator[Ledger]:
    """The count is struck out first, so that one is never left behind by a process that dies in its turn."""
    with open(os.open(folder / ".lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b", 0) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _OUR_LOCK.fullmatch(text := lock.read()):
            raise OSError(errno.EEXIST, "its .lock is another program's file")
        ledger = Ledger(folder, text.partition(b"\n")[0])
        with suppress(OSError):  # a full disk must not keep anyone from deleting
            os.pwrite(lock.fileno(), b"\n", 0)
        try:
            yield ledger
        finally:
            with suppress(OSError):
                os.pwrite(lock.fileno(), ledger.text() + b"\n", 0)
