"""Measure opserve against its targets, and print Markdown. A wrong answer fails the run; a missed target does not."""

import argparse
import json
import re
import time

from benchmarks import (
    checkpoints,
    cliffs,
    climate,
    contention,
    files,
    functions,
    fused,
    inline,
    kernels,
    order,
    progress,
    scaling,
    stalls,
    surveys,
    throughput,
)
from benchmarks.host import describe_host
from benchmarks.report import Target, print_targets
from benchmarks.rig import Options
from service.machine import reuse_freed_memory

PARTS = {
    "http": throughput.measure,
    "functions": functions.measure,
    "latency": contention.measure_latency,
    "memory": contention.measure_memory,
    "kernels": kernels.measure,
    "fused": fused.measure,
    "order": order.measure,
    "cliffs": cliffs.measure_growth,
    "decade": cliffs.measure_decade,
    "scaling": scaling.measure,
    "inline": inline.measure,
    "files": files.measure,
    "climate": climate.measure,
    "surveys": surveys.measure,
    "checkpoints": checkpoints.measure,
    "stalls": stalls.measure,
    "progress": progress.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", metavar="PART", nargs="*", help=f"any of {', '.join(PARTS)}. Default: all.")
    parser.add_argument("--quick", action="store_true", help="try the rig on small sizes. The figures mean nothing.")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender takes. Default: 3.")
    parser.add_argument(
        "--only",
        type=re.compile,
        metavar="REGEX",
        help="of kernels, http, functions, order, cliffs, files, climate, surveys and checkpoints, the matching cases",
    )
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no part is called {min(unknown)}. Choose from {', '.join(PARTS)}.")
    if given.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    options = Options(given.quick, 1 if given.quick else given.rounds, given.only)
    options.results.mkdir(parents=True, exist_ok=True)

    reuse_freed_memory()  # as the server does, so that NumPy and Dask have it too
    print(describe_host())
    targets: list[Target] = []
    for name in given.parts or PARTS:
        started = time.monotonic()
        print(f"\n## {name}", flush=True)
        found = PARTS[name](options)
        targets += found.targets
        path = options.results / f"{name}.json"
        path.write_text(json.dumps(found.raw, indent=1))
        print(f"\nTook {time.monotonic() - started:.0f} s. Raw results: {path}")
    print("\n## Targets" + (", from a partial run that proves nothing" if options.partial else ""))
    print_targets(targets)


main()
