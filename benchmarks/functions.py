"""Calls a second of one function, softmax and the top 5 of 1,000 logits: opserve and hand-written peers, in turns."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import msgpack
import numpy as np

from benchmarks import peers
from benchmarks.calls import HIGH, LOW, Call, Work
from benchmarks.host import server_on_one_core
from benchmarks.peers import BATCH, Peer, running_peer
from benchmarks.report import at_least, print_table
from benchmarks.rig import Findings, Options, median_ratio, take_turns
from benchmarks.wrk import prepared_load
from harness import calls

FUNCTIONS = """
[classify]
inputs = { logits = "float32[-1, 1000]" }
parameters = { k = 5, temperature = 1.0 }
outputs = ["classes", "scores"]

[classify.steps]
p = "softmax(logits / temperature, dimensions=-1)"
classes = "arg_top_k(p, k=k, dimensions=-1)"
scores = "top_k(p, k=k, dimensions=-1)"
"""
KEY = "a key for benchmarks"
KEYS = f"""
[benchmarks]
sha256 = "{hashlib.sha256(KEY.encode()).hexdigest()}"
functions = ["classify"]
"""
OUTPUTS = {"classes": np.int64, "scores": np.float32}
HEADER_LENGTH = "inference-header-content-length"
TOLERANCE = 1e-5  # the peers compute in float32. Two classes are always further apart than this.
DIFFERENT_CALLS = 16


def _work(seed: int) -> Work:
    """wrk varies the first two logits. They are near -180 whatever their digits, so they add nothing to the sum."""
    logits = 3 * np.random.default_rng(seed).standard_normal((1, 1000), np.float32)
    logits[0, :2] = np.frombuffer(HIGH + b"\xc3" + LOW + b"\xc3", np.float32)
    return Work("classify", logits)


def _expected(work: Work) -> np.ndarray:
    p = np.exp(work.x[0].astype(float))
    classes = np.argsort(-p)[:5]
    return np.array([[classes], [p[classes] / p.sum()]])


def _in_msgpack(work: Work, path: str = "/v1/functions/classify", **headers: str) -> Call:
    def read(reply: httpx.Response) -> list[np.ndarray]:
        outputs = msgpack.unpackb(reply.content)["outputs"]
        return [calls.array(outputs[name]) for name in OUTPUTS]

    body = msgpack.packb({"inputs": {"logits": calls.tensor(work.x)}})
    return Call(path, {"content-type": calls.MSGPACK, **headers}, body, read, _expected(work), TOLERANCE)


def _as_tritonclient(work: Work) -> Call:
    def read(reply: httpx.Response) -> list[np.ndarray]:
        start, found = int(reply.headers[HEADER_LENGTH]), {}
        for output in json.loads(reply.content[:start])["outputs"]:
            end = start + output["parameters"]["binary_data_size"]
            values = np.frombuffer(reply.content[start:end], OUTPUTS[output["name"]])
            found[output["name"]] = values.reshape(output["shape"])
            start = end
        return [found[name] for name in OUTPUTS]

    x = work.x
    tensor = {"name": "logits", "shape": x.shape, "datatype": "FP32", "parameters": {"binary_data_size": x.nbytes}}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    headers = {HEADER_LENGTH: str(len(head))}
    return Call("/v2/models/classify/infer", headers, head + x.tobytes(), read, _expected(work), TOLERANCE)


class Ours(NamedTuple):
    name: str
    call: Callable[[Work], Call]
    has_keys: bool = False


OURS = Ours("opserve", _in_msgpack)
UNDER_V2 = Ours("opserve /v2", _as_tritonclient)
KEYED = Ours("opserve --keys", partial(_in_msgpack, authorization=f"Bearer {KEY}"), has_keys=True)

_peer = partial(Peer, probe=partial(_work, 0))
_triton = partial(peers.triton, name="classify", script="classify_with_triton")
FASTAPI = _peer("FastAPI by hand", "plain", partial(peers.uvicorn, "classify_with_fastapi"), _in_msgpack)
MOSEC = _peer(
    "mosec, batching",
    "mosec",
    partial(peers.mosec, BATCH, script="classify_with_mosec"),
    partial(_in_msgpack, path="/inference"),
)
TRITON = _peer("Triton", "triton", partial(_triton, 1), _as_tritonclient)
TRITON_BATCHING = _peer("Triton, batching", "triton", partial(_triton, BATCH), _as_tritonclient)


class Case(NamedTuple):
    connections: int
    ours: Ours
    ratios: list[tuple[Ours | Peer, float]]  # the least that is wanted, over each of the others


CASES = {
    "classify, 32 connections": Case(32, OURS, [(FASTAPI, 2), (MOSEC, 1)]),
    "classify, one connection": Case(1, OURS, [(FASTAPI, 0.8)]),
    "classify under /v2, 32 connections": Case(32, UNDER_V2, [(TRITON, 2), (TRITON_BATCHING, 2)]),
    "classify with keys, 32 connections": Case(32, KEYED, [(OURS, 0.9)]),
}


@contextmanager
def _running(server: Ours | Peer) -> Iterator[str]:
    if isinstance(server, Peer):
        with running_peer(server) as url:
            yield url
        return
    with tempfile.TemporaryDirectory() as folder:
        (functions := Path(folder, "functions.toml")).write_text(FUNCTIONS)
        (keys := Path(folder, "keys.toml")).write_text(KEYS)
        with server_on_one_core("--functions", functions, *["--keys", keys] * server.has_keys) as running:
            yield running.url


def _rates(case: Case, options: Options) -> dict[str, list[float]]:
    with ExitStack() as stack:
        turns = {}
        for server in (case.ours, *(other for other, _ in case.ratios)):
            requests = [server.call(_work(seed)) for seed in range(DIFFERENT_CALLS)]
            url = stack.enter_context(_running(server))
            load = stack.enter_context(prepared_load(url, requests, case.connections))
            turns[server.name] = partial(load.run, 1)
        return {name: [speed.rate for speed in speeds] for name, speeds in take_turns(turns, options.rounds).items()}


def measure(options: Options) -> Findings:
    found = {name: _rates(case, options) for name, case in CASES.items() if options.wants(name)}
    rows = [(name, server, median(each)) for name, rates in found.items() for server, each in rates.items()]
    print_table(("Work", "Server", "Requests a second"), rows, "The server has one core, and wrk another.")
    targets = []
    for name, rates in found.items():
        _, ours, ratios = CASES[name]
        for other, bound in ratios:
            ratio = median_ratio(rates[ours.name], rates[other.name])
            targets.append(at_least(f"{name}: {ours.name} over {other.name}", ratio, bound))
    return Findings(targets, found)
