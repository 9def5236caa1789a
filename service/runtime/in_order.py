"""Items that threads work on at once, and whose results they hand in strictly in order."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from service.runtime.pool import blocked

T = TypeVar("T")
Item = TypeVar("Item")


class InOrder(Generic[Item, T]):
    """The items of one stage, shared by the threads that call `step`."""

    def __init__(self, items: Iterable[Item], work: Callable[[Item], T], keep: Callable[[Item, T], None]) -> None:
        self.is_over = False  # all items have been taken, or one has failed
        self._items = enumerate(items)
        self._work = work
        self._keep = keep
        self._taking = threading.Lock()  # making the next item may begin a read, which must not hold up handing in
        self._handed_in = threading.Condition()
        self._kept = 0
        self._failed = False

    def step(self) -> bool:
        """Do the next item, if there is one. Each thread holds at most one result that is not yet due."""
        with self._taking:
            if self.is_over or (taken := next(self._items, None)) is None:
                self.is_over = True
                return False
        index, item = taken
        try:
            result = self._work(item)
            if self._kept != index:
                with blocked(), self._handed_in:
                    self._handed_in.wait_for(lambda: self._kept == index or self._failed)
            if not self._failed:
                self._keep(item, result)
        except BaseException:
            self._failed = self.is_over = True
            raise
        finally:
            with self._handed_in:
                self._kept += 1
                self._handed_in.notify_all()
        return True
