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
    CSV = "text/csv"
    NETCDF = "application/x-netcdf"
    RAW = "application/octet-stream"  # the binary tensors of /v2, which Accept does not choose

    @property
    def is_export(self) -> bool:
        """Whether it is a file for other programs, which always has the labels."""
        return self in (Format.CSV, Format.NETCDF)


EVENTS = "text/event-stream"

_UNNAMED = 1e-9  # the weight of a format that Accept says nothing about
_DOCUMENTS = {
    Format.MSGPACK.value: Format.MSGPACK,
    "application/msgpack": Format.MSGPACK,
    "application/x-msgpack": Format.MSGPACK,
    Format.JSON.value: Format.JSON,
}
_ACCEPTABLE = {each.value: each for each in Format if each is not Format.RAW}
_REPLIES = _DOCUMENTS | _ACCEPTABLE | {"application/netcdf": Format.NETCDF}
_QUALITY = re.compile(r";\s*q=([01](?:\.[0-9]*)?)")


def document_format(content_type: str) -> Format | None:
    return _DOCUMENTS.get(content_type) or _DOCUMENTS.get(content_type.partition(";")[0].strip().lower())


def request_format(content_type: str) -> Format:
    if found := document_format(content_type):
        return found
    given = show(content_type) if content_type else "missing"
    raise Refusal("unsupported_media_type", f"Content-Type is {given}, but must be {either(_DOCUMENTS)}.")


def _weights(accept: str) -> dict[str, float]:
    entries = ((entry.partition(";")[0].strip(), _QUALITY.search(entry)) for entry in accept.lower().split(","))
    return {name: float(quality[1]) if quality else 1 for name, quality in entries}


def wants_events(accept: str) -> bool:
    """Whether Accept likes nothing better than server-sent events."""
    return EVENTS in accept.lower() and (weights := _weights(accept)).get(EVENTS, 0) == max(weights.values()) > 0


@lru_cache(maxsize=64)
def reply_format(accept: str, default: Format) -> Format:
    """The best-liked format that Accept names, and the default on a tie or if it names none. q=0 rules one out."""
    weights = _weights(accept)
    named = {_REPLIES[name]: weight for name, weight in weights.items() if name in _REPLIES}
    anything = weights.get("application/*", weights.get("*/*"))
    liked = dict.fromkeys((default, Format.JSON, Format.MSGPACK), _UNNAMED if anything is None else anything) | named
    best = max(liked, key=lambda format: (liked[format], format in named, format is default))
    if not liked[best]:
        raise Refusal("not_acceptable", f"Accept rules out {either(_ACCEPTABLE)}.")
    return best
