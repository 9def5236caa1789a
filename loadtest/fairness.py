"""One key makes ten calls a second, while another floods a one-core server at ten times its capacity."""

import secrets
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.host import CLIENT_CORE, pinned, server_on_one_core
from benchmarks.report import Target, at_least, reported
from loadtest.arrivals import Client
from loadtest.overload import seconds_each
from loadtest.servers import allow_many_files, comes_to_rest, print_flags
from loadtest.traffic import ABANDONED, REFUSED, RIGHT, Outcome, Question, computing, equals, execute_body, only
from loadtest.work import data_folder, reading
from service.api.keys import digest_of
from service.core.sizes import MIB

FLAGS = ("--memory", "128MiB")
LOAD = 10  # times capacity
CALLS_A_SECOND = 10
PATIENCE = 3  # seconds


def _with_a_body(nbytes: int) -> Question:
    x, rows = np.arange(nbytes // 8, dtype=np.float64), np.zeros((64, 1))
    return Question("/v1/execute", execute_body("manhattan", rows, x), equals(len(rows) * x.sum()))


def _through_the_app(question: Question) -> Question:
    return question._replace(path=f"{question.path}?")


# Each gives a question, for the flood or for the few calls.
WORK = {
    "light work, on the fast path": lambda _: computing(400),
    "light work, through the app": lambda _: _through_the_app(computing(400)),
    "heavy work, on a file": lambda _: reading(16 * MIB),
    "heavy work, with bodies that fill the memory": lambda floods: _with_a_body(4 * MIB if floods else MIB // 4),
}


def _signed(question: Question, key: str) -> Question:
    return question._replace(headers={**question.headers, "Authorization": f"Bearer {key}"})


def _offer(port: int, work: str, floods: bool, key: str, rate: float, seconds: float) -> list[Outcome]:
    """In a process of its own, so that neither caller's client waits for the other's."""
    times = np.sort(np.random.default_rng(0).uniform(0, seconds, round(rate * seconds)))
    client = Client(port, {work: _signed(WORK[work](floods), key)}, PATIENCE)
    return [outcome for _, outcome in client.offer((float(due), work) for due in times)]


def _targets(work: str, few: list[Outcome], flood: list[Outcome]) -> Iterator[Target]:
    answered = sum(each.kind == RIGHT and each.seconds < PATIENCE for each in few)
    yield at_least(
        f"{work.capitalize()}: the few calls answered within {PATIENCE} s", 100 * answered / len(few), 99, "%"
    )
    yield reported("Their p99", np.percentile([each.seconds for each in few], 99) * 1e3, " ms")
    yield only("The flood", flood, REFUSED, ABANDONED)


def run(quick: bool) -> list[Target]:
    allow_many_files()
    print_flags(("--data", "DIR", "--keys", "FILE", *FLAGS))
    keys = {name: secrets.token_hex() for name in ("few", "flood")}
    seconds, targets = 4 if quick else 20, []
    with data_folder() as folder, tempfile.TemporaryDirectory() as home:
        entries = [
            f'[{name}]\nsha256 = "{digest_of(key.encode()).hex()}"\nfiles = "*"\nmetrics = true\n'
            for name, key in keys.items()
        ]
        (file := Path(home, "keys.toml")).write_text("".join(entries))
        with (
            server_on_one_core("--data", folder, "--keys", file, *FLAGS) as server,
            pinned(CLIENT_CORE),
            ProcessPoolExecutor(2, get_context("fork")) as callers,
        ):
            callers.submit(int).result()  # they are forked now, before there are threads
            server.client.headers["authorization"] = f"Bearer {keys['few']}"
            for work, make in WORK.items():
                capacity = 1 / seconds_each(server.port, _signed(make(True), keys["flood"]), 0.5 if quick else 2)
                offer = partial(callers.submit, _offer, server.port, work)
                few = offer(False, keys["few"], CALLS_A_SECOND, seconds)
                flood = offer(True, keys["flood"], LOAD * capacity, seconds)
                targets += [*_targets(work, few.result(), flood.result()), comes_to_rest(server)]
    return targets
