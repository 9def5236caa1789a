"""A connection that offers each request to the fast path first. Only one that is handed on gets a task and a scope."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic, perf_counter
from typing import Any

import numpy as np
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from service.api.incoming import UNREAD_BYTES
from service.api.transport.connection import Connection
from service.api.transport.fast_path import FastPath, Request
from service.core.errors import Refusal
from service.wire.documents import ALIGNMENT, Buffer, padding_to_align

PATIENCE = 0.1  # seconds for a body to arrive, after which the app waits for it


class FastConnection(Connection):
    """While the fast path has a request, `Connection` knows nothing of it. Anything unusual hands it on first."""

    _request: Request | None = None
    _buffer: memoryview | None = None  # for a long body
    _overdue: asyncio.TimerHandle | None = None
    _received = _reserved = 0
    _dated: tuple[Any, bytes] = (None, b"")

    def __init__(self, *arguments: Any, fast_path: Callable[[Any], FastPath], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._fast_path = fast_path(self.app)

    # Reading

    def on_message_begin(self) -> None:
        if self._request:
            self.hand_on()  # the app keeps the replies to a pipeline in order
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        parser, is_free = self.parser, not (self.cycle and not self.cycle.response_complete)
        is_plain = parser.get_method() == b"POST" and parser.get_http_version() == "1.1" and not parser.should_upgrade()
        is_clear = not (self.flow.write_paused or self._closing or self.transport.is_closing())
        if is_free and is_plain and is_clear:
            self._check_whole_head()
            if (request := self._fast_path.take(self, self.url, self.headers)) and self._has_room(request.head.length):
                request.keeps_alive, self._request = parser.should_keep_alive(), request
                self._in_head, self.in_body, self._framing_bytes, self._received = False, True, 0, 0
                return
        super().on_headers_complete()

    def _has_room(self, length: int) -> bool:
        if length <= UNREAD_BYTES:
            return True
        self._reserved = length if self._fast_path.reserve(length) else 0
        return bool(self._reserved)

    def on_body(self, body: Buffer) -> None:
        if not (request := self._request):
            super().on_body(body)
            return
        self._framing_bytes, start, length = 0, self._received, request.head.length
        self._received += len(body)
        if len(body) == length <= UNREAD_BYTES:
            request.body = body
            return
        if not start:
            padding = padding_to_align(bytes(body[:4096]))
            self._buffer = np.empty(length + ALIGNMENT, np.uint8).data[padding : padding + length]
        assert self._buffer is not None
        self._buffer[start : self._received] = body

    def _bypass_parser(self) -> None:
        if not (request := self._request):
            super()._bypass_parser()
            return
        self._overdue = self._overdue or self.loop.call_later(PATIENCE, self._hand_on_if_overdue)
        if self._received and request.head.length - self._received > UNREAD_BYTES:
            self._body_left = request.head.length - self._received
            self._choose_protocol()

    @property
    def _room(self) -> memoryview | None:
        if not self._request:
            return super()._room
        return self._buffer[self._received :] if self._buffer and self.scheme == "http" else None

    def _count_arrival(self, nbytes: int) -> None:
        if self._request:
            self._received += nbytes
        else:
            super()._count_arrival(nbytes)

    def on_message_complete(self) -> None:
        if not (request := self._request):
            super().on_message_complete()
            return
        self.in_body = False
        if buffer := self._buffer:
            request.body = bytes(buffer) if len(buffer) <= UNREAD_BYTES else buffer
            self._buffer = None
        self._fast_path.add(request)

    # For the fast path

    def respond(self, status: int, headers: bytes, body: bytes) -> None:
        """A whole response in one write. The last header has no line break."""
        request, self._request, self._has_served = self._request, None, True
        assert request
        request.body = b""
        self._since = monotonic()
        if self._reserved:
            self._fast_path.release(self._reserved)
            self._reserved = 0
        if self._dated[0] is not (defaults := self.server_state.default_headers):
            self._dated = defaults, b"".join([b"%s: %s\r\n" % each for each in defaults])
        stays = request.keeps_alive and self._since < self.deadline
        if not self.transport.is_closing():
            last = b"" if stays else b"connection: close\r\n"
            parts = STATUS_LINE[status], self._dated[1], last, len(body), headers, body
            self.transport.write(b"%s%s%scontent-length: %d\r\n%s\r\n\r\n%s" % parts)
        if not stays:
            self._is_deaf = True
            self._close()

    def hand_on(self) -> None:
        """The app gets the request as far as it has come, as if it had had it from the start."""
        if not (request := self._request):
            return
        is_complete = not self.in_body
        body = self._buffer[: self._received] if self._buffer else request.body
        self._request = self._buffer = None
        request.body = b""
        self._give_to_the_app("POST", "1.1", request.keeps_alive)
        if nbytes := self._reserved:  # until the app has reserved for it, or is done with it
            self._incoming.on_taken, self._reserved = partial(self._fast_path.release, nbytes), 0
        if body:
            self.on_body(body)
        if is_complete:
            self.on_message_complete()
        elif self._body_left:
            self._read_directly()
            self._choose_protocol()

    # Anything unusual

    def connection_lost(self, exc: Exception | None) -> None:
        self.hand_on()
        super().connection_lost(exc)

    def eof_received(self) -> bool:  # type: ignore[override]
        self.hand_on()
        return super().eof_received()

    def _refuse(self, refusal: Refusal) -> None:
        self.hand_on()
        super()._refuse(refusal)

    def shutdown(self) -> None:
        self.hand_on()
        super().shutdown()

    def _hand_on_if_overdue(self) -> None:
        self._overdue = None
        if self._request and self.in_body:
            if (left := self._request.began + PATIENCE - perf_counter()) > 0:
                self._overdue = self.loop.call_later(left, self._hand_on_if_overdue)
            else:
                self.hand_on()

    def _patrol(self) -> None:
        if self._request:
            self._since = monotonic()
        super()._patrol()
