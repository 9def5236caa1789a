"""Requests to one bucket, through obstore: many at once, with short retries, and ending with whoever wants them.

obstore's messages quote the store's reply, which can have the access key in it. So none of them is ever passed on.
"""

import asyncio
import concurrent.futures
import math
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Generic, TypeVar

from obstore import exceptions
from obstore.store import S3Store

from service.core.errors import Refusal, show
from service.engine.loops.layouts import IN_FLIGHT_BYTES
from service.runtime.pool import blocked
from service.runtime.requester import requester
from service.storage.stores.store import Extent, Wanted, changed, unreadable

T = TypeVar("T")
Item = TypeVar("Item", bound=Extent | Wanted)

MOST_IN_FLIGHT = 64  # requests of one read
RETRIES = 3
FIRST_PAUSE = timedelta(seconds=0.1)
LONGEST_PAUSE = timedelta(seconds=0.5)
SILENCE = timedelta(seconds=5)  # that ends an attempt

_CONNECTIONS = asyncio.Semaphore(128)  # for the whole process
_DENIED = exceptions.PermissionDeniedError | exceptions.UnauthenticatedError


class ShortReplyError(Exception):
    """The store sent other bytes than it was asked for."""


class OddKeyError(Refusal):
    """A key that obstore takes for no path. One of those fails the whole page of a listing that has it."""


def odd_key(name: str) -> Refusal:
    return unreadable(name, "Its key has an empty part, as in '//', a part of dots or a control character. Rename it.")


def endpoint() -> str | None:
    return next(filter(None, map(os.getenv, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), None)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One of its own, so that threads can wait for requests that are all under way at once."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="opserve-s3", daemon=True).start()
    return loop


def _outcome(future: concurrent.futures.Future[T]) -> T:
    """Every wait for a bucket is this one."""
    check = requester().check
    try:
        check()
        if not future.done():
            with blocked():
                while not concurrent.futures.wait([future], 0.05).done:
                    check()
        return future.result()
    finally:
        future.cancel()


@dataclass(frozen=True)
class Bucket:
    """It has no keys in it. Each process that uses one takes those from its own environment."""

    name: str
    auth: str

    @cache  # noqa: B019 - there are as few buckets as the command line names
    def _store(self) -> S3Store:
        if self.auth == "keys" and not has_keys():
            raise self._unavailable("has no keys here: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not both set")
        try:
            return S3Store(
                self.name,
                skip_signature=self.auth == "anonymous",
                retry_config={
                    "max_retries": RETRIES,
                    "backoff": {"init_backoff": FIRST_PAUSE, "max_backoff": LONGEST_PAUSE, "base": 4},
                    "retry_timeout": timedelta(minutes=3),
                },
                client_options={
                    "allow_http": (endpoint() or "").startswith("http://"),
                    "connect_timeout": SILENCE,
                    "read_timeout": SILENCE,
                    "timeout": timedelta(hours=1),  # a slow link is no fault while it moves
                },
            )
        except exceptions.BaseError:
            raise self._unavailable("cannot be used with these AWS_* variables") from None

    def start(self, name: str, request: Callable[[S3Store], Awaitable[T]]) -> concurrent.futures.Future[T | None]:
        """The future gives None if there is no such object."""
        work = self._answer(self._store(), name, request, requester().clock.patience)
        return asyncio.run_coroutine_threadsafe(work, _loop())

    def ask(self, name: str, request: Callable[[S3Store], Awaitable[T]]) -> T | None:
        return _outcome(self.start(name, request))

    async def _answer(
        self, store: S3Store, name: str, request: Callable[[S3Store], Awaitable[T]], seconds: float
    ) -> T | None:
        try:
            async with asyncio.timeout(None if math.isinf(seconds) else seconds), _CONNECTIONS:
                for _ in range(1 + RETRIES):  # obstore retries every other passing fault, but does not see this one
                    with suppress(ShortReplyError):
                        return await request(store)
        except TimeoutError:
            raise self._unavailable(f"did not answer within {seconds:g} s, for {show(name)}") from None
        except (exceptions.BaseError, FileNotFoundError) as error:
            if "NoSuchBucket" in str(error):
                raise self._unavailable("does not exist") from None
            if isinstance(error, FileNotFoundError):
                return None
            raise self._refusal(error, name) from None
        raise self._unavailable(f"sent too few bytes, for {show(name)}")

    def _refusal(self, error: Exception, name: str) -> Refusal:
        """obstore has a class for some faults. The others, and all those of a listing, show only in its message."""

        def mentions(*phrases: str) -> bool:
            return any(phrase in str(error) for phrase in phrases)

        if isinstance(error, exceptions.PreconditionError):
            return changed(name)
        if isinstance(error, exceptions.InvalidPathError):
            return OddKeyError(*odd_key(name).args)
        if mentions("InvalidObjectState"):
            return unreadable(name, "It is archived, as in Glacier. Restore it.")
        if mentions("416 Range Not Satisfiable"):
            return unreadable(name, "It is cut short, or changed while it was being read.")
        if isinstance(error, _DENIED) or mentions("401 Unauthorized", "403 Forbidden"):
            mend = "Check the keys, and that they allow s3:GetObject and s3:ListBucket"
            return self._unavailable(f"denied access to {show(name)}. {mend}")
        if mentions("400 Bad Request", "301 Moved Permanently", "Received redirect"):
            return self._unavailable("refused the request. Check AWS_REGION and AWS_ENDPOINT_URL")
        if mentions("non-2xx status"):
            return self._unavailable(f"answered with an error, for {show(name)}")
        return self._unavailable(f"could not be reached, or broke off, for {show(name)}")

    def _unavailable(self, fault: str) -> Refusal:
        return Refusal("storage_unavailable", f"The S3 bucket {show(self.name)} {fault}.")


def has_keys() -> bool:
    return bool(os.getenv("AWS_ACCESS_KEY_ID") and os.getenv("AWS_SECRET_ACCESS_KEY"))


class InFlight(Generic[Item, T]):
    """The answers to requests, in order. The next ones are always under way, until nobody has this any more."""

    def __init__(self, items: Iterable[Item], start: Callable[[Item], concurrent.futures.Future[T]]) -> None:
        self._waiting: deque[tuple[Item, concurrent.futures.Future[T]]] = deque()
        self._items = iter(items)
        self._start = start
        self._nbytes = 0
        self._next = next(self._items, None)
        self._send()

    def _send(self) -> None:
        while (item := self._next) is not None and len(self._waiting) < MOST_IN_FLIGHT:
            if self._waiting and self._nbytes + item.size > IN_FLIGHT_BYTES:
                return
            self._waiting.append((item, self._start(item)))
            self._nbytes += item.size
            self._next = next(self._items, None)

    def __iter__(self) -> Iterator[tuple[Item, T]]:
        while self._waiting:
            item, future = self._waiting.popleft()
            answer = _outcome(future)
            self._nbytes -= item.size
            self._send()
            yield item, answer

    def __del__(self) -> None:
        for _, future in self._waiting:
            future.cancel()
