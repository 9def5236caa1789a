"""One request's turns on the threads."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import cached_property, partial
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from service.runtime.clock import Clock
from service.runtime.pool import Pool
from service.runtime.relay import Relay
from service.runtime.requester import BudgetedRequester, Requester
from service.runtime.reservation import Reservation

T = TypeVar("T")
Item = TypeVar("Item")


class Turns:
    """Light work runs at once on the event loop, where a thread would cost more than it saves. The rest is pooled."""

    thread_seconds = 0.0  # of all its threads together
    _accounted = 0.0  # time up to here is counted already, as tasks may overlap

    def __init__(self, pool: Pool, clock: Clock, memory: Reservation, inline_below: int) -> None:
        self.unfinished: set[Future[Any]] = set()
        self._pool = pool
        self._clock = clock
        self._memory = memory
        self._inline_below = inline_below

    @cached_property
    def _requester(self) -> Requester:
        return BudgetedRequester(self._clock, self._memory)

    def is_light(self, cost: float) -> bool:
        return cost < self._inline_below

    async def do(self, task: Callable[[], T], cost: float) -> T:
        if self.is_light(cost):
            await self._pool.pacer.resume()
            started = perf_counter()
            with np.errstate(all="ignore"):
                result = task()
            self._clock.compute_seconds += perf_counter() - started
            self._clock.check()
            return result
        return await self._outcome(self._submit(partial(self._counted, task)))

    @asynccontextmanager
    async def in_line(self, seconds: float, on_waiting: Callable[[], object]) -> AsyncIterator[None]:
        """For a job of about this many seconds of one thread."""
        before = self.thread_seconds
        async with self._pool.line.place(seconds, lambda: self.thread_seconds - before, self._clock, on_waiting):
            yield

    async def do_in_order(
        self, items: Iterable[Item], work: Callable[[Item], T], keep: Callable[[Item, T], None], lanes: int
    ) -> None:
        """`work` on up to `lanes` idle threads, and `keep` in the items' order, so that timing cannot change a result.

        A thread goes on to the next item by itself until another request wants a turn. So a short request waits for one
        item of a long one, and not for all of it.
        """
        relay, pool = Relay(items, work, keep), self._pool
        running: set[asyncio.Future[None]] = set()

        def lane() -> None:
            while self._counted(relay.step) and not pool.queued and (pool.is_busy or len(running) == lanes):
                self._clock.check()

        try:
            while running or not relay.is_over:
                while not relay.is_over and (not running or (len(running) < lanes and not pool.is_busy)):
                    running.add(asyncio.wrap_future(self._submit(lane)))
                done, running = await self._clock.wait(asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))
                if errors := [error for future in done if (error := future.exception())]:
                    raise errors[0]
        finally:
            for future in running:
                future.cancel()

    async def on_disk(self, task: Callable[[], T]) -> T:
        return await self._outcome(self._track(self._pool.disk.submit(self._requester.serve, task)))

    def _counted(self, task: Callable[[], T]) -> T:
        started = perf_counter()
        result = task()
        seconds = perf_counter() - started
        self.thread_seconds += seconds
        return result

    def _submit(self, task: Callable[[], T]) -> Future[T]:
        submitted, requester = perf_counter(), self._requester

        def timed() -> T:
            started = perf_counter()
            self._clock.check()
            with np.errstate(all="ignore"):
                result = requester.serve(task)
            accounted, self._accounted = self._accounted, perf_counter()
            self._clock.queue_seconds += max(started - max(submitted, accounted), 0)
            self._clock.compute_seconds += self._accounted - max(started, accounted)
            return result

        return self._track(self._pool.submit(timed))

    def _track(self, future: Future[T]) -> Future[T]:
        self.unfinished.add(future)
        future.add_done_callback(self.unfinished.discard)
        return future

    async def _outcome(self, future: Future[T]) -> T:
        return await self._clock.wait(asyncio.wrap_future(future))

    async def stop(self) -> None:
        """Drop queued work, and wait for running work to reach its next block."""
        running = [asyncio.wrap_future(future) for future in list(self.unfinished) if not future.cancel()]
        await asyncio.gather(*running, return_exceptions=True)
