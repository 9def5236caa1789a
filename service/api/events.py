"""Long work, answered with server-sent events: progress as it goes, and then the result or an error."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import chain

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from service.api.context import RequestContext
from service.api.incoming import HungUp
from service.api.problems import problem
from service.api.reply import send_in_slices
from service.api.telemetry import metrics
from service.core.errors import Refusal
from service.wire.documents import Buffer
from service.wire.formats import EVENTS

EVERY = 0.25  # seconds
_HEADERS = [(b"content-type", EVENTS.encode()), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class Events(Response):
    """Nothing is sent until the work has been accepted, so that a refusal before then is an ordinary status."""

    _send: Send

    def __init__(self, context: RequestContext, work: Callable[[], Awaitable[Iterable[Buffer]]]) -> None:
        self._context, self._work = context, work
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send, is_accepted, request = send, asyncio.Event(), asyncio.current_task()
        assert request
        self._context.run.progress.on_accepted = is_accepted.set
        reporting = asyncio.create_task(self._keep_reporting(is_accepted, request))
        try:
            result = await self._work()
        finally:
            reporting.cancel()
        await self._report(1)
        self._context.last_words = None  # no other event can follow a part of the result
        await send_in_slices(send, chain([b"event: result\ndata: "], result, [b"\n\n"]))
        await send({"type": "http.response.body"})

    async def _keep_reporting(self, is_accepted: asyncio.Event, request: "asyncio.Task[object]") -> None:
        await is_accepted.wait()
        try:
            while True:
                await self._report(self._context.run.progress.done)
                await asyncio.sleep(EVERY)
        except HungUp:
            request.cancel()

    async def _report(self, done: float) -> None:
        if not self._context.status:
            self._context.last_words = self._fail
            await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        event = b'event: progress\ndata: {"done":%g}\n\n' % round(done, 4)
        await self._send({"type": "http.response.body", "body": event, "more_body": True})

    async def _fail(self, refusal: Refusal) -> None:
        metrics.count_refusal(refusal)
        reply = problem(refusal)
        self._context.status = reply.status_code  # for the metrics and the log
        event = b"event: error\ndata: %s\n\n" % b"".join(reply.pieces)
        await self._send({"type": "http.response.body", "body": event})
