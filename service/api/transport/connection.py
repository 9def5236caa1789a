"""uvicorn's HTTP protocol, with what it leaves to a proxy: timeouts, a header limit and a lingering close."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from service.api.link import LINK_KEY
from service.api.problems import problem
from service.api.transport.adapters import DirectReader, Outlet, SocketLink
from service.core.errors import Refusal
from service.wire.documents import Buffer

MAX_HEAD_BYTES = 2**16
MAX_PIPELINED = 64  # the connection is closed after these, and the client sends the rest again
LAST_CALL_SECONDS = 1.0  # at shutdown, for a request that is on its way
HALF_CLOSED_SECONDS = 0.25  # from the end of its body, for a POST whose client has stopped sending
CLOSEST_PATROLS = 0.1  # seconds
_LONG_BODY_BYTES = 2**16


class Connection(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with limits on slow clients and with bodies read straight into place."""

    def __init__(
        self, *arguments: Any, idle_timeout: float, on_refusal: Callable[[Refusal], None], **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.on_hang_up: Callable[[], object] | None = None
        self.is_lost = False
        self.in_body = False
        self._in_hand: RequestResponseCycle | None = None
        self._in_head = False
        self._closing = False  # our side has ended
        self._is_deaf = False  # whatever else arrives is discarded
        self._on_refusal = on_refusal
        self._idle_timeout = idle_timeout
        self._since = monotonic()  # when the present wait for the client began
        self._framing_bytes = 0  # received since the last that were of any use
        self._body_seen = 0
        self._body_left = 0  # of a body that bypasses the parser
        self._is_direct = self._has_served = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._outlet = Outlet(self)
        self._next_patrol = self.loop.call_later(self._least_wait, self._patrol)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_patrol.cancel()
        super().connection_lost(exc)
        self._hang_up()
        if self.cycle:
            self._incoming.discard()  # this object lives on until a garbage collection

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
        cycle.transport, self._in_hand = self._outlet, cycle  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Whether to stay open. A client that has only stopped sending looks the same as one that has left.

        So a whole request is answered, but a POST, which may be hours of work, only if it is quick.
        """
        if self.in_body and not (self._is_deaf or self.cycle.response_started):
            self._refuse(Refusal("malformed_body", "The body is cut short: the client stopped sending before its end."))
        if self.in_body or self._closing or self.scheme != "http" or not self.cycle or self.cycle.response_complete:
            return False
        self.cycle.keep_alive = self._is_deaf = self._in_head = False
        if any(cycle.scope["method"] == "POST" for cycle in (self._in_hand, *dict(self.pipeline)) if cycle):
            if (left := self._since + HALF_CLOSED_SECONDS - monotonic()) <= 0:
                return False
            self.loop.call_later(left, self._close)
        return True

    # Reading

    def data_received(self, data: bytes) -> None:
        if self._is_deaf:
            return
        if self._body_left:
            body, data = data[: self._body_left], data[self._body_left :]
            self.on_body(body)
            self._passed_parser(len(body))
        try:
            while data:
                data = self._parse(data)
        except (Refusal, httptools.HttpParserError) as error:
            cause = error.__context__ if isinstance(error, httptools.HttpParserError) else error
            invalid = Refusal("malformed_request", f"This is not valid HTTP: {error}.")
            self._refuse(cause if isinstance(cause, Refusal) else invalid)

    def _parse(self, data: bytes) -> bytes:
        """Returns what has to be parsed again."""
        self._framing_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            offset = upgrade.args[0]
        else:
            if self._framing_bytes:
                self._check_head(self._framing_bytes)
            if self.in_body and not self._body_left:
                self._bypass_parser()
            return b""
        return self._without_upgrade() + data[offset:]

    def _bypass_parser(self) -> None:
        """The parser would only copy the rest of a long body whose length is known."""
        length = next((int(value) for name, value in self.headers if name == b"content-length"), 0)
        if length - self._body_seen > _LONG_BODY_BYTES:
            self._body_left = length - self._body_seen
            self._read_directly()

    def _read_directly(self) -> None:
        self._incoming.on_room = self._choose_protocol if self.scheme == "http" else None

    @property
    def _room(self) -> memoryview | None:
        """Where the next bytes of a body are wanted."""
        return self._incoming.room

    def _count_arrival(self, nbytes: int) -> None:
        self._incoming.filled(nbytes)

    def _choose_protocol(self) -> None:
        direct = bool(self._body_left and self._room)
        if direct != self._is_direct and not self.transport.is_closing():
            self._is_direct = direct
            self.transport.set_protocol(DirectReader(self) if direct else self)

    def room_for_body(self) -> memoryview:
        room = self._room
        assert room is not None
        return room[: self._body_left]

    def body_arrived(self, nbytes: int) -> None:
        self._count_arrival(nbytes)
        self._passed_parser(nbytes)
        self._choose_protocol()

    def _passed_parser(self, nbytes: int) -> None:
        self._body_left -= nbytes
        if not self._body_left:
            self.on_message_complete()
            self._new_parser()

    def _new_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets up its own

    def _without_upgrade(self) -> bytes:
        """Java and `curl --http2` offer h2c, and httptools then skips the body. This is the head without the offer."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            raise Refusal("malformed_request", "This is not a proxy.")
        lines = [b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self._new_parser()
        return b"\r\n".join([*lines, b"", b""])

    def _check_head(self, nbytes: int) -> None:
        if nbytes > MAX_HEAD_BYTES:
            raise Refusal("headers_too_large", f"The request line and headers may take {MAX_HEAD_BYTES} bytes at most.")

    def _check_whole_head(self) -> None:
        if self._framing_bytes > MAX_HEAD_BYTES:
            self._check_head(len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers))

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            raise Refusal("malformed_request", "Too many requests are pipelined.")
        self.url = b""
        self.headers = []
        self.expect_100_continue = False
        self._in_head, self._since = True, monotonic()

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.in_body:  # a trailer must not pass for a header
            return
        name, value = name.lower(), value.rstrip(b" \t")
        if name == b"content-length":
            value = value.lstrip(b"0") or b"0"  # the parser bounds the number, but `int` also bounds its digits
        elif name == b"expect":
            if self.parser.get_http_version() == "1.0":  # which has no interim responses
                return
            self.expect_100_continue = value.lower() == b"100-continue"
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        self._check_whole_head()
        parser = self.parser
        if not parser.should_upgrade():
            self._give_to_the_app(parser.get_method().decode(), parser.get_http_version(), parser.should_keep_alive())

    def _give_to_the_app(self, method: str, version: str, keeps_alive: bool) -> None:
        """uvicorn does this as the head ends, by asking the parser. The fast path may need it done later."""
        url = httptools.parse_url(self.url)
        scope: Any = {
            "type": "http",
            "asgi": {"version": self.asgi_version, "spec_version": "2.3"},
            "http_version": version,
            "server": self.server,
            "client": self.client,
            "scheme": self.scheme,
            "method": method,
            "path": unquote(url.path.decode("ascii")),
            "raw_path": url.path,
            "root_path": "",
            "query_string": url.query or b"",
            "headers": self.headers,
        }
        is_pipelined = self.cycle and not self.cycle.response_complete
        self.cycle = RequestResponseCycle(
            scope=scope,
            transport=self.transport,
            flow=self.flow,
            logger=self.logger,
            access_logger=self.access_logger,
            access_log=False,
            default_headers=self.server_state.default_headers,
            message_event=asyncio.Event(),
            expect_100_continue=self.expect_100_continue,
            keep_alive=keeps_alive and version != "1.0" and monotonic() < self.deadline,
            on_response=self.on_response_complete,
        )
        link = scope[LINK_KEY] = SocketLink(self, self.cycle)
        self._incoming, self._has_served = link.incoming, True
        self._in_head, self.in_body, self._framing_bytes, self._body_seen = False, True, 0, 0
        if is_pipelined:
            self.flow.pause_reading()
            self.pipeline.appendleft((self.cycle, self.app))
        else:
            self._start_asgi_task(self.cycle, self.app)

    def on_body(self, body: Buffer) -> None:
        self._framing_bytes = 0
        self._body_seen += len(body)
        if not self.cycle.response_complete:
            self._incoming.feed(body)

    def on_message_complete(self) -> None:
        if not self.in_body:
            return
        self.in_body, self._since = False, monotonic()
        self._incoming.end()
        if self._closing:
            self._is_deaf = True
            self._close()
        elif not self.pipeline or self._body_seen <= _LONG_BODY_BYTES:
            self.flow.resume_reading()  # a paused transport would not notice the client leave

    # Writing

    def on_response_complete(self) -> None:
        """As uvicorn's, without a timer for each request: the patrol sees to keep-alive."""
        self._since = monotonic()
        if self._closing or self.transport.is_closing():
            return
        self.flow.resume_reading()
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        else:
            self._incoming.discard()

    # Closing

    def close_after_body(self) -> None:
        if self.in_body or self._is_deaf:
            self._linger()
        else:
            self._close()

    def _close(self) -> None:
        if not self.transport.is_closing():
            self._since = monotonic()
            self.transport.close()

    def _linger(self) -> None:
        """Closing with unread bytes sends a reset, which can wipe out our reply. So say goodbye, and discard them."""
        self._closing, self._since = True, monotonic()
        self._is_deaf = self._is_deaf or self._in_hand is not self.cycle  # nobody will read a later request's body
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.transport.can_write_eof():
                self.transport.write_eof()

    def _refuse(self, refusal: Refusal) -> None:
        """Answer where the app cannot, and give up the connection. Whole requests before this get their answers."""
        self._is_deaf = True
        if self.cycle and not (self.in_body or self.cycle.response_complete):
            self.cycle.keep_alive = self._in_head = False
            self.flow.resume_reading()
            return
        if not (self._closing or (self.in_body and (self.cycle.response_started or self.pipeline))):
            self._on_refusal(refusal)
            reply = problem(refusal, getattr(self, "url", b"").decode("latin-1"))
            headers = dict([*reply.raw_headers, (b"connection", b"close")])
            head = [STATUS_LINE[reply.status_code], *(b"%s: %s\r\n" % header for header in headers.items())]
            self.transport.write(b"".join([*head, b"\r\n", *reply.pieces]))
        self._hang_up()
        self.in_body = self._in_head = False
        self._linger()

    def shutdown(self) -> None:
        """A client that has connected, or begun a request, gets a moment to finish it."""
        self.deadline = monotonic()
        self._idle_timeout = min(self._idle_timeout, LAST_CALL_SECONDS)
        self.timeout_keep_alive = 0
        self._patrol_in(0)
        if self.cycle and not self.cycle.response_complete:
            self.cycle.keep_alive = False
        elif self._has_served and not (self._in_head or self.in_body):
            self._close()

    @property
    def _least_wait(self) -> float:
        """Before any limit can have passed. Thousands of connections that each looked often would take a core."""
        limits, waited = (self._idle_timeout, self.timeout_keep_alive), monotonic() - self._since
        return max(min(limit - waited if limit > waited else limit for limit in limits), CLOSEST_PATROLS)

    def _patrol_in(self, seconds: float) -> None:
        self._next_patrol.cancel()
        self._next_patrol = self.loop.call_later(seconds, self._patrol)

    def _patrol(self) -> None:
        """While a request is in hand, the gateway times the client. This does at all other times."""
        self._patrol_in(self._least_wait)
        in_hand = self._in_hand and not (self._in_hand.response_complete or self.is_lost)
        if in_hand and (self.on_hang_up or not self.flow.write_paused):  # a CORS preflight never reaches the gateway
            return
        is_stuck = self.transport.is_closing() or self.transport.get_write_buffer_size()
        resting = self._has_served and not (is_stuck or self._in_head or self.in_body or self._closing)
        if monotonic() - self._since <= (self.timeout_keep_alive if resting else self._idle_timeout):
            return
        if is_stuck:
            self.transport.abort()
            return
        if self._in_head:
            detail = f"The headers took longer than --idle-timeout ({self._idle_timeout:g} s)."
            self._refuse(Refusal("client_stalled", detail))
        self._close()
