"""Windows, blocks and runs, on Python numbers."""

import itertools

from tests.ops import reference_arithmetic as precise
from tests.ops.reference_numbers import NAN, convert, is_nan
from tests.ops.reference_order import each_line, group_of, over_axes_with_new
from tests.ops.reference_shapes import one_axis
from tests.ops.reference_tensors import RefusedError, Tensor, float_of, over_axes, tabulate


def rolling(x, window, reduce="mean", dimensions=(), center=False, min_count=None):
    dtype = float_of(x.dtype)
    of = {
        "sum": precise.total,
        "mean": precise.mean,
        "min": lambda xs: convert(min(xs) + 0, dtype),
        "max": lambda xs: convert(max(xs) + 0, dtype),
        "std": lambda xs: precise.spread(xs, False, precise.root),
    }[reduce]

    def at(line, place):
        start = place - (window // 2 if center else window - 1)
        numbers = [value for value in line[max(start, 0) : start + window] if not is_nan(value)]
        return of(numbers) if len(numbers) >= (min_count or window) else NAN

    return each_line(x, dtype, lambda line: [at(line, place) for place in range(len(line))], dimensions)


def coarsening(reductions):
    def run(x, window, reduce, dimensions=(), boundary="exact", **arguments):
        axes = [axis % len(x.shape) for axis in dimensions] or range(len(x.shape))
        given = dict(zip(axes, window if isinstance(window, list) else itertools.repeat(window), strict=False))
        sides = [given.get(axis, 1) for axis in range(len(x.shape))]
        if boundary == "exact" and any(size % side for size, side in zip(x.shape, sides, strict=True)):
            raise RefusedError
        shape = [(size + (side - 1) * (boundary == "pad")) // side for size, side in zip(x.shape, sides, strict=True)]
        cells = x.cells()

        def of(values):
            return reductions[reduce](Tensor(x.dtype, (len(values),), values), **arguments)

        def block(*place):
            spans = (range(at * side, (at + 1) * side) for at, side in zip(place, sides, strict=True))
            return of([cells[each] for each in itertools.product(*spans) if each in cells]).values[0]

        return tabulate(of([0]).dtype, shape, block)

    return run


def longest_run(x, labels=None, groups=0, dimensions=(), keep_dims=False):
    def of(line):
        stretches = itertools.groupby(line, lambda value: value != 0 and not is_nan(value))
        return max((len(list(values)) for is_true, values in stretches if is_true), default=0)

    axes = [one_axis(dimensions, len(x.shape))]
    if not groups:
        return over_axes(x, "int64", of, axes, keep_dims)
    ids = [group_of(label, groups) for label in labels.values]

    def of_each_group(line):
        return [
            of([value if own == group else 0 for value, own in zip(line, ids, strict=True)]) for group in range(groups)
        ]

    return over_axes_with_new(x, "int64", of_each_group, groups, axes, keep_dims)
