"""JSON in files: headers, indexes and metadata. Each is parsed once for each version, within --memory."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from service.runtime.requester import requester
from service.storage.stores.store import Blob, check_header_size, damaged

T = TypeVar("T")

_BYTES_PER_VALUE = 56  # of Python objects, for each comma and opening bracket


def json_map(file: Blob, digest: Callable[[dict[str, Any]], T], offset: int = 0, size: int | None = None) -> T:
    """What `digest` makes of the map in a file, or in a part of one. Others get the same, so do not change it."""
    nbytes, asking = file.size if size is None else size, requester()
    check_header_size(file.name, nbytes)

    def parsed() -> tuple[T, int]:
        with asking.holding(2 * nbytes):
            text = file.read(offset, nbytes)
            weight = (2 if text.isascii() else 8) * nbytes + _BYTES_PER_VALUE * sum(map(text.count, b",[{"))
            with asking.holding(weight):
                try:
                    document = json.loads(text)
                except (ValueError, RecursionError):
                    raise damaged(file.name, "its JSON does not parse") from None
                if not isinstance(document, dict):
                    raise damaged(file.name, "its JSON is not a map")
                return digest(document), weight

    return asking.remembered((digest, file.identity), parsed)
