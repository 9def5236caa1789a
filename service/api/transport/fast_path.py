"""The fast path. It takes a whole small request, and either answers it or hands it on to the app untouched.

Requests wait only for the end of the event loop's turn, so those that arrived together can run as one kernel call.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Protocol

import numpy as np

from service.api import access
from service.api.state import AppState
from service.api.telemetry import metrics
from service.api.telemetry.served import Served, log_access
from service.api.transport.calls import EXECUTE, OPS, Head, prepare
from service.api.transport.prepared import MOST_FRAME_BYTES, Frame, Known, Prepared
from service.core import costs
from service.core.errors import Refusal
from service.runtime.memory import Account
from service.wire.documents import Buffer
from service.wire.formats import wants_events

LONGEST_BODY = 2**21  # bytes
SHORTEST_TIMEOUT = 0.05  # seconds. Light work is not watched, so a nearer deadline is left to the app.
TURN_SECONDS = 0.004  # of work, after which the event loop sees to its other duties

_FOR_THE_APP = (b"content-encoding", b"expect")


class Client(Protocol):
    """The connection that a request came on."""

    client: tuple[str, int] | None

    def respond(self, status: int, headers: bytes, body: bytes) -> None: ...

    def hand_on(self) -> None: ...


@dataclass(slots=True)
class Request:
    """One whose head has arrived."""

    client: Client
    head: Head
    headers: dict[bytes, bytes]
    allowance: float  # seconds
    began: float
    keeps_alive: bool = True
    body: Buffer = b""
    is_waiting: bool = True  # until it has been answered or handed on


class FastPath:
    """One for each process."""

    def __init__(self, state: AppState) -> None:
        self._engine, self._guard, settings = state.engine, state.guard, state.settings
        self._timeout, self._logs = settings.timeout, settings.access_log
        self._longest = min(LONGEST_BODY, settings.max_body, settings.max_stream)
        self._for_the_app = {*_FOR_THE_APP, *([b"origin"] if settings.cors_origin else [])}
        self._always = b"vary: Origin\r\n" if settings.cors_origin else b""
        self._known, self._arrived = Known(), deque[Request]()
        self._bodies, self._scratch = Account(), Account()
        self._batches: defaultdict[Prepared, list[Request]] = defaultdict(list)

    def take(self, client: Client, url: bytes, pairs: list[tuple[bytes, bytes]]) -> Request | None:
        """Of a POST, from its head. None if it is the app's."""
        if not (url == EXECUTE or url.startswith(OPS)):
            return None
        headers = dict(pairs)
        length = int(headers.get(b"content-length", 0))
        is_plain = len(headers) == len(pairs) and headers.keys().isdisjoint(self._for_the_app)
        if not (is_plain and 0 < length <= self._longest):
            return None
        try:
            self._guard.check(headers)
            allowance = access.allowed_seconds(headers, self._timeout)
        except Refusal:
            return None
        head = Head(url, headers.get(b"content-type", b""), headers.get(b"accept", b""), length)
        if allowance < SHORTEST_TIMEOUT or (head.accept and wants_events(head.accept.decode("latin-1"))):
            return None
        return Request(client, head, headers, allowance, perf_counter())

    def reserve(self, nbytes: int) -> bool:
        """For a long body. The app reserves one that it is handed again, so these get only a small share."""
        memory = self._engine.memory
        is_modest = self._bodies.total + nbytes <= memory.capacity // 8
        return is_modest and not memory.waiting and memory.take_now(self._bodies, nbytes, is_body=True)

    def release(self, nbytes: int) -> None:
        self._engine.memory.give(self._bodies, nbytes, nbytes)

    def add(self, request: Request) -> None:
        """Its body has arrived."""
        if not self._arrived:
            asyncio.get_running_loop().call_soon(self._take_a_turn)
        self._arrived.append(request)

    def _take_a_turn(self) -> None:
        try:
            with np.errstate(all="ignore"):
                self._sort_arrivals()
                for prepared, batch in self._batches.items():
                    self._answer(prepared, batch, partial(prepared.replies, [each.body for each in batch]))
        finally:
            self._batches.clear()
            if self._arrived:
                asyncio.get_running_loop().call_soon(self._take_a_turn)

    def _sort_arrivals(self) -> None:
        """As many as there is time for in this turn."""
        requests, end, match = self._arrived, perf_counter() + TURN_SECONDS, self._known.match
        while requests and perf_counter() < end:
            if not (request := requests.popleft()).is_waiting:
                continue
            if not (prepared := match(request.head, request.body)):
                self._serve_new(request)
            elif not prepared.function:
                request.client.hand_on()
            else:
                self._batches[prepared].append(request)
                end -= prepared.schedule.visits * costs.SECONDS_PER_VISIT

    def _serve_new(self, request: Request) -> None:
        head, body = request.head, request.body
        try:
            found = prepare(head, body, self._engine)
        except Exception:  # the app will meet it too, and report it
            found = None
        if not found:
            request.client.hand_on()
            return
        prepared, given, tensors = found
        if len(head.url) + len(head.content_type) + len(head.accept) <= MOST_FRAME_BYTES:
            prepared.frame = Frame.of(body, given)
        if prepared.frame:
            self._known.learn(head, prepared)
        if function := prepared.function:
            self._answer(prepared, [request], lambda: [prepared.reply(function(*tensors))])
        else:
            request.client.hand_on()

    def _answer(self, prepared: Prepared, batch: list[Request], work: Callable[[], list[bytes]]) -> None:
        memory, nbytes, started = self._engine.memory, 2 * len(batch) * prepared.nbytes, perf_counter()
        replies = None
        if memory.take_now(self._scratch, nbytes, is_body=False):
            try:
                replies = work()
            except Exception:  # the app gives each request its own answer, whichever one's data was at fault
                replies = None
            memory.give(self._scratch, nbytes, 0)
        if replies is None:
            for request in batch:
                request.client.hand_on()
            return
        seconds, content_type = (perf_counter() - started) / len(batch), b"content-type: %s\r\n" % prepared.media_type
        self._respond(batch, replies, content_type, Served(prepared.route, prepared.op.name, 200, 0, 0, 0, 0, seconds))

    def _respond(self, batch: Sequence[Request], bodies: Sequence[bytes], headers: bytes, common: Served) -> None:
        route, op, status, *_, compute_seconds = common
        headers += b"%sserver-timing: %s\r\nx-request-id: " % (self._always, access.server_timing(0, compute_seconds))
        records = []
        for request, body in zip(batch, bodies, strict=True):
            request_id = access.request_id(request.headers)
            request.client.respond(status, headers + request_id, body)
            seconds = perf_counter() - request.began
            records.append(Served(route, op, status, request.head.length, len(body), seconds, 0, compute_seconds))
            if self._logs:
                path = request.head.url.partition(b"?")[0].decode()
                log_access(records[-1], request_id, request.client.client, "POST", path)
        metrics.record(records)
        metrics.FAST.inc(len(records))
