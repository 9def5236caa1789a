"""The API, free of I/O. A call yields requests and is sent the replies, so one definition serves both clients."""

import json
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import httpx
import msgpack

from ._errors import error_in, error_of
from ._progress import EVENTS, Events, Progress, reporting
from ._values import (
    Expression,
    Operand,
    Step,
    WantsLabels,
)
from ._wire import (
    MSGPACK,
    Body,
    document,
    given,
    graph_input,
    plain,
    query,
)

T = TypeVar("T")

JSON, NPY = "application/json", "application/x-npy"
ONLY_STEP = "the expression"


class Request(NamedTuple):
    method: str
    path: str
    accept: str
    body: Body | None
    query: dict[str, str]
    headers: Mapping[str, str] = {}
    take: Callable[[bytes], object] | None = None  # each piece of a successful reply, which is then not kept
    writes: bool = False  # whether it changes an upload


Call: TypeAlias = Generator[Request, httpx.Response, T]


def decoded(reply: httpx.Response, decode: Callable[[bytes], Any]) -> Any:
    try:
        return decode(reply.content)
    except ValueError:  # such as a proxy's page for logging in
        raise error_of(reply) from None


def as_json(method: str, path: str, body: Body | None = None, /, **fields: Any) -> Call[Any]:
    reply = yield Request(method, path, JSON, body, query(fields))
    return decoded(reply, json.loads)


def as_msgpack(method: str, path: str, body: Body | None = None, /, **fields: Any) -> Call[Any]:
    reply = yield Request(method, path, MSGPACK, body, query(fields))
    return decoded(reply, msgpack.unpackb)


def asking_for(labels: WantsLabels) -> dict[str, bool]:
    return {"labels": True} if labels else {}


def posting(path: str, request: Mapping[str, Any], accept: str, conditions: Mapping[str, str] = {}) -> Request:
    writes = any("store" in step for step in request.get("steps", ()))
    return Request("POST", path, accept, document(request), {}, conditions, writes=writes)


def outputs_of(
    path: str, request: Mapping[str, Any], progress: Progress, conditions: Mapping[str, str] = {}
) -> Call[Any]:
    if "matches" in (result := (yield from result_of(path, request, progress, conditions))):
        raise TypeError("An input has {n} in its name. Use evaluate_each or graph_each.")
    return result["outputs"]


def result_of(
    path: str, request: Mapping[str, Any], progress: Progress, conditions: Mapping[str, str] = {}
) -> Call[Any]:
    post = posting(path, request, MSGPACK, conditions)
    if not progress:
        reply = yield post
        return decoded(reply, msgpack.unpackb)
    with reporting(progress) as report:
        events = Events(report)
        reply = yield post._replace(accept=EVENTS, take=events.take)
    if not events.last:
        raise httpx.RemoteProtocolError("The events ended with no result.", request=reply.request)
    name, data = events.last
    if name == b"error":
        raise error_in(data, data["status"], reply)
    return data


def conditions_of(if_match: str | None, if_none_match: str | None) -> dict[str, str]:
    return given({"if-match": if_match, "if-none-match": if_none_match})


def _step(step: Step | Expression) -> dict[str, Any]:
    if isinstance(step, Expression):
        return given({"name": step.name, "expression": step.text, "store": step.store})
    return dict(name=step.name, op=step.op, inputs=plain(step.inputs), **given(step.arguments))


def graph_request(
    inputs: Mapping[str, Operand] | None, steps: Sequence[Step | Expression], outputs: Sequence[str] | None = None
) -> dict[str, Any]:
    tensors = {name: graph_input(value) for name, value in (inputs or {}).items()}
    return {"inputs": tensors, "steps": list(map(_step, steps)), "outputs": outputs}
