"""The memory budget: a request holds a share of one budget of bytes for everything that it allocates."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.limits import check_size
from service.core.sizes import show_size
from service.machine import give_back_freed_memory
from service.runtime.cache import Cache
from service.runtime.spares import Spares
from service.runtime.turns import Turns

PATIENCE = 1.0  # seconds that a request waits for room
QUIET_SECONDS, QUIET_BYTES = 3.0, 2**23


@dataclass(slots=True)
class Account:
    """The bytes that a request holds, or that all of them do, and how many of those are bodies."""

    total: int = 0
    body: int = 0
    caller: str = ""


@dataclass(eq=False)
class _Claim:
    """A request for memory that has to wait."""

    account: Account
    nbytes: int
    is_body: bool
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class Memory:
    """Bodies together get half of the budget, and one alone seven eighths, so that admitted work can always run.

    New requests are admitted in order of arrival. Those that hold memory already go first, whenever they fit,
    because their finishing is what makes room. But nobody waits behind a caller that would hold more than its own.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.held = Account()
        self.holders = 0  # open runs
        self.cache = Cache(lambda: min(capacity // 2, capacity - self.held.total))
        self._admitted: list[_Claim] = []
        self._spares, self._peak = Spares(), 0
        self._arriving = Turns[_Claim]()
        self._held_by = defaultdict[str, int](int)

    @property
    def waiting(self) -> int:
        return len(self._admitted) + len(self._arriving)

    def take_now(self, account: Account, nbytes: int, is_body: bool) -> bool:
        if not account.total and (self._admitted or self._arriving):
            return False
        return self._take(account, nbytes, is_body)

    async def take(self, account: Account, nbytes: int, is_body: bool) -> None:
        advice = "Send less at a time, or raise the setting."
        if is_body:
            setting = f"the share of one body in --memory ({show_size(self.capacity)} for each process)"
            check_size("The body needs", account.body + nbytes, self._lone_body, setting, "exceeds_memory", advice)
        setting = "--memory for each process"
        check_size("The request needs", account.total + nbytes, self.capacity, setting, "exceeds_memory", advice)

        claim = _Claim(account, nbytes, is_body)
        if account.total:
            self._admitted.append(claim)
        else:
            self._arriving.add(account.caller, claim)
            self._admit()
        try:
            async with asyncio.timeout(PATIENCE):
                await claim.granted.wait()
        except TimeoutError:
            if not claim.granted.is_set():
                detail = f"There was no room for {show_size(nbytes)} in --memory. Try again after Retry-After."
                raise Refusal("overloaded", detail) from None
        finally:
            if not claim.granted.is_set():
                self._withdraw(claim)
                self._grant()

    def give(self, account: Account, nbytes: int, of_body: int) -> None:
        for each in (account, self.held):
            each.total -= nbytes
            each.body -= of_body
        self._held_by[account.caller] -= nbytes
        if self._admitted or self._arriving:
            self._grant()

    def buffer(self, nbytes: int) -> Array:
        """For bytes that have been reserved."""
        return self._spares.take(nbytes)

    def keep(self, buffer: Array) -> None:
        """Keep a buffer for a moment, but only in room that no request wants."""
        if self.held.total + self._spares.nbytes + self.cache.nbytes + buffer.nbytes <= self.capacity:
            self._spares.add(buffer)

    async def keep_tidy(self) -> None:
        """Freed memory is kept for reuse while there is large work, and goes back to the system after."""
        while True:
            self._peak = self.held.total
            await asyncio.sleep(QUIET_SECONDS)
            if self._peak < QUIET_BYTES:
                await asyncio.to_thread(give_back_freed_memory)

    @property
    def _lone_body(self) -> int:
        return self.capacity * 7 // 8

    def _take(self, account: Account, nbytes: int, is_body: bool) -> bool:
        held = self.held
        if held.total + nbytes > self.capacity:
            return False
        if is_body:
            if held.body + nbytes > (self._lone_body if held.body == account.body else self.capacity // 2):
                return False
            held.body += nbytes
            account.body += nbytes
        held.total += nbytes
        account.total += nbytes
        self._held_by[account.caller] += nbytes
        self._peak = max(self._peak, held.total)
        if held.total + self._spares.nbytes + self.cache.nbytes > self.capacity:
            self._spares.drop()
            self.cache.shrink_to(self.capacity - held.total)
        return True

    def _grant(self) -> None:
        for claim in list(self._admitted):
            self._try(claim)
        self._admit()

    def _admit(self) -> None:
        """New requests, for as long as the one whose turn it is fits."""
        while self._arriving:
            held_up = {claim.account.caller: claim for claim in self._admitted}
            firsts = {claim.account.caller: claim for claim in self._arriving.firsts()} | held_up
            claim = min(firsts.values(), key=lambda each: self._held_by[each.account.caller] + each.nbytes)
            if not self._try(claim):
                return

    def _try(self, claim: _Claim) -> bool:
        if fits := self._take(claim.account, claim.nbytes, claim.is_body):
            self._withdraw(claim)
            claim.granted.set()
        return fits

    def _withdraw(self, claim: _Claim) -> None:
        self._arriving.discard(claim.account.caller, claim)
        if claim in self._admitted:
            self._admitted.remove(claim)
