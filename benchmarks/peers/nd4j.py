"""The real ND4J, in one JVM with one thread. It times itself, so the talk between the processes does not count."""

import base64
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from benchmarks.lines import WORK, Case
from benchmarks.rig import Timed, Unavailable
from harness import calls
from interop.nd4j.oracle import classpath

STOPWATCH = Path(__file__).with_name("Stopwatch.java")
WARM_UPS = 50
CORNER = np.s_[:32, :32]  # what it warms up on


@dataclass
class Nd4j:
    requests: IO[str]
    replies: IO[str]
    folder: Path
    sent: set[str] = field(default_factory=set)

    def prepare(self, case: Case, inputs: Mapping[str, np.ndarray]) -> Callable[[], Timed] | None:
        """None if ND4J lacks the op, or refuses the dtype."""
        if not case.work.in_nd4j:
            return None
        corners = self._request(case, {name: x[CORNER] for name, x in inputs.items()})
        if "refused" in self._ask(corners | {"warmUps": WARM_UPS}):
            return None
        request = self._request(case, inputs)

        def run() -> Timed:
            reply = self._ask(request | {"warmUps": 0})
            tensor = reply["answer"]
            return Timed(reply["seconds"], calls.array(tensor | {"data": base64.b64decode(tensor["data"])}))

        return run

    def _request(self, case: Case, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        names = [self._send(f"{name} {x.dtype} {x.shape}", x) for name, x in inputs.items()]
        return {"line": case.op, "axes": case.dimensions, "x": names[0], "y": names[-1]}

    def _send(self, name: str, x: np.ndarray) -> str:
        if name not in self.sent:
            (file := self.folder / "array").write_bytes(x.tobytes())
            self._ask({"name": name, "file": str(file), "dtype": x.dtype.name, "shape": x.shape})
            self.sent.add(name)
        return name

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        print(json.dumps(request), file=self.requests, flush=True)
        if not (reply := self.replies.readline()):
            raise Unavailable(f"ND4J's JVM died of {request}.")
        return json.loads(reply)


def _source() -> str:
    lines = [f'ALL.put("{op}", (x, y, axes) -> {work.in_nd4j});' for op, work in WORK.items() if work.in_nd4j]
    table = "static final Map<String, Line> ALL = new HashMap<>();"
    return f"{STOPWATCH.read_text()}\nclass Lines extends Stopwatch {{ {table} static {{ {' '.join(lines)} }} }}"


@contextmanager
def running_nd4j() -> Iterator[Nd4j]:
    """On the cores of the thread that calls this."""
    try:
        libraries = classpath()
    except (OSError, subprocess.CalledProcessError) as failure:
        raise Unavailable(f"ND4J could not be built. It needs Java 17 and Maven: {failure}") from failure
    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory() as name, open(reading) as replies, Path(name, "log").open("w+") as log:
        (source := Path(name, STOPWATCH.name)).write_text(_source())
        with subprocess.Popen(
            ["java", "-XX:+UseSerialGC", "-XX:-CreateCoredumpOnCrash", "-cp", libraries, source, f"/dev/fd/{writing}"],
            cwd=name,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[writing],
            text=True,
        ) as jvm:
            os.close(writing)
            if not replies.readline():
                raise Unavailable(f"ND4J did not start:\n{Path(log.name).read_text()}")
            try:
                yield Nd4j(jvm.stdin, replies, Path(name))
            finally:
                jvm.kill()
