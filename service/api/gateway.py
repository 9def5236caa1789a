"""The middleware around every request: the key, the ticket, errors, cancellation, metrics and the access log."""

import asyncio
import hashlib
import hmac
import traceback
from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api import metrics
from service.api.backend import Backend
from service.api.exchange import SCOPE_KEY, Exchange, HungUp
from service.api.logs import log
from service.api.problems import problem
from service.ops.errors import Refusal, shorten

CLIENT_LEFT = 499  # nginx's status for it, seen only in metrics and logs

Handler = Callable[[Exchange], Awaitable[Response]]


def is_open(path: str) -> bool:
    """Whether a path needs no key."""
    return path in ("/", "/docs", "/openapi.json") or path.startswith(("/health/", "/v2/health/", "/docs/"))


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key.strip()).digest()  # so that a comparison cannot show the key's length


def refuse(exchange: Exchange, refusal: Refusal) -> Response:
    metrics.REFUSALS.labels(refusal.code).inc()
    return problem(refusal, exchange.scope["path"])


class Gateway:
    def __init__(self, app: ASGIApp, backend: Backend, shortcuts: Mapping[str, Handler]) -> None:
        """`shortcuts` are POST routes that are called without FastAPI's routing, which costs as much as a small op."""
        self._app = app
        self._backend = backend
        self._shortcuts = shortcuts
        key = backend.settings.api_key
        self._key = _digest(key.get_secret_value().encode()) if key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = Exchange(self._backend, scope, receive, send)
        shortcut = self._shortcuts.get(scope["path"]) if scope["method"] == "POST" else None
        try:
            await self._serve(exchange, shortcut)
        finally:
            exchange.status = exchange.status or CLIENT_LEFT
            metrics.record(exchange, scope["path"] if shortcut else getattr(scope.pop("route", None), "path", ""))
            if self._backend.settings.access_log:
                _log_access(exchange)
            await exchange.ticket.close()

    async def _serve(self, exchange: Exchange, shortcut: Handler | None) -> None:
        scope, connection, task = exchange.scope, exchange.connection, asyncio.current_task()
        assert task is not None
        connection.on_hang_up = task.cancel
        try:
            try:
                await self._dispatch(exchange, shortcut)
            except BaseException as error:
                _let_go(error)
                if not isinstance(error, Refusal):
                    raise
                await refuse(exchange, error)(scope, exchange.receive, exchange.send)
        except HungUp:
            pass
        except asyncio.CancelledError:  # the client left, or --drain-timeout has passed
            task.uncancel()
            await _last_words(exchange, Refusal("shutting_down", "The server stopped before this request was done."))
        except Exception:
            log.exception("request failed", extra={"fields": {"request_id": exchange.id.decode()}})
            await _last_words(exchange, Refusal("internal_error", "This is a bug in opserve. Quote X-Request-Id."))
        finally:
            if connection.on_hang_up == task.cancel:  # a pipelined request may have taken over
                connection.on_hang_up = None

    async def _dispatch(self, exchange: Exchange, shortcut: Handler | None) -> None:
        scope = exchange.scope
        if self._key and not is_open(scope["path"]):
            scheme, _, token = exchange.headers.get(b"authorization", b"").partition(b" ")
            if not (hmac.compare_digest(_digest(token), self._key) and scheme.lower() == b"bearer"):
                raise Refusal("unauthorized", "Send the server's key as Authorization: Bearer <key>.")
        if shortcut:
            await (await shortcut(exchange))(scope, exchange.receive, exchange.send)
            return
        scope[SCOPE_KEY] = exchange
        try:
            await self._app(scope, exchange.receive, exchange.send)
        finally:
            del scope[SCOPE_KEY]


def _let_go(error: BaseException | None) -> None:
    """A traceback's frames hold the body and the results, often in a cycle that would outlast their reservation."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


async def _last_words(exchange: Exchange, refusal: Refusal) -> None:
    connection = exchange.connection
    if connection.is_lost:
        return
    if exchange.status or connection.flow.write_paused:
        connection.drop()
    else:
        await refuse(exchange, refusal)(exchange.scope, exchange.receive, exchange.send)


def _log_access(exchange: Exchange) -> None:
    scope, ticket = exchange.scope, exchange.ticket
    fields = {
        "request_id": exchange.id.decode(),
        "client": scope["client"] and scope["client"][0],
        "method": scope["method"],
        "path": shorten(scope["path"]),
        "op": exchange.op or None,
        "status": exchange.status,
        "received_bytes": exchange.received.nbytes,
        "sent_bytes": exchange.sent.nbytes,
        "ms": round((perf_counter() - exchange.started) * 1e3, 3),
        "queue_ms": round(ticket.queue_seconds * 1e3, 3),
        "compute_ms": round(ticket.compute_seconds * 1e3, 3),
    }
    log.info("request", extra={"fields": fields})
