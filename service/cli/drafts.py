"""A file that the command writes appears only once it is whole and on disk. Until then it is a hidden draft."""

import os
import secrets
import shutil
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from service.cli.flags import CommandError
from service.core.files import write_all
from service.core.sizes import MIB

SYNCED_FROM = 4 * MIB
_DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


def is_stream(path: Path) -> bool:
    """A pipe or a device. /dev/stdout is one even if the shell has pointed it at a file."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or path.parent in _DEVICE_FOLDERS


@contextmanager
def drafting(path: Path, check: Callable[[Path], None]) -> Iterator[BinaryIO]:
    """`check` may refuse to replace what is at the path. It is asked again at the end, as that may have changed."""
    if is_stream(path):  # which cannot be written out of order
        with path.open("ab") as stream, tempfile.TemporaryFile() as draft:
            yield draft
            draft.seek(0)
            shutil.copyfileobj(draft, stream)
        return
    check(path)
    place = Path(os.path.realpath(path))
    draft_path = _hidden_beside(place)
    mode = 0o600 if place.exists() else 0o666  # what it replaces may be private
    try:
        with open(draft_path, "x+b", opener=partial(os.open, mode=mode)) as draft:
            yield draft
            draft.flush()
            os.fsync(draft.fileno())
            check(path)
            if place.exists():
                _copy_permissions(place.stat(), draft.fileno())
        draft_path.replace(place)
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft_path.unlink()
    _sync_folder(place.parent)


@contextmanager
def drafting_folder(path: Path, check: Callable[[Path], None]) -> Iterator[Path]:
    """No system call puts a folder in another's place, so for an instant there is neither."""
    check(path)
    place = Path(os.path.realpath(path))
    draft = _hidden_beside(place)
    old = _hidden_beside(place)
    try:
        draft.mkdir(0o700 if place.exists() else 0o777)
        yield draft
        for folder, _, _ in os.walk(draft):
            _sync_folder(Path(folder))
        check(path)
        if place.exists():
            descriptor = os.open(draft, os.O_RDONLY)
            try:
                _copy_permissions(place.stat(), descriptor)
            finally:
                os.close(descriptor)
            place.rename(old)
        draft.rename(place)
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)
    _sync_folder(place.parent)


@contextmanager
def writing_behind(draft: BinaryIO) -> Iterator[Callable[[memoryview, int], None]]:
    """Writes at offsets, from any thread. The disk works meanwhile, so the last fsync has little to wait for."""
    descriptor, is_due = draft.fileno(), threading.Event()
    unsynced, is_over = 0, False

    def write(data: memoryview, offset: int) -> None:
        nonlocal unsynced
        write_all(descriptor, data, offset)
        unsynced += len(data)  # threads may miscount, which does no harm
        if unsynced >= SYNCED_FROM:
            unsynced = 0
            is_due.set()

    def keep_syncing() -> None:
        while is_due.wait():
            is_due.clear()
            if is_over:
                return
            os.fsync(descriptor)

    with ThreadPoolExecutor(1, "opserve-sync") as thread:
        syncing = thread.submit(keep_syncing)
        try:
            yield write
        finally:
            is_over = True
            is_due.set()
        syncing.result()  # the system tells of a failed write only once, so a later fsync would pass


def _hidden_beside(place: Path) -> Path:
    return place.with_name(f".opserve-{secrets.token_hex(8)}.part")


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if os.fstat(descriptor).st_gid != old.st_gid:
        try:
            os.fchown(descriptor, -1, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # or another group would get the old one's rights
    os.fchmod(descriptor, mode)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every file system can, and the file is in place by now
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
