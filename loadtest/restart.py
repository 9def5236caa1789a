"""One of two replicas behind nginx is stopped and started again under load: with SIGTERM, then with SIGKILL."""

import time
from contextlib import ExitStack
from signal import SIGKILL, SIGTERM, Signals

from benchmarks.report import Target, at_least, at_most
from harness.servers import running_server
from loadtest.servers import print_flags, running_nginx
from loadtest.traffic import RIGHT, WRONG, computing, counting, only, repeating
from service.core.sizes import KIB, MIB

CLIENTS = [counting(KIB), counting(MIB), counting(8 * MIB), computing(2000)] * 2


def _restart(signal: Signals, flags: tuple[object, ...], seconds: float) -> list[Target]:
    with (
        running_server(*flags) as steady,
        running_server(*flags) as victim,
        running_nginx([steady.port, victim.port]) as port,
        ExitStack() as successors,
        repeating(port, CLIENTS) as outcomes,
    ):
        time.sleep(seconds)
        served_before = victim.metric("opserve_requests_total", route="/v1/execute")
        signalled = time.monotonic()
        victim.process.send_signal(signal)
        status = victim.process.wait(90)
        gone = time.monotonic()
        successor = successors.enter_context(running_server(*flags, port=victim.port))
        time.sleep(seconds)
        served = min(served_before, successor.metric("opserve_requests_total", route="/v1/execute"))
    took_part = at_least(f"{signal.name}: requests that it served, the fewer of before and after", served, 1)
    if signal is SIGTERM:
        return [
            only("SIGTERM: replies", outcomes),
            Target("SIGTERM: exit status", "0", f"{status}, after {gone - signalled:.1f} s", status == 0),
            took_part,
        ]
    in_flight = {each for each in outcomes if each.began <= gone and each.ended >= signalled}
    lost = [each.kind for each in in_flight if each.kind != RIGHT]
    return [
        only("SIGKILL: replies to requests that were not in flight", set(outcomes) - in_flight),
        at_most("SIGKILL: requests in flight that failed", len(lost), len(CLIENTS)),
        at_most("SIGKILL: wrong answers among them", sum(kind.startswith(WRONG) for kind in lost), 0),
        took_part,
    ]


def run(quick: bool) -> list[Target]:
    flags = ("--drain-delay", 1 if quick else 5)
    print_flags(flags)
    return [target for signal in (SIGTERM, SIGKILL) for target in _restart(signal, flags, 1 if quick else 4)]
