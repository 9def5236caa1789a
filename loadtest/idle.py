"""1,000 connections fall silent, each kind at another point of a request, while other clients go on asking."""

import math
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass

import psutil

from benchmarks.report import Target, at_most, reported
from harness.servers import running_server
from loadtest.servers import allow_many_files, comes_to_rest, print_flags
from loadtest.traffic import counting, large_reply, on_the_wire, only, repeating
from service.core.sizes import KIB, MIB

GRACE_SECONDS = 2
SMALL = counting(KIB)
KINDS = {
    "silent from the start": (245, b""),
    "with half a header": (245, on_the_wire(SMALL)[:40]),
    "with a part of a body": (245, on_the_wire(counting(MIB))[:KIB]),
    "at rest after a request": (245, on_the_wire(SMALL)),
    "that do not read a 16 MiB reply": (20, on_the_wire(large_reply(2048))),
}


@dataclass
class Stalled:
    kind: str
    port: int
    since: float
    closed_after: float = math.inf
    released_after: float = math.inf  # the server may still discard input for a while, so as not to reset the client


def _stall(stack: ExitStack, port: int, kind: str, last_words: bytes) -> Stalled:
    since = time.monotonic()
    client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
    client.sendall(last_words)
    return Stalled(kind, client.getsockname()[1], since)


def _watch(pid: int, stalled: list[Stalled], seconds: float) -> None:
    """From the server's side, as a client that does not read cannot see the end."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and any(each.released_after == math.inf for each in stalled):
        time.sleep(0.2)
        held = {each.raddr.port: each.status for each in psutil.Process(pid).net_connections("tcp4") if each.raddr}
        for each in stalled:
            age = time.monotonic() - each.since
            if held.get(each.port) != psutil.CONN_ESTABLISHED:
                each.closed_after = min(each.closed_after, age)
            if each.port not in held:
                each.released_after = min(each.released_after, age)


def _on_time(kind: str, stalled: list[Stalled], timeout: int) -> Target:
    ages = [each.closed_after for each in stalled if each.kind == kind]
    first, last, latest = min(ages), max(ages), timeout + GRACE_SECONDS
    found = f"{first:.1f} to {last:.1f} s"
    met = timeout <= round(first, 1) and last <= latest
    return Target(f"{len(ages)} connections {kind} are closed after", f"{timeout} to {latest} s", found, met)


def run(quick: bool) -> list[Target]:
    timeout = 3 if quick else 10
    flags = ("--idle-timeout", timeout, "--keep-alive", timeout)
    print_flags(flags)
    allow_many_files()
    with running_server(*flags) as server, ExitStack() as stack:
        with repeating(server.port, [SMALL, counting(MIB)], pause=0.01) as outcomes:
            stalled = [
                _stall(stack, server.port, kind, last_words)
                for kind, (count, last_words) in KINDS.items()
                for _ in range(count // 10 if quick else count)
            ]
            server.client.get("/health/live")  # once this is answered, the server has accepted them all
            _watch(server.process.pid, stalled, 3 * timeout + GRACE_SECONDS)
        released = max(each.released_after for each in stalled)
        return [
            only("Other clients' replies", outcomes),
            reported("The slowest of them", max(outcome.seconds for outcome in outcomes) * 1e3, " ms"),
            *(_on_time(kind, stalled, timeout) for kind in KINDS),
            at_most("The last socket is given back after", released, 2 * timeout + GRACE_SECONDS, " s"),
            comes_to_rest(server),
        ]
