"""The middleware around every request: the key, the ticket, errors, cancellation, metrics and the access log."""

import asyncio
import hashlib
import hmac
import traceback
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import NamedTuple

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api import metrics
from service.api.backend import Backend
from service.api.exchange import SCOPE_KEY, Exchange
from service.api.inlet import HungUp
from service.api.logs import log
from service.api.problems import problem
from service.api.reply import Reply
from service.ops.errors import Refusal, shorten

CLIENT_LEFT = 499  # nginx's status for it, seen only in metrics and logs


class Shortcut(NamedTuple):
    """A route's handler, to be called without FastAPI's layers, which cost more than a small op."""

    route: str
    handler: Callable[[Exchange], Awaitable[Reply]]


def is_open(path: str) -> bool:
    """Whether a path needs no key."""
    return path in ("/", "/docs", "/openapi.json") or path.startswith(("/health/", "/v2/health/", "/docs/"))


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key.strip()).digest()  # so that a comparison cannot show the key's length


def refuse(exchange: Exchange, refusal: Refusal) -> Response:
    metrics.count_refusal(refusal)
    return problem(refusal, exchange.scope["path"])


class Gateway:
    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app = app
        self._backend = backend
        key = backend.settings.api_key
        self._key = _digest(key.get_secret_value().encode()) if key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send, shortcut: Shortcut | None = None) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = Exchange(self._backend, scope, send)
        connection, task = exchange.connection, asyncio.current_task()
        assert task is not None
        connection.on_hang_up = task.cancel
        try:
            try:
                if self._key:
                    _check_key(exchange, self._key)
                if not shortcut:
                    scope[SCOPE_KEY] = exchange
                    await self._app(scope, receive, exchange.send)
                elif not exchange.reply_at_once(reply := await shortcut.handler(exchange)):
                    await reply(scope, receive, exchange.send)
            except BaseException as error:
                _let_go(error)
                if not isinstance(error, Refusal):
                    raise
                await refuse(exchange, error)(scope, receive, exchange.send)
        except HungUp:
            pass
        except asyncio.CancelledError:  # the client left, or --drain-timeout has passed
            task.uncancel()
            refusal = Refusal("shutting_down", "The server stopped before this request was done.")
            await _last_words(exchange, refusal, receive)
        except Exception:
            log.exception("request failed", extra={"fields": {"request_id": exchange.id.decode()}})
            refusal = Refusal("internal_error", "This is a bug in opserve. Quote X-Request-Id.")
            await _last_words(exchange, refusal, receive)
        finally:
            if connection.on_hang_up == task.cancel:  # a pipelined request may have taken over
                connection.on_hang_up = None
            scope.pop(SCOPE_KEY, None)
            exchange.status = exchange.status or CLIENT_LEFT
            metrics.record(exchange, shortcut.route if shortcut else getattr(scope.get("route"), "path", ""))
            if exchange.settings.access_log:
                _log_access(exchange)
            await exchange.ticket.close()


def _check_key(exchange: Exchange, key: bytes) -> None:
    scheme, _, token = exchange.headers.get(b"authorization", b"").partition(b" ")
    if not (hmac.compare_digest(_digest(token), key) and scheme.lower() == b"bearer") and not is_open(
        exchange.scope["path"]
    ):
        raise Refusal("unauthorized", "Send the server's key as Authorization: Bearer <key>.")


def _let_go(error: BaseException | None) -> None:
    """A traceback's frames hold the body and the results, often in a cycle that would outlast their reservation."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


async def _last_words(exchange: Exchange, refusal: Refusal, receive: Receive) -> None:
    connection = exchange.connection
    if connection.is_lost:
        return
    if exchange.status or connection.flow.write_paused:
        connection.drop()
    else:
        await refuse(exchange, refusal)(exchange.scope, receive, exchange.send)


def _log_access(exchange: Exchange) -> None:
    scope, ticket = exchange.scope, exchange.ticket
    fields = {
        "request_id": exchange.id.decode(),
        "client": scope["client"] and scope["client"][0],
        "method": scope["method"],
        "path": shorten(scope["path"]),
        "op": exchange.op or None,
        "status": exchange.status,
        "received_bytes": exchange.inlet.nbytes,
        "sent_bytes": exchange.sent_bytes,
        "ms": round((perf_counter() - exchange.started) * 1e3, 3),
        "queue_ms": round(ticket.queue_seconds * 1e3, 3),
        "compute_ms": round(ticket.compute_seconds * 1e3, 3),
    }
    log.info("request", extra={"fields": fields})
