"""Eight clients send a mixture of good, bad and abandoned requests. A bad one must get its own status and code."""

import sys
import tempfile
import time
from statistics import median

import psutil

from benchmarks.host import anonymous_memory
from benchmarks.report import Target, at_least, at_most, print_table, reported, under
from harness.servers import Server, running_server, wait_until
from loadtest.leaky import BYTES_A_REQUEST
from loadtest.mixture import MixedClient
from loadtest.servers import comes_to_rest, print_flags
from loadtest.traffic import ABANDONED, Outcome, only, repeating
from service.core.sizes import KIB, MIB

CLIENTS = 8
FLAT_MIB = 8
SPARE_FILES = 8  # the event loop opens a few on first use


def _stir(server: Server, warm_up: int, seconds: float, name: str) -> tuple[list[Outcome], float]:
    """Also how many MiB the memory grew from the middle third to the last."""
    clients = list(map(MixedClient, range(CLIENTS)))
    with repeating(server.port, clients) as outcomes:
        wait_until(lambda: len(outcomes) >= warm_up, seconds=600)
        with anonymous_memory(server.process.pid, 0.1) as samples:
            time.sleep(seconds)
    third = len(samples) // 3
    thirds = [median(samples[index * third : (index + 1) * third]) / MIB for index in range(3)]
    caption = f"{name}: {len(outcomes) - warm_up:,} requests in {seconds} s, after {warm_up:,} to warm up."
    row = [f"{each:.1f}" for each in (*thirds, max(samples) / MIB)]
    print_table(("Anonymous MiB: median of the first third", "Second", "Last", "Peak"), [row], caption)
    return outcomes, thirds[2] - thirds[1]


def run(quick: bool, seconds: int | None = None) -> list[Target]:
    warm_up = 500 if quick else 8000  # requests. Until caches are full, growth would pass for a leak.
    print_flags(("--store", "DIR"))
    with tempfile.TemporaryDirectory() as store:
        with running_server("--store", store) as server:
            process = psutil.Process(server.process.pid)
            files = process.num_fds()
            outcomes, growth = _stir(server, warm_up, seconds or (15 if quick else 600), "The server")
            targets = [
                only("Outcomes", outcomes, ABANDONED),
                at_most("500s, in the server's own count", server.metric("opserve_requests_total", status="500"), 0),
                at_most("Tracebacks in its log", server.log.count("Traceback"), 0),
                under("Growth of memory from the second third to the last", growth, FLAT_MIB, " MiB"),
                comes_to_rest(server),
                at_most("Open files and sockets, more than at the start", process.num_fds() - files, SPARE_FILES),
            ]
        with running_server("--store", store, command=(sys.executable, "-m", "loadtest.leaky")) as server:
            name = f"With a planted leak of {BYTES_A_REQUEST // KIB} KiB a request"
            outcomes, growth = _stir(server, warm_up, 15 if quick else 45, name)
    planted = (len(outcomes) - warm_up) / 3 * BYTES_A_REQUEST
    return [
        *targets,
        at_least(f"{name}, the same measure of growth", growth, FLAT_MIB, " MiB"),
        reported("What was planted in a third of that run, about", planted / MIB, " MiB"),
    ]
