"""Uploads: one safetensors file for each name, written beside its place and then renamed into it."""

import errno
import fcntl
import os
import re
import secrets
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from service.core.dtypes import Array
from service.core.errors import Refusal, show
from service.core.limits import check_size
from service.core.specs import Spec
from service.engine.loops.sources import Source, read_all
from service.kernels.numeric import canonical
from service.storage.arrays import StoredArray
from service.storage.formats.safetensors import Safetensors, write_header
from service.storage.ledger import INCOMING, SUFFIX, size_of, turn
from service.storage.listing import Listed, Page, listed
from service.storage.stores.disk import File, names_in, opening, refusal_for
from service.storage.stores.store import unreadable
from service.wire.replies import raw_bytes

FORMAT_VERSION = "1"
NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,127}")
_KEY = "tensor"


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        detail = (
            f"{show(name)} is not a name for an upload: use 1 to 128 of A-Z a-z 0-9 . _ - and do not start with a dot."
        )
        raise Refusal("invalid_name", detail)


def _missing(name: str) -> Refusal:
    return Refusal("tensor_not_found", f"There is no upload {show(name)}. GET /v1/tensors lists them.")


def _unavailable(cause: str) -> Refusal:
    return Refusal("storage_unavailable", f"The folder that --store names {cause}.")


@contextmanager
def _using_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise refusal_for("--store", error) from None
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            detail = f"The disk under --store has no room: {error.strerror}. Delete an upload."
            raise Refusal("store_full", detail) from None
        raise _unavailable("is gone" if error.errno == errno.ENOENT else f"cannot be used: {error.strerror}") from None


class Store:
    """The folder that --store names."""

    def __init__(self, folder: Path, quota: int) -> None:
        self._folder = folder
        self._quota = quota
        folder.mkdir(parents=True, exist_ok=True)
        with turn(folder) as ledger:
            ledger.recount()
            ledger.taken()

    def check_available(self) -> None:
        if not self._folder.is_dir():
            raise _unavailable("is gone")

    def check_writable(self) -> None:
        self.check_available()
        if not os.access(self._folder, os.W_OK):
            raise _unavailable("is read-only")

    @contextmanager
    def open(self, name: str) -> Iterator[StoredArray]:
        with self._file(name) as file:
            stored = Safetensors(file)
            version, order = map(stored.metadata.get, ("opserve", "order"))
            if version != FORMAT_VERSION or order not in ("C", "F") or _KEY not in stored.entries:
                raise unreadable(name, f"It is not an upload in format {FORMAT_VERSION}.")
            array = stored.open(_KEY, name, transposed=order == "F")
            array.shared = False
            yield array

    def _file(self, name: str) -> File:
        with opening(name, _missing(name)):
            try:
                return File(self._own_path(name), name)
            except FileNotFoundError:
                self.check_available()
                raise

    def list(self, page: Page) -> Generator[Listed]:
        with _using_the_disk():
            names = names_in(self._folder, SUFFIX)
        for name in filter(page.has, page.among(names)):
            try:
                with ExitStack() as files:
                    found = listed(name, partial(files.enter_context, self.open(name)))
            except Refusal as refusal:
                if refusal.code != "tensor_not_found":  # it has just been deleted, or never was an upload
                    raise
            else:
                yield found

    def delete(self, name: str) -> None:
        with _using_the_disk():
            with turn(self._folder) as ledger:
                try:
                    ledger.remove(self._own_path(name))
                except FileNotFoundError:
                    raise _missing(name) from None
            self._sync()

    @contextmanager
    def begin(self, name: str, spec: Spec, fortran: bool) -> Iterator["Upload"]:
        """Claim room for an upload. Unless it is committed, nothing of it remains."""
        stored = Spec(spec.dtype, spec.shape[::-1]) if fortran else spec
        header = write_header(_KEY, stored, {"opserve": FORMAT_VERSION, "order": "F" if fortran else "C"})
        incoming, size = self._folder / f"{INCOMING}{secrets.token_hex(16)}", len(header) + spec.nbytes
        with ExitStack() as cleanup:
            cleanup.callback(self._discard, incoming)
            with _using_the_disk(), turn(self._folder) as ledger:
                growth = size - size_of(self._target(name))
                if ledger.taken() + growth > self._quota:
                    ledger.recount()
                needed = ledger.taken() + growth
                check_size("Uploads would take", needed, self._quota, "--store-quota", "store_full", "Delete one.")
                file = cleanup.enter_context(ledger.create(incoming))
                fcntl.flock(file, fcntl.LOCK_EX)
                file.truncate(size)  # its size is its claim on the quota
            upload = Upload(file, partial(self._put_in_place, incoming, name))
            upload.write_bytes(memoryview(header))
            yield upload

    def _put_in_place(self, incoming: Path, name: str) -> bool:
        with turn(self._folder) as ledger:
            existed = (target := self._target(name)).exists()
            ledger.replace(incoming, target)
        self._sync()
        return existed

    def _discard(self, incoming: Path) -> None:
        with suppress(OSError):  # the next upload removes what stays
            if incoming.exists():
                with turn(self._folder) as ledger:
                    ledger.remove(incoming)

    def _sync(self) -> None:
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _twin_of(self, name: str) -> str | None:
        """On a disk that ignores case, the other upload that this name would lead to."""
        if not (self._folder / f"{name}{SUFFIX.upper()}").exists() or name in (names := names_in(self._folder, SUFFIX)):
            return None
        return next((each for each in names if each.lower() == name.lower()), None)

    def _own_path(self, name: str) -> Path:
        if not NAME.fullmatch(name) or self._twin_of(name):
            raise _missing(name)
        return self._folder / f"{name}{SUFFIX}"

    def _target(self, name: str) -> Path:
        if twin := self._twin_of(name):
            detail = f"The disk under --store ignores case, so {show(name)} would replace {show(twin)}."
            raise Refusal("invalid_name", f"{detail} Choose another name, or delete that one.")
        return self._own_path(name)


class Upload:
    """An upload that is being written, and is not visible until it is committed."""

    def __init__(self, file: BinaryIO, put_in_place: Callable[[], bool]) -> None:
        self._file, self._put_in_place = file, put_in_place

    def write(self, values: Array | Source) -> None:
        """The next elements, as a vector."""
        self.write_bytes(raw_bytes(canonical(read_all(values))))

    def write_bytes(self, data: memoryview) -> None:
        with _using_the_disk():
            while data:
                data = data[self._file.write(data) :]

    def commit(self) -> bool:
        """Make it durable, then visible. Returns whether it replaced another."""
        with _using_the_disk():
            os.fsync(self._file.fileno())
            return self._put_in_place()
