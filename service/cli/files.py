"""The arrays that this process reads itself: in local files, on S3 and on standard input."""

import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path

from service.cli.paths import STANDARD_INPUT
from service.storage.arrays import StoredArray, sliced
from service.storage.conventions import readable
from service.storage.data import Data
from service.storage.listing import Listed
from service.storage.quantized import check_scaled_once
from service.storage.stores.roots import S3, local_root, s3_root
from service.storage.templates import Template
from service.storage.texts import Digest
from service.surveys.places import Place


class LocalFiles:
    def __init__(self, decode: bool | None, data_auth: str) -> None:
        self.decode = decode
        self._data_auth = data_auth
        self._inputs: list[StoredArray] = []
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    def under(self, path: str, with_extents: bool = True) -> dict[str, Listed]:
        data, inner = self._locate(path)
        with _interruptible():
            return dict(data.under(inner, with_extents))

    def reading(self, name: str, decode: bool | None) -> AbstractContextManager[StoredArray]:
        return readable(self._stored(name), decode)

    def place(self, path: str) -> Place:
        data, inner = self._locate(path)
        under, members = partial(data.under, inner), partial(data.members, inner)
        return Place(path, under, self._stored, self.decode, members=members, text_digest=self._text_digest)

    def _text_digest(self, name: str) -> Digest:
        data, inner = self._locate(name)
        return data.text_digest(inner)

    def _stored(self, name: str) -> AbstractContextManager[StoredArray]:
        data, inner = self._locate(name)
        return data.open(inner)

    def open(self, name: str, slicing: str | None) -> StoredArray:
        """An input of the command's one question, which stays open until `close`."""
        array = self._cleanup.enter_context(self.reading(name, self.decode))
        self._inputs.append(array)
        check_scaled_once(self._inputs)
        return sliced(array, slicing)

    def template(self, name: str) -> Template | None:
        """For a name with {n}. Its file stays open until `close`."""
        data, inner = self._locate(name)
        return self._cleanup.enter_context(data.template(inner))

    def _locate(self, name: str) -> tuple[Data, str]:
        """The store that a name on the command line is in, and its name there."""
        if name.startswith(S3):
            bucket, _, key = name.removeprefix(S3).partition("/")
            return Data(s3_root(S3 + bucket, self._data_auth, S3 + bucket)), key or "."
        if name.partition("/")[0] == STANDARD_INPUT:
            return Data(local_root(self._folder_with_standard_input)), name
        if name.startswith("/"):
            return Data(local_root(Path("/"), "/", confined=False)), name.lstrip("/") or "."
        return Data(local_root(Path.cwd(), "", confined=False)), name

    @cached_property
    def _folder_with_standard_input(self) -> Path:
        """It is copied to disk, as formats need to seek and questions may need several passes."""
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="opserve-")))
        with (folder / STANDARD_INPUT).open("wb") as file, _interruptible():
            shutil.copyfileobj(sys.stdin.buffer, file)
        return folder


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio takes Ctrl-C as a wish to cancel, which blocking code would not hear of."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
