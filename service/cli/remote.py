"""The server at --url. Its uploads are named `ref:NAME`, and the arrays under its --data `file:PATH`."""

import json
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NoReturn, Self
from urllib.parse import quote

import httpx
import msgpack
import numpy as np

from service.cli.flags import CommandError
from service.cli.paths import FILE, REF, local_path
from service.cli.readings import Reading
from service.core.addresses import is_loopback
from service.core.dtypes import Array
from service.core.errors import Refusal, show
from service.storage.listing import Listed
from service.wire.formats import EVENTS, Format
from service.wire.tensors import read_tensor

MSGPACK = Format.MSGPACK.value


def tensor_in(output: dict[str, Any]) -> Array:
    return np.asarray(read_tensor(output, Format.JSON if isinstance(output["data"], str) else Format.MSGPACK))


def _route(name: str) -> tuple[str, str]:
    """The listing that a name is in, and its name there."""
    if name.startswith(REF):
        return "tensors", name.removeprefix(REF)
    return "files", "/".join(part for part in name.removeprefix(FILE).split("/") if part not in ("", "."))


def _reason(error: BaseException) -> str:
    """The system's own words if there are any: httpx says only that all attempts failed."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return str(error) or type(error).__name__


def _client(url: str, api_key: str | None) -> httpx.AsyncClient:
    has_scheme = "://" in url
    try:
        base_url = httpx.URL(url if has_scheme else f"http://{url}")
    except httpx.InvalidURL as error:
        raise CommandError(f"The request to {url} failed: {error}") from None
    is_local = is_loopback(base_url.host)
    if (api_key or base_url.userinfo) and not (has_scheme or is_local):
        host = base_url.netloc.decode()
        raise CommandError(
            f"A key needs a scheme in --url. Write https://{host}, or http://{host} to send it in clear."
        )
    if api_key and not (api_key.isascii() and api_key.isprintable() and api_key == api_key.rstrip()):
        # httpx would refuse it too, in words that quote it.
        raise CommandError("The key has a character that no header can carry, such as a line break. Remove that.")
    return httpx.AsyncClient(
        base_url=base_url,
        headers={"authorization": f"Bearer {api_key}"} if api_key else {},
        timeout=httpx.Timeout(None, connect=10),
        transport=httpx.AsyncHTTPTransport() if is_local else None,  # given one, httpx ignores the proxy variables
    )


def _check_not_local(path: str) -> None:
    """A plain path is the server's. If it is here too, the user may believe that this one is being read."""
    is_plain = not path.startswith((REF, FILE))
    if is_plain and local_path(path):
        raise CommandError(
            f"{show(path)} could be here or on the server. Write {FILE}{_route(path)[1]} for the server's, or leave "
            "out --url for this one. `opserve eval` can read from both."
        )


class Server:
    """A refusal from it is raised as a `Refusal` with the same code."""

    lanes = 2

    def __init__(self, url: str, api_key: str | None, decode: bool | None) -> None:
        self._url, self.decode = url, decode
        self._http = _client(url, api_key)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    @staticmethod
    def reference(name: str, decode: bool | None) -> dict[str, Any]:
        kind, inner = _route(name)
        return {"ref": inner} if kind == "tensors" else {"file": inner, "decode": decode}

    async def describe(self, name: str) -> dict[str, Any]:
        kind, inner = _route(name)
        found: dict[str, Any] = await self.fetch("GET", f"/v1/{kind}/{quote(inner)}")
        return found

    async def under(self, path: str) -> dict[str, Listed]:
        _check_not_local(path)
        (kind, own), found, after = _route(path), {}, ""
        while True:
            page = await self.fetch("GET", f"/v1/{kind}", params={"prefix": own, "after": after})
            for key in (kind, "unreadable"):
                for entry in page.get(key, ()):
                    if not own or f"{entry['name']}/".startswith(f"{own}/"):
                        name = (REF if kind == "tensors" else FILE) + entry["name"]
                        found[entry["name"][len(own) :].strip("/")] = Listed(name, entry, key == kind)
            if not (after := page.get("next")):
                break
        if own and not found:
            return {"": Listed(path, await self.describe(path), True)}  # or the server says why there is none
        return dict(sorted(found.items()))

    async def ask(
        self, arrays: Mapping[str, Reading], steps: Mapping[str, str], report: Callable[[float], None]
    ) -> dict[str, Array]:
        graph = {
            "inputs": {name: self.reference(x.name, x.decode) for name, x in arrays.items()},
            "steps": [{"name": name, "expression": text} for name, text in steps.items()],
            "outputs": [name for name in steps if not name.startswith("_")],
        }
        return {name: tensor_in(each) for name, each in (await self.compute("/v1/graph", graph, report)).items()}

    async def compute(self, path: str, body: dict[str, Any], report: Callable[[float], None]) -> Any:
        """The outputs, which come as the last of a stream of events."""
        headers = {"content-type": MSGPACK, "accept": EVENTS}
        async with self._reply("POST", path, content=msgpack.packb(body), headers=headers) as reply:
            if reply.headers.get("content-type") != EVENTS:
                await self._fail(reply)
            name = ""
            async for line in reply.aiter_lines():
                if line.startswith("event:"):
                    name = line.removeprefix("event:").strip()
                elif line.startswith("data:"):
                    data = json.loads(line.removeprefix("data:"))
                    if name == "progress":
                        report(data["done"])
                    elif name == "result":
                        return data["outputs"]
                    elif name == "error":
                        self._refuse(data)
        raise CommandError(f"The reply from {self._url} ended with no result.")

    async def fetch(self, method: str, path: str, **request: Any) -> Any:
        headers = {"accept": MSGPACK} | request.pop("headers", {})
        async with self._reply(method, path, headers=headers, **request) as reply:
            return None if reply.status_code == httpx.codes.NO_CONTENT else await self._document(reply)

    @asynccontextmanager
    async def _reply(self, method: str, path: str, **request: Any) -> AsyncIterator[httpx.Response]:
        try:
            async with self._http.stream(method, path, **request) as reply:
                yield reply
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise CommandError(f"The request to {self._url} failed: {_reason(error)}") from None

    async def _document(self, reply: httpx.Response) -> Any:
        kind = reply.headers.get("content-type")
        if not reply.is_success or kind not in (MSGPACK, Format.JSON.value):
            await self._fail(reply)
        body = await reply.aread()
        return msgpack.unpackb(body) if kind == MSGPACK else json.loads(body)

    async def _fail(self, reply: httpx.Response) -> NoReturn:
        if reply.headers.get("content-type") == "application/problem+json":
            self._refuse(json.loads(await reply.aread()))
        raise CommandError(f"{self._url} answered {reply.status_code}. Is it an opserve server?")

    def _refuse(self, problem: dict[str, Any]) -> NoReturn:
        code, status, detail = problem["code"], problem["status"], problem["detail"]
        raise Refusal(code, f"{self._url} answered {status}. {detail}")
