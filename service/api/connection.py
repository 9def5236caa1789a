"""uvicorn's HTTP protocol, with what it leaves to a proxy: timeouts, a header limit and a lingering close."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from service.api.problems import problem
from service.ops.errors import Refusal

SCOPE_KEY = "opserve.connection"
MAX_HEAD_BYTES = 2**16
LAST_CALL_SECONDS = 1.0  # at shutdown, for a request that is on its way
_UNREAD_BODY_BYTES = 2**16  # past this, reading waits for the app


class _Outlet:
    """The transport as a request sees it. Closing it does not reset a client that is still sending."""

    def __init__(self, connection: "Connection") -> None:
        self.is_closing = connection.transport.is_closing
        self.close = connection.close_after_body
        self.hold_next = False  # so that a response's head and body make one system call and one packet
        self._write = connection.transport.write
        self._held = b""

    def write(self, data: bytes) -> None:
        if self.hold_next:
            self.hold_next, self._held = False, data
        else:
            data, self._held = self._held + data, b""
            self._write(data)


class Connection(HttpToolsProtocol):
    def __init__(self, *arguments: Any, idle_timeout: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.on_hang_up: Callable[[], object] | None = None
        self.is_lost = False
        self.in_body = False
        self._in_hand: RequestResponseCycle | None = None
        self._in_head = False
        self._closing = False
        self._idle_timeout = idle_timeout
        self._since = monotonic()  # when the present wait for the client began
        self._framing_bytes = 0  # received since the last that were of any use

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.outlet = _Outlet(self)
        self._patrol()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_patrol.cancel()
        super().connection_lost(exc)
        self._hang_up()
        if self.cycle:
            self.cycle.body = bytearray()  # this object lives on until a garbage collection

    def _hang_up(self) -> None:
        """Tell the request in hand. uvicorn tells only the last one of a pipeline."""
        self.is_lost = True
        if self._in_hand and not self._in_hand.response_complete:
            self._in_hand.disconnected = True
        if self.on_hang_up:
            self.on_hang_up()

    def drop(self) -> None:
        """For the request in hand to give up on its client."""
        self.on_hang_up = None
        self._hang_up()
        self.transport.abort()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        cycle.transport, self._in_hand = self.outlet, cycle  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)

    def eof_received(self) -> None:
        if self.in_body and not self.cycle.response_started:
            self._refuse(Refusal("malformed_body", "The body is cut short: the client stopped sending before its end."))

    # Reading

    def data_received(self, data: bytes) -> None:
        if self._closing and not self.in_body:
            return
        self._unset_keepalive_if_required()
        self._framing_bytes += len(data)
        try:
            self.parser.feed_data(data)
            self._check_head(self._framing_bytes)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except Refusal as refusal:
            self._refuse(refusal)
        except httptools.HttpParserError as error:
            cause = error.__context__
            self._refuse(
                cause
                if isinstance(cause, Refusal)
                else Refusal("malformed_request", f"This is not valid HTTP: {error}.")
            )

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java and `curl --http2` offer h2c, and httptools then skips the body. Parse again without the offer."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(Refusal("malformed_request", "This is not a proxy."))
            return
        lines = [b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _check_head(self, nbytes: int) -> None:
        if nbytes > MAX_HEAD_BYTES:
            raise Refusal("headers_too_large", f"The request line and headers may take {MAX_HEAD_BYTES} bytes at most.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope[SCOPE_KEY] = self  # type: ignore[literal-required]
        self._in_head, self._since = True, monotonic()

    def on_headers_complete(self) -> None:
        if self._framing_bytes > MAX_HEAD_BYTES:
            self._check_head(len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers))
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._in_head, self.in_body, self._framing_bytes = False, True, 0

    def on_body(self, body: bytes) -> None:
        """As uvicorn's, without its two copies of each chunk."""
        self._framing_bytes = 0
        cycle = self.cycle
        if cycle.response_complete:
            return
        if not cycle.body:
            cycle.body = body  # type: ignore[assignment]
        else:
            cycle.body = cycle.body if isinstance(cycle.body, bytearray) else bytearray(cycle.body)
            cycle.body += body
        if len(cycle.body) > _UNREAD_BODY_BYTES:
            self.flow.pause_reading()
        cycle.message_event.set()

    def on_message_complete(self) -> None:
        if not self.in_body:
            return
        self.in_body = False
        super().on_message_complete()
        if self._closing:
            self.transport.close()
        elif len(self.pipeline) <= 1:
            self.flow.resume_reading()  # a paused transport would not notice the client leave

    # Closing

    def on_response_complete(self) -> None:
        self._since = monotonic()
        super().on_response_complete()

    def close_after_body(self) -> None:
        if self.in_body:
            self._linger()
        else:
            self.transport.close()

    def _linger(self) -> None:
        """Closing with unread bytes sends a reset, which can wipe out our reply. So say goodbye, and discard them."""
        self._closing, self._since = True, monotonic()
        self.flow.resume_reading()
        if self.transport.can_write_eof() and not self.transport.is_closing():
            self.transport.write_eof()

    def _refuse(self, refusal: Refusal) -> None:
        """Answer where the app cannot, and give up the connection."""
        cycle = self._in_hand
        answered = self.in_body and self.cycle.response_started
        answering = cycle and cycle.response_started and not cycle.response_complete
        if not (self._closing or answered or answering):
            reply = problem(refusal)
            headers = dict([*reply.raw_headers, (b"connection", b"close")])
            head = [STATUS_LINE[reply.status_code], *(b"%s: %s\r\n" % header for header in headers.items())]
            self.transport.write(b"".join([*head, b"\r\n", *reply.pieces]))
        self._hang_up()
        self.in_body = self._in_head = False
        self._linger()

    def shutdown(self) -> None:
        """A client that has connected, or begun a request, gets a moment to finish it."""
        self.deadline = monotonic()
        if self.cycle is None or self._in_head or (self.in_body and self.cycle.response_complete):
            self._idle_timeout = min(self._idle_timeout, LAST_CALL_SECONDS)
            self.timeout_keep_alive = 0
        else:
            super().shutdown()

    def _patrol(self) -> None:
        """While a request is in hand, the app times the client. This does at all other times."""
        self._next_patrol = self.loop.call_later(min(self._idle_timeout / 8, 0.5), self._patrol)
        if self._in_hand and not (self._in_hand.response_complete or self.is_lost):
            return
        unsent = self.transport.get_write_buffer_size()
        resting = self.cycle and not (unsent or self._in_head or self.in_body or self._closing)
        if monotonic() - self._since <= (self.timeout_keep_alive if resting else self._idle_timeout):
            return
        if unsent or self.transport.is_closing():
            self.transport.abort()
            return
        if self._in_head:
            self._refuse(
                Refusal("client_stalled", f"The headers took longer than --idle-timeout ({self._idle_timeout:g} s).")
            )
        self.transport.close()
