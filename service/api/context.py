"""One request and its response: headers, the client's pace, and what the metrics record."""

import asyncio
import itertools
import os
import re
from collections.abc import Sequence
from time import perf_counter
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.types import Message, Scope, Send

from service.api.reply import SLICE_BYTES, Reply
from service.api.state import AppState
from service.api.transport.body import HungUp, RequestBody, patience
from service.api.transport.connection import CONNECTION_KEY, Connection
from service.core.errors import Refusal, show
from service.core.fields import Model
from service.core.text import unique_keys

M = TypeVar("M", bound=Model)

SCOPE_KEY = "opserve.context"
MOST_WARNINGS, LONGEST_WARNING = 4, 2048
_REQUEST_ID = re.compile(rb"[!-~]{1,128}")
_PROCESS_ID, _serial = os.urandom(8).hex().encode(), itertools.count()


class RequestContext:
    """What a route has of its request: the headers, the body, the run, and the way to reply."""

    op = ""
    status = 0  # until a response has begun
    sent_bytes = 0
    _send_waited = 0.0
    _warnings: tuple[str, ...] = ()

    def __init__(self, state: AppState, scope: Scope, send: Send) -> None:
        self.state = state
        self.settings = state.settings
        self.scope = scope
        self.connection: Connection
        self.incoming: RequestBody
        self.connection, self.incoming = scope.pop(CONNECTION_KEY)
        self.run = state.engine.open_run()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given_id = self.headers.get(b"x-request-id")
        self.id = (
            given_id if given_id and _REQUEST_ID.fullmatch(given_id) else b"%s%016x" % (_PROCESS_ID, next(_serial))
        )
        self.started = perf_counter()
        self._send = send

    def header(self, name: bytes) -> str:
        value = self.headers.get(name)
        return value.decode("latin-1") if value else ""

    @property
    def has_body(self) -> bool:
        return b"transfer-encoding" in self.headers or int(self.headers.get(b"content-length", 0)) > 0

    def query_pairs(self) -> list[tuple[str, str]]:
        return parse_qsl(self.scope["query_string"].decode("latin-1"), keep_blank_values=True)

    def query(self, model: type[M]) -> M:
        return model.read(unique_keys(self.query_pairs()))

    def allowed_seconds(self) -> float:
        if not (text := self.header(b"request-timeout")):
            return self.settings.timeout
        try:
            seconds = float(text)
        except ValueError:
            seconds = 0
        if not seconds > 0:
            raise Refusal("malformed_request", f"Request-Timeout is {show(text)}, but must be seconds, more than 0.")
        return min(seconds, self.settings.timeout)

    def warn(self, text: str) -> None:
        self._warnings = tuple(dict.fromkeys((*self._warnings, text)))

    def reply_at_once(self, reply: Reply) -> bool:
        """Whether the reply could be sent without ASGI, which CORS needs, and without waiting for the client."""
        if (
            reply.size > SLICE_BYTES
            or self.settings.cors_origin
            or not (self.incoming.ended and self.connection.is_clear)
        ):
            return False
        self.status, self.sent_bytes = reply.status_code, reply.size
        self.connection.respond(reply.status_code, reply.raw_headers + self._own_headers(), b"".join(reply.pieces))
        return True

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self._own_headers()]
        if not self.connection.flow.write_paused:
            await self._send(message)
        else:
            started = perf_counter()
            try:
                async with asyncio.timeout(patience(self.sent_bytes, self._send_waited, 0, self.settings)):
                    await self._send(message)
            except TimeoutError:
                self.connection.drop()
                raise HungUp from None
            self._send_waited += perf_counter() - started
        self.sent_bytes += len(message.get("body", b""))

    def _own_headers(self) -> list[tuple[bytes, bytes]]:
        timing = b"queue;dur=%.3f, compute;dur=%.3f" % (
            self.run.clock.queue_seconds * 1e3,
            self.run.clock.compute_seconds * 1e3,
        )
        headers = [(b"x-request-id", self.id), (b"server-timing", timing)]
        if self._warnings:
            headers.append((b"opserve-warning", _as_header(self._warnings)))
        if not self.incoming.ended and b"expect" in self.headers:
            headers.append((b"connection", b"close"))  # there is no telling whether the body will follow
        return headers


def _as_header(warnings: Sequence[str]) -> bytes:
    """One line of ASCII, short enough for a proxy's buffer."""
    first, more = warnings[:MOST_WARNINGS], len(warnings) - MOST_WARNINGS
    line = " ".join([*first, f"The same goes for {more} more."] if more > 0 else first)
    return line.encode("ascii", "backslashreplace")[:LONGEST_WARNING].strip()


async def _current(request: Request) -> RequestContext:
    context: RequestContext = request.scope[SCOPE_KEY]
    return context


CurrentContext = Annotated[RequestContext, Depends(_current)]
