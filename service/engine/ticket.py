"""One request's claim on the engine: its memory, its turns on the threads, its deadline and its timings."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from service.engine.memory import Holding, Memory
from service.engine.pool import Pool
from service.engine.relay import Relay
from service.machine import MAPPED_FROM
from service.ops.dtypes import Array
from service.ops.errors import Refusal

T = TypeVar("T")
Item = TypeVar("Item")


class Ticket:
    queue_seconds = compute_seconds = 0.0
    _deadline = _allowance = math.inf
    _accounted = 0.0  # time up to here is counted already, as tasks may overlap
    _returning = _closed = False
    _resources: ExitStack | None = None
    _buffer: Array | None = None

    def __init__(self, memory: Memory, pool: Pool, inline_below: int) -> None:
        self._memory = memory
        self._pool = pool
        self._inline_below = inline_below
        self._holding = Holding()
        self._unfinished: set[Future[Any]] = set()
        memory.holders += 1

    # Time

    def allow(self, seconds: float) -> None:
        """Set the deadline, unless an earlier one stands."""
        if (deadline := perf_counter() + seconds) < self._deadline:
            self._deadline, self._allowance = deadline, seconds

    def check(self) -> None:
        """Raise if nobody wants this work any more. Threads call it between blocks."""
        if self._closed or perf_counter() > self._deadline:
            raise self._late()

    async def wait(self, awaitable: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(
                None if self._deadline == math.inf else self._deadline - perf_counter()
            ) as timer:
                return await awaitable
        except TimeoutError:
            if timer.expired():
                raise self._late() from None
            raise

    def _late(self) -> Refusal:
        detail = f"The work was not done within {self._allowance:g} s, the shorter of --timeout and Request-Timeout."
        return Refusal("deadline_exceeded", f"{detail} Allow more time, or ask for less.")

    # Memory

    async def reserve(self, nbytes: int, *, is_body: bool = False) -> None:
        if not self._memory.take_now(self._holding, nbytes, is_body):
            await self._queue(self._memory.take(self._holding, nbytes, is_body))

    def buffer(self, nbytes: int) -> memoryview:
        """Room for a body that has been reserved. Nothing may refer to it once the ticket has closed."""
        if nbytes < MAPPED_FROM:
            return np.empty(nbytes, np.uint8).data
        self._buffer = self._memory.buffer(nbytes)
        return self._buffer.data

    def release(self, nbytes: int) -> None:
        self._memory.give(self._holding, nbytes, max(self._holding.body - (self._holding.total - nbytes), 0))

    # Work

    def is_light(self, visits: int) -> bool:
        return visits < self._inline_below

    async def run(self, task: Callable[[], T], *, inline: bool) -> T:
        if inline:
            started = perf_counter()
            with np.errstate(all="ignore"):
                result = task()
            self.compute_seconds += perf_counter() - started
            self.check()
            return result
        await self._enter_pool()
        try:
            return await self._outcome(self._submit(task))
        finally:
            self._pool.leave()

    async def run_in_order(
        self, items: Iterable[Item], work: Callable[[Item], T], keep: Callable[[Item, T], None], lanes: int
    ) -> None:
        """`work` on up to `lanes` idle threads, and `keep` in the items' order, so that timing cannot change a result.

        A thread goes on to the next item by itself until another request wants a turn. So a short request waits for one
        item of a long one, and not for all of it.
        """
        relay, pool = Relay(items, work, keep), self._pool
        running: set[asyncio.Future[None]] = set()

        def lane() -> None:
            while relay.step() and not pool.queued and (pool.is_busy or len(running) == lanes):
                self.check()

        await self._enter_pool()
        try:
            while running or not relay.is_over:
                while not relay.is_over and (not running or (len(running) < lanes and not pool.is_busy)):
                    running.add(asyncio.wrap_future(self._submit(lane)))
                done, running = await self.wait(asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))
                if errors := [error for future in done if (error := future.exception())]:
                    raise errors[0]
        finally:
            pool.leave()
            for future in running:
                future.cancel()

    async def on_disk(self, task: Callable[[], T]) -> T:
        return await self._outcome(self._track(self._pool.disk.submit(task)))

    async def hold(self, resource: AbstractContextManager[T]) -> T:
        """Open something on disk. It is closed with the ticket, once no thread can be using it."""
        resources = self._resources = self._resources or ExitStack()
        return await self.on_disk(lambda: resources.enter_context(resource))

    async def _enter_pool(self) -> None:
        if not self._pool.enter_now(returning=self._returning):
            await self._queue(self._pool.enter())
        self._returning = True

    async def _queue(self, turn: Awaitable[None]) -> None:
        started = perf_counter()
        try:
            await self.wait(turn)
        finally:
            self.queue_seconds += perf_counter() - started

    def _submit(self, task: Callable[[], T]) -> Future[T]:
        submitted = perf_counter()

        def timed() -> T:
            started = perf_counter()
            self.check()
            with np.errstate(all="ignore"):
                result = task()
            accounted, self._accounted = self._accounted, perf_counter()
            self.queue_seconds += max(started - max(submitted, accounted), 0)
            self.compute_seconds += self._accounted - max(started, accounted)
            return result

        return self._track(self._pool.submit(timed))

    def _track(self, future: Future[T]) -> Future[T]:
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    async def _outcome(self, future: Future[T]) -> T:
        return await self.wait(asyncio.wrap_future(future))

    async def close(self) -> None:
        """Drop queued work, wait for running work to reach its next block, and only then give the memory back."""
        self._closed = True
        try:
            if self._unfinished:
                running = [asyncio.wrap_future(future) for future in list(self._unfinished) if not future.cancel()]
                await asyncio.gather(*running, return_exceptions=True)
            if self._resources:
                await asyncio.wrap_future(self._pool.disk.submit(self._resources.close))
        finally:
            self._memory.holders -= 1
            self._memory.give(self._holding, self._holding.total, self._holding.body)
        if self._buffer is not None:
            self._memory.keep(self._buffer)
            self._buffer = None
