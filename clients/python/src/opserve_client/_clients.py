"""The two clients. They differ only in how they wait."""

import asyncio
import inspect
import random
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import aclosing, closing, suppress
from email.utils import parsedate_to_datetime
from functools import update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

import httpx

from . import _calls as calls
from . import _exports as exports
from . import _matches as matches
from . import _stored as stored
from . import _surveys as surveys
from ._address import base_url, is_loopback, without_proxies
from ._errors import error_of
from ._progress import EVENTS
from ._requests import Call, Request
from ._wire import BLOCK_BYTES, Body

P = ParamSpec("P")
T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

LONGEST_PAUSE = 60  # seconds: a 503 that asks for more is raised at once
# opserve's own 503s, which say that nothing was written. A proxy may send its 503 after the server has done the work.
NOTHING_WRITTEN = ("overloaded", "shutting_down", "cluster_unavailable", "storage_unavailable")


def _retry_after(reply: httpx.Response) -> float | None:
    text = reply.headers.get("retry-after", "")
    with suppress(ValueError):
        return float(text) if text.isdecimal() else max(0, parsedate_to_datetime(text).timestamp() - time.time())
    return None


class _Base(Generic[Http]):
    _http_class: type[Http]

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        timeout: float | httpx.Timeout | None = 75,  # past the server's 60, so that its 504 is what a caller sees
        retries: int = 3,
        **httpx_options: Any,
    ) -> None:
        """`timeout` bounds each wait on the network. `retries` bounds how often a 503 is tried again."""
        if api_key and (not api_key.isprintable() or api_key.endswith(" ")):
            # httpx would refuse it too, in words that quote it.
            raise ValueError("The key has a character that no header can carry, such as a line break. Remove that.")
        headers = httpx.Headers(httpx_options.get("headers"))
        base = base_url(url, has_key=bool(api_key or httpx_options.get("auth") or "authorization" in headers))
        if is_loopback(base.host):
            httpx_options = without_proxies(base, httpx_options)
        self._http: Http = self._http_class(base_url=base, timeout=timeout, **httpx_options)
        self._retries = retries
        if api_key:
            self._http.headers["authorization"] = f"Bearer {api_key}"

    def _build(
        self, request: Request, blocks: Callable[[Body], Iterable[bytes] | AsyncIterator[bytes]]
    ) -> httpx.Request:
        body, headers = request.body, {"accept": request.accept, **request.headers}
        content = body and (b"".join(body) if body.size <= BLOCK_BYTES else blocks(body))
        headers |= body.headers if body else {}
        return self._http.build_request(
            request.method, request.path, params=request.query, headers=headers, content=content
        )

    def _pause(self, request: Request, refusal: httpx.Response, attempt: int) -> float:
        """How long to wait before trying again. Raises the refusal if it is final."""
        error = error_of(refusal)
        if error.status != httpx.codes.SERVICE_UNAVAILABLE:
            raise error
        if request.writes and error.code not in NOTHING_WRITTEN:
            raise error
        asked = _retry_after(refusal)
        seconds = min(2**attempt / 4, 8) if asked is None else asked
        if attempt >= self._retries or seconds > LONGEST_PAUSE:
            raise error
        return seconds * random.uniform(1, 1.25)  # clients refused together should not return together


def _document_as(method: Callable[..., Any], call: Callable[..., Any]) -> None:
    """Give help() the call's text and parameters."""
    update_wrapper(method, call, assigned=("__name__", "__doc__"))
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(method)["__signature__"] = inspect.Signature([this, *inspect.signature(call).parameters.values()])


def _blocking(start: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = start(*args, **kwargs)
        request = next(call)
        try:
            while True:
                request = call.send(self._send(request))
        except StopIteration as done:
            return cast(T, done.value)
        finally:
            call.close()

    _document_as(method, start)
    return method


def _awaitable(start: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = start(*args, **kwargs)
        request = next(call)
        try:
            while True:
                request = call.send(await self._send(request))
        except StopIteration as done:
            return cast(T, done.value)
        finally:
            call.close()

    _document_as(method, start)
    return method


async def _off_the_loop(body: Body) -> AsyncIterator[bytes]:
    blocks = iter(body)
    while (block := await asyncio.to_thread(next, blocks, None)) is not None:
        yield block


class Client(_Base[httpx.Client]):
    """Keeps its connections open until `close`, or the end of a `with`. Threads may share one."""

    _http_class = httpx.Client

    execute = _blocking(calls.execute)
    gradient = _blocking(calls.gradient)
    stream = _blocking(calls.stream)
    graph = _blocking(calls.graph)
    evaluate = _blocking(calls.evaluate)
    graph_each = _blocking(matches.graph_each)
    evaluate_each = _blocking(matches.evaluate_each)
    call = _blocking(calls.call)
    functions = _blocking(calls.functions)
    function = _blocking(calls.function)
    export = _blocking(exports.export)
    export_file = _blocking(exports.export_file)
    store = _blocking(calls.store)
    explain = _blocking(calls.explain)
    stats = _blocking(surveys.stats)
    diff = _blocking(surveys.diff)
    ops = _blocking(calls.ops)
    op = _blocking(calls.op)
    upload = _blocking(stored.upload)
    describe = _blocking(stored.describe)
    download = _blocking(stored.download)
    download_file = _blocking(stored.download_file)
    etag = _blocking(stored.etag)
    delete = _blocking(stored.delete)
    tensors = _blocking(stored.tensors)
    files = _blocking(stored.files)
    unreadable_files = _blocking(stored.unreadable_files)
    describe_file = _blocking(stored.describe_file)

    def _send(self, request: Request) -> httpx.Response:
        attempt = 0
        while not (reply := self._attempt(request)).is_success:
            time.sleep(self._pause(request, reply, attempt))
            attempt += 1
        return reply

    def _attempt(self, request: Request) -> httpx.Response:
        with closing(self._http.send(self._build(request, iter), stream=True)) as reply:
            if request.take and reply.is_success:
                for piece in reply.iter_bytes():
                    request.take(piece)
            else:
                reply.read()
        return reply

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base[httpx.AsyncClient]):
    """`Client` for asyncio. Large bodies are read in a thread, so a slow disk does not stall the loop."""

    _http_class = httpx.AsyncClient

    execute = _awaitable(calls.execute)
    gradient = _awaitable(calls.gradient)
    stream = _awaitable(calls.stream)
    graph = _awaitable(calls.graph)
    evaluate = _awaitable(calls.evaluate)
    graph_each = _awaitable(matches.graph_each)
    evaluate_each = _awaitable(matches.evaluate_each)
    call = _awaitable(calls.call)
    functions = _awaitable(calls.functions)
    function = _awaitable(calls.function)
    export = _awaitable(exports.export)
    export_file = _awaitable(exports.export_file)
    store = _awaitable(calls.store)
    explain = _awaitable(calls.explain)
    stats = _awaitable(surveys.stats)
    diff = _awaitable(surveys.diff)
    ops = _awaitable(calls.ops)
    op = _awaitable(calls.op)
    upload = _awaitable(stored.upload)
    describe = _awaitable(stored.describe)
    download = _awaitable(stored.download)
    download_file = _awaitable(stored.download_file)
    etag = _awaitable(stored.etag)
    delete = _awaitable(stored.delete)
    tensors = _awaitable(stored.tensors)
    files = _awaitable(stored.files)
    unreadable_files = _awaitable(stored.unreadable_files)
    describe_file = _awaitable(stored.describe_file)

    async def _send(self, request: Request) -> httpx.Response:
        attempt = 0
        while not (reply := await self._attempt(request)).is_success:
            await asyncio.sleep(self._pause(request, reply, attempt))
            attempt += 1
        return reply

    async def _attempt(self, request: Request) -> httpx.Response:
        async with aclosing(await self._http.send(self._build(request, _off_the_loop), stream=True)) as reply:
            if not (request.take and reply.is_success):
                await reply.aread()
            elif request.accept != EVENTS:  # a file is being written
                async for piece in reply.aiter_bytes(BLOCK_BYTES):
                    await asyncio.to_thread(request.take, piece)
            else:
                async for piece in reply.aiter_bytes():
                    request.take(piece)
        return reply

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
