"""How far a request has come."""

import threading
from collections.abc import Callable


class Progress:
    """Worker threads advance it, one at a time, and the event loop reads it."""

    done = 0.0  # from 0 to 1, by the expected cost of the work
    on_accepted: Callable[[], object] = staticmethod(lambda: None)  # once the work has begun, or is in the queue

    def advance(self, share: float) -> None:
        self.done = min(self.done + share, 1)


class PartialProgress(Progress):
    """Of work that is a share of a whole, and may go on beside other such parts."""

    _advancing = threading.Lock()

    def __init__(self, whole: Progress, share: float) -> None:
        self._whole, self._share = whole, share

    def advance(self, share: float) -> None:
        before = self.done
        super().advance(share)
        with self._advancing:
            self._whole.advance((self.done - before) * self._share)
