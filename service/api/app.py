"""The application, assembled."""

import asyncio
import gc
import multiprocessing
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Match, Route

from service.api.commits import let_commits_answer
from service.api.context import SCOPE_KEY
from service.api.docs_page import STATIC, docs_page
from service.api.gateway import Gateway, refuse
from service.api.routes import compute, health, inference, ops, stored, surveys
from service.api.routes.functions import router as functions_router
from service.api.routing import Shortcut, operation_id
from service.api.spec import openapi
from service.api.state import AppState
from service.api.telemetry import metrics, otel
from service.core.errors import Refusal, show
from service.machine import reuse_freed_memory
from service.settings import Settings
from service.wire.functions import Function

ABOUT = """\
Counts, extremes, percentiles and whole expressions over arrays, in msgpack or JSON. Names of fields, ops, dtypes and \
modes match whatever their letter case and underscores. This page can compose only JSON: pick an op among the \
examples of `/v1/execute`, or an expression among those of `/v1/graph`."""

_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")
_EXPOSED = ("ETag", "X-Request-Id", "Server-Timing", "Retry-After", "Inference-Header-Content-Length")


async def _no_route(request: Request, error: Exception) -> Response:
    scope, context = request.scope, request.scope[SCOPE_KEY]
    if not isinstance(error, HTTPException) or error.status_code != 405:
        return refuse(context, Refusal("route_not_found", f"There is no route {show(context.path)}. /docs lists them."))

    def takes(method: str) -> bool:
        asked = {**scope, "method": "GET" if method == "HEAD" else method}
        return any(route.matches(asked)[0] is Match.FULL for route in request.app.routes)

    allowed = ", ".join(filter(takes, _METHODS)) or "GET, HEAD"
    reply = refuse(context, Refusal("method_not_allowed", f"This route takes {allowed}, not {context.method}."))
    reply.raw_headers.append((b"allow", allowed.encode()))
    return reply


async def _to_the_docs(request: Request) -> Response:
    return RedirectResponse(request.scope.get("root_path", "") + "/docs")


async def _document(request: Request) -> Response:
    """With only the functions that its reader may call."""
    context, document = request.scope[SCOPE_KEY], request.app.openapi()
    hidden = {f"/v1/functions/{name}" for name in context.state.functions.keys() - context.functions.keys()}
    paths = {path: operations for path, operations in document["paths"].items() if path not in hidden}
    servers = {"servers": [{"url": root}]} if (root := request.scope.get("root_path", "").rstrip("/")) else {}
    return JSONResponse(document | {"paths": paths} | servers, headers={"vary": "Authorization"})


def _stop_with_parent() -> None:
    """A worker whose supervisor was killed would hold the port for ever."""
    loop = asyncio.get_running_loop()

    def stop(sentinel: int) -> None:
        loop.remove_reader(sentinel)
        signal.raise_signal(signal.SIGTERM)

    if parent := multiprocessing.parent_process():
        loop.add_reader(parent.sentinel, stop, parent.sentinel)


def create_app(settings: Settings | None = None, functions: Mapping[str, Function] | None = None) -> FastAPI:
    """It is complete on any ASGI server: `uvicorn --factory service.api.app:create_app` reads OPSERVE_* variables."""
    state = AppState(settings := settings or Settings(), functions)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        reuse_freed_memory(up_to=settings.memory_each // 4)
        _stop_with_parent()
        ops.catalogue_json(), app.openapi()  # slow the first time, so not under load
        gc.freeze()  # a full collection of all that was imported would stall the event loop
        chores = list(map(asyncio.create_task, [metrics.keep_sampling(state), state.engine.memory.keep_tidy()]))
        yield
        for chore in chores:
            chore.cancel()
        await let_commits_answer(state)
        await state.engine.close()

    app = FastAPIOffline(
        title="opserve",
        version=version("opserve"),
        description=ABOUT,
        docs_url=None,
        redoc_url=None,
        static_url=STATIC,
        redirect_slashes=False,
        lifespan=lifespan,
        exception_handlers={HTTPException: _no_route},
        generate_unique_id_function=operation_id,
        telemetry={"auto_configure": otel.ENABLED, "tracing": otel.ENABLED, "metrics": False, "logs": False},
    )
    app.router.routes.insert(0, Route("/openapi.json", _document, include_in_schema=False))  # before FastAPI's own
    app.router.routes[:0] = compute.router.routes  # tried first, and only once: an included route is matched twice
    for router in (functions_router, ops.router, stored.router, surveys.router, inference.router, health.router):
        app.include_router(router)
    app.add_route("/docs", docs_page, include_in_schema=False)
    app.add_route("/", _to_the_docs, include_in_schema=False)
    app.openapi = cache(lambda: openapi.document(app, state.functions.values()))  # type: ignore[method-assign]

    app.state.opserve = state
    if not otel.ENABLED:  # the router names a trace's span
        app.add_middleware(Shortcut, routes=compute.router.routes)
    app.add_middleware(Gateway, state=state)
    if settings.cors_origin:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origin,
            allow_methods=_METHODS,
            allow_headers=["*"],
            expose_headers=_EXPOSED,
        )
    return app
