"""Media types, and the choice of one for a reply."""

import re
from enum import Enum
from functools import lru_cache

from service.core.errors import Refusal, either, show


class Format(Enum):
    """The media types of bodies and replies."""

    JSON = "application/json"
    MSGPACK = "application/vnd.msgpack"
    NPY = "application/x-npy"


_DOCUMENTS = {
    Format.MSGPACK.value: Format.MSGPACK,
    "application/msgpack": Format.MSGPACK,
    "application/x-msgpack": Format.MSGPACK,
    Format.JSON.value: Format.JSON,
}
_REPLIES = _DOCUMENTS | {Format.NPY.value: Format.NPY}
_QUALITY = re.compile(r";\s*q=([01](?:\.[0-9]*)?)")


def document_format(content_type: str) -> Format | None:
    return _DOCUMENTS.get(content_type) or _DOCUMENTS.get(content_type.partition(";")[0].strip().lower())


def request_format(content_type: str) -> Format:
    if found := document_format(content_type):
        return found
    given = show(content_type) if content_type else "missing"
    raise Refusal("unsupported_media_type", f"Content-Type is {given}, but must be {either(_DOCUMENTS)}.")


@lru_cache(maxsize=64)
def reply_format(accept: str, default: Format) -> Format:
    """The best-liked format that Accept names, and the default on a tie or if it names none."""
    named: dict[Format, float] = {}
    anything = 0.0
    for entry in accept.lower().split(","):
        name, quality = entry.partition(";")[0].strip(), _QUALITY.search(entry)
        weight = float(quality[1]) if quality else 1
        if name in _REPLIES:
            named[_REPLIES[name]] = weight
        elif name in ("*/*", "application/*"):
            anything = weight
    best = max(named, key=lambda format: (named[format], format is default), default=default)
    return best if named.get(best, 0) > 0 and (default in named or named[best] >= anything) else default
