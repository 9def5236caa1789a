"""Load from wrk, on a core of its own, with every reply checked."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.calls import HIGH, LOW, Call
from benchmarks.host import CLIENT_CORE, on_core
from benchmarks.rig import Unavailable

SCRIPT = Path(__file__).with_suffix(".lua")
LONGEST_RUN = 32


class Speed(NamedTuple):
    rate: float  # requests a second
    p50: float
    p99: float


@dataclass
class Load:
    url: str
    last_call: Call
    connections: int
    folder: Path
    arguments: list[object]  # the script's

    def run(self, seconds: int) -> Speed:
        words = ["wrk", "--threads=1", f"--connections={self.connections}", f"--duration={seconds}", "--timeout=60"]
        words += [f"--script={SCRIPT}", self.url, "--", self.connections, *self.arguments]
        output = subprocess.check_output(on_core(CLIENT_CORE, *words), cwd=self.folder, text=True)
        found = json.loads(output.splitlines()[-1])
        if found["failed"] or (not found["timed"] and seconds >= LONGEST_RUN):
            raise SystemExit(f"Requests to {self.url}{self.last_call.path} failed, or got a wrong answer:\n{output}")
        self.last_call.send(self.url)  # waits out the requests that wrk left behind, so that they burden no other turn
        if not found["timed"]:  # too few replies to time
            return self.run(2 * seconds)
        return Speed(found["timed"] / found["seconds"], found["p50"], found["p99"])


def _head(call: Call) -> bytes:
    """It ends in the nine digits of the id."""
    headers = {"host": "127.0.0.1", "content-length": len(call.body), **call.headers, "x-request-id": "0" * 9}
    return "\r\n".join(
        [f"POST {call.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    ).encode()


@contextmanager
def prepared_load(url: str, calls: Sequence[Call], connections: int) -> Iterator[Load]:
    if not shutil.which("wrk"):
        raise Unavailable("This part needs wrk.")
    with tempfile.TemporaryDirectory() as name:
        folder, arguments = Path(name), []
        for index, call in enumerate(calls):
            text = (head := _head(call)) + b"\r\n\r\n" + call.body
            (folder / f"request{index}").write_bytes(text)
            (folder / f"reply{index}").write_bytes(call.send(url))
            high = text.index(HIGH, len(head))
            arguments += [f"request{index}", f"reply{index}", len(head) - 9, high, text.index(LOW, high)]
        yield Load(url, calls[-1], connections, folder, arguments)
