"""How long a job will take, from how long the same and similar ones have taken."""

from weakref import WeakKeyDictionary

from service.core import costs
from service.engine.compile.schedule import Schedule

LEARNING = 0.2  # the weight of the latest
LEAST_TELLING = 10**7  # visits, below which a job's time is mostly overhead


class Estimates:
    """In seconds of one thread."""

    def __init__(self) -> None:
        self._own: WeakKeyDictionary[Schedule, float] = WeakKeyDictionary()
        self._per_visit = {False: costs.SECONDS_PER_VISIT, True: 4 * costs.SECONDS_PER_VISIT}  # by whether on disk

    def of(self, schedule: Schedule) -> float:
        return self._own.get(schedule) or schedule.visits * self._per_visit[schedule.on_disk]

    def learn(self, schedule: Schedule, seconds: float, *, is_done: bool) -> None:
        """A job that was cut off shows only that it takes longer than that."""
        if not is_done and seconds <= self.of(schedule):
            return
        own, usual = self._own.get(schedule, seconds), self._per_visit[schedule.on_disk]
        self._own[schedule] = own + LEARNING * (seconds - own)
        if schedule.visits > LEAST_TELLING:
            # One odd job, such as a read from a store that stalls, says little about the others.
            found = min(seconds / schedule.visits, 4 * usual)
            self._per_visit[schedule.on_disk] = usual + LEARNING * (found - usual)
