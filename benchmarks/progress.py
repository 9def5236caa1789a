"""Whether the progress that long work reports keeps step with the time that it takes."""

import json
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import zarr

from benchmarks.report import at_most
from benchmarks.rig import Findings, Options
from harness.servers import Server, running_server

EXPRESSIONS = (
    "max(median(x, dimensions=[0]))",
    "max(sort(x, dimensions=[0]))",
    "sum(square(x - mean(x)))",
    "max(grad(sum(square(x[::7])), x))",
)


def _reports(server: Server, expression: str) -> tuple[list[float], list[float]]:
    """When each event came, as a part of the whole time, and what it said."""
    body = {"inputs": {"x": {"file": "x.zarr"}}, "steps": [{"name": "y", "expression": expression}]}
    times, said = [], []
    started = perf_counter()
    with server.client.stream("POST", "/v1/graph", json=body, headers={"accept": "text/event-stream"}) as reply:
        for line in reply.raise_for_status().iter_lines():
            if line.startswith('data: {"done"'):
                times.append(perf_counter() - started)
                said.append(json.loads(line.removeprefix("data: "))["done"])
    if said[-1] != 1:
        raise SystemExit(f"{expression} did not finish.")
    return [each / times[-1] for each in times], said


def measure(options: Options) -> Findings:
    noise = np.random.default_rng(0).standard_normal((100, 180, 360), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        shape = (100 * max(options.size(20), 1), 180, 360)
        x = zarr.create_array(Path(folder) / "x.zarr", shape=shape, chunks=(1, 180, 360), dtype="f4")
        for start in range(0, shape[0], 100):
            x[start : start + 100] = noise + start
        with running_server("--data", folder, "--threads", 1, "--memory", "512MiB") as server:
            found = {text: _reports(server, text) for text in EXPRESSIONS if options.wants(text)}
    targets = []
    for text, (times, said) in found.items():
        ratios = [max(float(np.interp(at, times, said)), 1e-4) / at for at in (0.25, 0.5, 0.75)]
        worst = max(max(ratio, 1 / ratio) for ratio in ratios)
        targets.append(at_most(f"Progress of `{text}` against its time, at the worst quarter", worst, 2, " times"))
    return Findings(targets, found)
