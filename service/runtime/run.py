"""One request's claim on what the process has."""

import asyncio
from contextlib import AbstractContextManager, ExitStack
from typing import TypeVar

from service.runtime.clock import Clock
from service.runtime.memory import Memory
from service.runtime.progress import Progress
from service.runtime.reservation import Reservation
from service.runtime.threads import Pools, Threads

T = TypeVar("T")


class Run:
    """The time, memory, threads and open files of one request, which all end with it."""

    caller = ""  # by name. Callers take turns at all that is shared.
    _files: ExitStack | None = None

    def __init__(self, memory: Memory, pools: Pools, inline_below: int) -> None:
        self.clock = Clock()
        self.progress = Progress()
        self.memory = Reservation(memory, self.clock)
        self.threads = Threads(pools, self.clock, self.memory, inline_below)
        self._pools = pools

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
            if self.threads.unfinished:
                await self.threads.stop()
            if self._files:
                await asyncio.wrap_future(self._pools.disk.submit(self._files.close, self.caller))
        finally:
            self.memory.close()
