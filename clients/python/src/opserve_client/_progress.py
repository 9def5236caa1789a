"""Long work: the server's events, as they arrive in pieces of any size."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

Progress: TypeAlias = bool | Callable[[float], object]

EVENTS = "text/event-stream"


@contextmanager
def reporting(progress: Progress) -> Iterator[Callable[[float], object]]:
    if callable(progress):
        yield progress
        return
    from tqdm.auto import tqdm  # noqa: PLC0415 - only a bar needs it, and it is slow to import

    with tqdm(total=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        yield lambda done: bar.update(done - bar.n)


class Events:
    """It reports progress, and keeps the event that ends the stream."""

    last: tuple[bytes, Any] | None = None

    def __init__(self, report: Callable[[float], object]) -> None:
        self._report, self._line, self._name = report, bytearray(), b""

    def take(self, piece: bytes) -> None:
        *ends, rest = piece.split(b"\n")
        for end in ends:
            self._line += end
            self._read_line()
            self._line.clear()
        self._line += rest

    def _read_line(self) -> None:
        if self._line.startswith(b"event:"):
            self._name = bytes(self._line[6:]).strip()
        elif self._line.startswith(b"data:"):
            del self._line[:5]
            if self._name == b"progress":
                self._report(json.loads(self._line)["done"])
            elif self._name in (b"result", b"error"):
                self.last = self._name, json.loads(self._line)
