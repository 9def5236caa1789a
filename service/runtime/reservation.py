"""One request's part of --memory."""

import numpy as np

from service.core.dtypes import Array
from service.machine import MAPPED_FROM
from service.runtime.cache import Cache
from service.runtime.clock import Clock
from service.runtime.memory import Account, Memory


class Reservation:
    """Bytes are reserved before they are allocated, and all go back on `close`."""

    _buffer: Array | None = None

    def __init__(self, memory: Memory, clock: Clock) -> None:
        self._memory = memory
        self._clock = clock
        self.account = Account()
        memory.holders += 1

    @property
    def cache(self) -> Cache:
        return self._memory.cache

    @property
    def capacity(self) -> int:
        return self._memory.capacity

    async def reserve(self, nbytes: int, *, is_body: bool = False) -> None:
        if not self._memory.take_now(self.account, nbytes, is_body):
            await self._clock.queue(self._memory.take(self.account, nbytes, is_body))

    def buffer(self, nbytes: int) -> memoryview:
        """Room for a body that has been reserved. Nothing may refer to it once this has closed."""
        if nbytes < MAPPED_FROM:
            return np.empty(nbytes, np.uint8).data
        self._buffer = self._memory.buffer(nbytes)
        return self._buffer.data

    def release(self, nbytes: int) -> None:
        self._memory.give(self.account, nbytes, max(self.account.body - (self.account.total - nbytes), 0))

    def close(self) -> None:
        self._memory.holders -= 1
        self._memory.give(self.account, self.account.total, self.account.body)
        if self._buffer is not None:
            self._memory.keep(self._buffer)
            self._buffer = None


class Loan(Reservation):
    """Bytes that another reservation holds already. It reserves any more through that, until `close`."""

    def __init__(self, lender: Reservation, nbytes: int) -> None:
        self._memory, self.account = lender._memory, lender.account
        self._lender, self._free, self._more = lender, nbytes, 0

    async def reserve(self, nbytes: int, *, is_body: bool = False) -> None:
        self._free -= nbytes  # before any wait, as another of its threads may ask meanwhile
        if (lacking := min(-self._free, nbytes)) > 0:
            self._free += lacking
            await self._lender.reserve(lacking)
            self._more += lacking

    def release(self, nbytes: int) -> None:
        returned = min(nbytes, self._more)
        self._lender.release(returned)
        self._more -= returned
        self._free += nbytes - returned

    def close(self) -> None:
        self.release(self._more)
