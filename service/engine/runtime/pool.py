"""The worker threads, and the bounded queue in front of them."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from service.core.errors import Refusal
from service.engine.runtime.line import Line
from service.engine.runtime.memory import PATIENCE
from service.engine.runtime.pacer import Pacer
from service.machine import hold_blas_to_one_thread

T = TypeVar("T")

DISK_THREADS = 8
MOST_HOPING = 64


def _queue_is_full() -> Refusal:
    return Refusal("overloaded", "--max-queue was full. Try again after Retry-After.")


class Pool:
    """Threads for computing, a few more for the disk, and a limit on how many requests may wait for them."""

    def __init__(self, threads: int, max_queue: int) -> None:
        hold_blas_to_one_thread()
        self.threads = threads
        self.line, self.pacer = Line(threads), Pacer()
        self.requests = 0  # that hold a place: running, or waiting for a thread
        self._places = threads + max_queue
        self._waiting: OrderedDict[asyncio.Event, None] = OrderedDict()
        self._pending: set[Future[Any]] = set()
        self._workers = ThreadPoolExecutor(threads, "opserve-worker")
        # Opening and syncing files mostly waits, which should not keep a worker from computing.
        self.disk = ThreadPoolExecutor(DISK_THREADS, "opserve-disk")

    @property
    def busy(self) -> int:
        return min(len(self._pending), self.threads)

    @property
    def is_busy(self) -> bool:
        return len(self._pending) >= self.threads

    @property
    def queued(self) -> int:
        return max(len(self._pending) - self.threads, 0)

    def check(self, seconds: float, left: float, ahead: int) -> None:
        """As the line's check. It also refuses if --max-queue will be full, with many more waiting for a place."""
        self.line.check(seconds, left, ahead)
        if self.requests + len(self._waiting) + self.pacer.waiting >= self._places + MOST_HOPING:
            self.line.note_refused(seconds)
            raise _queue_is_full()

    def pause_for_threads(self, seconds: float) -> None:
        """Block the event loop while every thread is working, but no longer than this."""
        if self.is_busy:
            wait(list(self._pending), seconds, FIRST_COMPLETED)

    def enter_now(self, *, returning: bool) -> bool:
        """Take a place. A request that has had one before does not wait again, so begun work finishes first."""
        may = returning or (self.requests < self._places and not self._waiting)
        self.requests += may
        return may

    async def enter(self) -> None:
        turn = asyncio.Event()
        self._waiting[turn] = None
        try:
            async with asyncio.timeout(PATIENCE):
                await turn.wait()
        except BaseException as error:
            if turn.is_set():
                self.leave()
            self._waiting.pop(turn, None)
            if isinstance(error, TimeoutError):
                raise _queue_is_full() from None
            raise

    def leave(self) -> None:
        self.requests -= 1
        if self._waiting and self.requests < self._places:
            self.requests += 1
            self._waiting.popitem(last=False)[0].set()

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future = self._workers.submit(task)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def close(self) -> None:
        for executor in (self._workers, self.disk):
            executor.shutdown(wait=False, cancel_futures=True)
