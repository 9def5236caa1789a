"""Telling lasting overload from a burst, and from a fixed number of clients that wait their turn.

Clients often give up long before the deadline that the server knows of. Under lasting overload a long queue would then
spend all its time on requests that are about to be abandoned.
"""

from time import perf_counter

WINDOW = 0.7  # seconds, or some jobs' worth if that is more
WINDOWS = 3  # in a row, that make it lasting
TOO_MUCH = 1.3  # times what can be done
BEARABLE_WAIT = 0.5  # seconds, or some jobs' worth


class Overload:
    """What one queue has been offered lately."""

    offered = 0.0  # seconds of work in this window, whether or not it was taken
    _began = 0.0
    _streak = 0
    _has_leavers = False

    @staticmethod
    def bearable_wait(duration: float) -> float:
        return max(BEARABLE_WAIT, 4 * duration)

    def note_leaver(self, waited: float, duration: float) -> None:
        self._has_leavers |= waited > self.bearable_wait(duration)

    def judge(self, duration: float, rate: float) -> bool:
        """Close the window if it is over, and say whether overload has lasted.

        It is called as each job arrives that has to wait. `duration` is that job's, and `rate` the queue's.
        """
        window, now = max(WINDOW, 2 * duration), perf_counter()
        if (elapsed := now - self._began) >= window:
            bound = rate * elapsed * (1 if self._streak >= WINDOWS else TOO_MUCH)
            goes_on = (self.offered > bound or self._has_leavers) and elapsed < 2 * window
            self._streak = self._streak + 1 if goes_on else 0
            self.offered, self._began, self._has_leavers = 0.0, now, False
        return self._streak >= WINDOWS
