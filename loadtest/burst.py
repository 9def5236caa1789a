"""Bursts that can be served: three long calls at once, and 200 clients with large gradients. Then rest."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.host import memory_of, server_on_one_core
from benchmarks.report import Target, at_most, reported
from harness.servers import running_server
from loadtest.servers import comes_to_rest, print_flags
from loadtest.traffic import REFUSED, Outcome, Question, ask, connect, equals, execute_body, only, repeating
from loadtest.work import lasting, pairing
from service.core.sizes import MIB

REST_SECONDS = 10


def _three_long_calls(seconds: float) -> list[Outcome]:
    def alone(question: Question) -> Outcome:
        with connect(server.port) as connection:
            return ask(connection, question)

    with server_on_one_core() as server, ThreadPoolExecutor(3) as threads:
        return list(threads.map(alone, [lasting(seconds, server.port, pairing)] * 3))


def run(quick: bool) -> list[Target]:
    print_flags(())
    long = _three_long_calls(0.3 if quick else 3)
    x = np.arange(MIB, dtype=np.float32)
    gradient = Question("/v1/gradient", execute_body("sum", x), equals(np.ones_like(x)))
    with running_server() as server:
        idle = memory_of(server.process.pid, "VmRSS")
        with repeating(server.port, [gradient] * (20 if quick else 200)) as outcomes:
            time.sleep(1 if quick else 10)
        time.sleep(REST_SECONDS)
        peak, left = ((memory_of(server.process.pid, field) - idle) / MIB for field in ("VmHWM", "VmRSS"))
        return [
            only("Three long calls on one core", long),
            reported("The last was answered after", max(each.seconds for each in long), " s"),
            only("Gradients of 4 MiB", outcomes, REFUSED),
            reported("Resident memory over idle, at the peak", peak, " MiB"),
            at_most(f"The same, {REST_SECONDS} s later", left, 100, " MiB"),
            comes_to_rest(server),
        ]
