"""Threads that need a permit to work, and give it up while they wait for something else."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from service.core.errors import Refusal
from service.runtime.turns import Turns

T = TypeVar("T")

MOST_BLOCKED = 1024  # threads of one pool
TURN_SECONDS = 0.01  # that a long job works before it gives way, which costs a trip through the event loop

_this_thread = threading.local()  # its `pool` is the one whose permit it holds


class Pool:
    """Tasks start in order, their callers by turns, each when a permit is free. There are threads enough for that.

    With one permit, say that A reads from a bucket and B is a local sum. A starts, and B waits. A sends its request and
    enters `blocked`, so B starts on a second thread. When the reply comes, A goes on at once, even if B is still at
    work: it may hold a lock that B wants, so to wait for B's permit could be to wait for ever. The pool is then over
    its limit, and starts nothing until both have ended or blocked.
    """

    def __init__(self, permits: int, name: str) -> None:
        self.permits = permits
        self.busy = 0  # threads that hold a permit
        self._blocked = 0
        self._waiting = Turns[Future[Any]]()
        self._tasks: dict[Future[Any], Callable[[], Any]] = {}
        self._lock = threading.Condition()
        self._threads = ThreadPoolExecutor(permits + MOST_BLOCKED, name)

    @property
    def queued(self) -> int:
        return len(self._tasks)

    @property
    def spare(self) -> int:
        """Free permits. It is negative if more are wanted than there are."""
        return self.permits - self.busy - len(self._tasks)

    def submit(self, task: Callable[[], T], caller: str = "") -> Future[T]:
        future: Future[T] = Future()
        future.add_done_callback(partial(self._end, caller))
        with self._lock:
            self._tasks[future] = task
            self._waiting.add(caller, future)
            self._start_next()
        return future

    def wait_while_full(self) -> None:
        """Until a task ends, but no longer than a turn."""
        with self._lock:
            if self.busy >= self.permits:
                self._lock.wait(TURN_SECONDS)

    def close(self) -> None:
        for future in list(self._tasks):
            future.cancel()
        self._threads.shutdown(wait=False)

    def _start_next(self) -> None:
        while self._tasks and self.busy < self.permits:
            task = self._tasks.pop(future := self._waiting.pop())
            if future.set_running_or_notify_cancel():
                self.busy += 1
                self._threads.submit(self._run, future, task)

    def _run(self, future: Future[T], task: Callable[[], T]) -> None:
        _this_thread.pool = self
        try:
            result = task()
        except BaseException as error:
            future.set_exception(error)
            del future, task  # the traceback has this frame, which would keep them in a cycle
        else:
            future.set_result(result)

    def _end(self, caller: str, future: Future[Any]) -> None:
        with self._lock:
            if future.cancelled():
                self._tasks.pop(future, None)
                self._waiting.discard(caller, future)
            else:
                self.busy -= 1
                self._start_next()
                self._lock.notify()

    def give_up_permit(self) -> None:
        with self._lock:
            if self._blocked >= MOST_BLOCKED:
                raise Refusal("overloaded", "Too many requests are waiting for storage. Try again after Retry-After.")
            self._blocked += 1
            self.busy -= 1
            self._start_next()

    def take_back_permit(self) -> None:
        with self._lock:
            self._blocked -= 1
            self.busy += 1


@contextmanager
def blocked() -> Iterator[None]:
    """Around any wait for a remote store, or for a thread that may be waiting for one. Off a pool it does nothing."""
    pool: Pool | None = getattr(_this_thread, "pool", None)
    if pool is None:
        yield
        return
    pool.give_up_permit()
    _this_thread.pool = None
    try:
        yield
    finally:
        _this_thread.pool = pool
        pool.take_back_permit()
