"""The middleware around every request: the key, the run, errors, cancellation, metrics and the access log."""

import asyncio
import hashlib
import hmac
import traceback
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import NamedTuple

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api.context import SCOPE_KEY, RequestContext
from service.api.problems import problem
from service.api.reply import Reply
from service.api.state import AppState
from service.api.telemetry import metrics
from service.api.telemetry.logs import log
from service.api.transport.body import HungUp
from service.core.errors import Refusal, shorten

CLIENT_LEFT = 499  # nginx's status for it, seen only in metrics and logs


class DirectRoute(NamedTuple):
    """A route's handler, to be called without FastAPI's layers, which cost more than a small op."""

    route: str
    handler: Callable[[RequestContext], Awaitable[Reply]]


def is_open(path: str) -> bool:
    """Whether a path needs no key."""
    return path in ("/", "/docs", "/openapi.json") or path.startswith(("/health/", "/v2/health/", "/docs/"))


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key.strip()).digest()  # so that a comparison cannot show the key's length


def refuse(context: RequestContext, refusal: Refusal) -> Response:
    metrics.count_refusal(refusal)
    return problem(refusal, context.scope["path"])


class Gateway:
    """The ASGI app around FastAPI: it checks the key, gives each request its run, and records it."""

    def __init__(self, app: ASGIApp, state: AppState) -> None:
        self._app = app
        self._state = state
        key = state.settings.api_key
        self._key = _digest(key.get_secret_value().encode()) if key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send, direct: DirectRoute | None = None) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        context = RequestContext(self._state, scope, send)
        connection, task = context.connection, asyncio.current_task()
        assert task is not None
        connection.on_hang_up = task.cancel
        try:
            try:
                if self._key:
                    _check_key(context, self._key)
                if not direct:
                    scope[SCOPE_KEY] = context
                    await self._app(scope, receive, context.send)
                elif not context.reply_at_once(reply := await direct.handler(context)):
                    await reply(scope, receive, context.send)
            except BaseException as error:
                _let_go(error)
                if not isinstance(error, Refusal):
                    raise
                await refuse(context, error)(scope, receive, context.send)
        except HungUp:
            pass
        except asyncio.CancelledError:  # the client left, or --drain-timeout has passed
            task.uncancel()
            refusal = Refusal("shutting_down", "The server stopped before this request was done.")
            await _last_words(context, refusal, receive)
        except Exception:
            log.exception("request failed", extra={"fields": {"request_id": context.id.decode()}})
            refusal = Refusal("internal_error", "This is a bug in opserve. Quote X-Request-Id.")
            await _last_words(context, refusal, receive)
        finally:
            if connection.on_hang_up == task.cancel:  # a pipelined request may have taken over
                connection.on_hang_up = None
            scope.pop(SCOPE_KEY, None)
            context.status = context.status or CLIENT_LEFT
            metrics.record(context, direct.route if direct else getattr(scope.get("route"), "path", ""))
            if context.settings.access_log:
                _log_access(context)
            await context.run.close()


def _check_key(context: RequestContext, key: bytes) -> None:
    scheme, _, token = context.headers.get(b"authorization", b"").partition(b" ")
    if not (hmac.compare_digest(_digest(token), key) and scheme.lower() == b"bearer") and not is_open(
        context.scope["path"]
    ):
        raise Refusal("unauthorized", "Send the server's key as Authorization: Bearer <key>.")


def _let_go(error: BaseException | None) -> None:
    """A traceback's frames hold the body and the results, often in a cycle that would outlast their reservation."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


async def _last_words(context: RequestContext, refusal: Refusal, receive: Receive) -> None:
    connection = context.connection
    if connection.is_lost:
        return
    if context.status or connection.flow.write_paused:
        connection.drop()
    else:
        await refuse(context, refusal)(context.scope, receive, context.send)


def _log_access(context: RequestContext) -> None:
    scope, run = context.scope, context.run
    fields = {
        "request_id": context.id.decode(),
        "client": scope["client"] and scope["client"][0],
        "method": scope["method"],
        "path": shorten(scope["path"]),
        "op": context.op or None,
        "status": context.status,
        "received_bytes": context.incoming.nbytes,
        "sent_bytes": context.sent_bytes,
        "ms": round((perf_counter() - context.started) * 1e3, 3),
        "queue_ms": round(run.clock.queue_seconds * 1e3, 3),
        "compute_ms": round(run.clock.compute_seconds * 1e3, 3),
    }
    log.info("request", extra={"fields": fields})
