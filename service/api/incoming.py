"""A request's body as it arrives, and the pace that a client must keep."""

import asyncio
import math
from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from service.core.errors import Refusal
from service.core.sizes import show_size
from service.settings import Settings
from service.wire.documents import Buffer

UNREAD_BYTES = 2**16  # past this, the socket waits for the request


class HungUp(Exception):  # noqa: N818 - not an error of ours
    """Nobody is listening any more."""


def patience(nbytes: int, waited: float, stalled: float, settings: Settings) -> float:
    """Seconds left for a client that moved `nbytes` while we `waited` for it, and nothing for the last `stalled`."""
    earned = nbytes / settings.min_rate if settings.min_rate else math.inf
    return min(max(earned, settings.idle_timeout) - waited, settings.idle_timeout - stalled)


class Flow(Protocol):
    """How a body holds its sender back."""

    def pause(self) -> None: ...

    def ask_for_more(self) -> None:
        """Raises `HungUp` if there can be none."""


class RequestBody:
    """Each chunk goes straight to where the request wants it, and the request wakes once that place is full."""

    nbytes = 0
    ended = False
    _unread: Buffer = b""
    room: memoryview | None = None  # what is left of the place being filled
    on_taken: Callable[[], None] | None = None  # for whoever has memory reserved for what has arrived so far
    _wake: asyncio.Future[None] | None = None
    _waited = _last_arrival = 0.0

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.on_room: Callable[[], None] | None = None  # called when there is a new place to fill, or none any more

    # For the connection

    def feed(self, data: Buffer) -> None:
        self.nbytes += len(data)
        if room := self.room:
            self._last_arrival = perf_counter()
            if len(data) < len(room):
                room[: len(data)] = data
                self.room = room[len(data) :]
                return
            room[:] = memoryview(data)[: len(room)]
            self.room = None
            data = data[len(room) :]
        if self._unread:
            self._unread = self._unread if isinstance(self._unread, bytearray) else bytearray(self._unread)
            self._unread += data
        else:
            self._unread = data
        if len(self._unread) > UNREAD_BYTES:
            self._flow.pause()
        self._rouse()

    def filled(self, nbytes: int) -> None:
        """The socket wrote this much into `room` itself."""
        assert self.room is not None
        self.nbytes += nbytes
        self.room, self._last_arrival = self.room[nbytes:], perf_counter()
        if not self.room:
            self._rouse()

    def end(self) -> None:
        self.ended = True
        self._rouse()

    def _rouse(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)

    def discard(self) -> None:
        self.take()

    def _note_taken(self) -> None:
        if on_taken := self.on_taken:
            self.on_taken = None
            on_taken()

    # For the request

    def peek(self) -> bytes:
        return bytes(self._unread[:4096])

    def take(self) -> Buffer:
        """Whatever has arrived and is unread."""
        data, self._unread = self._unread, b""
        self._note_taken()
        return data

    async def has_more(self, settings: Settings) -> bool:
        while not (self._unread or self.ended):
            await self._wait(settings)
        return bool(self._unread)

    async def until_end(self, settings: Settings) -> None:
        """For a body of at most UNREAD_BYTES."""
        while not self.ended:
            await self._wait(settings)

    async def fill(self, target: memoryview, settings: Settings) -> int:
        """How many bytes were filled, which is fewer than asked for only at the end of the body."""
        ready = min(len(self._unread), len(target))
        target[:ready], self._unread = memoryview(self._unread)[:ready], self._unread[ready:]
        self.room = target[ready:]
        self._note_taken()
        try:
            while self.room and not self.ended:
                if self.on_room:
                    self.on_room()
                await self._wait(settings)
            return len(target) - len(self.room or b"")
        finally:
            self.room = None
            if self.on_room:
                self.on_room()

    async def _wait(self, settings: Settings) -> None:
        self._flow.ask_for_more()
        self._wake = wake = asyncio.get_running_loop().create_future()
        started = self._last_arrival = perf_counter()
        timer: asyncio.TimerHandle

        def judge() -> None:
            nonlocal timer
            now = perf_counter()
            if (left := patience(self.nbytes, self._waited + now - started, now - self._last_arrival, settings)) > 0:
                timer = wake.get_loop().call_later(left + 0.001, judge)
            elif not wake.done():
                wake.set_exception(_stalled(settings))

        timer = wake.get_loop().call_later(max(patience(self.nbytes, self._waited, 0, settings), 0), judge)
        try:
            await wake
        finally:
            timer.cancel()
            self._waited += perf_counter() - started


def _stalled(settings: Settings) -> Refusal:
    stall, rate = settings.idle_timeout, show_size(settings.min_rate)
    detail = f"The body stalled for --idle-timeout ({stall:g} s), or averaged under --min-rate, {rate} a second."
    return Refusal("client_stalled", detail)
