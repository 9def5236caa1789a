"""Running the application under uvicorn, in one process or several."""

import logging.config
import os
import signal
import socket
import ssl
import tempfile
from collections.abc import Mapping
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from pydantic import SecretStr
from uvicorn.config import STARTUP_FAILURE

from service.api.access import guard_for
from service.api.app import create_app
from service.api.functions.file import load_functions
from service.api.telemetry import metrics, otel, workers
from service.api.telemetry.logs import log, log_config
from service.api.transport.connection import Connection
from service.api.transport.fast_connection import FastConnection
from service.api.transport.fast_path import FastPath
from service.api.transport.last_call import Server
from service.api.transport.supervisor import WORKER_SILENCE, Supervisor
from service.kernels import stand_ins
from service.settings import Settings
from service.storage.uploads import prepare_store
from service.wire.functions import Function

ACCEPTS_IN_A_TURN = 32


def _app_with_fast_path(settings: Settings, functions: Mapping[str, Function]) -> FastAPI:
    app = create_app(settings, functions)
    app.state.fast_path = FastPath(app.state.opserve)
    return app


def _protocol(settings: Settings) -> Any:
    """FastAPI's own layers make a trace's spans, so a traced server has no fast path."""
    is_fast = not (settings.no_fast_path or otel.ENABLED)
    kind = partial(FastConnection, fast_path=attrgetter("state.fast_path")) if is_fast else Connection
    return partial(kind, idle_timeout=settings.idle_timeout, on_refusal=metrics.count_refusal)


def _bind(settings: Settings) -> socket.socket:
    """Bound now, so that a port in use is a plain error. It is not listening until a process is ready to serve."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    # asyncio sets TCP_NODELAY only on a socket whose protocol is named.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    # Without this the kernel takes megabytes at a gulp, and a slow reader looks stalled.
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2**17)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise OSError(f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}.") from None
    return listener


@cache  # it is loaded before the port is bound, so that a fault is said in one line, and uvicorn then asks for it
def _tls_context(certificate: Path, key: Path | None, password: SecretStr | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password.get_secret_value() if password else None)
    except OSError as error:  # OpenSSL's own message names no file
        raise OSError(
            f"Cannot serve TLS: {error}. --ssl-certfile needs a certificate in PEM, with its key in the same file or in"
            " --ssl-keyfile. An encrypted key needs --ssl-keyfile-password."
        ) from None
    return context


def _tls(settings: Settings, *_: object) -> ssl.SSLContext:
    """A context cannot be sent to a worker process, so uvicorn takes a function that makes one."""
    return _tls_context(settings.ssl_certfile, settings.ssl_keyfile, settings.ssl_keyfile_password)


def serve(settings: Settings) -> None:
    functions = load_functions(settings)  # once, so that all workers serve the same, however late one starts
    guard_for(settings, functions)  # so that a fault in --keys is said once and in one line
    if settings.store:
        prepare_store(settings.store)  # here, so that a fault is said once and in one line
    if settings.ssl_certfile:
        _tls(settings)
    listener = _bind(settings)
    logging.config.dictConfig(logs := log_config(settings.log_level))
    # Here, so that a fault is said once, and all workers have the same kernels and find them in the cache.
    settings = settings.model_copy(update={"kernels": stand_ins.use(settings.kernels)})
    # uvicorn annotates its timeouts as whole seconds, but only does arithmetic with them.
    timeouts: dict[str, Any] = {
        "timeout_keep_alive": settings.keep_alive,
        "timeout_lame_duck": settings.drain_delay,
        "timeout_graceful_shutdown": settings.timeout if settings.drain_timeout is None else settings.drain_timeout,
    }
    config = uvicorn.Config(
        partial(_app_with_fast_path, settings, functions),
        factory=True,
        workers=settings.workers,
        http=_protocol(settings),
        timeout_worker_healthcheck=WORKER_SILENCE,
        ws="none",
        lifespan="on",
        interface="asgi3",
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=logs,
        ssl_context_factory=partial(_tls, settings) if settings.ssl_certfile else None,
        **timeouts,
    )
    scheme, (host, port, *_) = "https" if settings.ssl_certfile else "http", listener.getsockname()
    url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    log.info("Starting on %s, with %s kernels, and interactive docs at /docs", url, settings.kernels)
    # libuv accepts one connection from each descriptor in a turn, so a crowd would take seconds to enter a busy loop.
    listeners = [listener, *(listener.dup() for _ in range(ACCEPTS_IN_A_TURN - 1))]
    if settings.workers == 1:
        # uvicorn raises the signal again after a clean stop, which would make the exit status a failure.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: None)
        Server(config).run(listeners)
        return
    with tempfile.TemporaryDirectory(prefix="opserve-metrics-", ignore_cleanup_errors=True) as folder:
        os.environ[workers.SHARED_FOLDER] = folder
        supervisor = Supervisor(config, listeners)
        supervisor.run()
    if supervisor.could_not_start:
        raise SystemExit(STARTUP_FAILURE)
