"""The request that a thread is working for, as code that reads files sees it."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from service.core.sizes import MIB
from service.runtime.cache import Cache
from service.runtime.clock import Clock
from service.runtime.reservation import Reservation

T = TypeVar("T")

UNCOUNTED = MIB  # bytes that are not worth a call to the event loop
LOOP_SECONDS = 30  # a loop that is silent for this long has stopped


class Requester:
    """Nobody in particular, as on the command line and on a cluster's worker: there is no deadline and no budget."""

    budget: float = math.inf  # all of --memory

    def __init__(self, clock: Clock, cache: Cache) -> None:
        self.clock, self.check, self._cache = clock, clock.check, cache

    def remembered(self, key: Hashable, make: Callable[[], tuple[T, int]]) -> T:
        """`make` gives a value and the bytes that it takes. It is not called again while there is room to keep that."""
        return self._cache.get(key, make, self.check)

    def remembered_as_minor(self, key: Hashable, make: Callable[[], tuple[T, int]]) -> T:
        """The same for one of very many values, which are the first to be forgotten."""
        return self._cache.get(key, make, self.check, minor=True)

    def revised(self, key: Hashable, revise: Callable[[T | None], tuple[T, int]]) -> T:
        """For what may have changed in part. `revise` is given its last value, if that has been kept."""
        return self._cache.revise(key, revise, self.check)

    @contextmanager
    def on_one_of_many(self) -> Iterator[None]:
        """Around the work on one file of a series."""
        with ExitStack() as held:
            token = _CURRENT.set(_OnOneOfMany(self, held))
            try:
                yield
            finally:
                _CURRENT.reset(token)

    def reserve(self, nbytes: int) -> None:
        """Until the request ends."""

    @contextmanager
    def holding(self, nbytes: int) -> Iterator[None]:
        yield

    def serve(self, task: Callable[[], T]) -> T:
        token = _CURRENT.set(self)
        try:
            return task()
        finally:
            _CURRENT.reset(token)


class BudgetedRequester(Requester):
    """A request with a part of --memory, which only its event loop may touch."""

    def __init__(self, clock: Clock, memory: Reservation) -> None:
        super().__init__(clock, memory.cache)
        self._memory, self._loop = memory, asyncio.get_running_loop()
        self.budget = memory.capacity

    def reserve(self, nbytes: int) -> None:
        if nbytes > UNCOUNTED:
            self._on_the_loop(self._memory.reserve(nbytes))

    @contextmanager
    def holding(self, nbytes: int) -> Iterator[None]:
        async def release() -> None:
            self._memory.release(nbytes)

        self.reserve(nbytes)
        try:
            yield
        finally:
            if nbytes > UNCOUNTED:
                self._on_the_loop(release())

    def _on_the_loop(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result(LOOP_SECONDS)


class _OnOneOfMany(Requester):
    """What it reserves goes back when the file is closed, and what it remembers is the first to be forgotten."""

    def __init__(self, whole: Requester, held: ExitStack) -> None:
        super().__init__(whole.clock, whole._cache)
        self._whole, self._held = whole, held
        self.budget = whole.budget

    def remembered(self, key: Hashable, make: Callable[[], tuple[T, int]]) -> T:
        return self.remembered_as_minor(key, make)

    def reserve(self, nbytes: int) -> None:
        if nbytes > UNCOUNTED:
            self._held.enter_context(self._whole.holding(nbytes))

    @contextmanager
    def holding(self, nbytes: int) -> Iterator[None]:
        with self._whole.holding(nbytes):
            yield


_NOBODY = Requester(Clock(), Cache(lambda: 128 * MIB))
_CURRENT: ContextVar[Requester] = ContextVar("requester", default=_NOBODY)
requester = _CURRENT.get
