"""The queue in which jobs wait for the worker threads. It and the memory budget are all that refuse for load.

It is a multilevel feedback queue with deadlines. Jobs of about the same size share a level. They start in order, as
many at a time as there are threads, and the running jobs of all levels take turns on the threads. Jobs that read a
remote store have levels of their own, so no local job is ever behind one. So does each caller, whose jobs are then
never behind another's, nor refused for another's overload.

With one thread, say that these arrive together, each with a deadline of 40 s:

    job   work   level   expected wait   outcome
    A     10 s   4       none            starts
    B     10 s   4       10 s            waits
    C     10 s   4       20 s            waits
    D     10 s   4       30 s            refused at once: 30 s, and 1.5 times its own 10 s, is past the deadline
    E     5 ms   0       none            starts, and has the thread when A ends its turn

If E turns out to take far longer, it moves up a level, and the next small job starts. If A does, B and C are refused
as soon as they could no longer finish, which is before their deadlines.

Clients often give up long before the deadline that the server knows of, and a long queue would then work only for
requests that are about to be abandoned. So under lasting overload the wait is bounded too.
"""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

from service.core.errors import Refusal
from service.runtime.clock import Clock
from service.runtime.time_slices import TimeSlices

SMALLEST = 0.016  # seconds of work that level 0 goes up to
GROWTH = 8  # from each level to the next
LEEWAY = 2  # times a level's size that a job may take and still belong there
SAFETY = 1.5  # times its expected duration that a job must have left in order to start
DECAY = 0.9  # how much of what a level has measured still counts after each job

WINDOW = 0.7  # seconds in which arrivals are counted, or a job's duration if that is more
WINDOWS = 3  # in a row, that make overload lasting
TOO_MANY = 1.3  # arrivals for each job that is served
LONGEST_WAIT = 0.5  # seconds under lasting overload, or four jobs' duration if that is more
EARLY = 0.7  # of that wait, in an early check, so that the dearer refusal seldom follows one that has passed

MOST_OF_ONE_CALLER = 1024  # requests that wait for the event loop, while there are other callers
COMPANY_SECONDS = 10  # for which a caller counts as being there

_TOO_LATE = "The work that is waiting would take this request past its deadline."
_LASTING = "Work has been arriving faster than it can be done."
EXCESS = "This key has too many requests waiting, and other keys are in use. Try again after Retry-After."
_FULL = "--max-queue was full."


def _refusal(cause: str) -> Refusal:
    return Refusal("overloaded", f"{cause} Try again after Retry-After.")


class Estimate(NamedTuple):
    """What is expected of a job."""

    seconds: float  # of one thread
    is_remote: bool = False
    caller: str = ""


class _Key(NamedTuple):
    """The name of a level."""

    size: int
    is_remote: bool
    caller: str


class Demand:
    """Tells lasting overload from a burst, which stops, and from clients that each wait for their last answer."""

    arrived = 0  # in this window, whether or not they were refused
    served = 0
    _began = 0.0
    _streak = 0

    def is_overload(self, duration: float) -> bool:
        """Asked for each job that has to wait. `duration` is that job's."""
        window = max(WINDOW, duration)
        elapsed = perf_counter() - self._began
        if elapsed >= window:
            bearable = self.served * (1 if self._streak >= WINDOWS else TOO_MANY)
            goes_on = self.arrived > bearable and elapsed < 2 * window
            self._streak = self._streak + 1 if goes_on else 0
            self.arrived = self.served = 0
            self._began += elapsed
        return self._streak >= WINDOWS


@dataclass(eq=False)
class _Job:
    estimate: Estimate
    key: _Key
    used: Callable[[], float]  # the seconds of work that it has had so far
    may_start: asyncio.Future[None] = field(default_factory=asyncio.Future)


class _Level:
    """The jobs of one size. It lasts only while it has any, so what it measures is of the present load."""

    def __init__(self, threads: int, typical_seconds: float) -> None:
        self.waiting: OrderedDict[_Job, None] = OrderedDict()
        self.running: set[_Job] = set()
        self.demand = Demand()
        self._threads = threads
        self._backlog = 0.0  # seconds of work that wait
        self._worked = self._elapsed = 4 * typical_seconds  # as if a few had run at full speed

    @property
    def has_room(self) -> bool:
        return len(self.running) < self._threads

    def duration(self, seconds: float) -> float:
        """How long this much work takes here, where other levels and other programs have a share of the threads."""
        return seconds * max(self._elapsed / self._worked, 1)

    def expected_wait(self) -> float:
        first_to_end = min(max(job.estimate.seconds - job.used(), 0) for job in self.running)
        return self.duration(first_to_end + self._backlog / self._threads)

    def note_speed(self, worked: float, elapsed: float) -> None:
        if worked:
            self._worked = DECAY * self._worked + worked
            self._elapsed = DECAY * self._elapsed + elapsed

    def add(self, job: _Job) -> None:
        self.waiting[job] = None
        self._backlog += job.estimate.seconds
        self._start_next()

    def remove(self, job: _Job) -> None:
        self._stop_waiting(job)
        self.running.discard(job)
        self._start_next()

    def shorten_to(self, wait: float) -> None:
        """The oldest go, as their clients are the likeliest to give up before an answer."""
        while self.duration(self._backlog / self._threads) > wait:
            self.refuse(next(iter(self.waiting)), _LASTING)

    def refuse(self, job: _Job, cause: str) -> None:
        self._stop_waiting(job)
        if not job.may_start.cancelled():
            job.may_start.set_exception(_refusal(cause))

    def _start_next(self) -> None:
        while self.waiting and self.has_room:
            self._stop_waiting(first := next(iter(self.waiting)))
            if not first.may_start.cancelled():
                self.running.add(first)
                first.may_start.set_result(None)

    def _stop_waiting(self, job: _Job) -> None:
        if job in self.waiting:
            del self.waiting[job]
            self._backlog = self._backlog - job.estimate.seconds if self.waiting else 0


def _size_of(seconds: float) -> int:
    return math.ceil(math.log(max(seconds / SMALLEST, 1), GROWTH))


class Queue:
    """One for each process. Only its event loop may use it."""

    def __init__(self, threads: int, max_queue: int, time_slices: TimeSlices) -> None:
        self._threads = threads
        self._max_queue = max_queue
        self._time_slices = time_slices
        self._levels: dict[_Key, _Level] = {}
        self._loop_demand = Demand()
        self._last_caller: str | None = None
        self._shared_until = -math.inf

    @property
    def waiting(self) -> int:
        return sum([len(level.waiting) for level in self._levels.values()])

    @property
    def running(self) -> int:
        return sum([len(level.running) for level in self._levels.values()])

    def is_excess(self, caller: str, on_the_fast_path: int = 0) -> bool:
        """Asked of each new request.

        Turns alone would let a flood pile up connections, and others could not get theirs accepted.
        """
        if caller != self._last_caller:
            if self._last_caller is not None:
                self._shared_until = perf_counter() + COMPANY_SECONDS
            self._last_caller = caller
        waiting = self._time_slices.waiting_of(caller) + on_the_fast_path
        return waiting >= MOST_OF_ONE_CALLER and perf_counter() < self._shared_until

    async def wait_for_event_loop(self, caller: str = "") -> None:
        """Where a new request waits, before its size is known. Light work needs nothing more."""
        if self.is_excess(caller):
            raise Refusal("overloaded", EXCESS)
        if self._time_slices.is_free():
            return
        began = perf_counter()
        self._loop_demand.arrived += 1
        await self._time_slices.wait(caller)
        if self._loop_demand.is_overload(0) and perf_counter() > began + LONGEST_WAIT:
            raise _refusal(_LASTING)
        self._loop_demand.served += 1

    def check(self, estimate: Estimate, seconds_left: float, on_their_way: int | None = None) -> None:
        """Refuse a job that would wait too long. One that need not wait is tried, whatever is expected of it.

        An early check, before the request has been routed, says how many like it have passed and are not here yet.
        """
        level = self._levels.get(self._key_of(estimate))
        if level is None or level.has_room:
            return
        duration = level.duration(estimate.seconds)
        wait = level.expected_wait() + (on_their_way or 0) * duration / self._threads
        longest = max(LONGEST_WAIT, 4 * duration)
        if level.demand.is_overload(duration) and wait > longest * (1 if on_their_way is None else EARLY):
            level.shorten_to(longest)
            cause = _LASTING
        elif wait + SAFETY * duration > seconds_left:
            cause = _TOO_LATE
        elif self.waiting + (on_their_way or 0) >= self._max_queue and not self._greedier_than(estimate.caller):
            cause = _FULL
        else:
            return
        level.demand.arrived += 1
        raise _refusal(cause)

    @asynccontextmanager
    async def admit(
        self,
        expected: Callable[[], Estimate],
        clock: Clock,
        used: Callable[[], float],
        on_accepted: Callable[[], object],
    ) -> AsyncIterator[None]:
        """The block runs when the job may start.

        `expected` gives the latest estimate for a job like it, and `used` the seconds of work that it has had so far.
        """
        estimate = expected()
        self.check(estimate, clock.seconds_left)
        job = _Job(estimate, self._key_of(estimate), used)
        level = self._level_of(job)
        level.demand.arrived += 1
        if not level.has_room and self.waiting >= self._max_queue and (greedy := self._greedier_than(estimate.caller)):
            greedy.refuse(next(reversed(greedy.waiting)), _FULL)
        level.add(job)
        watch: asyncio.TimerHandle | None = None

        def move_up_if_underrated() -> None:
            nonlocal watch
            limit = LEEWAY * SMALLEST * GROWTH**job.key.size
            if used() > limit:
                self._remove(job)
                job.estimate = estimate._replace(seconds=2 * used())
                job.key = self._key_of(job.estimate)
                self._level_of(job).running.add(job)
            watch = asyncio.get_running_loop().call_later(limit, move_up_if_underrated)

        try:
            if job not in level.running:
                on_accepted()
                await clock.queue(_start_of(job, clock.seconds_left - SAFETY * level.duration(estimate.seconds)))
            started = perf_counter()
            move_up_if_underrated()
            yield
            self._level_of(job).note_speed(used(), perf_counter() - started)
            self._count_served(expected())
        except Refusal as refusal:
            if watch and refusal.code != "deadline_exceeded":  # its client has been told of a fault, in time
                self._count_served(expected())
            raise
        finally:
            if watch:
                watch.cancel()
            self._remove(job)

    def _greedier_than(self, caller: str) -> _Level | None:
        """The longest level of the caller with the most jobs waiting, if it is well ahead. It has to make room."""
        counts = Counter[str]()
        for key, level in self._levels.items():
            counts[key.caller] += len(level.waiting)
        most = max(counts, key=counts.__getitem__)
        if counts[most] < counts[caller] + 2:
            return None
        return max((level for key, level in self._levels.items() if key.caller == most), key=lambda x: len(x.waiting))

    def _count_served(self, estimate: Estimate) -> None:
        """Where its client's next job would arrive, or an estimate that drifts to another level would seem overload."""
        if level := self._levels.get(self._key_of(estimate)):
            level.demand.served += 1

    def _key_of(self, estimate: Estimate) -> _Key:
        """Estimates grow under load. Their jobs keep to a busy level, as a new one would not know of the overload."""
        smallest = _Key(_size_of(estimate.seconds / LEEWAY), estimate.is_remote, estimate.caller)
        return smallest if smallest in self._levels else smallest._replace(size=_size_of(estimate.seconds))

    def _level_of(self, job: _Job) -> _Level:
        if job.key not in self._levels:
            self._levels[job.key] = _Level(self._threads, max(job.estimate.seconds, SMALLEST))
        return self._levels[job.key]

    def _remove(self, job: _Job) -> None:
        level = self._level_of(job)
        level.remove(job)
        if not level.running:
            del self._levels[job.key]


async def _start_of(job: _Job, within: float) -> None:
    try:
        async with asyncio.timeout(None if math.isinf(within) else within):
            await job.may_start
    except TimeoutError:
        raise _refusal(_TOO_LATE) from None
