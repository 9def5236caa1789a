"""The fast path. It takes a whole request, and either answers it or hands it on to the app untouched.

It answers only those with a light plan. They wait for the end of the event loop's iteration, so that equal ones which
arrived together can run as one stack. For a heavy plan, it passes on the queue's refusal if there is one.

1. fast_connection.py offers each POST before there is an asyncio task or an ASGI scope. It is taken if it is for an op,
   a gradient, a graph or a function, states a short length, and is not compressed.
2. calls.py validates a new request with the routes' own functions. Its plan and its frame go into the app's cache, so a
   later body with that frame needs no decoding. Numbers and parameters are part of the frame.
3. The interpreter runs it with no run and no queue. A binary reply is a template, filled with the outputs' bytes.
4. The app gets all else: an error, a reference to a file or an upload, a heavy plan, or a pipelined request.

A law in tests/api/test_fast_path.py checks that mixed, concurrent calls get the answers that they get alone.
"""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Protocol

import numpy as np

from service.api import access
from service.api.callers import Caller
from service.api.plans.frames import Frame, Head
from service.api.plans.plan import Plan
from service.api.problems import problem
from service.api.state import AppState
from service.api.telemetry import metrics
from service.api.telemetry.served import Served, log_access
from service.api.transport.calls import MODELS, SHORTEST_TIMEOUT, function_in, prepare, route_of
from service.core import costs
from service.core.errors import Refusal
from service.runtime.memory import Account
from service.runtime.queue import EXCESS
from service.runtime.time_slices import SLICE_SECONDS
from service.runtime.turns import Turns
from service.wire.documents import Buffer
from service.wire.formats import Format, wants_events
from service.wire.inference_replies import HEADER_LENGTH, addressed, end_of_id, opening_of

LONGEST_BODY = 2**21  # bytes

_FOR_THE_APP = (b"content-encoding", b"expect")
_CONTENT_TYPES = {each: b"content-type: %s\r\n" % each.value.encode() for each in Format}
_AS_RAW = b"content-type: %s\r\n%s: " % (Format.RAW.value.encode(), HEADER_LENGTH)


class Client(Protocol):
    """The connection that a request came on."""

    client: tuple[str, int] | None

    def respond(self, status: int, headers: bytes, body: bytes) -> None: ...

    def hand_on(self) -> None: ...


@dataclass(slots=True)
class Request:
    """One whose head has arrived."""

    client: Client
    caller: Caller
    head: Head
    headers: dict[bytes, bytes]
    seconds_allowed: float
    began: float
    is_excess: bool = False  # of its caller's flood, and so to be refused
    keeps_alive: bool = True
    body: Buffer = b""  # once it is whole, and until it has been answered or handed on


class _InTurns(Turns[Request]):
    """Stands in for a deque, on a server that has several callers."""

    def append(self, request: Request) -> None:
        self.add(request.caller.name, request)

    popleft = Turns.pop


class FastPath:
    """One for each process."""

    def __init__(self, state: AppState) -> None:
        settings = state.settings
        self._state = state
        self._timeout = settings.timeout
        self._logs = settings.access_log
        self._memory = state.engine.memory
        self._longest = min(LONGEST_BODY, settings.max_body, settings.max_stream)
        self._for_the_app = {*_FOR_THE_APP, *([b"origin"] if settings.cors_origin else [])}
        self._vary = b"vary: Origin\r\n" if settings.cors_origin else b""
        self._arrived: _InTurns | deque[Request] = _InTurns() if settings.keys else deque()
        self._let_in = Counter[str]()  # by caller, in this iteration
        self._excess = defaultdict[bytes, list[Request]](list)  # by their URL
        self._bodies = Account()
        self._temporaries = Account()

    def take(self, client: Client, url: bytes, pairs: list[tuple[bytes, bytes]]) -> Request | None:
        """Of a POST, from its head. None if it is the app's."""
        headers = dict(pairs)
        length = int(headers.get(b"content-length", 0))
        is_plain = len(headers) == len(pairs) and headers.keys().isdisjoint(self._for_the_app)
        if not (is_plain and 0 < length <= self._longest and url.isascii()):
            return None
        try:
            caller = self._state.guard.check(headers)
            allowance = access.allowed_seconds(headers, self._timeout)
        except Refusal:
            return None
        is_excess = isinstance(self._arrived, _InTurns) and self._is_excess(caller.name, self._arrived)
        if not (is_excess or route_of(url)):
            return None
        if (name := function_in(url)) and not (name in self._state.functions and caller.may_call(name)):
            return None
        json_length = headers.get(HEADER_LENGTH, b"")
        head = Head(url, headers.get(b"content-type", b""), headers.get(b"accept", b""), length, json_length)
        if allowance < SHORTEST_TIMEOUT or (head.accept and wants_events(head.accept.decode("latin-1"))):
            return None
        return Request(client, caller, head, headers, allowance, perf_counter(), is_excess)

    def _is_excess(self, caller: str, arrived: _InTurns) -> bool:
        """Those for the app join its line only in the next iteration. Uncounted, a whole burst would pass."""
        if not self._let_in:
            asyncio.get_running_loop().call_soon(self._let_in.clear)
        unseen = max(arrived.count_of(caller), self._let_in[caller])
        is_excess = self._state.admission.queue.is_excess(caller, unseen)
        self._let_in[caller] += not is_excess
        return is_excess

    def reserve(self, nbytes: int) -> bool:
        """For a long body. The app reserves one that it is handed again, so these get only a small share."""
        memory = self._memory
        is_modest = self._bodies.total + nbytes <= memory.capacity // 8
        return is_modest and not memory.waiting and memory.take_now(self._bodies, nbytes, is_body=True)

    def release(self, nbytes: int) -> None:
        self._memory.give(self._bodies, nbytes, nbytes)

    def add(self, request: Request) -> None:
        """Its body has arrived."""
        if request.is_excess:
            if not self._excess:
                asyncio.get_running_loop().call_soon(self._refuse_excess)
            self._excess[request.head.url].append(request)
            return
        if request.head.url.startswith(MODELS) and (id_end := end_of_id(request.body)):
            request.head = request.head._replace(id_end=id_end)
        if not self._arrived:
            asyncio.get_running_loop().call_soon(self._serve)
        self._arrived.append(request)

    def _serve(self) -> None:
        """As many as there is time for in one slice."""
        requests = self._arrived
        recognise = self._state.plans.recognise
        batches = defaultdict[Frame, list[Request]](list)
        heavy = defaultdict[Plan, list[Request]](list)
        end = perf_counter() + SLICE_SECONDS
        try:
            with np.errstate(all="ignore"):
                while requests and perf_counter() < end:
                    if not (request := requests.popleft()).body:
                        continue
                    if not (frame := recognise(request.head, request.body, request.caller.name)):
                        self._serve_unfamiliar(request)
                    elif frame.plan.is_light:
                        batches[frame].append(request)
                        end -= frame.plan.schedule.visits * costs.SECONDS_PER_VISIT
                    else:
                        heavy[frame.plan].append(request)
                for frame, batch in batches.items():
                    self._answer(frame.plan, batch, partial(frame.replies, [each.body for each in batch]))
                    if len(batch) > 1:
                        self._state.plans.count_stacks(frame.plan)
            if not heavy:
                return
            handed_on = sum([self._hand_on_or_refuse(plan, batch) for plan, batch in heavy.items()])
            if not (handed_on or batches or requests):
                # Let arrivals gather. To wake for each, only to refuse it, would take much of a core from the threads.
                self._state.engine.pools.workers.wait_while_full()
        finally:
            if requests:
                asyncio.get_running_loop().call_soon(self._serve)

    def _serve_unfamiliar(self, request: Request) -> None:
        plan = None
        with suppress(Exception):  # if there is a fault, the app will meet it too, and report it
            plan, tensors = prepare(request.head, request.body, self._state, request.caller.name)
        if plan and plan.is_light:
            self._answer(plan, [request], lambda: [plan.reply(tensors)])
        else:
            request.client.hand_on()

    def _hand_on_or_refuse(self, plan: Plan, batch: list[Request]) -> int:
        """Gives how many were handed on. Under overload, refusals by the app would leave little time for the work."""
        handed_on = Counter[str]()
        check = self._state.admission.check
        refused = defaultdict[str, list[Request]](list)  # by the reason
        for request in batch:
            caller = request.caller.name
            try:
                if route_of(request.head.url) != "/v1/ops/{op}":  # a stream never waits in the queue
                    check(caller, plan.schedule, plan.is_remote, request.seconds_allowed, handed_on[caller])
            except Refusal as refusal:
                refused[refusal.detail].append(request)
            else:
                request.client.hand_on()
                handed_on[caller] += 1
        for detail, alike in refused.items():
            self._refuse(plan.question.name, alike, Refusal("overloaded", detail))
        return handed_on.total()

    def _refuse_excess(self) -> None:
        """Here, whatever their route, since refusals by the app would cost as much as light work."""
        while self._excess:
            if batch := [request for request in self._excess.popitem()[1] if request.body]:
                self._refuse("", batch, Refusal("overloaded", EXCESS))

    def _refuse(self, op: str, batch: list[Request], refusal: Refusal) -> None:
        metrics.count_refusal(refusal, len(batch))
        reply = problem(refusal, batch[0].head.url.decode())
        headers = b"".join([b"%s: %s\r\n" % each for each in reply.raw_headers if each[0] != b"content-length"])
        self._respond(op, batch, reply.status_code, [(headers, b"".join(reply.pieces))] * len(batch), 0)

    def _answer(self, plan: Plan, batch: list[Request], work: Callable[[], Sequence[bytes | None]]) -> None:
        nbytes = 2 * len(batch) * plan.nbytes  # a stack is padded
        started = perf_counter()
        replies: Sequence[bytes | None] = [None] * len(batch)
        if self._memory.take_now(self._temporaries, nbytes, is_body=False):
            with suppress(Exception):  # the app will meet the fault too, and report it
                replies = work()
            self._memory.give(self._temporaries, nbytes, 0)
        bodies = list(filter(None, replies))
        if len(bodies) < len(batch):
            answered = [request for request, reply in zip(batch, replies, strict=True) if reply]
            for request, reply in zip(batch, replies, strict=True):
                if not reply:
                    request.client.hand_on()
            batch = answered
        if not batch:
            return
        encoding = plan.question.encoding
        if encoding.protocol:
            responses = list(map(_as_inference, batch, bodies))
        else:
            headers = _CONTENT_TYPES[encoding.format]
            responses = [(headers, body) for body in bodies]
        self._respond(plan.question.name, batch, 200, responses, (perf_counter() - started) / len(replies))

    def _respond(
        self,
        op: str,
        batch: Sequence[Request],
        status: int,
        responses: Sequence[tuple[bytes, bytes]],  # the headers and the body of each
        compute_seconds: float,
    ) -> None:
        route = route_of(batch[0].head.url)
        timing = access.server_timing(0, compute_seconds)
        shared = b"%sserver-timing: %s\r\nx-request-id: " % (self._vary, timing)
        records = []
        for request, (headers, reply) in zip(batch, responses, strict=True):
            request_id = access.request_id(request.headers)
            request.client.respond(status, headers + shared + request_id, reply)
            seconds = perf_counter() - request.began
            key, received = request.caller.name, request.head.length
            records.append(Served(route, op, status, key, received, len(reply), seconds, 0, compute_seconds))
            if self._logs:
                path = request.head.url.partition(b"?")[0].decode()
                log_access(records[-1], request_id, request.client.client, "POST", path)
        metrics.record(records)
        metrics.FAST.inc(len(records))


def _as_inference(request: Request, reply: bytes) -> tuple[bytes, bytes]:
    """The headers and the body of a reply under /v2."""
    reply, json_length = addressed(reply, opening_of(request.body, request.head.id_end))
    return b"%s%d\r\n" % (_AS_RAW, json_length) if json_length else _CONTENT_TYPES[Format.JSON], reply
