"""Uploads: one safetensors file for each name, written beside its place and then renamed into it."""

import copy
import errno
import fcntl
import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from service.core.dtypes import Array, raw_bytes
from service.core.errors import Refusal, show
from service.core.files import write_all
from service.core.labels import UNLABELLED, Labels
from service.core.limits import check_size
from service.core.specs import Spec
from service.engine.loops.sources import Source, read_all
from service.graph.marks import UNMARKED, Marks
from service.kernels.numeric import canonical
from service.runtime.requester import Requester, requester
from service.storage.arrays import StoredArray
from service.storage.ledger import Ledger, new_incoming, size_of, turn
from service.storage.listing import Listed, Page, listed
from service.storage.preconditions import ANYHOW, Preconditions
from service.storage.stores.disk import File, names_in, opening, refusal_for
from service.storage.templates import PLACEHOLDER, Template, match_in
from service.storage.upload_format import SUFFIX, UPLOAD_NAME, read_upload, upload_header, upload_status

Proceed = Callable[[], None]  # called just before the first change, which it can still prevent by raising


def _missing(name: str) -> Refusal:
    return Refusal("tensor_not_found", f"There is no upload {show(name)}. GET /v1/tensors lists them.")


def _unavailable(cause: str) -> Refusal:
    return Refusal("storage_unavailable", f"The folder that --store names {cause}.")


def _e_tag(status: os.stat_result) -> str:
    return f'"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"'


def _e_tag_at(path: Path) -> str | None:
    status = upload_status(path)
    return _e_tag(status) if status else None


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


def prepare_store(folder: Path) -> None:
    """Make the folder, count it, and remove what dead writers left."""
    folder.mkdir(parents=True, exist_ok=True)
    with _using_the_disk(), turn(folder) as ledger:
        ledger.recount()
        ledger.taken()


class Uploads:
    """The folder that --store names."""

    _prefix: str | None = ""  # of the names that may be used. None is for none.

    def __init__(self, folder: Path, quota: int) -> None:
        self._folder = folder
        self._quota = quota
        self._being_read: dict[tuple[Requester, str], str] = {}  # the ETag of each upload that a request has open
        prepare_store(folder)

    def within(self, prefix: str | None) -> "Uploads":
        """As if it held only the names that start so. No others can be written."""
        view = copy.copy(self)
        view._prefix = prefix
        return view

    def _has(self, name: str) -> bool:
        return self._prefix is not None and name.startswith(self._prefix)

    def check_allowed(self, name: str) -> None:
        """To write it. The answer is the same whether or not it exists."""
        if not self._has(name):
            allowed = f"only uploads whose names start with {show(self._prefix)}" if self._prefix else "no uploads"
            raise Refusal("forbidden", f"This key may change {allowed}, so not {show(name)}.")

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
            array, reading = read_upload(file), (requester(), name)
            array.shared, array.e_tag = False, _e_tag(file.status)
            self._being_read.setdefault(reading, array.e_tag)
            try:
                yield array
            finally:
                self._being_read.pop(reading, None)

    @contextmanager
    def template(self, name: str) -> Iterator[Template | None]:
        """None for a name with no `{n}`."""

        def find() -> Iterator[str | None]:
            with _using_the_disk():
                names = names_in(self._folder, SUFFIX)
            for each in filter(self._has, filter(UPLOAD_NAME.fullmatch, names)):
                if (match := match_in(name, each)) and upload_status(self._folder / f"{each}{SUFFIX}"):
                    yield match

        yield Template(name, find, self.open) if PLACEHOLDER in name else None

    def _file(self, name: str) -> File:
        with opening(name, _missing(name)):
            path = self._own_path(name)
            is_denied = os.path.exists(path) and not os.access(path, os.R_OK)  # it may be ours, so say what is wrong
            if not (is_denied or upload_status(path)):
                self.check_available()
                raise _missing(name)
            return File(path, name)

    def list(self, page: Page) -> Generator[Listed]:
        with _using_the_disk():
            names = names_in(self._folder, SUFFIX)
        for name in filter(page.has, filter(self._has, page.among(names))):
            try:
                with ExitStack() as files:
                    found = listed(name, partial(files.enter_context, self.open(name)))
            except Refusal as refusal:
                if refusal.code != "tensor_not_found":  # it has just been deleted, or never was an upload
                    raise
            else:
                yield found

    def delete(self, name: str, conditions: Preconditions, proceed: Proceed) -> None:
        self.check_allowed(name)
        with self._changing() as ledger:
            if not (e_tag := _e_tag_at(path := self._own_path(name))):
                raise _missing(name)
            conditions.check_before_writing(name, e_tag)
            proceed()
            ledger.remove(path)

    def check_replaceable(self, name: str, conditions: Preconditions) -> None:
        """What `begin` checks, for a result whose size is not known yet."""
        self.check_allowed(name)
        self.check_writable()
        with _using_the_disk(), turn(self._folder):
            self._target(name, self._with_what_was_read(name, conditions))

    @contextmanager
    def begin(
        self,
        name: str,
        spec: Spec,
        fortran: bool,
        conditions: Preconditions = ANYHOW,
        marks: Marks = UNMARKED,
        labels: Labels = UNLABELLED,
    ) -> Iterator["Upload"]:
        """Claim room for an upload. Unless it is committed, nothing of it remains."""
        self.check_allowed(name)
        header = upload_header(spec, fortran, marks, labels)
        incoming, size = new_incoming(self._folder), len(header) + spec.nbytes
        conditions = self._with_what_was_read(name, conditions)
        with ExitStack() as cleanup:
            cleanup.callback(self._discard, incoming)
            with _using_the_disk(), turn(self._folder) as ledger:
                growth = size - size_of(self._target(name, conditions))
                if ledger.taken() + growth > self._quota:
                    ledger.recount()
                self._check_quota(ledger.taken() + growth)
                file = cleanup.enter_context(ledger.create(incoming))
                fcntl.flock(file, fcntl.LOCK_EX)
                file.truncate(size)  # its size is its claim on the quota
            upload = Upload(name, spec, conditions, incoming, file, len(header))
            upload.write_at(memoryview(header), -len(header))
            yield upload

    def _check_quota(self, needed: int) -> None:
        if self._prefix and needed > self._quota:  # the sum would tell of others' uploads
            raise Refusal("store_full", "There is no room for this upload in --store-quota. Delete one.")
        check_size("Uploads would take", needed, self._quota, "--store-quota", "store_full", "Delete one.")

    def commit(self, uploads: Sequence["Upload"], proceed: Proceed) -> Sequence["Committed"]:
        """Make them all durable, and then visible. If a condition fails for one, none is."""
        with _using_the_disk():
            for upload in uploads:
                os.fsync(upload.file.fileno())
        with self._changing() as ledger:
            targets = [self._target(upload.name, upload.conditions) for upload in uploads]
            proceed()
            return [_put_in_place(upload, target, ledger) for upload, target in zip(uploads, targets, strict=True)]

    @contextmanager
    def _changing(self) -> Iterator[Ledger]:
        """A turn whose changes are then made durable. What can be known to fail does so before it."""
        self.check_writable()
        with _using_the_disk():
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                with turn(self._folder) as ledger:
                    yield ledger
                os.fsync(folder)
            finally:
                os.close(folder)

    def _with_what_was_read(self, name: str, conditions: Preconditions) -> Preconditions:
        """A request that stores over its own input must not undo what another has stored since it read that."""
        return conditions._replace(was_read=self._being_read.get((requester(), name)))

    def _discard(self, incoming: Path) -> None:
        with suppress(OSError):  # the next upload removes what stays
            if incoming.exists():
                with turn(self._folder) as ledger:
                    ledger.remove(incoming)

    def _twin_of(self, name: str) -> str | None:
        """On a disk that ignores case, the other upload that this name would lead to."""
        if not (self._folder / f"{name}{SUFFIX.upper()}").exists() or name in (names := names_in(self._folder, SUFFIX)):
            return None
        return next((each for each in names if each.lower() == name.lower()), None)

    def _own_path(self, name: str) -> Path:
        if not (self._has(name) and UPLOAD_NAME.fullmatch(name)) or self._twin_of(name):
            raise _missing(name)
        return self._folder / f"{name}{SUFFIX}"

    def _target(self, name: str, conditions: Preconditions) -> Path:
        """Where an upload goes, if it may."""
        if twin := self._twin_of(name):
            other = show(twin) if self._has(twin) else "another upload"
            detail = f"The disk under --store ignores case, so {show(name)} would replace {other}."
            raise Refusal("invalid_name", f"{detail} Choose another name, or delete that one.")
        path = self._own_path(name)
        is_taken, e_tag = os.path.lexists(path), _e_tag_at(path)
        if is_taken and not e_tag:
            detail = f"The folder of --store has a {show(path.name)} that is not an upload, or cannot be read."
            raise Refusal("invalid_name", f"{detail} Choose another name, or move that away.")
        conditions.check_before_writing(name, e_tag)
        return path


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
