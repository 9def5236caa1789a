"""Ranks, percentiles, histograms, groups and scans, on Python numbers."""

import bisect
import builtins
import itertools
import math
from collections import Counter
from fractions import Fraction
from functools import cache

from tests.ops import reference_arithmetic as precise
from tests.ops.reference_numbers import FLOATS, INF, NAN, is_finite, is_nan, limits, predicate
from tests.ops.reference_shapes import one_axis
from tests.ops.reference_tensors import (
    RefusedError,
    Tensor,
    add_up,
    broadcast,
    float_of,
    multiply_up,
    over_axes,
    reduced_axes,
    sum_of,
    tabulate,
)


def over_axes_with_new(x, dtype, reduce, length, dimensions=(), keep_dims=False):
    """`reduce` gives a list for each line. That axis takes the place of the first reduced one."""
    axes, lists = reduced_axes(x.shape, dimensions), over_axes(x, dtype, reduce, dimensions, keep_dims)
    at, cells = min(axes, default=0), lists.cells()
    skipped = int(keep_dims and bool(x.shape))
    shape = (*lists.shape[:at], length, *lists.shape[at + skipped :])
    return tabulate(dtype, shape, lambda *place: cells[(*place[:at], *[0] * skipped, *place[at + 1 :])][place[at]])


def group_of(label, groups):
    if not label >= 0:
        return None
    if label >= groups or label % 1:
        raise RefusedError
    return int(label)


def grouped(run, gives_positions):
    """A group's result is the op's on that group's elements alone."""

    def by_group(x, labels=None, groups=0, dimensions=(), keep_dims=False, **arguments):
        if not groups:
            return run(x, dimensions=dimensions, keep_dims=keep_dims, **arguments)
        plain = run(x._replace(values=[0] * len(x.values)), dimensions=dimensions, **arguments)  # for its dtype
        owners = [group_of(label, groups) for label in labels.values]
        members = [[at for at, owner in enumerate(owners) if owner == group] for group in range(groups)]

        def of(line, places):
            if gives_positions and not places:
                return -1
            (value,) = run(Tensor(x.dtype, (len(places),), [line[at] for at in places]), **arguments).values
            return places[value] if gives_positions and value >= 0 else value

        return over_axes_with_new(
            x, plain.dtype, lambda line: [of(line, each) for each in members], groups, dimensions, keep_dims
        )

    return by_group


def grouped_pairs(run, meeting=lambda *tensors: tensors):
    """As `grouped`, for two inputs that broadcast."""

    def by_group(x, y, ids=None, groups=0, dimensions=(), keep_dims=False, **arguments):
        if not groups:
            return run(x, y, dimensions=dimensions, keep_dims=keep_dims, **arguments)
        owners = [group_of(each, groups) for each in ids.values]
        x, y = meeting(x, y)
        wide_x, wide_y = broadcast(x, y)

        def of_pairs(pairs):
            xs = x._replace(shape=(len(pairs),), values=[a for a, _ in pairs])
            ys = y._replace(shape=(len(pairs),), values=[b for _, b in pairs])
            return run(xs, ys, **arguments)

        def of(line):
            members = ([pair for pair, owner in zip(line, owners, strict=True) if owner == g] for g in range(groups))
            return [of_pairs(each).values[0] for each in members]

        both = wide_x._replace(values=list(zip(wide_x.values, wide_y.values, strict=True)))
        return over_axes_with_new(both, of_pairs([]).dtype, of, groups, dimensions, keep_dims)

    return by_group


def best(gives_positions):
    def run(x, k, smallest=False, skip_nan=True, condition=None, dimensions=(), keep_dims=False):
        if k > math.prod(x.shape[axis] for axis in reduced_axes(x.shape, dimensions)):
            raise RefusedError
        meets = predicate(condition, x.dtype)
        missing = -1 if gives_positions else NAN if x.dtype in FLOATS else limits(x.dtype)[smallest]

        def of(line):
            places = [at for at, value in enumerate(line) if meets(value)]
            nans, numbers = [at for at in places if is_nan(line[at])], [at for at in places if not is_nan(line[at])]
            ranked = ([] if skip_nan else nans) + sorted(numbers, key=line.__getitem__, reverse=not smallest)
            return [*(at if gives_positions else line[at] for at in ranked), *[missing] * k][:k]

        return over_axes_with_new(x, "int64" if gives_positions else x.dtype, of, k, dimensions, keep_dims)

    return run


def _percentile_of(ordered, q, method):
    position = Fraction(str(q)) * (len(ordered) - 1) / 100
    below, above = math.floor(position), math.ceil(position)
    if method in ("lower", "higher", "nearest"):
        below = above = {"lower": below, "higher": above, "nearest": round(position)}[method]
    low, high, weight = ordered[below], ordered[above], Fraction(1, 2) if method == "midpoint" else position - below
    if low == high or not (is_finite(low) and is_finite(high)):
        return precise.Near(precise.real(low) if low == high else low + high)
    value = precise.exact(low) * (1 - weight) + precise.exact(high) * weight
    return precise.Near(precise.real(value), 4 * precise.ROUNDING * max(abs(low), abs(high)) + 2 * precise.LEAST)


def percentile(x, q=50, method="linear", skip_nan=False, condition=None, **axes):
    meets = predicate(condition, x.dtype)

    def of(line):
        values = [value for value in line if meets(value) and not (skip_nan and is_nan(value))]
        is_defined = values and not any(map(is_nan, values))
        return [
            _percentile_of(sorted(values), each, method) if is_defined else NAN
            for each in (q if isinstance(q, list) else [q])
        ]

    if isinstance(q, list):
        return over_axes_with_new(x, float_of(x.dtype), of, len(q), **axes)
    return over_axes(x, float_of(x.dtype), lambda line: of(line)[0], **axes)


def _outward(value, toward):
    near = float(value)
    return math.nextafter(near, toward) if near != value and (near > value) == (toward < 0) else near


def bin_edges(x, _labels=None, bins=10, range=(), edges=(), condition=None, **_):
    if edges:
        return Tensor("float64", (len(edges),), list(map(float, edges)))
    meets = predicate(condition, x.dtype)
    values = range or [value for value in x.values if is_finite(value) and meets(value)] or [0, 1]
    margin = 0.5 * (min(values) == max(values))
    low, high = _outward(min(values), -INF) - margin, _outward(max(values), INF) + margin
    scale = 2 if high - low == INF else 1
    width = high / scale - low / scale
    steps = [at * (width / bins) if width / bins else at / bins * width for at in builtins.range(bins)]
    return Tensor("float64", (bins + 1,), [*((step + low / scale) * scale + 0 for step in steps), high + 0])


def histogram(x, condition=None, dimensions=(), keep_dims=False, **binning):
    edges, meets = bin_edges(x, condition=condition, **binning).values, predicate(condition, x.dtype)

    def of(line):
        inside = [value for value in line if meets(value) and edges[0] <= value <= edges[-1]]
        counts = Counter(min(bisect.bisect_right(edges, value), len(edges) - 1) for value in inside)
        return [counts[at] for at in range(1, len(edges))]

    return over_axes_with_new(x, "int64", of, len(edges) - 1, dimensions, keep_dims)


def by_groups(run):
    """For an op that may have an axis of its own, which then comes after the groups."""

    def by_group(x, labels=None, groups=0, dimensions=(), keep_dims=False, **arguments):
        if not groups:
            return run(x, dimensions=dimensions, keep_dims=keep_dims, **arguments)
        if run is histogram:  # the edges are those of the whole tensor
            arguments = {"condition": arguments.get("condition"), "edges": bin_edges(x, **arguments).values}
        plain = run(Tensor(x.dtype, (1,), [0]), **arguments)
        owners = [group_of(label, groups) for label in labels.values]

        def of(line, group):
            own = [value for value, owner in zip(line, owners, strict=True) if owner == group]
            return run(Tensor(x.dtype, (len(own),), own), **arguments).values

        def of_all(line):
            return [value for group in range(groups) for value in of(line, group)]

        found = over_axes_with_new(x, plain.dtype, of_all, groups * len(plain.values), dimensions, keep_dims)
        at = min(reduced_axes(x.shape, dimensions), default=0)
        return found._replace(shape=(*found.shape[:at], groups, *plain.shape, *found.shape[at + 1 :]))

    return by_group


def count_labels(*tensors, groups):
    counts = Counter(zip(*([group_of(label, groups) for label in x.values] for x in tensors), strict=True))
    return tabulate("int64", [groups] * len(tensors), lambda *place: counts[place])


def each_line(x, dtype, change, dimensions):
    axis, cells = one_axis(dimensions, len(x.shape)), x.cells()
    line = cache(lambda *rest: change([cells[(*rest[:axis], at, *rest[axis:])] for at in range(x.shape[axis])]))
    return tabulate(dtype, x.shape, lambda *place: line(*place[:axis], *place[axis + 1 :])[place[axis]])


def sorting(gives_positions):
    def run(x, dimensions=(), descending=False):
        def change(line):
            numbers = sorted(
                (at for at, value in enumerate(line) if not is_nan(value)), key=line.__getitem__, reverse=descending
            )
            order = numbers + [at for at, value in enumerate(line) if is_nan(value)]
            return order if gives_positions else [line[at] for at in order]

        return each_line(x, "int64" if gives_positions else x.dtype, change, dimensions)

    return run


def running(accumulate):
    def run(x, dimensions=(), exclusive=False, reverse=False, skip_nan=False):
        dtype, turn = sum_of(x.dtype), slice(None, None, -1 if reverse else 1)

        def change(line):
            starts = (line[turn][: end + 1 - exclusive] for end in range(len(line)))
            return [
                accumulate([value for value in start if not (skip_nan and is_nan(value))], dtype) for start in starts
            ][turn]

        return each_line(x, dtype, change, dimensions)

    return run


def weighted_mean(x, weights, condition=None, skip_nan=False, **axes):
    (x, weights), meets = broadcast(x, weights), predicate(condition, x.dtype)

    def of(line):
        pairs = [(value, weight) for value, weight in line if meets(value)]
        pairs = [pair for pair in pairs if not (skip_nan and any(map(is_nan, pair)))]
        return precise.ratio_of_sums(itertools.starmap(precise.times, pairs), (weight for _, weight in pairs))

    return over_axes(x._replace(values=list(zip(x.values, weights.values, strict=True))), float_of(x.dtype), of, **axes)


ORDER = {
    "top_k": best(False),
    "arg_top_k": best(True),
    "percentile": by_groups(percentile),
    "median": by_groups(percentile),
    "sort": sorting(False),
    "argsort": sorting(True),
    "histogram": by_groups(histogram),
    "histogram_bin_edges": bin_edges,
    "bincount": count_labels,
    "confusion_matrix": count_labels,
    "cumsum": running(add_up),
    "cumprod": running(multiply_up),
    "weighted_mean": grouped_pairs(weighted_mean),
}
