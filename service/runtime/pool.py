"""The worker threads, and the bounded queue in front of them."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from service.machine import hold_blas_to_one_thread
from service.runtime.line import Line
from service.runtime.pacer import Pacer

T = TypeVar("T")

DISK_THREADS = 8


class Pool:
    """Threads for computing, a few more for the disk, and the line in which jobs wait for them."""

    def __init__(self, threads: int, max_queue: int) -> None:
        hold_blas_to_one_thread()
        self.threads = threads
        self.line = Line(threads, max_queue)
        self.pacer = Pacer()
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

    def pause_for_threads(self, seconds: float) -> None:
        """Block the event loop while every thread is working, but no longer than this."""
        if self.is_busy:
            wait(list(self._pending), seconds, FIRST_COMPLETED)

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future = self._workers.submit(task)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def close(self) -> None:
        for executor in (self._workers, self.disk):
            executor.shutdown(wait=False, cancel_futures=True)
