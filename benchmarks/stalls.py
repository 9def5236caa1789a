"""Local work beside requests that wait for a bucket which has stalled."""

import json
import socket
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import zarr

from benchmarks.bucket import served_as_bucket
from benchmarks.report import under
from benchmarks.rig import Findings, Options, check_answer, timed
from harness import calls
from harness.servers import Server, running_server, wait_until

STALLED_REQUESTS = 40
STALLED_URLS = "stalled|/c/|list-type"  # one object, all chunks, and listings
LOCAL = np.arange(1000, dtype=np.float32)


def _graph(file: str, expression: str) -> bytes:
    inputs = {"x": {"file": file}, "rows": {"dtype": "int32", "shape": [3], "data": [5, 900, 17]}}
    body = json.dumps({"inputs": inputs, "steps": [{"name": "y", "expression": expression}]})
    head = (
        f"POST /v1/graph HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    )
    return f"{head}\r\n\r\n{body}".encode()


WAITS = {
    "opening a file": _graph("stalled.npy", "sum(x)"),
    "listing": b"GET /v1/files HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "reading": _graph("x.zarr", "sum(x)"),
    "reading behind a reshape": _graph("x.zarr", "sum(reshape(x, newShape=[500, 2000]), dimensions=[0])"),
    "reading behind a gather": _graph("x.zarr", "sum(gather(x, rows))"),
}


@contextmanager
def _stalled(server: Server, request: bytes) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(STALLED_REQUESTS):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            # It will end with a reset, because the server carries a GET out for a client that only closes.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall(request)
        wait_until(lambda: server.metric("opserve_requests_in_flight") == STALLED_REQUESTS)
        time.sleep(0.5)  # for each to get as far as it can
        yield
        if server.metric("opserve_requests_in_flight") < STALLED_REQUESTS:
            raise SystemExit(f"Some requests did not wait for the bucket: {server.samples('opserve_refusals_total')}")
    server.wait_until_idle()


def _local_work(server: Server) -> dict[str, float]:
    put = timed(lambda: server.client.put("/v1/tensors/local", content=calls.npy(LOCAL)).raise_for_status())
    total = timed(calls.execute, server.client, "sum", {"ref": "local"})
    check_answer("A local sum", total.answer, LOCAL.sum())
    return {"PUT": put.seconds, "sum": total.seconds}


def measure(options: Options) -> Findings:
    found = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        zarr.create_array(folder / "bucket/x.zarr", shape=(1000, 1000), chunks=(250, 1000), dtype="f4")
        port = stack.enter_context(served_as_bucket(folder / "bucket", 3600, STALLED_URLS))
        keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        flags = ("--data", "s3://b", "--store", folder / "uploads")
        server = stack.enter_context(
            running_server(*flags, env=keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"})
        )
        _local_work(server)
        for wait, request in WAITS.items():
            with _stalled(server, request):
                found[wait] = [_local_work(server) for _ in range(3 * options.rounds)]
    targets = [
        under(
            f"The slowest local {work}, beside {STALLED_REQUESTS} requests that stall in {wait}",
            1e3 * max(each[work] for each in rounds),
            100,
            " ms",
        )
        for wait, rounds in found.items()
        for work in ("sum", "PUT")
    ]
    return Findings(targets, found)
