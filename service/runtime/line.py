"""The line for the worker threads. Jobs start in order, a few at a time, and one that would be late is refused at once.

There is a queue for each size of job, and each has as many running as there are threads. Those take turns on the
threads, so a small job passes a long one, and the long one still moves.
"""

import asyncio
import math
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from time import perf_counter

from service.core.errors import Refusal
from service.runtime.clock import Clock
from service.runtime.overload import Overload

SMALLEST = 0.016  # seconds of work that the first queue goes up to
GROWTH = 8  # from each queue to the next
SAFETY = 1.5  # times its usual run that a job must have left in order to start
EARLY = 0.7  # an early check is stricter under overload, so that the dearer refusal seldom follows it
DECAY = 0.9  # how much of what has been measured still counts after each job


def _refusal(cause: str) -> Refusal:
    return Refusal("overloaded", f"{cause} Try again after Retry-After.")


_TOO_LATE = "The work that is waiting would take this request past its deadline."
_LASTING = "Work has been arriving faster than it can be done."
_FULL = "--max-queue was full."


@dataclass(eq=False)
class _Ticket:
    """One job's place in the line."""

    seconds: float  # of one thread, as expected
    used: Callable[[], float]
    may_start: asyncio.Future[None]
    size: int


class _Queue:
    """The jobs of one size."""

    def __init__(self, threads: int) -> None:
        self.waiting: OrderedDict[_Ticket, None] = OrderedDict()
        self.running: set[_Ticket] = set()
        self.overload = Overload()
        self._threads, self._waiting_seconds = threads, 0.0
        self._worked = self._elapsed = self._measured_at = 0.0

    @property
    def has_room(self) -> bool:
        return len(self.running) < self._threads and not self.waiting

    @property
    def rate(self) -> float:
        """Seconds of work that it gets through in a second. Other queues, and other programs, take the rest."""
        return min(self._worked / self._elapsed, self._threads) if self._worked else self._threads

    def duration(self, seconds: float) -> float:
        """Of one job, from its start."""
        return seconds * self._threads / self.rate

    def wait(self) -> float:
        begun = min((max(each.seconds - each.used(), 0) for each in self.running), default=0)
        return (self._waiting_seconds + begun * self._threads) / self.rate

    def add(self, ticket: _Ticket) -> None:
        if not self.waiting:
            if perf_counter() > self._measured_at + 1:  # what was measured under another load no longer holds
                self._worked, self._elapsed = 4 * ticket.seconds, 4 * ticket.seconds / self._threads
            self._measured_at = perf_counter()
        self.waiting[ticket] = None
        self._waiting_seconds += ticket.seconds

    def remove(self, ticket: _Ticket) -> None:
        if ticket in self.waiting:
            del self.waiting[ticket]
            self._waiting_seconds = self._waiting_seconds - ticket.seconds if self.waiting else 0
        elif ticket in self.running:
            self.running.remove(ticket)
            if self.waiting:  # only a full queue shows how fast it can go
                since, self._measured_at = self._measured_at, perf_counter()
                self._worked = DECAY * self._worked + ticket.used()
                self._elapsed = DECAY * self._elapsed + self._measured_at - since
        while self.waiting and len(self.running) < self._threads:
            if not (first := self._take_first()).may_start.done():
                self.running.add(first)
                first.may_start.set_result(None)

    def shed_down_to(self, wait: float) -> None:
        """The oldest go, as their clients are the likeliest to give up before an answer."""
        while self._waiting_seconds / self.rate > 2 * wait:
            if not (first := self._take_first()).may_start.done():
                first.may_start.set_exception(_refusal(_LASTING))

    def _take_first(self) -> _Ticket:
        first, _ = self.waiting.popitem(last=False)
        self._waiting_seconds = self._waiting_seconds - first.seconds if self.waiting else 0
        return first


def _size_of(seconds: float) -> int:
    return max(math.ceil(math.log(max(seconds, SMALLEST) / SMALLEST, GROWTH)), 0)


class Line:
    """One process's queues. Only its event loop may use it."""

    def __init__(self, threads: int, max_queue: int) -> None:
        self._queues: defaultdict[int, _Queue] = defaultdict(lambda: _Queue(threads))
        self._max_queue = max_queue

    @property
    def waiting(self) -> int:
        return sum(len(queue.waiting) for queue in self._queues.values())

    @property
    def running(self) -> int:
        return sum(len(queue.running) for queue in self._queues.values())

    def check(self, seconds: float, left: float, ahead: int | None = None) -> None:
        """Refuse a job of this many seconds of work, if it would be late or the queue is full.

        An early check says how many like it have passed that check and have not yet reached the line.
        """
        if (queue := self._queues[_size_of(seconds)]).has_room:
            return
        duration, wait = queue.duration(seconds), queue.wait() + (ahead or 0) * seconds / queue.rate
        most = Overload.bearable_wait(duration)
        if queue.overload.judge(duration, queue.rate) and wait > most * (1 if ahead is None else EARLY):
            queue.shed_down_to(most)
            cause = _LASTING
        elif wait + SAFETY * duration > left:
            cause = _TOO_LATE
        elif self.waiting + (ahead or 0) >= self._max_queue:
            cause = _FULL
        else:
            return
        queue.overload.offered += seconds
        raise _refusal(cause)

    @asynccontextmanager
    async def place(
        self, seconds: float, used: Callable[[], float], clock: Clock, on_waiting: Callable[[], object]
    ) -> AsyncIterator[None]:
        """The block runs when it is the job's turn. `used` gives the seconds of work that it has had so far."""
        self.check(seconds, clock.seconds_left)
        loop = asyncio.get_running_loop()
        ticket = _Ticket(seconds, used, loop.create_future(), _size_of(seconds))
        watch: asyncio.TimerHandle | None = None

        def move_up_if_underrated() -> None:
            nonlocal watch
            limit = 2 * SMALLEST * GROWTH**ticket.size
            if used() > limit:
                self._queues[ticket.size].remove(ticket)
                ticket.size, ticket.seconds = ticket.size + 1, 2 * used()
                self._queues[ticket.size].running.add(ticket)
            watch = loop.call_later(limit, move_up_if_underrated)

        try:
            if (queue := self._queues[ticket.size]).has_room:
                queue.running.add(ticket)
            else:
                on_waiting()
                await clock.queue(_turn(queue, ticket, clock))
            move_up_if_underrated()
            yield
        finally:
            if watch:
                watch.cancel()
            self._queues[ticket.size].remove(ticket)


async def _turn(queue: _Queue, ticket: _Ticket, clock: Clock) -> None:
    queue.overload.offered += ticket.seconds
    queue.add(ticket)
    duration, began = queue.duration(ticket.seconds), perf_counter()
    try:
        async with asyncio.timeout(None if math.isinf(left := clock.seconds_left) else left - SAFETY * duration):
            await ticket.may_start
    except TimeoutError:
        raise _refusal(_TOO_LATE) from None
    except asyncio.CancelledError:
        queue.overload.note_leaver(perf_counter() - began, duration)
        raise
