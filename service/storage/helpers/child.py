"""A helper process. The system ends it if it spins, and denies it more memory than its task can need."""

import importlib
import io
import os
import re
import resource
import signal
import sys
import warnings
from contextlib import suppress
from functools import lru_cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgpack

IDLE_SECONDS = 20
BASE_BYTES = 2**28  # for Python, the libraries, and a file's metadata
SPIN_SECONDS = 2  # of CPU, with no new part of the file read
BLOCK, KEPT_BLOCKS = (
    2**15,
    32,
)  # A library reads its metadata in crumbs, and to ask for each would take most of its time.
SLOWEST_CODEC = 2**21  # bytes a second


class TaskError(Exception):
    """A fault whose cause is known. The text is a sentence that gives it."""


def allowance(nbytes: int) -> int:
    return BASE_BYTES + 8 * nbytes


def _limit(nbytes: int, room: int | None) -> int:
    """Only Linux tells what a process has, and only it keeps to the limit."""
    if room is None or sys.platform != "linux":
        return allowance(nbytes)
    pages = int(Path("/proc/self/statm").read_text().split()[5])
    return min(pages * resource.getpagesize(), allowance(nbytes)) + room


def _fetch(parent: Connection, offset: int, size: int) -> bytes:
    parent.send_bytes(msgpack.packb(["read", [offset, size]]))
    return parent.recv_bytes()


class ParentsFile(io.RawIOBase):
    """The file that a task is about."""

    def __init__(self, parent: Connection, size: int, seconds: float) -> None:
        self.size = size
        self._parent = parent
        self._seconds = seconds
        self._position = 0
        self._seen: set[int] = set()
        self._block = lru_cache(KEPT_BLOCKS)(partial(_fetch, parent, size=BLOCK))

    def note_progress(self) -> None:
        signal.setitimer(signal.ITIMER_PROF, self._seconds)

    def readinto(self, target: Any) -> int:
        if self._position not in self._seen:
            self._seen.add(self._position)
            self.note_progress()
        count = 0
        while size := min(len(target) - count, 2**20, max(self.size - self._position, 0)):
            within = self._position % BLOCK
            if within + size <= BLOCK:
                target[count : count + size] = self._block(self._position - within)[within : within + size]
            else:
                target[count : count + size] = _fetch(self._parent, self._position, size)
            count, self._position = count + size, self._position + size
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        return self._position


def _answer(
    parent: Connection, task: str, arguments: dict[str, Any], nbytes: int, room: int | None, file_size: int | None
) -> bytes:
    module, _, name = task.partition(".")
    function = getattr(importlib.import_module(f"service.storage.helpers.{module}"), name)
    kind, limit = "fault", _limit(nbytes, room)
    with suppress(ValueError):  # there is a lower limit already
        resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    # The signal's default action ends the process even while C code holds the GIL.
    signal.setitimer(signal.ITIMER_PROF, seconds := SPIN_SECONDS + nbytes / SLOWEST_CODEC)
    if file_size is not None:
        arguments["file"] = ParentsFile(parent, file_size, seconds)
    try:
        return bytes(msgpack.packb(["done", function(**arguments)], unicode_errors="replace"))
    except TaskError as error:
        fault = str(error)
    except MemoryError:
        kind = "no room"
        fault = f"Its library would need over {(room or limit) >> 20} MiB for it, which is the limit."
    except Exception as error:  # each library and codec has exceptions of its own
        kind = "no room" if re.search("(?i)alloc|memory", str(error)) else kind
        fault = f"It is damaged: {str(error)[:200].strip('.') or type(error).__name__}."
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return bytes(msgpack.packb([kind, fault], unicode_errors="replace"))


def serve() -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    parent = Connection(sys.stdin.fileno())
    with suppress(EOFError):
        while parent.poll(IDLE_SECONDS):
            parent.send_bytes(_answer(parent, **msgpack.unpackb(parent.recv_bytes())))
