"""Health checks, each on a new connection, while the event loop is given all that it can be given."""

import base64
import json
import math
import time
from collections.abc import Iterator
from http.client import HTTPConnection

import msgpack
import numpy as np

from benchmarks.host import CLIENT_CORE, pinned, server_on_one_core
from benchmarks.report import Target, under
from harness import calls
from loadtest.arrivals import Client
from loadtest.servers import allow_many_files, comes_to_rest, print_flags
from loadtest.traffic import HEALTH, REFUSED, RIGHT, Outcome, Question, ask, computing, equals, only, repeating
from service.settings import Settings
from service.wire.documents import LEAST_PARSED

AS_JSON = {"Content-Type": "application/json"}


def _probe(connection: HTTPConnection) -> Outcome:
    connection.close()
    return ask(connection, HEALTH)


def _floods() -> Iterator[tuple[str, Question]]:
    """Just under --inline-below."""
    yield "calls that the fast path takes", computing(side := 450)
    x = np.arange(side, dtype=np.float64)
    inputs = {"a": calls.tensor(x[:, None]), "b": calls.tensor(x)}
    graph = {"inputs": inputs, "steps": [{"name": "y", "op": "manhattan", "inputs": ["a", "b"]}], "outputs": ["y"]}
    is_right = lambda reply: calls.outputs(reply)["y"] == (side**3 - side) // 3  # noqa: E731
    yield "graphs", Question("/v1/graph", msgpack.packb(graph), is_right)


def _in_json(dtype: str, data: bytes, shape: list[int]) -> Question:
    head = json.dumps({"op": "countNonZero", "inputs": [{"dtype": dtype, "shape": shape, "data": None}]}).encode()
    return Question("/v1/execute", head.replace(b"null", data), equals(shape[0]), AS_JSON)


def _long_integers(nbytes: int, status: int, code: str) -> Question:
    count = nbytes // 4002
    question = _in_json("int64", b"[%s]" % b",".join([b"9" * 4000] * count), [count])
    return question._replace(status=status, is_right=lambda reply: reply.json()["code"] == code)


def _bodies(scale: int) -> Iterator[tuple[str, Question]]:
    """The dearest JSON of each kind, at this fraction of the limits."""
    limits = Settings()
    count, values = (limits.max_body - 200) * 3 // 4 // scale, (limits.max_values - 100) // scale
    yield "base64", _in_json("int8", b'"%s"' % base64.b64encode(b"\1" * count), [count])
    yield "floats of 17 digits", _in_json("float64", json.dumps([1.2345678901234567e-300] * values).encode(), [values])
    yield "nested lists", _in_json("int8", json.dumps([[1]] * (values // 2)).encode(), [values // 2, 1])
    yield "integers of 4,000 digits", _long_integers(LEAST_PARSED // scale, 422, "invalid_data")
    yield "more of those than it may parse", _long_integers(limits.max_body // min(scale, 4), 413, "too_many_values")


def _targets(name: str, outcomes: list[Outcome], probes: list[Outcome]) -> Iterator[Target]:
    yield only(name, outcomes, REFUSED)
    slowest = max(each.seconds if each.kind == RIGHT else math.inf for each in probes)
    yield under(f"The slowest of {len(probes)} health checks meanwhile", slowest * 1e3, 250, " ms")


def run(quick: bool) -> list[Target]:
    allow_many_files()
    print_flags(())
    seconds, connections, targets = (0.3, 32, []) if quick else (5, 512, [])
    with server_on_one_core() as server, pinned(CLIENT_CORE):
        for name, question in _floods():
            with repeating(server.port, [_probe], pause=0.01) as probes:
                outcomes = Client(server.port, {name: question}, patience=30).flood(name, connections, seconds)
            targets += _targets(f"{connections} connections of {name}", outcomes, probes)
        for name, question in _bodies(64 if quick else 1):
            with repeating(server.port, [_probe], pause=0.01) as probes, repeating(server.port, [question]) as outcomes:
                time.sleep(seconds)
            targets += _targets(f"JSON with {name}", outcomes, probes)
        return [*targets, comes_to_rest(server)]
