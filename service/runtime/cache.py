"""What has been read or worked out from files, kept in memory that no request wants."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from service.runtime.pool import blocked

T = TypeVar("T")

ENTRY_BYTES = 2048  # for its key and containers, beside its value
MOST_ENTRIES = 1024  # or the headers of files that have come and gone would fill all the room
MOST_MINOR_ENTRIES = 2**15


class Cache:
    """The least recently used go first. Any thread may use it.

    A `minor` entry is one of very many. Those go before any other, so that reading them all drops no more.
    """

    def __init__(self, room: Callable[[], int]) -> None:
        self.nbytes = 0
        self._room = room
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._minor: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._making: set[Hashable] = set()
        self._change = threading.Condition()

    def get(
        self, key: Hashable, make: Callable[[], tuple[T, int]], check: Callable[[], None], *, minor: bool = False
    ) -> T:
        """`make` gives a value and its bytes. Threads that want the same one wait for the first, and call `check`."""
        with self._change:
            self._wait_for(key, check)
            for entries in self._entries, self._minor:
                if key in entries:
                    entries.move_to_end(key)
                    found: T = entries[key][0]
                    return found
            self._making.add(key)
        with self._until_made(key):
            return self._keep(key, *make(), minor=minor)

    def revise(self, key: Hashable, revise: Callable[[T | None], tuple[T, int]], check: Callable[[], None]) -> T:
        """As `get`, but the function is always called, with the value that it gave last if that is still here."""
        with self._change:
            self._wait_for(key, check)
            last = self._entries[key][0] if key in self._entries else None
            self._making.add(key)
        with self._until_made(key):
            return self._keep(key, *revise(last), minor=False)

    def shrink_to(self, nbytes: int) -> None:
        with self._change:
            while (self._minor or self._entries) and self.nbytes > nbytes:
                self._drop_oldest(self._minor or self._entries)

    def _wait_for(self, key: Hashable, check: Callable[[], None]) -> None:
        while key in self._making:
            check()
            with blocked():
                self._change.wait(0.05)

    @contextmanager
    def _until_made(self, key: Hashable) -> Iterator[None]:
        try:
            yield
        finally:
            with self._change:
                self._making.remove(key)
                self._change.notify_all()

    def _keep(self, key: Hashable, value: T, nbytes: int, *, minor: bool) -> T:
        entries, most = (self._minor, MOST_MINOR_ENTRIES) if minor else (self._entries, MOST_ENTRIES)
        nbytes += ENTRY_BYTES
        with self._change:
            self.nbytes -= entries.pop(key, (None, 0))[1]
            self.shrink_to(self._room() - nbytes)
            entries[key] = value, nbytes  # even if too large, or each span of a job would make it again
            self.nbytes += nbytes
            if len(entries) > most:
                self._drop_oldest(entries)
        return value

    def _drop_oldest(self, entries: OrderedDict[Hashable, tuple[Any, int]]) -> None:
        _, (_, nbytes) = entries.popitem(last=False)
        self.nbytes -= nbytes
