"""A bound on the work in one iteration of the event loop, so that it soon gets to new connections and health checks."""

import asyncio
from collections import deque
from time import perf_counter

from service.runtime.turns import Turns

SLICE_SECONDS = 0.004
WOKEN_IN_A_SLICE = 8


class TimeSlices:
    """Each iteration has one slice. Work that finds it spent waits for a later one."""

    _began: float | None = None

    def __init__(self) -> None:
        self._begun: deque[asyncio.Future[None]] = deque()
        self._new = Turns[asyncio.Future[None]]()

    def is_free(self) -> bool:
        """For a new request, which goes behind those that wait."""
        return self._has_time() and not (self._begun or self._new)

    def waiting_of(self, caller: str) -> int:
        return self._new.count_of(caller)

    async def wait(self, caller: str) -> None:
        self._new.add(caller, woken := asyncio.get_running_loop().create_future())
        await woken

    async def resume(self) -> None:
        """For a request that has begun, and goes first."""
        if not self._has_time():
            self._begun.appendleft(woken := asyncio.get_running_loop().create_future())
            await woken

    def _has_time(self) -> bool:
        """The first to ask begins the slice."""
        if self._began is None:
            self._begin()
            return True
        return perf_counter() < self._began + SLICE_SECONDS

    def _begin(self) -> None:
        self._began = perf_counter()
        asyncio.get_running_loop().call_soon(self._end)

    def _end(self) -> None:
        self._began = None
        for _ in range(min(WOKEN_IN_A_SLICE, len(self._begun) + len(self._new))):
            if not (woken := self._begun.popleft() if self._begun else self._new.pop()).done():
                woken.set_result(None)
        if self._begun or self._new:
            self._begin()
