"""Compiled loops on disk, under ~/.cache/opserve/kernels. Whatever is wrong there costs only a compilation.

Numba's own cache notices a change only in a function's own file, needs a folder that it can write to even to read, and
runs whatever a damaged file holds.
"""

import fcntl
import hashlib
import logging
import os
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

KEPT_SECONDS = 30 * 24 * 3600  # for a version that nothing has used. Several may be in use at once.
DIGEST_BYTES = hashlib.sha256().digest_size

log = logging.getLogger("opserve")


def short_hash(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def folder_of_this_version() -> Path | None:
    """None for a user with no home."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    tools = sys.version, numba.__version__, np.__version__, bool(numba.config.BOUNDSCHECK), repr(numba.config.OPT)
    processor = cpu_target.target_context.codegen().magic_tuple()
    return root / "opserve/kernels" / short_hash(sources, tools, processor) if root.is_absolute() else None


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def _is_trusted(file: os.stat_result) -> bool:
    """It holds code, so nobody else may have written it."""
    return file.st_uid in (0, os.geteuid()) and not file.st_mode & 0o022


def _remove_unused(versions: Path) -> None:
    for folder in versions.glob("[0-9a-f]" * 16):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - KEPT_SECONDS:
                shutil.rmtree(folder)


class CachedLoop(NullCache):  # type: ignore[misc]
    """One file: a checksum, and then what Numba makes of a compiled function."""

    def __init__(self, folder: Path | None, name: str) -> None:
        self._folder, self._name = folder, name

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Of processes that start together, one compiles the loop and the others then find it."""
        with ExitStack() as held:
            if self._folder:
                with suppress(OSError):
                    self._folder.mkdir(0o755, parents=True, exist_ok=True)
                    held.callback(os.close, descriptor := os.open(self._folder, os.O_RDONLY))
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    os.utime(descriptor)  # it is in use
            yield

    def load_overload(self, _signature: Any, context: Any) -> Any:
        if (content := self._read()) is None:
            _warn_once("Compiling the kernels, as they are not in the cache. --kernels numpy starts at once.")
            return None
        rtsys.initialize(context)  # and not the rest of the compiler, which takes longer than all the loops
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, _signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:
            raise TypeError(f"{self._name} holds an address, which would mean nothing in another process")
        try:
            self._write(dumps(compiled._reduce()))
        except OSError as error:
            _warn_once(f"The compiled kernels cannot be kept ({error.strerror}). Set XDG_CACHE_HOME to a folder.")

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self._name.encode() + content).digest()

    def _read(self) -> bytes | None:
        if self._folder:
            with suppress(OSError), (self._folder / self._name).open("rb") as file:
                checksum, content = file.read(DIGEST_BYTES), file.read()
                if checksum == self._checksum(content) and _is_trusted(os.fstat(file.fileno())):
                    return content
        return None

    def _write(self, content: bytes) -> None:
        if not self._folder:
            raise FileNotFoundError(0, "there is no home folder")
        with tempfile.TemporaryDirectory(dir=self._folder) as drafts:
            draft = Path(drafts, self._name)
            draft.write_bytes(self._checksum(content) + content)
            draft.chmod(0o644)
            draft.replace(self._folder / self._name)
        _remove_unused(self._folder.parent)
