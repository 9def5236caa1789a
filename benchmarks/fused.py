"""Expressions on one core, against the same line in NumPy and in numexpr."""

import math
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numexpr
import numpy as np

from benchmarks.host import pinned
from benchmarks.local import local_jobs
from benchmarks.report import at_least, print_table
from benchmarks.rig import Findings, Options, median_ratio, race, sample, timed
from service.calls.graphs import ExpressionStep
from service.engine.jobs import graph_job

SIZE = 2**24


class Question(NamedTuple):
    text: str
    in_numpy: Callable[..., Any]
    in_numexpr: Callable[..., Any]
    target: float | None = None


def _quantisation_error(a: np.ndarray, scale: Any) -> Any:
    return np.mean(np.square(a - np.clip(np.round(a / scale), -127, 127) * scale))


def _quantisation_error_in_numexpr(a: np.ndarray, scale: Any) -> Any:
    """Its own reductions are slower than NumPy's mean, and it has no clip."""
    steps = numexpr.evaluate("round(a / scale)", {"a": a, "scale": scale})
    error = "(a - where(steps > 127, 127, where(steps < -127, -127, steps)) * scale) ** 2"
    return np.mean(numexpr.evaluate(error, {"a": a, "scale": scale, "steps": steps}, out=steps))


def _row_scales(a: np.ndarray) -> np.ndarray:
    return np.abs(a).max(1, keepdims=True) / 127


_ERROR = "mean(square(a - clip(round(a / {0}), -127, 127) * {0}))"
QUESTIONS = {
    "largest difference": Question(
        "max(abs(a - b))",
        lambda a, b: np.max(np.abs(a - b)),
        lambda a, b: np.max(numexpr.evaluate("abs(a - b)", {"a": a, "b": b})),
        1.6,
    ),
    "int8 error, one scale": Question(
        _ERROR.format("(amax(a) / 127)"),
        lambda a, _: _quantisation_error(a, np.abs(a).max() / 127),
        lambda a, _: _quantisation_error_in_numexpr(a, np.abs(a).max() / 127),
        1.6,
    ),
    "int8 error, a scale for each row": Question(
        _ERROR.format("(amax(a, dimensions=[1], keepDims=True) / 127)"),
        lambda a, _: _quantisation_error(a, _row_scales(a)),
        lambda a, _: _quantisation_error_in_numexpr(a, _row_scales(a)),
        1.6,
    ),
    "against a transpose": Question(
        "max(a - transpose(b))",
        lambda a, b: np.max(a - b.T),
        lambda a, b: np.max(numexpr.evaluate("a - b", {"a": a, "b": b.T})),
    ),
    "squared deviations": Question(
        "sum(square(a - mean(a)))",
        lambda a, _: np.sum(np.square(a - np.mean(a))),
        lambda a, _: np.sum(numexpr.evaluate("(a - m) ** 2", {"a": a, "m": np.mean(a)})),
    ),
}


def measure(options: Options) -> Findings:
    side = math.isqrt(options.size(SIZE))
    a, b = sample(2 * side * side).reshape(2, side, side)
    numexpr.set_num_threads(1)
    rows, targets, raw = [], [], {}
    with pinned(), local_jobs(threads=1) as run:
        for case, question in QUESTIONS.items():
            if not options.wants(case):
                continue
            job = partial(graph_job, {"a": a, "b": b}, [ExpressionStep("y", question.text)], ["y"])
            contenders = {
                "opserve": partial(run, job),
                "numpy": partial(timed, question.in_numpy, a, b),
                "numexpr": partial(timed, question.in_numexpr, a, b),
            }
            # The peers add up in float32, which is faster than our float64, and less exact.
            seconds = raw[case] = race(case, contenders, 5 * options.rounds, tolerance=1e-5)
            ratios = [median_ratio(seconds[peer], seconds["opserve"]) for peer in ("numpy", "numexpr")]
            rows.append((case, median(seconds["opserve"]) * 1e3, *ratios))
            if question.target:
                targets.append(at_least(f"Fused over NumPy: {case}", ratios[0], question.target))
    print_table(
        ("Question", "opserve, ms", "Times NumPy's speed", "Times numexpr's"), rows, f"{side} by {side} float32."
    )
    return Findings(targets, raw)
