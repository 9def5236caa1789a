"""Requests arrive at several times a one-core server's capacity, whether or not it answers. Then comes calm."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.host import CLIENT_CORE, pinned, server_on_one_core
from benchmarks.report import Target, at_least, print_table, under
from loadtest.arrivals import Client
from loadtest.servers import allow_many_files, comes_to_rest, print_flags
from loadtest.traffic import ABANDONED, LATE, REFUSED, RIGHT, Outcome, Question, only, repeating
from loadtest.work import data_folder, lasting, pairing, reading

WORK = {"5 ms": (0.005, pairing), "100 ms": (0.1, reading)}
MIXES = {"5 ms": ["5 ms"], "100 ms": ["100 ms"], "both": ["5 ms", "100 ms"]}  # which share the offered work equally
OVERLOADS = {3: 0.8, 10: 0.65}  # times capacity that is offered, and the least of it that must go to right answers
CALM = 0.3  # of capacity
RECOVERY_SECONDS = 3


class Manner(NamedTuple):
    """How clients behave."""

    headers: dict[str, str]
    patience: float
    may_be: str


MANNERS = {
    "Request-Timeout: 2": Manner({"Request-Timeout": "2"}, 30, LATE),
    "giving up after 3 s": Manner({}, 3, ABANDONED),
}


class Trial(NamedTuple):
    """One overload."""

    load: int
    outcomes: list[Outcome]
    useful: float  # the work of its right answers, over capacity
    late: float  # the share of its requests that got a 504
    afterwards: list[Outcome]  # once the time for recovery has passed
    slowdown: float  # of those, over the calm before


def seconds_each(port: int, question: Question, seconds: float) -> float:
    """The inverse of capacity, from clients that keep the server busy."""
    with repeating(port, [question] * 3) as outcomes:
        time.sleep(seconds)
    if not (check := only("Capacity", outcomes)).met:
        raise SystemExit(f"Requests failed with no overload: {check.found}")
    return (max(each.ended for each in outcomes) - min(each.began for each in outcomes)) / len(outcomes)


def _costs(port: int, questions: dict[str, Question], seconds: float) -> dict[str, float]:
    return {name: seconds_each(port, question, seconds) for name, question in questions.items()}


def _arrivals(costs: dict[str, float], load: float, start: float, end: float) -> Iterator[tuple[float, str]]:
    """At random times."""
    random = np.random.default_rng(0)
    for name, cost in costs.items():
        count = max(round(load * (end - start) / cost / len(costs)), 1)
        yield from ((float(due), name) for due in random.uniform(start, end, count))


def _usual(outcomes: list[tuple[str, Outcome]], costs: dict[str, float]) -> float:
    return median(outcome.seconds / costs[name] for name, outcome in outcomes)


def _trial(client: Client, measure_costs: Callable[[], dict[str, float]], load: int, seconds: float) -> Trial:
    """Capacity is measured on both sides of it, because a shared machine's speed drifts."""
    costs = measure_costs()
    calm = client.offer(sorted(_arrivals(costs, CALM, 0, 2)))
    storm = sorted(_arrivals(costs, load, 0, seconds))
    settling = sorted(_arrivals(costs, CALM, seconds, settled := seconds + RECOVERY_SECONDS))
    found = client.offer([*storm, *settling, *sorted(_arrivals(costs, CALM, settled, settled + 2))])
    during, afterwards = found[: len(storm)], found[len(storm) + len(settling) :]
    costs = {name: (costs[name] + later) / 2 for name, later in measure_costs().items()}
    end = during[-1][1].began
    work = sum(costs[name] for name, outcome in during if outcome.kind == RIGHT and outcome.ended <= end)
    return Trial(
        load,
        [outcome for _, outcome in found],
        work / (end - during[0][1].began),
        sum(outcome.kind == LATE for _, outcome in during) / len(during),
        [outcome for _, outcome in afterwards],
        _usual(afterwards, costs) / _usual(calm, costs),
    )


def _targets(name: str, manner: Manner, trials: list[Trial]) -> Iterator[Target]:
    yield only(f"{name}: outcomes", [each for trial in trials for each in trial.outcomes], REFUSED, manner.may_be)
    for load in sorted({trial.load for trial in trials}):
        worst = min(trial.useful for trial in trials if trial.load == load)
        yield at_least(f"{name}: right answers over capacity at {load} times that, at worst", worst, OVERLOADS[load])
    yield under(f"{name}: 504s, at worst", 100 * max(each.late for each in trials), 5, "%")
    later = f"from {RECOVERY_SECONDS} s after"
    yield only(f"{name}: outcomes {later}", [each for trial in trials for each in trial.afterwards])
    yield under(f"{name}: median latency {later}, over that before", max(each.slowdown for each in trials), 2)


def run(quick: bool) -> list[Target]:
    allow_many_files()
    print_flags(("--data", "DIR"))
    trials: dict[str, dict[tuple[str, int], Trial]] = {name: {} for name in MANNERS}
    cases = [("both", min(OVERLOADS))] if quick else list(itertools.product(MIXES, OVERLOADS))
    with data_folder() as folder, server_on_one_core("--data", folder) as server, pinned(CLIENT_CORE):
        plain = {name: lasting(seconds, server.port, make) for name, (seconds, make) in WORK.items()}
        for (name, manner), (mix, load) in itertools.product(MANNERS.items(), cases):
            asked = {each: plain[each] for each in MIXES[mix]}
            questions = {each: own._replace(headers={**own.headers, **manner.headers}) for each, own in asked.items()}
            client = Client(server.port, questions, manner.patience)
            measure_costs = partial(_costs, server.port, asked, 0.5 if quick else 2)
            trials[name][mix, load] = _trial(client, measure_costs, load, 3 if quick else 15)
        rest = comes_to_rest(server)
    print_table(
        ("Clients", "Work", "Load", "Right answers over capacity", "504s, %", "Latency afterwards over before"),
        [
            (name, mix, load, trial.useful, 100 * trial.late, trial.slowdown)
            for name, found in trials.items()
            for (mix, load), trial in found.items()
        ],
    )
    return [*(each for name in MANNERS for each in _targets(name, MANNERS[name], list(trials[name].values()))), rest]
