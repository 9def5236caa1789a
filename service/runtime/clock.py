"""A request's time: its deadline, whether it is still wanted, and where the time went."""

import asyncio
import math
from collections.abc import Awaitable
from time import perf_counter
from typing import TypeVar

from service.core.errors import Refusal

T = TypeVar("T")


class Clock:
    """Long work calls `check` between blocks, and every wait goes through `wait`, so both end with the request."""

    queue_seconds = compute_seconds = 0.0
    is_stopped = False
    setting = "--timeout"  # that bounds the deadline
    _deadline = _allowance = math.inf

    def allow(self, seconds: float) -> None:
        """Set the deadline, unless an earlier one stands."""
        if (deadline := perf_counter() + seconds) < self._deadline:
            self._deadline, self._allowance = deadline, seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - perf_counter()

    @property
    def patience(self) -> float:
        """Seconds to wait for another system, so that there is still time to say that it is at fault."""
        return max(self._allowance / 2, 1)

    def check(self) -> None:
        """Raise if nobody wants this work any more."""
        if self.is_stopped or perf_counter() > self._deadline:
            raise self._late()

    async def wait(self, awaitable: Awaitable[T]) -> T:
        seconds = None if self._deadline == math.inf else self._deadline - perf_counter()
        try:
            async with asyncio.timeout(seconds) as timer:
                return await awaitable
        except TimeoutError:
            if timer.expired():
                raise self._late() from None
            raise

    async def queue(self, granted: Awaitable[None]) -> None:
        """A wait for memory or for a thread."""
        started = perf_counter()
        try:
            await self.wait(granted)
        finally:
            self.queue_seconds += perf_counter() - started

    def _late(self) -> Refusal:
        detail = (
            f"The work was not done within {self._allowance:g} s, the shorter of {self.setting} and Request-Timeout."
        )
        return Refusal("deadline_exceeded", f"{detail} Allow more time, or ask for less.")
