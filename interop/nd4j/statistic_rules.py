"""The rules for order, counts and groups. They work as those of rules.py do, and apply after them."""

import numpy as np
from ml_dtypes import finfo

from interop.nd4j import rules  # noqa: F401  # its rules must be registered first
from interop.nd4j.classes import GROUPED
from interop.nd4j.draws import FLOATS, INTEGERS
from interop.nd4j.oracle import Answer
from interop.nd4j.trial import Trial, rule

PERCENTILES = {"percentile", "median"}
GROUPED_EXTREMES = {"grouped reduce_max", "grouped reduce_min"}


def _in_lines(t: Trial, marked: np.ndarray) -> np.ndarray:
    """For an op along one axis: the elements of the result whose line has a marked element."""
    return np.broadcast_to(marked.any(axis=t.axes[0], keepdims=True), t.ours.shape)


def _in_groups(t: Trial, marked: np.ndarray) -> np.ndarray:
    """The elements of the result whose group has a marked element."""
    return np.stack([marked[t.case.inputs[1] == group].any(axis=0) for group in range(len(t.ours))])


@rule("Indices of a sort", {"argsort"})
def _(t: Trial) -> Answer | None:
    return t.ours.astype(np.float32)


@rule("Counts of labels", {"bincount", "confusion_matrix"})
def _(t: Trial) -> Answer | None:
    return t.ours.astype(np.int32)


@rule("Dtype of a percentile", PERCENTILES)
def _(t: Trial) -> Answer | None:
    return t.ours.astype(np.float32)


@rule("Ties in a sort", {"argsort"})
def _(t: Trial) -> Answer | None:
    if isinstance(t.theirs, str) or t.theirs.shape != t.ours.shape or t.theirs.max() >= t.x.shape[t.axes[0]]:
        return None
    x, (axis,) = t.x.astype(float), t.axes
    stable = np.argsort(-x if t.case.arguments["descending"] else x, axis=axis, kind="stable")
    is_tie = np.take_along_axis(x, t.theirs.astype(int), axis) == np.take_along_axis(x, stable, axis)
    return t.instead_of(stable, np.where(is_tie, t.theirs, stable))


@rule("Sorting along a unit axis", {"argsort"})
def _(t: Trial) -> Answer | None:
    if t.x.ndim > 2 and t.x.size == t.x.shape[-1]:
        return t.no_result()
    return t.theirs_at(t.x.shape[t.axes[0]] == 1 and not t.ours.any())


@rule("Ties in a top-k", {"top_k", "arg_top_k"})
def _(t: Trial) -> Answer | None:
    x = t.x.astype(float)
    stable = np.argsort(-x, kind="stable")[..., : t.case.arguments["k"]]
    best = np.take_along_axis(x, stable, -1)
    is_tied = (best[..., None] == x[..., None, :]).sum(axis=-1) > 1
    return t.theirs_at(is_tied.any(axis=-1, keepdims=True) & (t.ours == (best if t.op == "top_k" else stable)))


@rule("NaN in an order", {"top_k", "arg_top_k", "sort", "argsort"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(_in_lines(t, np.isnan(t.x)))


@rule("Position of a percentile", {"percentile"})
def _(t: Trial) -> Answer | None:
    lines, q = t.slices(t.x).astype(float), t.case.arguments["q"]
    right, wrong = (np.percentile(lines, q, axis=1, method=way).reshape(t.ours.shape) for way in ("linear", "weibull"))
    return np.where(np.isclose(t.ours, right, rtol=1e-6, atol=1e-6), wrong, t.ours).astype(t.ours.dtype)


@rule("Percentiles of what is not finite", PERCENTILES, FLOATS)
def _(t: Trial) -> Answer | None:
    if isinstance(t.theirs, str) or t.theirs.size != t.ours.size:
        return None
    is_finite = np.isfinite(t.slices(t.x)).all(axis=1).reshape(t.ours.shape)
    return np.where(is_finite, t.ours, t.theirs.reshape(t.ours.shape)).astype(t.ours.dtype)


@rule("Shape of a percentile", PERCENTILES)
def _(t: Trial) -> Answer | None:
    if not t.case.arguments["dimensions"]:
        return None
    if t.x.shape == (1,):
        return t.no_result() or t.ours.astype(np.float64)
    return t.ours.reshape(-1)


@rule("Outside a histogram's range", {"histogram"})
def _(t: Trial) -> Answer | None:
    if "range" not in t.case.arguments:
        return None
    (low, high), x, counts = t.case.arguments["range"], t.x.astype(float), t.ours.copy()
    counts[0] += (x < low).sum()
    counts[-1] += (x > high).sum()
    return counts


@rule("Histogram of one value", {"histogram"})
def _(t: Trial) -> Answer | None:
    is_constant = "range" not in t.case.arguments and t.x.min() == t.x.max()
    return np.sort(t.ours)[::-1] if is_constant else None


@rule("Histogram of integers", {"histogram"}, INTEGERS)
def _(t: Trial) -> Answer | None:
    has_whole_bins = "range" in t.case.arguments or np.ptp(t.x.astype(float)) % t.case.arguments["bins"] == 0
    return t.theirs_at(not has_whole_bins and t.ours.sum() == t.x.size)


@rule("Histogram of what is not finite", {"histogram"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(not np.isfinite(t.x).all())


@rule("Empty groups", GROUPED_EXTREMES | {"grouped reduce_mean"})
def _(t: Trial) -> Answer | None:
    is_empty = ~_in_groups(t, np.ones(t.x.shape, bool))
    if t.op not in GROUPED_EXTREMES:
        return t.instead_of(np.nan, np.where(is_empty, 0, np.nan))
    limits = np.iinfo(t.dtype) if t.dtype in INTEGERS else finfo(t.dtype)
    least, most = (limits.min, limits.max) if t.dtype in INTEGERS else (-np.inf, np.inf)
    start = np.array(3.402823e38 if t.dtype == "float32" else limits.max, t.dtype)
    right, wrong = (least, -start) if t.op == "grouped reduce_max" else (most, start)
    return np.where(is_empty & (t.ours == right), wrong, t.ours)


@rule("NaN in a group", GROUPED_EXTREMES, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(_in_groups(t, np.isnan(t.x)))


@rule("Groups of one row", set(GROUPED))
def _(t: Trial) -> Answer | None:
    is_row = t.x.ndim == 2 and len(t.x) == 1
    return t.theirs_at(np.arange(t.x.size) > 0) if is_row else None
