"""Percentiles, as a few reductions for the two neighbours in order, and a step that goes between them."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from service.core.dtypes import BOOL, FLOAT64, INT64, UINT64, Array, Shape, is_float
from service.core.regions import Ranges
from service.core.specs import Spec, collapsed
from service.core.views import everything, following, part_of
from service.graph.control import materialise
from service.graph.elementwise import ADD, cast, select
from service.graph.expr import Expr, Primitive, joint_shape
from service.graph.forms import Assembled, Elementwise, Readable, Reduction
from service.graph.group_ranks import GroupSearch
from service.graph.groups import of_own_group
from service.graph.histograms import count_along_last
from service.graph.leaves import constant
from service.graph.rearranging import place, rearrange, reshape, total
from service.graph.reductions import Scope, fold_for, reduced_spec, taking_part
from service.graph.slopes import times_slope
from service.kernels.accumulator import Accumulator
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.numeric import as_result, canonical, working
from service.kernels.quantiles import (
    Quantiles,
    cells_of,
    counting_cells,
    counting_digits,
    digits_for,
    interpolate,
    refinements_for,
    sorting_lines,
    value_in_cells,
    wanted_cells,
)

LONGEST_SORTED = 2**18  # elements of a line
MOST_FOUND_SINGLY = 16  # percentiles of a long line. That takes fewer passes, but each is work for every element.


class Finding(NamedTuple):
    """One function of an accumulator's state, of several that may be wanted."""

    accumulator: Accumulator
    scope: Scope
    finish: Callable[..., Array]
    extra: Hashable  # what `finish` takes before the state


def _lower_finding(node: Expr) -> Reduction:
    accumulator, scope, finish, extra = node.arguments
    return Reduction(fold_for(accumulator, scope, node.inputs), partial(finish, extra))


_FIND = Primitive("find", lambda finding, *inputs: reduced_spec(finding.scope, *inputs), _lower_finding)


def _field(index: int, *state: Array) -> Array:
    return state[index]


def _entries(x: Expr, start: int, count: int) -> Expr:
    """Along the last axis."""
    return rearrange(x, part_of(x.shape, (*x.shape[:-1], count), len(x.shape) - 1, start))


def _by_sorting(x: Expr, scope: Scope, quantiles: Quantiles) -> list[Expr]:
    return [_FIND(Finding(sorting_lines(quantiles), scope, _field, index), x) for index in range(3)]


# Its argument is a function, and what that takes before the blocks.
_VALUE = Primitive(
    "value of key",
    lambda _, *inputs: Spec(FLOAT64, joint_shape(inputs)),
    lambda node: Elementwise(partial(*node.arguments), 16, WIDE_TEMPORARIES),
)


def _by_counting(x: Expr, scope: Scope, quantile: Quantiles, searches: int) -> list[Expr]:
    """For one percentile, while this many are being searched for in all the lines."""
    *leading, last = digits_for(x.dtype, searches)
    scope = scope._replace(extent=0)
    keys = scope._replace(dtype=UINT64)
    start = constant(0, Spec(UINT64, ()))
    inputs = [x]
    for digit in leading:
        step = _FIND(Finding(counting_digits(digit), keys, digit.narrowed, quantile), *inputs)
        start = materialise(ADD(UINT64, start, step)) if inputs[1:] else step  # so that the next pass only reads
        inputs = [x, start]
    findings = (
        (keys, last.narrowed, quantile),
        (keys, last.upper, quantile),
        (keys, _field, 4),
        (scope, last.weight, quantile),
    )
    low, high, above, weight = (_FIND(Finding(counting_digits(last), *each), *inputs) for each in findings)
    neighbours = (_VALUE((last.value,), start, digit, above) for digit in (low, high))
    return [reshape(each, (*each.shape, 1)) for each in (*neighbours, weight)]


def _lower_cells(node: Expr) -> Assembled:
    scope, first, rounds = node.arguments
    x, *tables = node.inputs
    kept = [None if axis in scope.axes else axis for axis in range(len(x.shape))]
    table_view = following(tables[0].shape, x.shape, (*kept, None))
    meets = scope.condition and scope.condition.on(x.dtype)

    def read(ranges: Ranges, x: Readable, *tables: Readable) -> Array:
        values = canonical(x.read(ranges))
        wanted = [table.read((*table_view.image(ranges)[:-1], range(rounds[0].ranks))) for table in tables]
        cells = np.empty(values.shape, np.int32)
        for line in np.ndindex(collapsed(values.shape, scope.axes)):
            where = tuple(slice(None) if axis is None else line[axis] for axis in kept)
            cells[where] = cells_of(values[where], first, rounds, [table[line] for table in wanted])
        if is_float(values.dtype):
            cells[np.isnan(working(values))] = rounds[-1].size - 1
        if meets:
            cells[~meets(working(values))] = rounds[-1].size - 1
        return cells

    return Assembled(read, (everything(x.shape), *[table_view] * len(tables)), cost=64, indices=x.spec.size)


# Each element's cell in a round of refinement. The inputs after the first are the cells that were wanted before.
_CELLS = Primitive("cells", lambda _, x, *_tables: Spec(np.dtype(np.int32), x.shape), _lower_cells)


def _by_refining(x: Expr, scope: Scope, quantiles: Quantiles) -> list[Expr]:
    count = len(quantiles.fractions)
    first = digits_for(x.dtype, math.prod(collapsed(x.shape, scope.axes)))[0]
    rounds = tuple(refinements_for(first, 2 * count))
    both = scope._replace(dtype=UINT64, extent=2 * count)
    wanted = [_FIND(Finding(counting_digits(first), both, wanted_cells, quantiles), x)]
    of_cells = both._replace(condition=None, skip_nan=False)
    for done, refinement in enumerate(rounds, 1):
        cells = _CELLS((scope, first, rounds[:done]), x, *wanted)
        wanted.append(_FIND(Finding(counting_cells(refinement), of_cells, wanted_cells, quantiles), cells))
    values = _VALUE((value_in_cells, first, rounds), *wanted)
    weights = _FIND(Finding(counting_digits(first), scope, first.weight, quantiles), x)
    return [_entries(values, 0, count), _entries(values, count, count), weights]


def _between_vjp(node: Expr, g: Expr, position: int) -> Expr | None:
    """Each neighbour's share goes to the elements that tie for it."""
    if position:
        return None
    scope = node.arguments
    x, *slots = node.inputs[: node.op.unread]
    found = node.operands
    one = constant(1, Spec(FLOAT64, ()))
    shares = []
    for index in range(node.shape[-1]):
        own, low, high, weight = (reshape(_entries(each, index, 1), node.shape[:-1]) for each in (g, *found))
        if slots:
            own, low, high, weight = (of_own_group(each, *slots) for each in (own, low, high, weight))
        for neighbour, slope in (low, _lower_share), (high, _upper_share):
            ties = taking_part(x, scope, times_slope(one, _is_tied, {"x": x, "y": neighbour}))
            count = _in_own_group(ties, slots[0], scope.axes, node.shape[-2]) if slots else total(ties, scope.axes)
            shares.append(times_slope(own, slope, {"ties": ties, "count": count, "weight": weight}))
    return reduce(partial(ADD, FLOAT64), shares)


def _in_own_group(ties: Expr, slots: Expr, axes: Shape, groups: int) -> Expr:
    tied = select(cast(ties, BOOL), slots, constant(0, Spec(INT64, ())))
    return of_own_group(count_along_last(tied, axes, True, groups), slots)


def _is_tied(x: Array, y: Array) -> Array:
    return np.asarray(x == y)


def _upper_share(ties: Array, count: Array, weight: Array) -> Array:
    return np.where((ties == 0) | np.isnan(weight), 0, weight / count)


def _lower_share(ties: Array, count: Array, weight: Array) -> Array:
    return _upper_share(ties, count, 1 - weight)


def _lower_between(node: Expr) -> Elementwise:
    dtype = node.dtype
    return Elementwise(lambda *blocks: as_result(interpolate(*blocks), dtype), 24, WIDE_TEMPORARIES)


# Its first input is the tensor itself, which only its gradient reads.
_BETWEEN = Primitive(
    "between", lambda scope, _x, *found: Spec(scope.dtype, joint_shape(found)), _lower_between, _between_vjp, unread=1
)
# Its second input is the slots.
_BETWEEN_IN_GROUPS = replace(
    _BETWEEN, infer=lambda scope, _x, _slots, *found: Spec(scope.dtype, joint_shape(found)), unread=2
)


def percentiles(x: Expr, scope: Scope, quantiles: Quantiles) -> Expr:
    """It keeps the reduced axes, and has one more, for the percentiles."""
    count = len(quantiles.fractions)
    shape = (*collapsed(x.shape, scope.axes), count)
    if not x.spec.size:
        return constant(np.nan, Spec(scope.dtype, shape))
    exact = scope._replace(dtype=FLOAT64, keep_dims=True, extent=count)
    if math.prod(x.shape[axis] for axis in scope.axes) <= LONGEST_SORTED:
        return _BETWEEN(scope, x, *_by_sorting(x, exact, quantiles))
    if count > MOST_FOUND_SINGLY:
        return _BETWEEN(scope, x, *_by_refining(x, exact, quantiles))
    singles = (quantiles._replace(fractions=(each,)) for each in quantiles.fractions)
    found = [_BETWEEN(scope, x, *_by_counting(x, exact, single, math.prod(shape))) for single in singles]
    return place(found, [part_of(shape, each.shape, len(x.shape), index) for index, each in enumerate(found)])


def percentiles_of_groups(x: Expr, slots: Expr, groups: int, scope: Scope, quantiles: Quantiles) -> Expr:
    """It keeps the reduced axes, and has two more, for the groups and the percentiles."""
    count = len(quantiles.fractions)
    shape = (*collapsed(x.shape, scope.axes), groups, count)
    if not x.spec.size:
        return constant(np.nan, Spec(scope.dtype, shape))
    if math.prod(x.shape[axis] for axis in scope.axes) <= LONGEST_SORTED:
        exact = scope._replace(dtype=FLOAT64, keep_dims=True, extent=groups * count, is_grouped=True)
        found = (_FIND(Finding(sorting_lines(quantiles), exact, _field, index), x, slots) for index in range(3))
        return _BETWEEN_IN_GROUPS(scope, x, slots, *(reshape(each, shape) for each in found))
    search = GroupSearch(x, slots, groups, scope, searches=2 * math.prod(shape))
    singles = (quantiles._replace(fractions=(each,)) for each in quantiles.fractions)
    parts = [_BETWEEN_IN_GROUPS(scope, x, slots, *search.neighbours(single)) for single in singles]
    return place(parts, [part_of(shape, each.shape, len(shape) - 1, index) for index, each in enumerate(parts)])
