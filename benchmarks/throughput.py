"""Requests a second: opserve with its default settings, and its peers, in turns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from statistics import median
from typing import NamedTuple

from benchmarks import peers
from benchmarks.calls import IN_NUMPY, Call, Work, as_expression, as_npy, in_json, in_msgpack, values
from benchmarks.host import server_on_one_core
from benchmarks.peers import DISCARD, MOSEC_BATCHING, PLAIN, PLAIN_INLINE, Peer, running_peer
from benchmarks.report import Target, at_least, print_table, reported
from benchmarks.rig import Findings, Options, median_ratio, take_turns
from benchmarks.wrk import prepared_load
from service.api.plans.frames import MOST_FRAME_BYTES
from service.core.sizes import KIB, MIB

OURS, KEYED, STREAM = "opserve", "opserve --api-key", "opserve /v1/ops"
EXPRESSION, THROUGH_THE_APP = "opserve /v1/graph", "opserve --no-fast-path"
BEST = "the best peer"
KEY = "a key for benchmarks"
UNBATCHED = (PLAIN, peers.MOSEC, peers.TRITON)
# Blank text is an absent field, and makes a call too long for the server to remember.
UNFAMILIAR = {"condition": " " * MOST_FRAME_BYTES}

Rates = dict[str, list[float]]


class Case(NamedTuple):
    """Some work, who is given it, and the least ratio that is wanted between two of them (or None to report it)."""

    works: Callable[[], Sequence[Work]]
    connections: int
    peers: Sequence[Peer]
    ratios: dict[tuple[str, str], float | None]
    format: Callable[[Work], Call] | None = None  # for all contenders, in place of each one's own
    seconds: int = 1


def _counting(nbytes: int) -> Callable[[], list[Work]]:
    return lambda: [Work("countNonZero", values(nbytes))]


def _sixteen() -> list[Work]:
    x = values(KIB)
    layouts = [(x, None), (x.reshape(16, 16), 0), (x.reshape(16, 16), 1), (x.reshape(4, 8, 8), 1)]
    return [Work(op, *layout) for op in IN_NUMPY for layout in layouts]


def _validated(format: Callable[[Work], Call]) -> Case:
    ratios = {(OURS, PLAIN.name): 1.2, (OURS, PLAIN_INLINE.name): None}
    return Case(_counting(KIB), 32, [PLAIN, PLAIN_INLINE], ratios, format)


_OVER_BATCHING = {(OURS, MOSEC_BATCHING.name): 1.5, (KEYED, MOSEC_BATCHING.name): 1.5}
CASES = {
    "1 KiB, 32 connections": Case(
        _counting(KIB), 32, [*UNBATCHED, MOSEC_BATCHING, peers.TRITON_BATCHING, DISCARD], _OVER_BATCHING
    ),
    "1 MiB, 8 connections": Case(_counting(MIB), 8, [*UNBATCHED, DISCARD], {(OURS, BEST): 1.8, (STREAM, BEST): None}),
    "64 MiB, 2 connections": Case(
        _counting(64 * MIB), 2, [*UNBATCHED, DISCARD], {(OURS, BEST): 5, (STREAM, DISCARD.name): 0.8}, seconds=2
    ),
    "1 KiB, imin along an axis": Case(
        lambda: [Work("imin", values(KIB).reshape(16, 16), 1)], 32, [MOSEC_BATCHING], _OVER_BATCHING
    ),
    "1 KiB, 16 different calls": Case(_sixteen, 32, [MOSEC_BATCHING], {(OURS, MOSEC_BATCHING.name): 0.9}),
    "1 KiB, as an expression": Case(_counting(KIB), 32, [], {(EXPRESSION, OURS): 0.8}),
    "1 KiB, through the app": Case(
        _counting(KIB),
        32,
        [PLAIN, PLAIN_INLINE],
        {(THROUGH_THE_APP, PLAIN.name): 1, (THROUGH_THE_APP, PLAIN_INLINE.name): None},
    ),
    "1 KiB, one connection": Case(_counting(KIB), 1, [PLAIN], {(OURS, PLAIN.name): None}),
    "1 KiB, validated each time, in msgpack": _validated(partial(in_msgpack, **UNFAMILIAR)),
    "1 KiB, validated each time, in JSON": _validated(in_json),
    "1 KiB, validated each time, at /v1/ops": _validated(partial(as_npy, **UNFAMILIAR)),
}


def _with_key(work: Work) -> Call:
    call = in_msgpack(work)
    return call._replace(headers=call.headers | {"authorization": f"Bearer {KEY}"})


_OUR_SERVERS = {
    OURS: (server_on_one_core, in_msgpack),
    EXPRESSION: (server_on_one_core, as_expression),
    THROUGH_THE_APP: (partial(server_on_one_core, "--no-fast-path"), in_msgpack),
    STREAM: (server_on_one_core, as_npy),
    KEYED: (partial(server_on_one_core, "--api-key", KEY), _with_key),
}


def _rates(case: Case, url_of: Callable[[str | Peer], str], options: Options) -> Rates:
    ours = [name for name in _OUR_SERVERS if any(name in pair for pair in case.ratios)]
    contenders = {name: (url_of(name), _OUR_SERVERS[name][1]) for name in ours}
    contenders |= {peer.name: (url_of(peer), peer.call) for peer in case.peers}
    with ExitStack() as stack:
        turns = {}
        for name, (url, format) in contenders.items():
            calls = list(map(case.format or format, case.works()))
            load = stack.enter_context(prepared_load(url, calls, case.connections))
            turns[name] = partial(load.run, options.seconds(case.seconds))
        return {name: [speed.rate for speed in speeds] for name, speeds in take_turns(turns, options.rounds).items()}


def _targets(name: str, case: Case, rates: Rates) -> Iterator[Target]:
    for (ours, role), bound in case.ratios.items():
        theirs = role
        if role == BEST:
            theirs = max((peer.name for peer in UNBATCHED), key=lambda peer: median(rates[peer]))
        what = f"{name}: {ours} over {role}" + (f" ({theirs})" if role == BEST else "")
        ratio = median_ratio(rates[ours], rates[theirs])
        yield at_least(what, ratio, bound) if bound else reported(what, ratio)


def measure(options: Options) -> Findings:
    with ExitStack() as stack:

        @cache
        def url_of(server: str | Peer) -> str:
            if isinstance(server, Peer):
                return stack.enter_context(running_peer(server))
            return stack.enter_context(_OUR_SERVERS[server][0]()).url

        found = {name: _rates(case, url_of, options) for name, case in CASES.items() if options.wants(name)}
    rows = [(name, server, median(each)) for name, rates in found.items() for server, each in rates.items()]
    print_table(("Work", "Server", "Requests a second"), rows, "The server has one core, and wrk another.")
    return Findings([each for name, rates in found.items() for each in _targets(name, CASES[name], rates)], found)
