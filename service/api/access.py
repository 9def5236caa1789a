"""What every request has to pass or be given, whichever path it takes: the key, an id and a time limit."""

import hashlib
import hmac
import itertools
import os
import re

from service.core.errors import Refusal, show
from service.settings import Settings

_REQUEST_ID = re.compile(rb"[!-~]{1,128}")
_PROCESS_ID, _serial = os.urandom(8).hex().encode(), itertools.count()


def is_open(path: str) -> bool:
    """Whether a path needs no key."""
    return path in ("/", "/docs", "/openapi.json") or path.startswith(("/health/", "/v2/health/", "/docs/"))


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key.strip()).digest()  # so that a comparison cannot show the key's length


class Key:
    """--api-key."""

    def __init__(self, settings: Settings) -> None:
        self._digest = _digest(settings.api_key.get_secret_value().encode()) if settings.api_key else None

    def admits(self, headers: dict[bytes, bytes]) -> bool:
        if not self._digest:
            return True
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        return hmac.compare_digest(_digest(token), self._digest) and scheme.lower() == b"bearer"


def request_id(headers: dict[bytes, bytes]) -> bytes:
    given = headers.get(b"x-request-id")
    return given if given and _REQUEST_ID.fullmatch(given) else b"%s%016x" % (_PROCESS_ID, next(_serial))


def server_timing(queue_seconds: float, compute_seconds: float) -> bytes:
    return b"queue;dur=%.3f, compute;dur=%.3f" % (queue_seconds * 1e3, compute_seconds * 1e3)


def allowed_seconds(headers: dict[bytes, bytes], most: float) -> float:
    if not (given := headers.get(b"request-timeout")):
        return most
    try:
        seconds = float(text := given.decode("latin-1"))
    except ValueError:
        seconds = 0
    if not seconds > 0:
        raise Refusal("malformed_request", f"Request-Timeout is {show(text)}, but must be seconds, more than 0.")
    return min(seconds, most)
