"""The requests that servers are measured with."""

import io
import json
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlencode

import httpx
import msgpack
import numpy as np

from benchmarks.rig import check_answer, sample
from harness import calls

HIGH, LOW = b"123", b"456"  # the first two values hold these, in binary and in JSON alike, and wrk varies them
IN_NUMPY: dict[str, Callable[..., Any]] = {
    "countNonZero": np.count_nonzero,
    "countZero": lambda x, axis: np.count_nonzero(x == 0, axis),
    "imin": np.argmin,
    "min": np.min,
}


class Call(NamedTuple):
    """A request, and how to tell that its reply is right."""

    path: str
    headers: dict[str, str]
    body: bytes
    read: Callable[[httpx.Response], object]
    expected: Any
    tolerance: float = 2e-7

    def send(self, url: str) -> bytes:
        request = httpx.Request("POST", url + self.path, content=self.body, headers=self.headers)
        with httpx.Client(trust_env=False, timeout=60) as client:
            reply = client.send(request)  # with no Accept-Encoding, as wrk sends it
        reply.raise_for_status()
        check_answer(url + self.path, self.read(reply), self.expected, self.tolerance)
        return reply.content


class Work(NamedTuple):
    """What is asked, in whatever format."""

    op: str
    x: np.ndarray
    axis: int | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return {} if self.axis is None else {"dimensions": [self.axis]}

    @property
    def answer(self) -> Any:
        return IN_NUMPY[self.op](self.x, self.axis)


def values(nbytes: int) -> np.ndarray:
    """float32. The first two are near 44, whatever their digits, so they are never zero and never the least."""
    x = sample(nbytes // 4)
    x[:2] = np.frombuffer(HIGH + b"B" + LOW + b"B", np.float32)
    return x


def in_msgpack(work: Work, path: str = "/v1/execute", **more: str) -> Call:
    body = msgpack.packb({"op": work.op, "inputs": [calls.tensor(work.x)], **work.arguments, **more})
    return Call(path, {"content-type": calls.MSGPACK}, body, _from_msgpack, work.answer)


def as_expression(work: Work) -> Call:
    text = f"{work.op}(x)" if work.axis is None else f"{work.op}(x, dimensions={work.axis})"
    body = msgpack.packb({"inputs": {"x": calls.tensor(work.x)}, "steps": [{"name": "y", "expression": text}]})
    return Call("/v1/graph", {"content-type": calls.MSGPACK}, body, _from_graph, work.answer)


def in_json(work: Work) -> Call:
    data = [float(b"44." + HIGH), float(b"44." + LOW), *work.x.astype(float).round(6).ravel()[2:]]
    tensor = {"dtype": "float32", "shape": work.x.shape, "data": data}
    body = json.dumps({"op": work.op, "inputs": [tensor], **work.arguments}).encode()
    return Call("/v1/execute", {"content-type": "application/json"}, body, _from_json, work.answer)


def as_npy(work: Work, **more: str) -> Call:
    np.save(body := io.BytesIO(), work.x)
    query = urlencode(work.arguments | more, doseq=True)
    return Call(f"/v1/ops/{work.op}?{query}".removesuffix("?"), {}, body.getvalue(), _from_json, work.answer)


def _from_msgpack(reply: httpx.Response) -> np.ndarray:
    return calls.array(msgpack.unpackb(reply.content)["outputs"][0])


def _from_graph(reply: httpx.Response) -> np.ndarray:
    return calls.array(msgpack.unpackb(reply.content)["outputs"]["y"])


def _from_json(reply: httpx.Response) -> np.ndarray:
    return calls.array(reply.json()["outputs"][0])
