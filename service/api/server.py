"""Running the application under uvicorn, in one process or several."""

import ipaddress
import os
import signal
import tempfile
from functools import partial
from importlib.util import find_spec
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from service.api import metrics
from service.api.app import create_app
from service.api.connection import Connection
from service.api.logs import log, log_config
from service.settings import Settings


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        for socket in self.sockets:  # or the port would stay open, with nobody accepting, until the last worker ends
            socket.close()
        super().terminate_all()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def serve(settings: Settings) -> None:
    password = settings.ssl_keyfile_password
    # uvicorn annotates its timeouts as whole seconds, but only does arithmetic with them.
    timeouts: dict[str, Any] = {
        "timeout_keep_alive": settings.keep_alive,
        "timeout_lame_duck": settings.drain_delay,
        "timeout_graceful_shutdown": settings.timeout if settings.drain_timeout is None else settings.drain_timeout,
    }
    config = uvicorn.Config(
        partial(create_app, settings),
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        loop="uvloop" if find_spec("uvloop") else "asyncio",
        http=partial(Connection, idle_timeout=settings.idle_timeout),  # type: ignore[arg-type]
        ws="none",
        lifespan="on",
        interface="asgi3",
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=log_config(settings.log_level),
        ssl_certfile=settings.ssl_certfile,
        ssl_keyfile=settings.ssl_keyfile,
        ssl_keyfile_password=password.get_secret_value() if password else None,
        **timeouts,
    )
    if not settings.api_key and not _is_loopback(settings.host):
        log.warning("Listening on %s with no --api-key: anyone who can reach this port can use it.", settings.host)

    if settings.workers == 1:
        # uvicorn raises the signal again after a clean stop, which would make the exit status a failure.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: None)
        uvicorn.Server(config).run()
        return
    with tempfile.TemporaryDirectory(prefix="opserve-metrics-") as folder:
        os.environ[metrics.SHARED_FOLDER] = folder
        supervisor = _Supervisor(config, sockets=[config.bind_socket()])
        supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise SystemExit(STARTUP_FAILURE)
