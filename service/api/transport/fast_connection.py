"""A connection that offers each request to the fast path first. Only one that is handed on gets a task."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

from service.api.incoming import UNREAD_BYTES
from service.api.link import LINK_KEY
from service.api.transport.connection import Connection
from service.api.transport.fast_path import FastPath, Request
from service.wire.documents import ALIGNMENT, Buffer, padding_to_align

PATIENCE = 0.1  # seconds for a body to arrive, after which the app waits for it


class FastConnection(Connection):
    """Every request is read as `Connection` reads it. For one that the fast path takes, the app is not started yet."""

    _request: Request | None = None  # while the fast path has it
    _reserved = 0  # bytes, for a long body
    _buffer: memoryview | None = None  # for a long body
    _overdue: asyncio.TimerHandle | None = None
    _default_headers: tuple[Any, bytes] = (None, b"")  # uvicorn's, which change once a second, and their text

    def __init__(self, *arguments: Any, fast_path: Callable[[Any], FastPath], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._fast_path = fast_path(self.app)

    # Reading

    def on_message_begin(self) -> None:
        if self._request:
            self.hand_on()  # the app keeps the replies to a pipeline in order
        super().on_message_begin()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        has_waited = LINK_KEY in cycle.scope  # in a pipeline. Any other is started before it gets its link.
        if not has_waited and (request := self._offer(cycle)):
            self._request = request
            self._in_hand = cycle
        else:
            super()._start_asgi_task(cycle, app)

    def _offer(self, cycle: RequestResponseCycle) -> Request | None:
        is_plain = cycle.scope["method"] == "POST" and cycle.scope["http_version"] == "1.1"
        if not is_plain or self.flow.write_paused or self._closing or self.transport.is_closing():
            return None
        request = self._fast_path.take(self, self.url, self.headers)
        if request and request.head.length > UNREAD_BYTES:
            if not self._fast_path.reserve(request.head.length):
                return None
            self._reserved = request.head.length
        return request

    def on_body(self, body: Buffer) -> None:
        if self._reserved and not self._buffer:
            start = padding_to_align(bytes(body[:4096]))
            self._buffer = np.empty(self._reserved + ALIGNMENT, np.uint8).data[start : start + self._reserved]
            self._incoming.room = self._buffer
        super().on_body(body)

    def _expect_more_body(self) -> None:
        super()._expect_more_body()
        if self._request and not self._overdue:
            self._overdue = self.loop.call_later(PATIENCE, self._hand_on_if_overdue)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if request := self._request:
            request.body = self._buffer or self._incoming.take()
            self._fast_path.add(request)

    # For the fast path

    def respond(self, status: int, headers: bytes, body: bytes) -> None:
        """A whole response in one write. The last header has no line break."""
        self._let_go()
        if self._reserved:
            self._fast_path.release(self._reserved)
            self._reserved = 0
        if self._default_headers[0] is not (defaults := self.server_state.default_headers):
            self._default_headers = defaults, b"".join([b"%s: %s\r\n" % each for each in defaults])
        cycle = self.cycle
        if not self.transport.is_closing():
            closing = b"" if cycle.keep_alive else b"connection: close\r\n"
            parts = STATUS_LINE[status], self._default_headers[1], closing, len(body), headers, body
            self.transport.write(b"%s%s%scontent-length: %d\r\n%s\r\n\r\n%s" % parts)
        cycle.response_started = cycle.response_complete = True
        if not cycle.keep_alive:
            self.close_after_body()
        self.on_response_complete()

    def hand_on(self) -> None:
        """The app finds the body as far as it has come, unread."""
        if not self._request:
            return
        incoming = self._incoming
        if body := self._buffer[: incoming.nbytes] if self._buffer else self._request.body:
            incoming.put_back(body)
        if self._reserved:  # until the app has reserved for it, or is done with it
            incoming.on_taken = partial(self._fast_path.release, self._reserved)
            self._reserved = 0
        self._let_go()
        self._choose_protocol()
        super()._start_asgi_task(self.cycle, self.app)

    def _let_go(self) -> None:
        assert self._request
        self._request.body = b""
        self._request = self._buffer = self._incoming.room = None

    # Anything unusual

    def _hang_up(self) -> None:
        self.hand_on()  # the app records a request whose client has left
        super()._hang_up()

    def _hand_on_if_overdue(self) -> None:
        self._overdue = None
        if self._request and self.in_body:
            if (left := self._request.began + PATIENCE - perf_counter()) > 0:
                self._overdue = self.loop.call_later(left, self._hand_on_if_overdue)
            else:
                self.hand_on()
