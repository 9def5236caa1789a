"""A real server's scratch files are private, and none outlasts its request."""

import os
import signal
import stat
from contextlib import suppress
from pathlib import Path

import msgpack
import numpy as np
import zarr

from harness.calls import outputs, post
from harness.servers import running_server, wait_until
from tests.api.sockets import connect, head

X = np.random.default_rng(0).integers(100, size=(200, 100, 200), dtype=np.int8)
MEDIAN = {"op": "median", "inputs": [{"file": "x.zarr"}], "dimensions": [0]}
# After its copy, this has hours of work to do.
ENDLESS = "sum(broadcast_to(median(x, dimensions=[0]), newShape=[100000000, 100, 200]) % 7)"


def scratch_files(server, folder):
    found = []
    for link in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found += [link.stat()] * os.readlink(link).startswith(str(folder))
    return found


def test_no_scratch_remains_after_an_answer_a_client_that_leaves_or_sigkill(tmp_path):
    data, scratch = tmp_path / "data", tmp_path / "scratch"
    scratch.mkdir()
    zarr.create_array(data / "x.zarr", data=X, chunks=(1, 100, 200), compressors=None)
    endless = msgpack.packb({"inputs": {"x": {"file": "x.zarr"}}, "steps": [{"name": "y", "expression": ENDLESS}]})
    request = head(len(endless), path="/v1/graph") + endless

    with running_server("--data", data, "--scratch", scratch, "--memory", "6MiB") as server:
        np.testing.assert_array_equal(outputs(post(server.client, MEDIAN))[0], np.median(X, 0))
        wait_until(lambda: not scratch_files(server, scratch))

        with connect(server, request):
            wait_until(lambda: scratch_files(server, scratch))
            (file,) = scratch_files(server, scratch)
            assert (file.st_nlink, stat.S_IMODE(file.st_mode)) == (0, 0o600)
        wait_until(lambda: not scratch_files(server, scratch))

        with connect(server, request):
            wait_until(lambda: scratch_files(server, scratch))
            server.process.send_signal(signal.SIGKILL)
            server.process.wait()
    assert not list(scratch.iterdir())
