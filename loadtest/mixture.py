"""A client that sends good, bad and abandoned requests. Shapes are drawn afresh, so that an unbounded cache shows."""

import gzip
import io
import json
import socket
import struct
from collections.abc import Callable
from http.client import HTTPConnection
from time import monotonic

import httpx
import msgpack
import numpy as np

from harness import calls
from loadtest.traffic import (
    ABANDONED,
    AS_MSGPACK,
    LATE,
    REFUSED,
    RIGHT,
    Outcome,
    Question,
    ask,
    computing,
    equals,
    execute_body,
    large_reply,
    on_the_wire,
)

# All exact on small whole numbers.
REFERENCES = {"countNonZero": np.count_nonzero, "imin": np.argmin, "max": np.max, "sum": np.sum}
DTYPES = ("int8", "int64", "float16", "float32", "float64")
EXECUTE = "/v1/execute"
LONG_WORK, LARGE_REPLY = computing(20_000), large_reply(1024)


def _refused(
    status: int, code: str, body: bytes, path: str = EXECUTE, headers: dict[str, str] | None = None
) -> Question:
    return Question(path, body, lambda reply: reply.json()["code"] == code, AS_MSGPACK | (headers or {}), status=status)


class Draw:
    """A random reduction with its answer, and the ways to ask for it."""

    def __init__(self, random: np.random.Generator) -> None:
        shape = np.exp(random.uniform(0, np.log(700), 2)).astype(int)
        values = random.integers(-9, 10, shape, np.int8)
        self.x = values.astype(random.choice(DTYPES))
        self.op, self.axis = str(random.choice(list(REFERENCES))), int(random.integers(2))
        self.expected = REFERENCES[self.op](values, self.axis)
        self.body = execute_body(self.op, self.x, dimensions=self.axis)
        self.stream_path = f"/v1/ops/{self.op}?dimensions={self.axis}"
        np.save(npy := io.BytesIO(), self.x)
        self.npy = npy.getvalue()

    def asked(self, body: bytes | list[bytes], path: str = EXECUTE, headers: dict[str, str] | None = None) -> Question:
        return Question(path, body, equals(self.expected), AS_MSGPACK | (headers or {}))

    def as_json(self) -> Question:
        tensor = {"dtype": self.x.dtype.name, "data": self.x.tolist()}
        body = json.dumps({"op": self.op, "inputs": [tensor], "dimensions": self.axis}).encode()
        return self.asked(body, headers={"Content-Type": "application/json"})

    def as_graph(self) -> Question:
        def is_right(reply: httpx.Response) -> bool:
            found = calls.outputs(reply)
            return np.array_equal(found["first"], self.expected) and found["then"] == self.expected.max()

        steps = [
            {"name": "first", "op": self.op, "inputs": ["x"], "dimensions": self.axis},
            {"name": "then", "op": "max", "inputs": ["first"]},
        ]
        return Question("/v1/graph", msgpack.packb({"inputs": {"x": calls.tensor(self.x)}, "steps": steps}), is_right)

    def by_upload(self, name: str) -> list[Question]:
        path, shape = f"/v1/tensors/{name}", list(self.x.shape)
        return [
            Question(path, self.npy, lambda reply: reply.json()["shape"] == shape, {}, "PUT", 201),
            self.asked(msgpack.packb({"op": self.op, "inputs": [{"ref": name}], "dimensions": self.axis})),
            Question(path, None, lambda reply: not reply.content, {}, "DELETE", 204),
        ]


GOOD: list[Callable[[Draw], Question]] = [
    lambda draw: draw.asked(draw.body),
    lambda draw: draw.asked([draw.body[:20], draw.body[20:]]),
    lambda draw: draw.asked(gzip.compress(draw.body, 1), headers={"Content-Encoding": "gzip"}),
    lambda draw: draw.asked(draw.npy, draw.stream_path),
    Draw.as_json,
    Draw.as_graph,
]
BAD: list[Callable[[Draw], Question]] = [
    lambda draw: _refused(400, "malformed_body", draw.body[:-1]),
    lambda draw: _refused(400, "wrong_length", draw.npy[:-1], draw.stream_path),
    lambda draw: _refused(404, "route_not_found", draw.body, f"/v1/{draw.x.size}"),
    lambda draw: _refused(413, "output_too_large", execute_body("sum", np.empty((0, 2**40)), dimensions=0)),
    lambda draw: _refused(415, "unsupported_media_type", draw.body, headers={"Content-Type": "text/plain"}),
    lambda draw: _refused(422, "unknown_op", execute_body(f"op{draw.x.size}", draw.x)),
    lambda draw: _refused(422, "invalid_axis", execute_body(draw.op, draw.x, dimensions=2)),
]
# What is sent, and how many bytes of the reply are read, before the client leaves.
LEFT: list[Callable[[Draw], tuple[bytes, int]]] = [
    lambda draw: (on_the_wire(draw.asked(draw.body))[:30], 0),
    lambda draw: (on_the_wire(draw.asked(draw.body))[:-1], 0),
    lambda draw: (on_the_wire(draw.asked(draw.npy, draw.stream_path))[:-1], 0),
    lambda draw: (on_the_wire(draw.by_upload("never-finished")[0])[:-1], 0),
    lambda draw: (on_the_wire(LONG_WORK), 0),
    lambda draw: (on_the_wire(LARGE_REPLY), 1),
]


def _abandon(port: int, sent: bytes, read: int, *, reset: bool) -> Outcome:
    began = monotonic()
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        client.sendall(sent)
        client.recv(read)
    return Outcome(ABANDONED, began, monotonic())


def _ask_too_much(connection: HTTPConnection) -> Outcome:
    """Work that cannot meet its deadline is stopped if it finds a free thread, and is refused if it has to wait."""
    outcome = ask(connection, LONG_WORK._replace(headers=AS_MSGPACK | {"Request-Timeout": "0.002"}))
    verdicts = {LATE: RIGHT, REFUSED: RIGHT, RIGHT: "answered after its deadline"}
    return outcome._replace(kind=verdicts.get(outcome.kind, outcome.kind))


class MixedClient:
    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._upload = f"client-{seed}"

    def __call__(self, connection: HTTPConnection) -> Outcome:
        random = self._random
        draw, lot = Draw(random), random.random()
        if lot < 0.15:
            return _abandon(connection.port, *random.choice(LEFT)(draw), reset=random.random() < 0.5)
        if lot < 0.2:
            steps = [ask(connection, question) for question in draw.by_upload(self._upload)]
            return next((step for step in steps if step.kind != RIGHT), steps[-1])
        if lot < 0.23:
            return _ask_too_much(connection)
        return ask(connection, random.choice(BAD if lot < 0.45 else GOOD)(draw))
