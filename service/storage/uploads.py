"""Uploads: one safetensors file for each name, written beside its place and then renamed into it."""

import errno
import fcntl
import os
import secrets
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from service.core.dtypes import Array
from service.core.errors import Refusal, show
from service.core.limits import check_size
from service.core.specs import Spec
from service.engine.loops.sources import Source, read_all
from service.engine.runtime.requester import requester
from service.kernels.numeric import canonical
from service.storage.arrays import StoredArray
from service.storage.formats.safetensors import Safetensors, write_header
from service.storage.ledger import INCOMING, SUFFIX, Ledger, size_of, turn
from service.storage.listing import Listed, Page, listed
from service.storage.stores.disk import File, names_in, opening, refusal_for, write_all
from service.storage.stores.store import unreadable
from service.wire.preconditions import ANYHOW, Preconditions
from service.wire.replies import raw_bytes
from service.wire.tensors import UPLOAD_NAME

FORMAT_VERSION = "1"
_KEY = "tensor"


def _missing(name: str) -> Refusal:
    return Refusal("tensor_not_found", f"There is no upload {show(name)}. GET /v1/tensors lists them.")


def _unavailable(cause: str) -> Refusal:
    return Refusal("storage_unavailable", f"The folder that --store names {cause}.")


def _e_tag(status: os.stat_result) -> str:
    return f'"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"'


def _e_tag_at(path: Path) -> str | None:
    try:
        return _e_tag(path.stat())
    except FileNotFoundError:
        return None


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


class Uploads:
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
            array.shared, array.e_tag = False, _e_tag(file.status)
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

    def delete(self, name: str, conditions: Preconditions = ANYHOW) -> None:
        with _using_the_disk():
            with turn(self._folder) as ledger:
                if not (e_tag := _e_tag_at(path := self._own_path(name))):
                    raise _missing(name)
                conditions.check_before_writing(name, e_tag)
                ledger.remove(path)
            self._sync()

    @contextmanager
    def begin(self, name: str, spec: Spec, fortran: bool, conditions: Preconditions = ANYHOW) -> Iterator["Upload"]:
        """Claim room for an upload. Unless it is committed, nothing of it remains."""
        stored = Spec(spec.dtype, spec.shape[::-1]) if fortran else spec
        header = write_header(_KEY, stored, {"opserve": FORMAT_VERSION, "order": "F" if fortran else "C"})
        incoming, size = self._folder / f"{INCOMING}{secrets.token_hex(16)}", len(header) + spec.nbytes
        with ExitStack() as cleanup:
            cleanup.callback(self._discard, incoming)
            with _using_the_disk(), turn(self._folder) as ledger:
                conditions.check_before_writing(name, _e_tag_at(self._target(name)))
                growth = size - size_of(self._target(name))
                if ledger.taken() + growth > self._quota:
                    ledger.recount()
                needed = ledger.taken() + growth
                check_size("Uploads would take", needed, self._quota, "--store-quota", "store_full", "Delete one.")
                file = cleanup.enter_context(ledger.create(incoming))
                fcntl.flock(file, fcntl.LOCK_EX)
                file.truncate(size)  # its size is its claim on the quota
            upload = Upload(name, spec, conditions, incoming, file, len(header))
            upload.write_at(memoryview(header), -len(header))
            yield upload

    def commit(self, uploads: Sequence["Upload"]) -> Sequence["Committed"]:
        """Make them all durable, and then visible. If a condition fails for one, none is."""
        with _using_the_disk():
            for upload in uploads:
                os.fsync(upload.file.fileno())
            requester().check()
            with turn(self._folder) as ledger:
                targets = [self._target(upload.name) for upload in uploads]
                for upload, target in zip(uploads, targets, strict=True):
                    upload.conditions.check_before_writing(upload.name, _e_tag_at(target))
                done = [_put_in_place(upload, target, ledger) for upload, target in zip(uploads, targets, strict=True)]
            self._sync()
        return done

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
        if not UPLOAD_NAME.fullmatch(name) or self._twin_of(name):
            raise _missing(name)
        return self._folder / f"{name}{SUFFIX}"

    def _target(self, name: str) -> Path:
        if twin := self._twin_of(name):
            detail = f"The disk under --store ignores case, so {show(name)} would replace {show(twin)}."
            raise Refusal("invalid_name", f"{detail} Choose another name, or delete that one.")
        return self._own_path(name)


@dataclass
class Upload:
    """An upload that is being written, and is not visible until it is committed."""

    name: str
    spec: Spec
    conditions: Preconditions
    path: Path
    file: BinaryIO
    data_start: int
    _written: int = 0

    def write(self, values: Array | Source) -> None:
        """The next elements, as a vector."""
        self.write_at(data := raw_bytes(canonical(read_all(values))), self._written)
        self._written += len(data)

    def write_at(self, data: memoryview, offset: int) -> None:
        with _using_the_disk():
            write_all(self.file.fileno(), data, self.data_start + offset)


class Committed(NamedTuple):
    e_tag: str
    has_replaced: bool


def _put_in_place(upload: Upload, target: Path, ledger: Ledger) -> Committed:
    existed, now = target.exists(), time.time_ns()
    os.utime(upload.path, ns=(now, now))  # the disk's own clock is so coarse that two versions could share an ETag
    ledger.replace(upload.path, target)
    return Committed(_e_tag(target.stat()), existed)
