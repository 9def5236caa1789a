"""Load from wrk, on a core of its own, with every reply checked."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import httpx
import msgpack
import numpy as np

from benchmarks.host import CLIENT_CORE, on_core
from benchmarks.rig import check_answer
from tests import calls

SCRIPT = Path(__file__).with_suffix(".lua")
LONGEST_RUN = 32


class Call(NamedTuple):
    """A request, and how to tell that its reply is right."""

    path: str
    headers: dict[str, str]
    body: bytes
    read: Callable[[httpx.Response], object]
    expected: int

    def send(self, url: str) -> bytes:
        request = httpx.Request("POST", url + self.path, content=self.body, headers=self.headers)
        with httpx.Client(trust_env=False, timeout=60) as client:
            reply = client.send(request)  # with no Accept-Encoding, as wrk sends it
        reply.raise_for_status()
        check_answer(url + self.path, self.read(reply), self.expected)
        return reply.content


def execute_call(x: np.ndarray, path: str = "/v1/execute", **more: str) -> Call:
    body = msgpack.packb({"op": "countNonZero", "inputs": [calls.tensor(x)], **more})
    return Call(path, {"content-type": calls.MSGPACK}, body, _count_in_msgpack, np.count_nonzero(x))


def _count_in_msgpack(reply: httpx.Response) -> np.ndarray:
    return calls.array(msgpack.unpackb(reply.content)["outputs"][0])


class Speed(NamedTuple):
    rate: float  # requests a second
    p50: float
    p99: float


@dataclass
class Load:
    url: str
    call: Call
    connections: int
    folder: Path

    def run(self, seconds: int) -> Speed:
        words = ["wrk", "--threads=1", f"--connections={self.connections}", f"--duration={seconds}", "--timeout=60"]
        words += [f"--header={name}: {value}" for name, value in self.call.headers.items()]
        words += [f"--script={SCRIPT}", self.url + self.call.path, "--", "body", "reply", str(self.connections)]
        output = subprocess.check_output(on_core(CLIENT_CORE, *words), cwd=self.folder, text=True)
        found = json.loads(output.splitlines()[-1])
        if found["failed"] or (not found["timed"] and seconds >= LONGEST_RUN):
            raise SystemExit(f"Requests to {self.url}{self.call.path} failed, or got a wrong answer:\n{output}")
        self.call.send(self.url)  # waits out the requests that wrk left behind, so that they burden no other turn
        if not found["timed"]:  # too few replies to time
            return self.run(2 * seconds)
        return Speed(found["timed"] / found["seconds"], found["p50"], found["p99"])


@contextmanager
def prepared_load(url: str, call: Call, connections: int) -> Iterator[Load]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "body").write_bytes(call.body)
        (folder / "reply").write_bytes(call.send(url))
        yield Load(url, call, connections, folder)
