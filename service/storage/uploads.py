"""Uploads: one safetensors file for each name, written beside its place and then renamed into it.

Processes that share the folder take turns by one lock file. A file being written is locked by its writer, so one that
nobody has locked was left by a process that died.
"""

import errno
import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from service.core.dtypes import Array
from service.core.errors import Refusal, show
from service.core.limits import check_size
from service.core.specs import Spec
from service.engine.loops.sources import Source, read_all
from service.kernels.numeric import canonical
from service.storage.arrays import DiskArray
from service.storage.formats.safetensors import Safetensors, write_header
from service.storage.listing import describe_each
from service.storage.stores.disk import File, opening, refusal_for, unreadable
from service.wire.replies import raw_bytes

FORMAT_VERSION = "1"
NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,127}")
_KEY = "tensor"
_SUFFIX = ".safetensors"
_INCOMING = ".incoming-"


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        detail = (
            f"{show(name)} is not a name for an upload: use 1 to 128 of A-Z a-z 0-9 . _ - and do not start with a dot."
        )
        raise Refusal("invalid_name", detail)


def _missing(name: str) -> Refusal:
    return Refusal("tensor_not_found", f"There is no upload {show(name)}. GET /v1/tensors lists them.")


@contextmanager
def _room_on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise refusal_for("--store", error) from None
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Refusal(
            "store_full", f"The disk under --store has no room: {error.strerror}. Delete an upload."
        ) from None


class Store:
    """The folder that --store names."""

    def __init__(self, folder: Path, quota: int) -> None:
        self._folder = folder
        self._quota = quota
        folder.mkdir(parents=True, exist_ok=True)
        with self._turn():
            self._sweep()

    @contextmanager
    def open(self, name: str) -> Iterator[DiskArray]:
        with opening(name, _missing(name)):
            file = File(self._path(name), name)
        with file:
            stored = Safetensors(file)
            version, order = map(stored.metadata.get, ("opserve", "order"))
            if version != FORMAT_VERSION or order not in ("C", "F") or _KEY not in stored.entries:
                raise unreadable(name, f"It is not an upload in format {FORMAT_VERSION}.")
            yield stored.open(_KEY, name, transposed=order == "F")

    def describe(self, after: str, prefix: str) -> Iterator[dict[str, Any]]:
        with opening("--store", unreadable("--store", "The folder is gone.")):
            names = [entry.removesuffix(_SUFFIX) for entry in os.listdir(self._folder) if entry.endswith(_SUFFIX)]
        return describe_each(sorted(names), self.open, after, prefix)

    def delete(self, name: str) -> None:
        with opening(name, _missing(name)), self._turn():
            self._path(name).unlink()
        self.sync()

    @contextmanager
    def begin(self, name: str, spec: Spec, fortran: bool) -> Iterator["Upload"]:
        """Claim room for an upload. Unless it is committed, nothing of it remains."""
        stored = Spec(spec.dtype, spec.shape[::-1]) if fortran else spec
        header = write_header(_KEY, stored, {"opserve": FORMAT_VERSION, "order": "F" if fortran else "C"})
        target, incoming = self._path(name), self._folder / f"{_INCOMING}{secrets.token_hex(16)}"
        with ExitStack() as cleanup:
            with _room_on_disk(), self._turn():
                needed = self._sweep(but=target.name) + len(header) + spec.nbytes
                check_size("Uploads would take", needed, self._quota, "--store-quota", "store_full", "Delete one.")
                file = cleanup.enter_context(incoming.open("xb", 0))
                cleanup.callback(incoming.unlink, missing_ok=True)
                fcntl.flock(file, fcntl.LOCK_EX)
                file.truncate(len(header) + spec.nbytes)  # its size is its claim on the quota
            upload = Upload(self, file, incoming, target)
            upload.write_bytes(memoryview(header))
            yield upload

    def replace(self, incoming: Path, target: Path) -> bool:
        with self._turn():
            existed = target.exists()
            incoming.replace(target)
        self.sync()
        return existed

    def sync(self) -> None:
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _path(self, name: str) -> Path:
        if not NAME.fullmatch(name):
            raise _missing(name)
        return self._folder / f"{name}{_SUFFIX}"

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with (self._folder / ".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _sweep(self, but: str = "") -> int:
        """Remove what dead writers left, and add up the sizes of the rest."""
        total = 0
        for entry in list(os.scandir(self._folder)):
            with suppress(FileNotFoundError):  # a writer that gives up does not wait for its turn
                if entry.name.startswith(_INCOMING):
                    with open(entry, "r+b") as file:
                        try:
                            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                            os.unlink(entry)
                        except BlockingIOError:
                            total += entry.stat().st_size
                elif entry.name.endswith(_SUFFIX) and entry.name != but:
                    total += entry.stat().st_size
        return total


class Upload:
    """An upload that is being written, and is not visible until it is committed."""

    def __init__(self, store: Store, file: BinaryIO, incoming: Path, target: Path) -> None:
        self._store, self._file, self._incoming, self._target = store, file, incoming, target

    def write(self, values: Array | Source) -> None:
        """The next elements, as a vector."""
        self.write_bytes(raw_bytes(canonical(read_all(values))))

    def write_bytes(self, data: memoryview) -> None:
        with _room_on_disk():
            while data:
                data = data[self._file.write(data) :]

    def commit(self) -> bool:
        """Make it durable, then visible. Returns whether it replaced another."""
        with _room_on_disk():
            os.fsync(self._file.fileno())
            return self._store.replace(self._incoming, self._target)
