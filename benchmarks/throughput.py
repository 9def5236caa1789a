"""Requests a second for countNonZero of float32: opserve with its default settings, and its peers, in turns."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks import chart
from benchmarks.host import server_on_one_core
from benchmarks.peers import BATCHING_PEERS, DISCARD, PEERS, PLAIN, running_peer
from benchmarks.report import Target, at_least, print_table, reported
from benchmarks.rig import ROOT, Findings, Options, median_ratio, sample, take_turns
from benchmarks.wrk import Call, execute_call, prepared_load
from service.api.transport.prepared import MOST_FRAME_BYTES
from service.core.sizes import KIB, MIB
from tests import calls

EXECUTE, STREAM = "opserve /v1/execute", "opserve /v1/ops"
UNFAMILIAR = "opserve, validating each call"
OURS = {EXECUTE, STREAM, UNFAMILIAR}

Rates = dict[str, list[float]]


class Case(NamedTuple):
    nbytes: int
    connections: int
    seconds: int
    over_best_peer: float
    over_plain: float | None = None
    of_discarding: float | None = None


CASES = {
    "1 KiB, 32 connections": Case(KIB, 32, 2, over_best_peer=1.2, over_plain=1.5),
    "1 MiB, 8 connections": Case(MIB, 8, 2, over_best_peer=1.3),
    "64 MiB, 2 connections": Case(64 * MIB, 2, 3, over_best_peer=4, over_plain=3, of_discarding=0.8),
}


def _stream_call(x: np.ndarray) -> Call:
    np.save(body := io.BytesIO(), x)
    return Call("/v1/ops/countNonZero", {}, body.getvalue(), lambda reply: calls.outputs(reply)[0], np.count_nonzero(x))


def _values(case: Case, options: Options) -> np.ndarray:
    return sample(min(case.nbytes, options.size(256 * MIB)) // 4)


def our_calls(case: Case, options: Options) -> dict[str, Call]:
    x = _values(case, options)
    # Blank text is an absent field, and makes the call too long for the server to remember.
    unfamiliar = {UNFAMILIAR: execute_call(x, condition=" " * MOST_FRAME_BYTES)} if case.nbytes == KIB else {}
    return {EXECUTE: execute_call(x), STREAM: _stream_call(x), **unfamiliar}


def _rates(case: Case, options: Options) -> Rates:
    x = _values(case, options)
    # Batching pays only where the hand-off between a peer's processes outweighs the bytes.
    peers = (*PEERS, *(BATCHING_PEERS if case.nbytes == KIB else ()), DISCARD)
    with ExitStack() as stack:
        ours = stack.enter_context(server_on_one_core()).url
        plans = {name: (ours, call) for name, call in our_calls(case, options).items()}
        plans |= {peer.name: (stack.enter_context(running_peer(peer)), peer.call(x)) for peer in peers}
        loads = {name: stack.enter_context(prepared_load(*plan, case.connections)) for name, plan in plans.items()}
        turns = {name: partial(load.run, options.seconds(case.seconds)) for name, load in loads.items()}
        return {name: [speed.rate for speed in speeds] for name, speeds in take_turns(turns, options.rounds).items()}


def _targets(name: str, case: Case, rates: Rates) -> Iterator[Target]:
    peers = sorted(rates.keys() - {*OURS, DISCARD.name}, key=lambda peer: -median(rates[peer]))
    best, unbatched = peers[0], next(each for each in peers if each in {peer.name for peer in PEERS})
    for ours, theirs, role, bound in (
        (EXECUTE, best, f"the best peer ({best})", case.over_best_peer),
        *([(EXECUTE, unbatched, f"the best peer with no batching ({unbatched})", None)] if unbatched != best else []),
        (EXECUTE, PLAIN.name, PLAIN.name, case.over_plain),
        *([(UNFAMILIAR, PLAIN.name, PLAIN.name, None)] if UNFAMILIAR in rates else []),
        (STREAM, DISCARD.name, DISCARD.name, case.of_discarding),
    ):
        what, ratio = f"{name}: {ours} over {role}", median_ratio(rates[ours], rates[theirs])
        yield at_least(what, ratio, bound) if bound else reported(what, ratio)


def measure(options: Options) -> Findings:
    found = {name: _rates(case, options) for name, case in CASES.items() if options.wants(name)}
    medians = {name: {server: median(each) for server, each in rates.items()} for name, rates in found.items()}
    servers = dict.fromkeys(server for rates in found.values() for server in rates)
    rows = [(server, *(rates.get(server, "") for rates in medians.values())) for server in servers]
    print_table(("Server", *found), rows, "Requests a second, with the server on one core and wrk on another.")
    if found:
        path = (options.results if options.partial else ROOT / "docs") / "performance.svg"
        chart.draw(medians, ours=OURS, ceiling=DISCARD.name, path=path)
        print(f"\nChart: {path}")
    return Findings([each for name, rates in found.items() for each in _targets(name, CASES[name], rates)], found)
