"""A request's body as it comes off the socket, and the pace that a client must keep.

ASGI's `receive` copies each chunk twice, and wakes the app and pauses the socket for each. Here a chunk goes straight
to where the request wants it, and the request wakes once that place is full.
"""

import asyncio
import math
from collections.abc import Callable
from time import perf_counter

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from service.core.errors import Refusal
from service.core.sizes import show_size
from service.settings import Settings

UNREAD_BYTES = 2**16  # past this, the socket waits for the request


class HungUp(Exception):  # noqa: N818 - not an error of ours
    """Nobody is listening any more."""


def patience(nbytes: int, waited: float, stalled: float, settings: Settings) -> float:
    """Seconds left for a client that moved `nbytes` while we `waited` for it, and nothing for the last `stalled`."""
    earned = nbytes / settings.min_rate if settings.min_rate else math.inf
    return min(max(earned, settings.idle_timeout) - waited, settings.idle_timeout - stalled)


class RequestBody:
    """A request's bytes, as they arrive from its connection."""

    nbytes = 0
    ended = False
    _unread: bytes | bytearray = b""
    room: memoryview | None = None  # what is left of the place being filled
    _wake: asyncio.Future[None] | None = None
    _waited = _last_arrival = 0.0

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle = cycle
        self.on_room: Callable[[], None] | None = None  # called when there is a new place to fill, or none any more

    # For the connection

    def feed(self, data: bytes) -> None:
        self.nbytes += len(data)
        if room := self.room:
            self._last_arrival = perf_counter()
            if len(data) < len(room):
                room[: len(data)], self.room = data, room[len(data) :]
                return
            room[:], self.room, data = memoryview(data)[: len(room)], None, data[len(room) :]
        if self._unread:
            self._unread = self._unread if isinstance(self._unread, bytearray) else bytearray(self._unread)
            self._unread += data
        else:
            self._unread = data
        if len(self._unread) > UNREAD_BYTES:
            self._cycle.flow.pause_reading()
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
        self._unread = b""

    # For the request

    def peek(self) -> bytes | bytearray:
        return self._unread

    def take(self) -> bytes | bytearray:
        """Whatever has arrived and is unread."""
        data, self._unread = self._unread, b""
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
        cycle = self._cycle
        if cycle.disconnected:
            raise HungUp
        if cycle.waiting_for_100_continue:
            cycle.waiting_for_100_continue = False
            cycle.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        cycle.flow.resume_reading()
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
