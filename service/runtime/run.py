"""One request's claim on what the process has."""

import asyncio
import copy
from contextlib import AbstractContextManager, ExitStack
from typing import TypeVar

from service.runtime.clock import Clock
from service.runtime.memory import Memory
from service.runtime.progress import PartialProgress, Progress
from service.runtime.reservation import Loan, Reservation
from service.runtime.threads import Pools, Threads

T = TypeVar("T")


class Run:
    """The time, memory, threads and open files of one request, which all end with it."""

    caller = ""  # by name. Callers take turns at all that is shared.
    _files: ExitStack | None = None
    _parts: "set[Run] | None" = None  # that are open

    def __init__(self, memory: Memory, pools: Pools, inline_below: int) -> None:
        self.clock = Clock()
        self.progress = Progress()
        self.memory = Reservation(memory, self.clock)
        self.threads = Threads(pools, self.clock, self.memory, inline_below)
        self._pools = pools
        self._inline_below = inline_below

    def part(self, share: float, nbytes: int) -> "Run":
        """For one of many jobs, which is this share of the work, and may use `nbytes` of what is reserved here."""
        if self._parts is None:
            self._parts = set()
        self._parts.add(part := _Part(self, share, nbytes))
        return part

    def work_for(self, caller: str) -> None:
        """Before it has taken anything."""
        self.caller = self.threads.caller = self.memory.account.caller = caller

    async def hold(self, resource: AbstractContextManager[T]) -> T:
        """Open something on disk. It is closed with the run, once no thread can be using it."""
        files = self._files = self._files or ExitStack()
        return await self.threads.on_disk(lambda: files.enter_context(resource))

    async def close(self) -> None:
        """The memory goes back last, when nothing can touch it any more."""
        self.clock.is_stopped = True
        try:
            if self._parts:
                await asyncio.gather(*[part.close() for part in self._parts], return_exceptions=True)
            if self.threads.unfinished:
                await self.threads.stop()
            if self._files:
                await asyncio.wrap_future(self._pools.disk.submit(self._files.close, self.caller))
        finally:
            self.memory.close()


class _Part(Run):
    """It has the deadline of the whole, and threads and files of its own, so it can end before that does."""

    def __init__(self, whole: Run, share: float, nbytes: int) -> None:
        self._whole, self._pools, self._inline_below = whole, whole._pools, whole._inline_below
        self.clock = copy.copy(whole.clock)
        self.progress = PartialProgress(whole.progress, share)
        self.memory = Loan(whole.memory, nbytes)
        self.threads = Threads(self._pools, self.clock, self.memory, self._inline_below)
        self.caller = self.threads.caller = whole.caller

    async def close(self) -> None:
        await super().close()
        self._whole.threads.thread_seconds += self.threads.thread_seconds
        assert self._whole._parts is not None
        self._whole._parts.discard(self)
