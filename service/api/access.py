"""What every request has to pass or be given, whichever path it takes: the key, an id and a time limit."""

import hmac
import itertools
import os
import re
from collections.abc import Collection, Sequence

from service.api.callers import OWNER, STRANGER, Caller
from service.api.keys import digest_of, read_keys
from service.api.origins import Origins
from service.core.addresses import ip_address
from service.core.errors import Refusal, show
from service.settings import Settings

_REQUEST_ID = re.compile(rb"[!-~]{1,128}")
_INDEX_BYTES = 16  # of a digest, by which it is found
_UNKNOWN = bytes(32), STRANGER
_PROCESS_ID, _serial = os.urandom(8).hex().encode(), itertools.count()


def is_health(path: str) -> bool:
    """Whether a path is answered whoever asks, because probes know neither keys nor names."""
    return path.startswith(("/health/", "/v2/health/"))


def is_open(path: str) -> bool:
    """Whether a path needs no key."""
    return path in ("/", "/docs", "/openapi.json") or path.startswith("/docs/") or is_health(path)


class Keys:
    """--api-key and --keys. A check takes one hash and one look-up, however many there are.

    Only digests are compared, so the time that it takes shows neither a key's length nor how much of it was right.
    """

    page_headers: Sequence[tuple[bytes, bytes]] = ()

    def __init__(self, callers: dict[bytes, Caller]) -> None:
        self._known = {digest[:_INDEX_BYTES]: (digest, caller) for digest, caller in callers.items()}

    def check(self, headers: dict[bytes, bytes], path: str = "") -> Caller:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        digest = digest_of(token)
        expected, caller = self._known.get(digest[:_INDEX_BYTES], _UNKNOWN)
        if hmac.compare_digest(digest, expected) and scheme.lower() == b"bearer":
            return caller
        if is_open(path):
            return STRANGER
        raise Refusal("unauthorized", "Send the server's key as Authorization: Bearer <key>.")


def guard_for(settings: Settings, functions: Collection[str] = ()) -> Keys | Origins:
    """A foreign page does not have a key, so a server that has any need not ask where a request comes from."""
    callers = read_keys(settings.keys, functions, settings.key) if settings.keys else {}
    if settings.key:
        callers[digest_of(settings.key.encode())] = OWNER
    return Keys(callers) if callers else Origins(settings)


def check_address(server: tuple[str, int | None] | None, settings: Settings) -> None:
    """Under another ASGI server --host says nothing, so the address shows only as a request arrives at it."""
    if settings.has_keys or settings.no_auth or not server:
        return
    address = ip_address(server[0])
    if address and not address.is_loopback:
        detail = "This server was reached beyond loopback, and has no key."
        raise Refusal("forbidden", f"{detail} Start it with OPSERVE_API_KEY, or with OPSERVE_NO_AUTH=true.")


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
