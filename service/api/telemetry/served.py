"""The record of a finished request, from which its metrics and its line in the access log are made."""

from typing import NamedTuple

from service.api.telemetry.logs import log
from service.core.errors import shorten


class Served(NamedTuple):
    route: str
    op: str
    status: int
    key: str  # its name, if it is one of --keys
    received_bytes: int
    sent_bytes: int
    seconds: float
    queue_seconds: float
    compute_seconds: float


def log_access(served: Served, request_id: bytes, client: tuple[str, int] | None, method: str, path: str) -> None:
    fields = {
        "request_id": request_id.decode(),
        "client": client and client[0],
        **({"key": served.key} if served.key else {}),
        "method": method,
        "path": shorten(path),
        "op": served.op or None,
        "status": served.status,
        "received_bytes": served.received_bytes,
        "sent_bytes": served.sent_bytes,
        "ms": round(served.seconds * 1e3, 3),
        "queue_ms": round(served.queue_seconds * 1e3, 3),
        "compute_ms": round(served.compute_seconds * 1e3, 3),
    }
    log.info("request", extra={"fields": fields})
