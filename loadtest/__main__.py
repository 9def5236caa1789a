"""Put servers on loopback under load and faults, and print Markdown. Exits with 1 if a scenario's demands fail."""

import argparse
import sys
from functools import partial

from benchmarks.host import describe_host
from benchmarks.report import print_targets
from loadtest import burst, crowd, fairness, health, idle, overload, passing, restart, soak, teams

SCENARIOS = {
    module.__name__.removeprefix("loadtest."): module
    for module in (overload, fairness, burst, passing, health, crowd, idle, restart, soak, teams)
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m loadtest", description=__doc__)
    parser.add_argument("names", metavar="SCENARIO", nargs="*", help=f"any of {', '.join(SCENARIOS)}. Default: all.")
    parser.add_argument("--quick", action="store_true", help="try the rig on a small load. The figures mean nothing.")
    parser.add_argument("--soak-seconds", type=int, metavar="N", help="how long the soak lasts. Default: 600.")
    given = parser.parse_args()
    if unknown := set(given.names) - set(SCENARIOS):
        parser.error(f"no scenario is called {min(unknown)}. Choose from {', '.join(SCENARIOS)}.")
    if given.soak_seconds is not None and given.soak_seconds < 1:
        parser.error("--soak-seconds must be 1 or more.")

    print(describe_host() + (". A quick run, which proves nothing." if given.quick else ""))
    failed = []
    for name in given.names or SCENARIOS:
        print(f"\n## {name}\n\n{SCENARIOS[name].__doc__}", flush=True)
        run = partial(soak.run, seconds=given.soak_seconds) if name == "soak" else SCENARIOS[name].run
        targets = run(given.quick)
        print_targets(targets)
        if not all(target.met for target in targets if target.met is not None):
            failed.append(name)
    sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0)


main()
