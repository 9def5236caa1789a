"""Compare two answers, and account for a difference with the rules."""

from collections.abc import Callable
from dataclasses import replace

import ml_dtypes
import numpy as np

from interop.nd4j import statistic_rules  # noqa: F401  # importing it adds its rules
from interop.nd4j.draws import FLOATS, REDUCTIONS, SMOOTH, SOFTMAXES
from interop.nd4j.oracle import Answer, Case
from interop.nd4j.rules import ANSWER_RULES, READINGS
from interop.nd4j.trial import Trial

MEMORY_ORDER = "Memory order"
UNROUNDED = {"reduce_max", "reduce_min", "amax", "amin", "reduce_normmax"}
ROUNDED = REDUCTIONS - UNROUNDED | SOFTMAXES | {"trace", "mmul"}
ROUNDED |= {"cumsum", "cumprod", "all_distances", "percentile", "median"}
APPROXIMATED = SMOOTH | {"pow"}  # each maths library has its own last bits


def same(case: Case, a: Answer, b: Answer) -> bool:
    """One dtype, one shape, and the same values: exactly, or to rounding where floats are not exact."""
    if isinstance(a, str) or isinstance(b, str):
        return isinstance(a, str) and isinstance(b, str)  # Both refuse.
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a.dtype.name not in FLOATS:
        return np.array_equal(a, b)
    ulps = (4 if a.itemsize == 2 else 64) if case.op in ROUNDED else 2 if case.op in APPROXIMATED else 0
    tolerance = ulps * float(ml_dtypes.finfo(a.dtype).eps)
    near_zero = tolerance if case.op in ROUNDED else 0  # only a sum can cancel
    return np.allclose(a.astype(float), b.astype(float), rtol=tolerance, atol=near_zero, equal_nan=True)


def explain(case: Case, theirs: Answer, theirs_in_c_order: Answer, ask: Callable[[Case], Answer]) -> list[str] | None:
    """The rows of the table that turn our answer into ND4J's: none if they agree, and None if no rows do."""
    trial = Trial(case, ask(case), theirs)
    if same(case, trial.ours, theirs):
        return []
    rows = []
    if not same(case, theirs, theirs_in_c_order):  # ND4J disagrees with itself, so we are held to its other answer.
        rows.append(MEMORY_ORDER)
        trial = replace(trial, theirs=theirs_in_c_order)
    for row, reading in READINGS.items():
        if "condition" in case.arguments and (condition := reading(trial.case)):
            before, reread = trial.ours, trial.case.given(condition=condition)
            trial = replace(trial, case=reread, ours=ask(reread))
            rows += [] if same(case, before, trial.ours) else [row]
    for row, rule in ANSWER_RULES.items():
        if same(case, trial.ours, trial.theirs):
            break
        with np.errstate(all="ignore"):
            changed = rule(trial)
        if changed is not None and not same(case, changed, trial.ours):
            rows.append(row)
            trial = replace(trial, ours=changed)
    return rows if same(case, trial.ours, trial.theirs) else None
