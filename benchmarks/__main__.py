"""Measure opserve against its targets, and print Markdown.

A wrong answer fails the run, and a missed target or a missing peer does not. None of them stops the other parts.
"""

import argparse
import compileall
import json
import re
import time
import traceback
from pkgutil import resolve_name

from benchmarks.host import describe_host
from benchmarks.report import Target, not_run, print_targets
from benchmarks.rig import ROOT, Options, Unavailable
from service.machine import reuse_freed_memory

# Each is imported when its turn comes, since their peers are slow to load.
PARTS = {
    "http": "throughput:measure",
    "functions": "functions:measure",
    "latency": "contention:measure_latency",
    "memory": "contention:measure_memory",
    "kernels": "kernels:measure",
    "nearest": "nearest:measure",
    "groups": "groups:measure",
    "cliffs": "cliffs:measure_growth",
    "decade": "cliffs:measure_decade",
    "scaling": "scaling:measure",
    "inline": "inline:measure",
    "files": "files:measure",
    "climate": "climate:measure",
    "surveys": "surveys:measure",
    "checkpoints": "checkpoints:measure",
    "stalls": "stalls:measure",
    "progress": "progress:measure",
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", metavar="PART", nargs="*", help=f"any of {', '.join(PARTS)}. Default: all.")
    parser.add_argument("--quick", action="store_true", help="try the rig on small sizes. The figures mean nothing.")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender takes. Default: 3.")
    parser.add_argument(
        "--only", type=re.compile, metavar="REGEX", help='the cases that match, such as "sum float32 rows" of kernels'
    )
    parser.add_argument("--numpy-only", action="store_true", help="leave JAX and ND4J out of kernels, to save time")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no part is called {min(unknown)}. Choose from {', '.join(PARTS)}.")
    if given.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    return given


def _run(part: str, options: Options) -> list[Target]:
    started = time.monotonic()
    path = options.results / f"{part}.json"
    path.unlink(missing_ok=True)  # a part that fails must not leave an earlier run's results
    found = resolve_name(f"benchmarks.{PARTS[part]}")(options)
    path.write_text(json.dumps(found.raw, indent=1))
    print(f"\nTook {time.monotonic() - started:.0f} s. Raw results: {path}")
    return found.targets


def main() -> None:
    given = _arguments()
    options = Options(given.quick, 1 if given.quick else given.rounds, given.only, given.numpy_only)
    options.results.mkdir(parents=True, exist_ok=True)

    reuse_freed_memory()  # as the server does, so that NumPy and Dask have it too
    compileall.compile_dir(ROOT / "service", quiet=1)  # as an install does, and has done for the peers
    print(describe_host())
    targets: list[Target] = []
    failed = []
    for part in given.parts or PARTS:
        print(f"\n## {part}", flush=True)
        try:
            targets += _run(part, options)
        except Unavailable as reason:
            print(f"\nNot run. {reason}")
            targets.append(not_run(part, reason))
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(part)
    print("\n## Targets" + (", from a partial run that proves nothing" if options.partial else ""))
    print_targets(targets)
    if failed:
        raise SystemExit(f"These parts failed: {', '.join(failed)}.")


main()
