"""Requests to one bucket, through obstore: many at once, with short retries, and ending with whoever wants them.

obstore's messages quote the store's reply, which can have the access key in it. So none of them is ever passed on.
"""

import asyncio
import concurrent.futures
import math
import os
import re
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Generic, TypeVar

from obstore import exceptions
from obstore.store import S3Store

from service.core.errors import Refusal, show
from service.engine.loops.layouts import IN_FLIGHT_BYTES
from service.runtime.requester import requester
from service.storage.stores.store import changed, unreadable

T = TypeVar("T")
Item = TypeVar("Item")

MOST_IN_FLIGHT = 64  # requests of one read
PAUSES = (0.05, 0.2, 0.5)  # seconds before each retry
SILENCE = timedelta(seconds=5)  # that ends an attempt

_CONNECTIONS = asyncio.Semaphore(128)  # for the whole process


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
    check = requester().check
    try:
        while True:
            check()
            try:
                return future.result(0.05)
            except TimeoutError:
                continue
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
                retry_config={"max_retries": 0},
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
        work: Coroutine[Any, Any, T | None] = self._patiently(self._store(), name, request, requester().clock.patience)
        return asyncio.run_coroutine_threadsafe(work, _loop())

    def ask(self, name: str, request: Callable[[S3Store], Awaitable[T]]) -> T | None:
        return _outcome(self.start(name, request))

    async def _patiently(
        self, store: S3Store, name: str, request: Callable[[S3Store], Awaitable[T]], seconds: float
    ) -> T | None:
        try:
            async with asyncio.timeout(None if math.isinf(seconds) else seconds):
                for pause in (0, *PAUSES):
                    await asyncio.sleep(pause)
                    try:
                        async with _CONNECTIONS:
                            return await request(store)
                    except (exceptions.BaseError, FileNotFoundError, ShortReplyError) as error:
                        if (fault := self._passing_fault(error, name)) is None:
                            return None
        except TimeoutError:
            fault = f"did not answer within {seconds:g} s"
        raise self._unavailable(f"{fault}, for {show(name)}")

    def _passing_fault(self, error: Exception, name: str) -> str | None:
        """What went wrong, if trying again may help. None for a missing object. Any other fault is raised."""
        text = str(error)
        status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else 0
        if "NoSuchBucket" in text:
            raise self._unavailable("does not exist") from None
        if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
            return None
        if isinstance(error, exceptions.PreconditionError):
            raise changed(name) from None
        if isinstance(error, exceptions.InvalidPathError):
            raise OddKeyError(*odd_key(name).args) from None
        if "InvalidObjectState" in text:
            raise unreadable(name, "It is archived, as in Glacier. Restore it.") from None
        if status == 416:
            raise unreadable(name, "It is cut short, or changed while it was being read.") from None
        if status in (401, 403) or isinstance(
            error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError
        ):
            mend = "Check the keys, and that they allow s3:GetObject and s3:ListBucket"
            raise self._unavailable(f"denied access to {show(name)}. {mend}") from None
        if status in (301, 400) or "redirect" in text.lower():
            raise self._unavailable("refused the request. Check AWS_REGION and AWS_ENDPOINT_URL") from None
        if isinstance(error, ShortReplyError):
            return "sent too few bytes"
        return f"answered {status}" if status else "could not be reached, or broke off"

    def _unavailable(self, fault: str) -> Refusal:
        return Refusal("storage_unavailable", f"The S3 bucket {show(self.name)} {fault}.")


def has_keys() -> bool:
    return bool(os.getenv("AWS_ACCESS_KEY_ID") and os.getenv("AWS_SECRET_ACCESS_KEY"))


class InFlight(Generic[Item, T]):
    """The answers to requests, in order. The next ones are always under way, until nobody has this any more."""

    def __init__(
        self,
        items: Iterable[Item],
        start: Callable[[Item], concurrent.futures.Future[T]],
        size_of: Callable[[Item], int],
    ) -> None:
        self._waiting: deque[tuple[Item, concurrent.futures.Future[T]]] = deque()
        self._items, self._start, self._size_of, self._nbytes = iter(items), start, size_of, 0
        self._next = next(self._items, None)
        self._send()

    def _send(self) -> None:
        while (item := self._next) is not None and len(self._waiting) < MOST_IN_FLIGHT:
            if self._waiting and self._nbytes + self._size_of(item) > IN_FLIGHT_BYTES:
                return
            self._waiting.append((item, self._start(item)))
            self._nbytes += self._size_of(item)
            self._next = next(self._items, None)

    def __iter__(self) -> Iterator[tuple[Item, T]]:
        while self._waiting:
            item, future = self._waiting.popleft()
            answer = _outcome(future)
            self._nbytes -= self._size_of(item)
            self._send()
            yield item, answer

    def __del__(self) -> None:
        for _, future in self._waiting:
            future.cancel()
