"""One request and its response: headers, the client's pace, and what the metrics record."""

import asyncio
import math
import os
import re
from collections.abc import Awaitable
from time import perf_counter
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.types import Message, Receive, Scope, Send

from service.api import connection
from service.api.backend import Backend
from service.ops.errors import Refusal, show
from service.ops.fields import Model
from service.ops.text import unique_keys
from service.settings import Settings
from service.sizes import show_size

T = TypeVar("T")
M = TypeVar("M", bound=Model)

SCOPE_KEY = "opserve.exchange"
_REQUEST_ID = re.compile(rb"[!-~]{1,128}")


class HungUp(Exception):  # noqa: N818 - not an error of ours
    """Nobody is listening any more."""


class Pace:
    """The bytes moved one way, and the time spent waiting for the client to move them. Our own delays do not count."""

    __slots__ = ("nbytes", "waited")

    def __init__(self) -> None:
        self.nbytes = 0
        self.waited = 0.0

    async def wait(self, transfer: Awaitable[T], settings: Settings) -> T:
        earned = self.nbytes / settings.min_rate if settings.min_rate else math.inf
        started = perf_counter()
        try:
            async with asyncio.timeout(min(max(earned, settings.idle_timeout) - self.waited, settings.idle_timeout)):
                return await transfer
        finally:
            self.waited += perf_counter() - started


class Exchange:
    def __init__(self, backend: Backend, scope: Scope, receive: Receive, send: Send) -> None:
        self.backend = backend
        self.settings = backend.settings
        self.scope = scope
        self.connection: connection.Connection = scope[connection.SCOPE_KEY]
        self.ticket = backend.engine.ticket()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given_id = self.headers.get(b"x-request-id")
        self.id = given_id if given_id and _REQUEST_ID.fullmatch(given_id) else os.urandom(16).hex().encode()
        self.op = ""
        self.status = 0  # until a response has begun
        self.received, self.sent = Pace(), Pace()
        self.started = perf_counter()
        self._receive, self._send = receive, send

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

    async def receive(self) -> Message:
        if not self.connection.in_body:  # it has all arrived
            message = await self._receive()
        else:
            try:
                message = await self.received.wait(self._receive(), self.settings)
            except TimeoutError:
                stall, rate = self.settings.idle_timeout, show_size(self.settings.min_rate)
                detail = (
                    f"The body stalled for --idle-timeout ({stall:g} s), or averaged under --min-rate, {rate} a second."
                )
                raise Refusal("client_stalled", detail) from None
        if message["type"] != "http.request":
            raise HungUp
        self.received.nbytes += len(message["body"])
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self._own_headers()]
            self.connection.outlet.hold_next = self.scope["method"] != "HEAD"
        if not self.connection.flow.write_paused:
            await self._send(message)
        else:
            try:
                await self.sent.wait(self._send(message), self.settings)
            except TimeoutError:
                self.connection.drop()
                raise HungUp from None
        self.sent.nbytes += len(message.get("body", b""))

    def _own_headers(self) -> list[tuple[bytes, bytes]]:
        timing = b"queue;dur=%.3f, compute;dur=%.3f" % (
            self.ticket.queue_seconds * 1e3,
            self.ticket.compute_seconds * 1e3,
        )
        headers = [(b"x-request-id", self.id), (b"server-timing", timing)]
        if self.connection.in_body and b"expect" in self.headers:
            headers.append((b"connection", b"close"))  # there is no telling whether the body will follow
        return headers


async def _current(request: Request) -> Exchange:
    exchange: Exchange = request.scope[SCOPE_KEY]
    return exchange


CurrentExchange = Annotated[Exchange, Depends(_current)]
