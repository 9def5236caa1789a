"""Means of groups, and percentiles that skip NaNs, on one core: against flox and numbagg."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import flox
import numbagg
import numpy as np

from benchmarks.host import pinned
from benchmarks.lines import matrix
from benchmarks.local import local_expressions
from benchmarks.report import at_least, print_table
from benchmarks.rig import Findings, Options, median_ratio, race, timed

TOLERANCE = 1e-4  # the peers add up in float32


class Work(NamedTuple):
    name: str
    expression: str
    inputs: dict[str, np.ndarray]
    peers: dict[str, Callable[..., Any]]  # the fastest of them counts
    target: float


def _flox_means(engine: str, x: np.ndarray, ids: np.ndarray) -> np.ndarray:
    means, _ = flox.groupby_reduce(x.T, ids, func="mean", engine=engine, expected_groups=np.arange(ids.max() + 1))
    return means.T


def _work(options: Options) -> Iterator[Work]:
    engines = {f"flox {engine}": partial(_flox_means, engine) for engine in ("numpy", "flox", "numbagg", "numba")}
    days = 10 + matrix((365, options.size(40_000)))
    months = np.arange(365) * 12 // 365
    yield Work("monthly means", "mean(x, ids, dimensions=0, groups=12)", {"x": days, "ids": months}, engines, 2)

    points = matrix((options.size(43_000), 384))
    clusters = np.random.default_rng(0).integers(0, 10, len(points))
    yield Work("10 centroids", "mean(x, ids, dimensions=0, groups=10)", {"x": points, "ids": clusters}, engines, 2)

    days.reshape(-1)[::97] = np.nan
    peers = {"numbagg": lambda x: numbagg.nanquantile(x, 0.95, axis=0)}
    yield Work("95th percentile, with NaNs", "percentile(x, q=95, dimensions=0, skipNan=True)", {"x": days}, peers, 3)


def measure(options: Options) -> Findings:
    rows, targets, raw = [], [], {}
    with pinned(), local_expressions(threads=1) as run:
        for work in _work(options):
            if not options.wants(work.name):
                continue
            contenders = {"opserve": partial(run, work.expression, work.inputs)}
            contenders |= {name: partial(timed, peer, *work.inputs.values()) for name, peer in work.peers.items()}
            race(work.name, contenders, 1, TOLERANCE)  # which compiles the peers
            seconds = raw[work.name] = race(work.name, contenders, options.rounds, TOLERANCE)
            ratio, best = min((median_ratio(seconds[name], seconds["opserve"]), name) for name in work.peers)
            rows.append((work.name, median(seconds["opserve"]) * 1e3, best, ratio))
            targets.append(at_least(f"{work.name}: over {best}", ratio, work.target))
    print_table(("Work", "opserve, ms", "The best peer", "Times its speed"), rows)
    return Findings(targets, raw)
