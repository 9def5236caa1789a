"""A page of a listing, and an upload, in a folder with ten times the entries."""

import io
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np

from benchmarks.report import at_most, print_table
from benchmarks.rig import CACHE, Findings, Options, median_ratio, take_turns, timed
from harness.servers import running_server

PAGE = 100


@contextmanager
def _crowded(count: int, body: bytes) -> Iterator[httpx.Client]:
    """A server with this many files and this many uploads."""
    with tempfile.TemporaryDirectory(dir=CACHE) as root:
        (data := Path(root, "data")).mkdir()
        with running_server("--data", data, "--store", store := Path(root, "store")) as server:
            server.client.put("/v1/tensors/new", content=body).raise_for_status()
            stored = (store / "new.safetensors").read_bytes()
            for index in range(count):
                (data / f"{index:06}.npy").write_bytes(body)
                (store / f"{index:06}.safetensors").write_bytes(stored)
            time.sleep(0.1)
            yield server.client


def measure(options: Options) -> Findings:
    np.save(file := io.BytesIO(), np.ones(8))
    few, query = options.size(10_000), {"after": "000050", "limit": PAGE}
    work: dict[str, Callable[[httpx.Client], httpx.Response]] = {
        f"a page of {PAGE} files": lambda client: client.get("/v1/files", params=query),
        f"a page of {PAGE} uploads": lambda client: client.get("/v1/tensors", params=query),
        "a PUT": lambda client: client.put("/v1/tensors/new", content=file.getvalue()),
    }
    rows, targets, raw = [], [], {}
    with ExitStack() as stack:
        clients = {f"{count:,}": stack.enter_context(_crowded(count, file.getvalue())) for count in (few, 10 * few)}
        for case, ask in work.items():
            turns = take_turns(
                {size: partial(timed, ask, each) for size, each in clients.items()}, 1 + 5 * options.rounds
            )
            small, large = raw[case] = [
                [turn.seconds for turn in each if turn.answer.raise_for_status()] for each in turns.values()
            ]
            rows.append((case, median(small[1:]) * 1e3, median(large[1:]) * 1e3, large[0] * 1e3))
            targets.append(
                at_most(f"Time for {case}, with ten times the entries", median_ratio(large[1:], small[1:]), 3)
            )
    print_table(("Milliseconds", *(f"among {size}" for size in clients), "the first time, among the most"), rows)
    return Findings(targets, raw)
