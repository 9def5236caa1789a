"""Asking a helper process. It reads a file only through us, so it needs no path and no keys."""

import atexit
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgpack

import service
from service.core.errors import Refusal
from service.runtime.pool import blocked
from service.runtime.requester import requester
from service.storage.helpers.child import IDLE_SECONDS, allowance
from service.storage.stores.blocks import Blocks
from service.storage.stores.store import Blob

MOST_HELPERS = 4

# A thread's stack counts toward a helper's memory, and these libraries would start one for each core.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "BLOSC_NTHREADS"), "1")
_PLAIN_MALLOC = {"ARROW_DEFAULT_MEMORY_POOL": "system"}  # Arrow's own would claim more than all of it at once

_places = threading.Semaphore(MOST_HELPERS)
_idle: list["_Helper"] = []
_rooms: list[int] = []  # that helpers have of the budget
_reserving = threading.Lock()


class HelperError(Exception):
    """The library could not do it. The text is a sentence that says why."""


class NoRoomError(HelperError):
    """With more memory, it might."""


class _Helper:
    def __init__(self) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "OPSERVE_"))}
        paths = filter(None, [str(Path(service.__file__).parents[1]), os.getenv("PYTHONPATH")])
        environment |= {"PYTHONPATH": os.pathsep.join(paths), **_ONE_THREAD, **_PLAIN_MALLOC}
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "service.storage.helpers"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,  # so that Ctrl-C is ours to handle
            )
            self._connection = Connection(ours.detach())
        self.idle_since = 0.0

    def ask(self, question: dict[str, Any], file: Blocks | None) -> tuple[str, Any]:
        check, most = requester().check, allowance(question["nbytes"])
        try:
            self._connection.send_bytes(msgpack.packb(question))
            while True:
                check()
                if self._connection.poll(0.05):
                    kind, value = msgpack.unpackb(self._connection.recv_bytes(most), unicode_errors="replace")
                    if kind != "read" or not file:
                        return kind, value
                    self._connection.send_bytes(file.at(*value))
        except (EOFError, OSError):
            raise self._death() from None

    def _death(self) -> Exception:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        if self.process.returncode == -signal.SIGPROF:
            return HelperError("It is damaged: its library went round in circles, and was stopped.")
        if self.process.returncode == -signal.SIGABRT:  # as C++ does when it is denied memory
            return NoRoomError("It is damaged: it crashed its library.")
        if self.process.returncode in (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGFPE):
            return HelperError("It is damaged: it crashed its library.")
        return Refusal("overloaded", "The process that reads such files was ended. Try again after Retry-After.")

    def end(self) -> None:
        self._connection.close()
        self.process.kill()
        self.process.wait()


def _take() -> _Helper:
    """One that has been idle for long is about to end by itself."""
    with suppress(IndexError):
        while True:
            helper = _idle.pop()
            if helper.process.poll() is None and time.monotonic() < helper.idle_since + IDLE_SECONDS / 2:
                return helper
            helper.end()
    try:
        return _Helper()
    except OSError as error:
        raise Refusal("overloaded", f"No process could be started to read a file: {error.strerror}.") from None


@contextmanager
def _a_place() -> Iterator[None]:
    if not _places.acquire(blocking=False):
        with blocked():  # the helpers may all be waiting for a bucket
            while not _places.acquire(timeout=0.05):
                requester().check()
    try:
        yield
    finally:
        _places.release()


@contextmanager
def _room(nbytes: int) -> Iterator[None]:
    """Another helper soon gives its room back, so that is worth waiting for."""
    asking = requester()
    with ExitStack() as listed, ExitStack() as held:
        while True:
            with _reserving:
                may_wait = bool(_rooms) and nbytes <= asking.budget
                try:
                    held.enter_context(asking.holding(nbytes))
                    _rooms.append(nbytes)
                    listed.callback(_rooms.remove, nbytes)
                    break
                except Refusal:
                    if not may_wait:
                        raise
            asking.check()
            with blocked():
                time.sleep(0.05)
        yield


def ask(
    task: str, file: Blob | None = None, *, nbytes: int = 0, room: int | None = None, planned: int = 0, **arguments: Any
) -> Any:
    """`task` is a function in this package, as `module.name`. `nbytes` is the size of the values that it works on.

    With `room`, the helper may grow by only so many bytes. Those that are not `planned` come out of the budget here.
    """
    size = file.size if file else None
    question = {"task": task, "arguments": arguments, "nbytes": nbytes, "room": room, "file_size": size}
    blocks = Blocks(file) if file else None
    with (
        requester().holding(blocks.most_bytes if blocks else 0),
        _a_place(),
        _room(room - planned) if room else nullcontext(),
    ):
        helper, kind = _take(), None
        try:
            kind, value = helper.ask(question, blocks)
        finally:
            if kind == "done":
                helper.idle_since = time.monotonic()
                _idle.append(helper)
            else:  # a library that has failed is not trusted again
                helper.end()
    if kind != "done":
        raise NoRoomError(value) if kind == "no room" else HelperError(value)
    return value


@atexit.register
def _end_all() -> None:
    while _idle:
        _idle.pop().end()
