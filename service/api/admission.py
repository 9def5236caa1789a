"""Which jobs wait in the queue, and how long each is expected to take."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from weakref import WeakKeyDictionary

from service.core import costs
from service.engine.compile.schedule import Schedule
from service.engine.engine import Engine
from service.engine.jobs import Job
from service.engine.loops.sources import layout_of
from service.runtime.queue import Estimate, Queue
from service.runtime.run import Run

LEARNING = 0.2  # the weight of the latest
LEAST_TELLING = 10**7  # visits, below which a job's time is mostly overhead
FROM_STORAGE = 4  # times as long as from memory, until it has been measured


class Estimates:
    """Seconds of one thread, from how long the same schedule and similar ones have taken."""

    def __init__(self) -> None:
        self._own: WeakKeyDictionary[Schedule, float] = WeakKeyDictionary()
        self._per_visit: dict[tuple[bool, bool], float] = {}  # by whether it reads storage, and whether that is remote

    def of(self, schedule: Schedule, is_remote: bool) -> float:
        return self._own.get(schedule) or schedule.visits * self._usual(schedule, is_remote)

    def learn(self, schedule: Schedule, is_remote: bool, seconds: float) -> None:
        own = self._own.get(schedule, seconds)
        self._own[schedule] = own + LEARNING * (seconds - own)
        if schedule.visits > LEAST_TELLING:
            usual = self._usual(schedule, is_remote)
            # One odd job, such as a read from a store that stalls, says little about the others.
            found = min(seconds / schedule.visits, 4 * usual)
            self._per_visit[schedule.on_disk, is_remote] = usual + LEARNING * (found - usual)

    def _usual(self, schedule: Schedule, is_remote: bool) -> float:
        guess = costs.SECONDS_PER_VISIT * (FROM_STORAGE if schedule.on_disk else 1)
        return self._per_visit.get((schedule.on_disk, is_remote), guess)


class Admission:
    """What stands between a server's requests and its engine."""

    def __init__(self, engine: Engine) -> None:
        self.queue = Queue(engine.pools.workers.permits, engine.settings.max_queue, engine.pools.time_slices)
        self._engine = engine
        self._estimates = Estimates()

    def admit(self, job: Job, schedule: Schedule, run: Run) -> AbstractAsyncContextManager[None]:
        """The block runs when the job may start."""
        return self._queued(job, schedule, run) if self._has_to_queue(job, schedule) else nullcontext()

    def admit_many(self, jobs: Sequence[tuple[Schedule, bool, int]], run: Run) -> AbstractAsyncContextManager[None]:
        """As one. Each schedule comes with whether its files are remote, and how often it is to run."""
        seconds = sum([count * self._estimates.of(schedule, is_remote) for schedule, is_remote, count in jobs])
        return self._as_one(Estimate(seconds, any(is_remote for _, is_remote, _ in jobs), run.caller), run)

    def admit_reading(self, visits: int, is_remote: bool, run: Run) -> AbstractAsyncContextManager[None]:
        """For many jobs on stored arrays, which are planned only as they are reached."""
        return self._as_one(Estimate(visits * costs.SECONDS_PER_VISIT * FROM_STORAGE, is_remote, run.caller), run)

    def _as_one(self, estimate: Estimate, run: Run) -> AbstractAsyncContextManager[None]:
        before = run.threads.thread_seconds
        return self.queue.admit(
            lambda: estimate, run.clock, lambda: run.threads.thread_seconds - before, run.progress.on_accepted
        )

    def check(
        self, caller: str, schedule: Schedule, is_remote: bool, seconds_left: float, on_their_way: int | None = None
    ) -> None:
        """Refuse what the queue would, before a job's files are open. Only they tell whether a cluster takes it."""
        engine = self._engine
        if not (engine.cluster or engine.is_inline(schedule) or schedule.peak_bytes > engine.memory.capacity):
            estimate = Estimate(self._estimates.of(schedule, is_remote), is_remote, caller)
            self.queue.check(estimate, seconds_left, on_their_way)

    def _has_to_queue(self, job: Job, schedule: Schedule) -> bool:
        engine = self._engine
        if engine.is_inline(schedule):
            return False
        if schedule.streamed:  # it goes at its client's pace
            return False
        if schedule.peak_bytes > engine.memory.capacity:  # it is told at once that it can never fit
            return False
        return not (engine.cluster and engine.cluster.takes_most(schedule, job.tensors))

    @asynccontextmanager
    async def _queued(self, job: Job, schedule: Schedule, run: Run) -> AsyncIterator[None]:
        is_remote = any(layout_of(tensor).remote for tensor in job.tensors)
        before = run.threads.thread_seconds

        def expected() -> Estimate:
            return Estimate(self._estimates.of(schedule, is_remote), is_remote, run.caller)

        def used() -> float:
            return run.threads.thread_seconds - before

        async with self.queue.admit(expected, run.clock, used, run.progress.on_accepted):
            try:
                yield
            except BaseException:
                if used() > expected().seconds:  # a job that was cut off shows only that it takes longer than that
                    self._estimates.learn(schedule, is_remote, used())
                raise
            self._estimates.learn(schedule, is_remote, used())
