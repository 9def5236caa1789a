"""64 clients send 16 MiB each, over and over, to a server that has room for four such bodies."""

import time

from benchmarks.host import memory_of
from benchmarks.report import Target, reported, under
from harness.servers import running_server
from loadtest.servers import comes_to_rest, print_flags
from loadtest.traffic import HEALTH, REFUSED, counting, only, repeating
from service.core.sizes import MIB

FLAGS = ("--memory", "128MiB")
CLIENTS = 64


def run(quick: bool) -> list[Target]:
    print_flags(FLAGS)
    with running_server(*FLAGS) as server:
        with (
            repeating(server.port, [HEALTH], pause=0.05) as probes,
            repeating(server.port, [counting(16 * MIB)] * CLIENTS) as outcomes,
        ):
            time.sleep(2 if quick else 20)
        return [
            only("Replies", outcomes, REFUSED),
            under("Peak resident memory", memory_of(server.process.pid, "VmHWM") / MIB, 400, " MiB"),
            only("Health checks meanwhile", probes),
            under("The slowest health check", max(probe.seconds for probe in probes) * 1e3, 1000, " ms"),
            reported("The slowest reply", max(outcome.seconds for outcome in outcomes), " s"),
            comes_to_rest(server),
        ]
