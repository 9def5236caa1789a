"""Changing the uploads so that the status says what happened, even if the request is cut short meanwhile."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from service.api.context import RequestContext
from service.api.state import AppState
from service.core.errors import Refusal
from service.storage.uploads import Proceed

T = TypeVar("T")

GRACE = 2  # seconds for a change that has begun to end, once its request is out of time


async def commit(context: RequestContext, change: Callable[[Proceed], T]) -> T:
    """Run `change` on a thread. It calls its argument just before it alters anything.

    A thread cannot be stopped from outside, so it races a deadline, a drain or a client that leaves for one lock. If it
    loses, nothing is ever altered. If it wins, the request waits to tell the outcome, and the gateway makes any refusal
    from then on an `outcome_unknown`.
    """
    threads, request = context.run.threads, asyncio.current_task()
    assert request
    decided = threading.Lock()
    results: list[T] = []

    def proceed() -> None:
        context.run.clock.check()
        if not decided.acquire(blocking=False):
            raise asyncio.CancelledError

    context.state.committing.add(request)
    try:
        await threads.on_disk(lambda: results.append(change(proceed)))
    except (Refusal, asyncio.CancelledError):
        if decided.acquire(blocking=False):
            raise
        context.has_begun_commit = True
        with suppress(TimeoutError):
            await asyncio.wait_for(threads.stop(), GRACE)
        if not results:
            raise
        request.uncancel()
    context.has_begun_commit = True
    return results[0]


async def let_commits_answer(state: AppState) -> None:
    """At shutdown, when the server has cancelled their requests and would not wait for them."""
    if requests := list(state.committing):
        await asyncio.wait(requests, timeout=GRACE + 0.5)
