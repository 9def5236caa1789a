"""A bound on the work in one turn of the event loop, so that it soon gets to new connections and health checks."""

import asyncio
from collections import deque
from time import perf_counter

from service.core.errors import Refusal

TURN_SECONDS = 0.004
WOKEN_IN_A_TURN = 8
LONGEST_WAIT = 2.0  # seconds


def too_busy() -> Refusal:
    return Refusal("overloaded", "More small requests arrive than one process can answer. Try again after Retry-After.")


class Pacer:
    """Work that finds the turn spent waits for a later one."""

    _turn_began: float | None = None

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def join_turn(self) -> bool:
        """Whether there is time left in this turn. The first to ask starts its clock."""
        if self._turn_began is None:
            self._turn_began = perf_counter()
            asyncio.get_running_loop().call_soon(self._end_turn)
            return True
        return perf_counter() < self._turn_began + TURN_SECONDS

    async def admit(self) -> None:
        """For a new request, which goes behind those that wait."""
        if self.join_turn() and not self._waiting:
            return
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        began = perf_counter()
        await turn
        if perf_counter() > began + LONGEST_WAIT:
            raise too_busy()

    async def resume(self) -> None:
        """For one that has begun, and goes first."""
        if not self.join_turn():
            self._waiting.appendleft(turn := asyncio.get_running_loop().create_future())
            await turn

    def _end_turn(self) -> None:
        self._turn_began = None
        for _ in range(min(WOKEN_IN_A_TURN, len(self._waiting))):
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)
        if self._waiting:
            self._turn_began = perf_counter()
            asyncio.get_running_loop().call_soon(self._end_turn)
