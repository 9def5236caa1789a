"""How far a request has come."""

from collections.abc import Callable


class Progress:
    """Worker threads advance it, one at a time, and the event loop reads it."""

    done = 0.0  # from 0 to 1, by the expected cost of the work
    on_accepted: Callable[[], object] = staticmethod(lambda: None)  # once the work has begun, or is in the queue

    def advance(self, share: float) -> None:
        self.done = min(self.done + share, 1)
