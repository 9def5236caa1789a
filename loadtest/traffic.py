"""Clients that know the right answer. They use http.client, which retries nothing and so hides no reset."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from time import monotonic
from typing import Any, NamedTuple

import httpx
import msgpack
import numpy as np

from benchmarks.report import Target
from benchmarks.rig import sample
from harness import calls

RIGHT, WRONG, REFUSED, LATE, ABANDONED = "right", "wrong answer", "503", "504", "abandoned"
AS_MSGPACK = {"Content-Type": calls.MSGPACK}


class Question(NamedTuple):
    path: str
    body: bytes | list[bytes] | None  # a list is sent chunked
    is_right: Callable[[httpx.Response], bool]
    headers: Mapping[str, str] = AS_MSGPACK
    method: str = "POST"
    status: int = 200


class Outcome(NamedTuple):
    kind: str
    began: float
    ended: float

    @property
    def seconds(self) -> float:
        return self.ended - self.began


def equals(expected: Any) -> Callable[[httpx.Response], bool]:
    return lambda reply: np.array_equal(calls.outputs(reply)[0], expected)


def execute_body(op: str, *inputs: np.ndarray, **arguments: Any) -> bytes:
    return msgpack.packb({"op": op, "inputs": list(map(calls.tensor, inputs)), **arguments})


def counting(nbytes: int) -> Question:
    x = sample(nbytes // 4)
    return Question("/v1/execute", execute_body("countNonZero", x), equals(np.count_nonzero(x)))


def computing(side: int) -> Question:
    """A small body that broadcasts to side^2 pairs."""
    x = np.arange(side, dtype=np.float64)
    return Question("/v1/execute", execute_body("manhattan", x[:, None], x), equals((side**3 - side) // 3))


def large_reply(side: int) -> Question:
    x = np.arange(side, dtype=np.float32)
    return Question("/v1/execute", execute_body("matrix_diag", x), lambda reply: equals(np.diag(x))(reply))


HEALTH = Question("/health/ready", None, lambda reply: reply.json() == {"status": "ok"}, {}, "GET")


def on_the_wire(question: Question) -> bytes:
    assert isinstance(question.body, bytes)
    headers = {"Host": "127.0.0.1", "Content-Length": len(question.body), **question.headers}
    lines = [f"{question.method} {question.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + question.body


def connect(port: int) -> closing[HTTPConnection]:
    return closing(HTTPConnection("127.0.0.1", port, timeout=30))


def judge(question: Question, reply: httpx.Response) -> str:
    if reply.status_code == question.status:
        return RIGHT if question.is_right(reply) else f"{WRONG} from {question.path}"
    if reply.status_code == 503 and "retry-after" in reply.headers and reply.json()["code"] == "overloaded":
        return REFUSED
    if reply.status_code == 504 and reply.json()["code"] == "deadline_exceeded":
        return LATE
    return f"status {reply.status_code} from {question.path}"


def ask(connection: HTTPConnection, question: Question) -> Outcome:
    """The whole body is written before the reply is read, as most clients do it."""
    began = monotonic()
    try:
        connection.request(question.method, question.path, question.body, question.headers)
        response = connection.getresponse()
        content = response.read()
    except (OSError, HTTPException) as error:
        connection.close()
        return Outcome(type(error).__name__, began, monotonic())
    ended, reply = monotonic(), httpx.Response(response.status, headers=response.getheaders(), content=content)
    return Outcome(judge(question, reply), began, ended)


@contextmanager
def repeating(
    port: int, clients: Sequence[Question | Callable[[HTTPConnection], Outcome]], pause: float = 0
) -> Iterator[list[Outcome]]:
    """A closed loop: each client has a connection, and asks again when it is answered, until the block ends."""
    outcomes: list[Outcome] = []
    done = threading.Event()

    def repeat(client: Question | Callable[[HTTPConnection], Outcome]) -> None:
        with connect(port) as connection:
            while not done.wait(pause):
                outcomes.append(ask(connection, client) if isinstance(client, Question) else client(connection))

    with ThreadPoolExecutor(len(clients)) as threads:
        running = [threads.submit(repeat, client) for client in clients]
        try:
            yield outcomes
        finally:
            done.set()
    for client in running:
        client.result()


def only(what: str, outcomes: Iterable[Outcome], *allowed: str) -> Target:
    """Met if some answers are right, and all other outcomes are of the allowed kinds."""
    kinds = Counter(outcome.kind for outcome in outcomes)
    found = ", ".join(f"{kind}: {count:,}" for kind, count in kinds.most_common())
    wanted = (RIGHT, *allowed)
    return Target(what, f"only {' or '.join(wanted)}", found, RIGHT in kinds and kinds.keys() <= set(wanted))
