"""Where work is done: on the event loop, on a worker thread, or on a thread for storage."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import cached_property, partial
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from service.machine import hold_blas_to_one_thread
from service.runtime.clock import Clock
from service.runtime.in_order import InOrder
from service.runtime.pool import TURN_SECONDS, Pool
from service.runtime.requester import BudgetedRequester, Requester
from service.runtime.reservation import Reservation
from service.runtime.time_slices import TimeSlices

T = TypeVar("T")
Item = TypeVar("Item")

DISK_THREADS = 8


class Pools:
    """What all the requests of one process share."""

    def __init__(self, threads: int) -> None:
        hold_blas_to_one_thread()
        self.time_slices = TimeSlices()
        self.workers = Pool(threads, "opserve-worker")
        # Opening and syncing files mostly waits, which should not keep a worker from computing.
        self.disk = Pool(DISK_THREADS, "opserve-disk")

    def close(self) -> None:
        self.workers.close()
        self.disk.close()


class Threads:
    """One request's use of the pools. Light work runs on the event loop, as a thread would cost more than it saves."""

    caller = ""
    thread_seconds = 0.0  # of all its threads together
    _accounted = 0.0  # time up to here is counted already, as tasks may overlap

    def __init__(self, pools: Pools, clock: Clock, memory: Reservation, inline_below: int) -> None:
        self.unfinished: set[Future[Any]] = set()
        self._pools = pools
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
            await self._pools.time_slices.resume()
            started = perf_counter()
            with np.errstate(all="ignore"):
                result = task()
            self._clock.compute_seconds += perf_counter() - started
            self._clock.check()
            return result
        return await self._outcome(self._submit(partial(self._counted, task)))

    async def do_in_order(
        self, items: Iterable[Item], work: Callable[[Item], T], keep: Callable[[Item, T], None], at_once: int
    ) -> None:
        """`work` on up to `at_once` idle threads, and `keep` in the items' order, so timing cannot change a result.

        A thread goes on to the next item by itself until it has had its turn and another task wants its permit. So a
        short request waits for one turn of a long one, and not for all of it.
        """
        shared = InOrder(items, work, keep)
        pool = self._pools.workers
        running: set[asyncio.Future[None]] = set()

        def may_go_on(since: float) -> bool:
            if pool.spare < 0:
                return perf_counter() < since + TURN_SECONDS
            return pool.spare == 0 or len(running) == at_once  # or else the event loop should start one more thread

        def take_items() -> None:
            started = perf_counter()
            while self._counted(shared.step) and may_go_on(started):
                self._clock.check()

        try:
            while running or not shared.is_over:
                while not shared.is_over and (not running or (len(running) < at_once and pool.spare > 0)):
                    running.add(asyncio.wrap_future(self._submit(take_items)))
                done, running = await self._clock.wait(asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))
                if errors := [error for future in done if (error := future.exception())]:
                    raise errors[0]
        finally:
            for future in running:
                future.cancel()

    async def on_disk(self, task: Callable[[], T]) -> T:
        future = self._pools.disk.submit(partial(self._requester.serve, task), self.caller)
        return await self._outcome(self._track(future))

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

        return self._track(self._pools.workers.submit(timed, self.caller))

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
