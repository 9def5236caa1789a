"""Ranks, percentiles, histograms, groups and neighbours on one core, each against its usual tool."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import faiss
import flox
import numbagg
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.host import pinned
from benchmarks.local import local_jobs
from benchmarks.report import at_least, at_most, print_table, reported
from benchmarks.rig import Findings, Options, Timed, median_ratio, take_turns, timed
from service.calls.graphs import ExpressionStep
from service.engine.jobs import graph_job

SIZE = 2**24
KINDS = ("normal", "sorted", "constant", "float16")


class Work(NamedTuple):
    text: str
    shape: tuple[int, ...]
    peers: dict[str, Callable[..., Any]]  # the fastest of them counts
    target: float
    others: Callable[[np.ndarray], dict[str, np.ndarray]] = lambda _: {}
    beside: dict[str, Callable[..., Any]] = {}  # noqa: RUF012 - only reported


def _top_100(x: np.ndarray) -> np.ndarray:
    return np.sort(x[np.argpartition(x, -100)[-100:]])[::-1]


def _flox_means(engine: str, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return flox.groupby_reduce(x.T, labels, func="mean", engine=engine, expected_groups=np.arange(labels.max() + 1))[
        0
    ].T


def _nearest(x: np.ndarray, q: np.ndarray) -> np.ndarray:
    scores = q.astype(np.float32, copy=False) @ x.astype(np.float32, copy=False).T
    return -np.sort(-np.take_along_axis(scores, np.argpartition(scores, -10)[:, -10:], 1))


def _in_faiss(x: np.ndarray, q: np.ndarray) -> np.ndarray:
    """What its flat index runs, without the copy into an index."""
    return faiss.knn(
        q.astype(np.float32, copy=False), x.astype(np.float32, copy=False), 10, faiss.METRIC_INNER_PRODUCT
    )[0]


def _labels(make: Callable[[int], np.ndarray]) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    return lambda x: {"labels": make(len(x))}


def _neighbours(queries: int) -> Work:
    text = "top_k(all_distances(q, x, metric='dot'), k=10, dimensions=[1])"
    return Work(
        text, (200_000, 384), {"NumPy": _nearest}, 1, lambda x: {"q": x[-queries:].copy()}, {"faiss": _in_faiss}
    )


_FLOX = {f"flox {engine}": partial(_flox_means, engine) for engine in ("numpy", "flox", "numbagg", "numba")}
WORK = {
    "top 100": Work("top_k(x, k=100)", (SIZE,), {"np.argpartition": _top_100}, 10),
    "median": Work("median(x)", (SIZE,), {"np.quantile": lambda x: np.quantile(x, np.float64(0.5))}, 4),
    "95th percentile, with NaNs": Work(
        "percentile(x, q=95, dimensions=[0], skipNan=True)",
        (365, 40_000),
        {"numbagg": lambda x: numbagg.nanquantile(x.astype(np.float32, copy=False), 0.95, axis=0)},
        3,
    ),
    "histogram": Work("histogram(x, bins=256)", (SIZE,), {"np.histogram": lambda x: np.histogram(x, 256)[0]}, 1.8),
    "monthly means": Work(
        "mean(x, labels, dimensions=[0], groups=12)",
        (365, 40_000),
        _FLOX,
        2,
        _labels(lambda days: np.arange(days) * 12 // days),
    ),
    "10 centroids": Work(
        "mean(x, labels, dimensions=[0], groups=10)",
        (43_000, 384),
        _FLOX,
        2,
        _labels(lambda rows: np.random.default_rng(0).integers(0, 10, rows)),
    ),
    "10 nearest, 1 query": _neighbours(1),
    "10 nearest, 64 queries": _neighbours(64),
}


def _data(case: str, kind: str, shape: tuple[int, ...]) -> np.ndarray:
    x = np.random.default_rng(0).standard_normal(math.prod(shape), np.float32)
    x = {"sorted": np.sort, "constant": np.ones_like, "float16": partial(np.asarray, dtype=np.float16)}.get(
        kind, np.asarray
    )(x)
    if "NaNs" in case:
        x[::97] = np.nan
    return x.reshape(shape)


def _usable(
    peers: dict[str, Callable[..., Any]], inputs: dict[str, np.ndarray], expected: np.ndarray
) -> Iterator[tuple[str, Any]]:
    """Calling each once compiles it. Some cannot take float16, or add it up so badly as to be wrong."""
    for name, peer in peers.items():
        with suppress(Exception):
            answer = np.asarray(peer(**inputs), float)
            # np.histogram rounds its edges to float32, and so counts a few elements in the next bin.
            if np.allclose(
                answer, expected, rtol=0.02, atol=0.02 if expected.dtype.kind == "f" else 0.02 * expected.max()
            ):
                yield name, partial(timed, partial(peer, **inputs))


def measure(options: Options) -> Findings:
    rows, targets, raw = [], [], {}
    with pinned(), threadpool_limits(1), local_jobs(threads=1) as run, warnings.catch_warnings(action="ignore"):

        def ours(work: Work, x: np.ndarray) -> Callable[[], Timed]:
            return partial(run, partial(graph_job, {"x": x, **work.others(x)}, [ExpressionStep("y", work.text)], ["y"]))

        for case, work in WORK.items():
            if not options.wants(case):
                continue
            *first, last = work.shape
            shape, ratios = (*first, options.size(last)), {}
            for kind in KINDS:
                x = _data(case, kind, shape)
                peers = dict(_usable(work.peers | work.beside, {"x": x, **work.others(x)}, ours(work, x)().answer))
                if not peers.keys() & work.peers.keys():
                    if kind == "normal":
                        raise SystemExit(f"No peer gives our answer for {case}.")
                    continue
                turns = take_turns({"opserve": ours(work, x), **peers}, options.rounds)
                seconds = raw[f"{case}, {kind}"] = {
                    name: [turn.seconds for turn in each] for name, each in turns.items()
                }
                over = {name: median_ratio(seconds[name], seconds["opserve"]) for name in peers}
                ratios[kind] = min(over[name] for name in peers if name in work.peers)
                if kind == "normal":
                    milliseconds, best = (
                        median(seconds["opserve"]) * 1e3,
                        min(work.peers.keys() & over, key=over.__getitem__),
                    )
                    targets += [reported(f"{case}: over {name}", over[name]) for name in work.beside]
            x = _data(case, "normal", shape)
            tenth = x[: len(x) // 10] if len(x) > last or x.ndim == 1 else x[:, : last // 10].copy()
            sizes = take_turns({"all": ours(work, x), "a tenth": ours(work, tenth)}, options.rounds)
            growth = median_ratio(*([turn.seconds for turn in each] for each in sizes.values()))
            rows.append((case, milliseconds, best, *(ratios.get(kind, "no peer") for kind in KINDS), growth))
            targets.append(at_least(f"{case}: over {best}", ratios["normal"], work.target))
            targets.append(
                at_least(
                    f"{case}: at worst of other data", min(ratios[kind] for kind in ratios if kind != "normal"), 0.7
                )
            )
            targets.append(at_most(f"{case}: time for ten times the elements", growth, 12))
    print_table(
        ("Work", "opserve, ms", "Peer", *KINDS, "Growth"), rows, "Times the peer's speed, for each kind of data."
    )
    return Findings(targets, raw)
