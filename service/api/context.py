"""One request and its response: headers, the client's pace, and what the metrics record."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from time import perf_counter
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from starlette.types import Message, Receive, Scope, Send

from service.api import access
from service.api.callers import STRANGER, Caller
from service.api.callers_source import CallersSource
from service.api.incoming import HungUp, patience
from service.api.link import LINK_KEY, AsgiLink, Link
from service.api.state import AppState
from service.core.errors import Refusal
from service.core.fields import Model
from service.core.text import unique_keys
from service.storage.data import Data
from service.storage.preconditions import Preconditions
from service.storage.uploads import Uploads
from service.wire.formats import wants_events
from service.wire.functions import Function
from service.wire.queries import query_pairs

M = TypeVar("M", bound=Model)

SCOPE_KEY = "opserve.context"
_CONDITIONAL = (b"if-match", b"if-none-match")


class RequestContext:
    """What a route has of its request: the headers, the body, the run, and the way to reply."""

    op = ""
    caller: Caller = STRANGER  # until the gateway has checked its key
    function: Function | None = None  # that it calls
    status = 0  # until a response has begun
    sent_bytes = 0
    last_words: Callable[[Refusal], Awaitable[None]] | None = None  # for a reply that can still fail once it has begun
    is_long = False  # whether it gets progress events
    has_begun_commit = False  # from then on, no refusal may say that nothing has changed
    _send_waited = 0.0

    def __init__(self, state: AppState, scope: Scope, receive: Receive, send: Send) -> None:
        self.state = state
        self.settings = state.settings
        self.link: Link = scope.pop(LINK_KEY, None) or AsgiLink(scope, receive)
        self.method: str = scope["method"]
        self.path = _take_prefix(scope, self.settings.root_path)
        # HEAD is routed as GET. The server keeps the scope that it made, and so leaves out the body.
        self.scope = {**scope, "method": "GET"} if self.method == "HEAD" else scope
        self.incoming = self.link.incoming
        self.run = state.engine.open_run()
        self.headers = _joined(scope["headers"])
        self.id = access.request_id(self.headers)
        self.started = perf_counter()
        self.callers_sources: list[CallersSource] = []  # in a call of a function that has data
        self._send = send

    @property
    def store(self) -> Uploads:
        return self.state.store_of(self.caller)

    @property
    def data(self) -> Data:
        return self.state.data_of(self.caller)

    def header(self, name: bytes) -> str:
        value = self.headers.get(name)
        return value.decode("latin-1") if value else ""

    @property
    def functions(self) -> Mapping[str, Function]:
        """Those that its caller may call. No others exist for it."""
        return {name: each for name, each in self.state.functions.items() if self.caller.may_call(name)}

    @property
    def has_body(self) -> bool:
        return b"transfer-encoding" in self.headers or int(self.headers.get(b"content-length", 0)) > 0

    def query_pairs(self) -> list[tuple[str, str]]:
        return query_pairs(self.scope["query_string"])

    def query(self, model: type[M]) -> M:
        return model.read(unique_keys(self.query_pairs()))

    def allowed_seconds(self) -> float:
        return access.allowed_seconds(
            self.headers, self.settings.long_timeout if self.is_long else self.settings.timeout
        )

    def offer_events(self) -> None:
        if wants_events(self.header(b"accept")):
            self.is_long, self.run.clock.setting = True, "--long-timeout"

    @property
    def preconditions(self) -> Preconditions:
        return Preconditions(*(self.header(name) if name in self.headers else None for name in _CONDITIONAL))

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self._own_headers()]
        if not (self.link.is_stuck or self.sent_bytes):
            await self._send(message)
        else:
            started = perf_counter()
            try:
                async with asyncio.timeout(patience(self.sent_bytes, self._send_waited, 0, self.settings)):
                    await self._send(message)
            except TimeoutError:
                self.link.drop()
                raise HungUp from None
            self._send_waited += perf_counter() - started
        self.sent_bytes += len(message.get("body", b""))
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.link.close()  # ASGI tells of a finished reply as it does of a client that has left

    def _own_headers(self) -> list[tuple[bytes, bytes]]:
        timing = access.server_timing(self.run.clock.queue_seconds, self.run.clock.compute_seconds)
        headers = [(b"x-request-id", self.id), (b"server-timing", timing)]
        if self.scope["method"] == "GET":
            headers += self.state.guard.page_headers
        if not self.incoming.ended and b"expect" in self.headers:
            headers.append((b"connection", b"close"))  # there is no telling whether the body will follow
        return headers


def _take_prefix(scope: Scope, root_path: str) -> str:
    """The path without the proxy's prefix. ASGI wants it with, whether or not the proxy has stripped it."""
    root, path = root_path or scope.get("root_path", ""), str(scope["path"])
    if root:
        path = (path.removeprefix(root) or "/") if f"{path}/".startswith(f"{root}/") else path
        scope["root_path"], scope["path"] = root, root + path
    return path


def _joined(lines: Sequence[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """A header on several lines is one list. Where it cannot be a list, its reader then refuses it."""
    if len(headers := dict(lines)) == len(lines):
        return headers
    values = defaultdict[bytes, list[bytes]](list)
    for name, value in dict.fromkeys((name, value) for name, value in lines):
        values[name].append(value)
    return {name: b", ".join(each) for name, each in values.items()}


async def _current(request: Request) -> RequestContext:
    context: RequestContext = request.scope[SCOPE_KEY]
    return context


CurrentContext = Annotated[RequestContext, Depends(_current)]
