"""What has been worked out from files' headers, kept in memory that no request wants."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from service.runtime.pool import blocked

T = TypeVar("T")

ENTRY_BYTES = 2048  # for its key and containers, beside its value
MOST_ENTRIES = 1024  # or the headers of files that have come and gone would fill all the room


class Cache:
    """The least recently used go first. Any thread may use it."""

    def __init__(self, room: Callable[[], int]) -> None:
        self.nbytes = 0
        self._room = room
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._making: set[Hashable] = set()
        self._change = threading.Condition()

    def get(self, key: Hashable, make: Callable[[], tuple[T, int]], check: Callable[[], None]) -> T:
        """`make` gives a value and its bytes. Threads that want the same one wait for the first, and call `check`."""
        with self._change:
            while key in self._making:
                check()
                with blocked():
                    self._change.wait(0.05)
            if key in self._entries:
                self._entries.move_to_end(key)
                found: T = self._entries[key][0]
                return found
            self._making.add(key)
        try:
            value, nbytes = make()
            with self._change:
                self.shrink_to(self._room() - (nbytes := nbytes + ENTRY_BYTES))
                self._entries[key] = value, nbytes  # even if too large, or each span of a job would make it again
                self.nbytes += nbytes
                if len(self._entries) > MOST_ENTRIES:
                    self._drop_oldest()
            return value
        finally:
            with self._change:
                self._making.remove(key)
                self._change.notify_all()

    def shrink_to(self, nbytes: int) -> None:
        with self._change:
            while self._entries and self.nbytes > nbytes:
                self._drop_oldest()

    def _drop_oldest(self) -> None:
        _, (_, nbytes) = self._entries.popitem(last=False)
        self.nbytes -= nbytes
