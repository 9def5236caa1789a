"""The file that --output names. It appears only once it is whole, so it may also be an input."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from service.cli.flags import CommandError
from service.core.dtypes import BFLOAT16, DType
from service.core.specs import Spec
from service.engine.loops.writing import WriteAt, Written
from service.storage.formats import safetensors
from service.storage.stores.disk import write_all
from service.wire import npy

KEY = "result"  # in a safetensors file


def _is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def check_can_hold(path: Path, dtype: DType) -> None:
    if dtype == BFLOAT16 and not _is_safetensors(path):
        raise CommandError("A .npy file has no code for bfloat16. Write a .safetensors file, or use --json.")


class Output:
    """A safetensors file if its name says so, and otherwise a .npy."""

    def __init__(self, path: Path, draft: BinaryIO) -> None:
        self._path, self._descriptor = path, draft.fileno()

    def begin(self, spec: Spec) -> Written:
        header = safetensors.write_header(KEY, spec, {}) if _is_safetensors(self._path) else npy.write_header(spec)
        write_all(self._descriptor, memoryview(header), 0)
        return Written(*spec, [lambda data, offset: write_all(self._descriptor, data, len(header) + offset)])

    async def writer(self, _: str, spec: Spec) -> WriteAt:
        return self.begin(spec).writers[0]


@contextmanager
def writing(path: Path) -> Iterator[Output]:
    if path.exists() and not path.is_file():  # such as /dev/stdout, which cannot be written out of order
        with path.open("wb") as device, tempfile.TemporaryFile() as draft:
            yield Output(path, draft)
            shutil.copyfileobj(draft, device)
        return
    place = path.resolve()
    draft_path = place.with_name(f".opserve-{secrets.token_hex(8)}.part")
    try:
        with draft_path.open("xb") as draft:
            yield Output(path, draft)
        if place.exists():
            shutil.copymode(place, draft_path)
        draft_path.replace(place)
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        draft_path.unlink(missing_ok=True)
