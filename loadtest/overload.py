"""Compute-bound requests arrive at five times a one-core server's capacity, whether or not it answers. Then calm."""

import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.host import SERVER_CORE, on_core
from benchmarks.report import Target, at_least, at_most, reported
from loadtest.servers import comes_to_rest, print_flags
from loadtest.traffic import REFUSED, RIGHT, Outcome, ask, computing, connect, only, repeating
from tests.servers import running_server

QUESTION = computing(4000)
ONE_CORE = on_core(SERVER_CORE, sys.executable, "-m", "service")
OVERLOAD, CALM = 5, 0.4  # of capacity
QUEUE_SECONDS = 0.25  # the wait that an operator accepts. --max-queue is this much work.
MOST_IN_FLIGHT = 900


def _capacity(seconds: float) -> float:
    with running_server(command=ONE_CORE) as server, repeating(server.port, [QUESTION] * 2) as outcomes:
        time.sleep(seconds)
    if not (check := only("Capacity", outcomes)).met:
        raise SystemExit(f"Requests failed with no overload: {check.found}")
    return len(outcomes) / (max(each.ended for each in outcomes) - min(each.began for each in outcomes))


def _offer(port: int, *phases: tuple[float, float]) -> list[list[Outcome]]:
    """An open loop, with a rate and a duration for each phase. Latency counts from when a request was due."""

    def arrive(due: float) -> Outcome:
        with connect(port) as connection:
            return ask(connection, QUESTION)._replace(began=due)

    due, arrivals = time.monotonic(), []
    with ThreadPoolExecutor(MOST_IN_FLIGHT) as threads:
        for rate, seconds in phases:
            arrivals.append([])
            for _ in range(max(round(rate * seconds), 2)):
                time.sleep(max(due - time.monotonic(), 0))
                arrivals[-1].append(threads.submit(arrive, due))
                due += 1 / rate
    return [[arrival.result() for arrival in phase] for phase in arrivals]


def _recovery(calm: list[Outcome], normal: float) -> float:
    """Seconds until the first whole second in which every request is answered within `normal`."""
    for first in calm:
        second = [each for each in calm if 0 <= each.began - first.began <= 1]
        if calm[-1].began > first.began + 1 and all(each.kind == RIGHT and each.seconds <= normal for each in second):
            return first.began - calm[0].began
    return math.inf


def run(quick: bool) -> list[Target]:
    short, long = (2, 3) if quick else (5, 15)
    capacity = _capacity(short)
    flags = ("--max-queue", math.ceil(capacity * QUEUE_SECONDS))
    print_flags(flags)
    with running_server(*flags, command=ONE_CORE) as server:
        before, storm, after = _offer(
            server.port, (CALM * capacity, short), (OVERLOAD * capacity, long), (CALM * capacity, short + 2)
        )
        rest = comes_to_rest(server)
    start, end = storm[0].began, after[0].began
    good = sum(each.kind == RIGHT and each.ended <= end for each in storm) / (end - start)
    usual = median(each.seconds for each in before)
    return [
        reported("Capacity", capacity, " a second"),
        reported(f"Median latency at {CALM} of capacity", usual * 1e3, " ms"),
        only("Replies before the overload", before),
        only("Replies during and after it", storm + after, REFUSED),
        at_least("Right answers a second in the overload, over capacity", good / capacity, 0.7),
        reported("The slowest reply in the overload", max(each.seconds for each in storm), " s"),
        at_most("Time until all latencies are within three times that median", _recovery(after, 3 * usual), 2, " s"),
        rest,
    ]
