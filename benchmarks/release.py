"""This tree against the last release, in turns, on the work of the other parts. Nothing may get a tenth slower."""

import itertools
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks import files, kernels, throughput
from benchmarks.calls import as_npy, in_json, in_msgpack
from benchmarks.host import released_tree, server_on_one_core
from benchmarks.report import at_least, print_table, reported
from benchmarks.rig import RELEASE, ROOT, Findings, Options, median_ratio, race, take_turns, timed
from benchmarks.samples import sample_file
from benchmarks.wrk import prepared_load
from harness.servers import running_server
from service.core.sizes import KIB

LEAST = 1 / 1.1


def _trees() -> dict[str, Path]:
    return {"now": ROOT, "then": released_tree()}


def _http(options: Options) -> Iterator[tuple[str, float]]:
    with ExitStack() as stack:
        servers = {age: stack.enter_context(server_on_one_core(cwd=tree)) for age, tree in _trees().items()}
        for name, case in throughput.CHARTED.items():
            (work,) = case.works()
            routes = {"/v1/execute": in_msgpack(work), "/v1/ops": as_npy(work)}
            if work.x.nbytes == KIB:
                routes |= {"JSON": in_json(work), "an unfamiliar call": in_msgpack(work, **throughput.UNFAMILIAR)}
            for route, call in routes.items():
                with ExitStack() as loading:
                    loads = {
                        age: loading.enter_context(prepared_load(each.url, [call], case.connections))
                        for age, each in servers.items()
                    }
                    speeds = take_turns({age: partial(load.run, 1) for age, load in loads.items()}, 2 * options.rounds)
                yield (
                    f"{route}, {name}",
                    median_ratio(*([speed.rate for speed in speeds[age]] for age in ("now", "then"))),
                )


def _kernels(options: Options) -> Iterator[tuple[str, float]]:
    def timer(tree: Path) -> "subprocess.Popen[str]":
        command = [sys.executable, "-P", Path(__file__).with_name("kernel_timer.py")]
        return subprocess.Popen(
            command,
            env=os.environ | {"PYTHONPATH": str(tree)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(process: Any, *case: object) -> float:
        print(json.dumps(case), file=process.stdin, flush=True)
        return float(process.stdout.readline())

    found = defaultdict(list)
    with ExitStack() as stack:
        timers = {age: stack.enter_context(timer(tree)) for age, tree in _trees().items()}
        for dtype, (size, aligned) in itertools.product(kernels.DTYPES, ((2**22, True), (2**22, False), (2**24, True))):
            for op, (shape, axis) in itertools.product(
                kernels.ONE_LINERS, kernels.layouts(options.size(size)).values()
            ):
                turns = {age: partial(ask, each, op, dtype, aligned, shape, axis) for age, each in timers.items()}
                seconds = take_turns(turns, options.rounds)
                found[f"{op} of {dtype}"].append(median_ratio(seconds["then"], seconds["now"]))
    return ((cell, geometric_mean(ratios)) for cell, ratios in found.items())


def _files(options: Options) -> Iterator[tuple[str, float]]:
    names = ("x.npy", "zstd-4MiB.zarr")
    folder = sample_file(names[0], options).parent
    with ExitStack() as stack:
        servers = {
            age: stack.enter_context(running_server("--data", folder, cwd=tree)) for age, tree in _trees().items()
        }
        for name in names:
            sample_file(name, options)
            for op, axis in itertools.product(files.IN_DASK, (0, 1)):
                case = f"{op} of {name}, axis {axis}"
                turns = {age: partial(timed, files.served, each, name, op, axis) for age, each in servers.items()}
                seconds = race(case, turns, 2 * options.rounds)
                yield case, median_ratio(seconds["then"], seconds["now"])


def measure(options: Options) -> Findings:
    groups = {"HTTP": _http, "kernels": _kernels, "files": _files}
    found = {name: dict(ratios(options)) for name, ratios in groups.items() if options.wants(name)}
    targets = []
    for name, ratios in found.items():
        worst_first = sorted(ratios.items(), key=lambda each: each[1])
        print_table(("Work", f"Times the speed of {RELEASE}"), worst_first[:12])
        targets.append(
            at_least(
                f"Speed over {RELEASE}, at worst of {name} ({worst_first[0][0]})", worst_first[0][1], round(LEAST, 2)
            )
        )
        targets.append(reported(f"The same, geometric mean of {len(ratios)}", geometric_mean(ratios.values())))
    return Findings(targets, found)
