"""Percentiles, as a few reductions for the two neighbours in order, and a step that goes between them."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from service.core.dtypes import FLOAT64, UINT64, Array
from service.core.specs import Spec, collapsed
from service.graph.elementwise import ADD
from service.graph.expr import Expr, Primitive, joint_shape
from service.graph.forms import Elementwise, Reduction
from service.graph.leaves import constant
from service.graph.rearranging import total
from service.graph.reductions import Scope, fold_for, reduced_spec, taking_part
from service.graph.slopes import times_slope
from service.kernels.accumulator import Accumulator
from service.kernels.folds import WIDE_SCRATCH
from service.kernels.numeric import as_result
from service.kernels.quantiles import Quantile, counting_digits, digits_for, interpolate, sorting_lines

LONGEST_SORTED = 2**18  # elements of a line


class Finding(NamedTuple):
    """One value for each line, from an accumulator that may give several."""

    accumulator: Accumulator
    scope: Scope
    finish: Callable[..., Array]
    extra: Hashable  # what `finish` takes before the state


def _lower_finding(node: Expr) -> Reduction:
    accumulator, scope, finish, extra = node.arguments
    return Reduction(fold_for(accumulator, scope, node.inputs), partial(finish, extra))


_FIND = Primitive("find", lambda finding, *inputs: reduced_spec(finding.scope, *inputs), _lower_finding)


def _field(which: tuple[int, int], *state: Array) -> Array:
    field, index = which
    return state[field][..., index : index + 1]


def _by_sorting(x: Expr, scope: Scope, quantiles: tuple[Quantile, ...]) -> Iterator[list[Expr]]:
    for index in range(len(quantiles)):
        yield [_FIND(Finding(sorting_lines(quantiles), scope, _field, (field, index)), x) for field in range(3)]


_VALUE = Primitive(
    "value of key",
    lambda _, *inputs: Spec(FLOAT64, joint_shape(inputs)),
    lambda node: Elementwise(node.arguments.value, 16, WIDE_SCRATCH),
)


def _by_counting(x: Expr, scope: Scope, quantiles: tuple[Quantile, ...]) -> Iterator[list[Expr]]:
    lines = math.prod(collapsed(x.shape, scope.axes))
    *leading, last = digits_for(x.dtype, lines * len(quantiles))
    zero, keys = constant(0, Spec(UINT64, ())), scope._replace(dtype=UINT64)
    for quantile in quantiles:
        start, inputs = zero, [x]
        for digit in leading:
            start = ADD(UINT64, start, _FIND(Finding(counting_digits(digit), keys, digit.narrowed, quantile), *inputs))
            inputs = [x, start]
        findings = (
            (keys, last.narrowed, quantile),
            (keys, last.upper, quantile),
            (keys, _field, (4, 0)),
            (scope, last.weight, quantile),
        )
        low, high, above, weight = (_FIND(Finding(counting_digits(last), *each), *inputs) for each in findings)
        yield [_VALUE(last, start, low, above), _VALUE(last, start, high, above), weight]


def _between_vjp(node: Expr, g: Expr, position: int) -> Expr | None:
    """Each neighbour's share goes to the elements that tie for it."""
    if position:
        return None
    scope, (x, low, high, weight) = node.arguments, node.inputs
    shares = []
    for neighbour, slope in (low, _lower_share), (high, _upper_share):
        ties = taking_part(x, scope, times_slope(constant(1, Spec(FLOAT64, ())), _is_tied, {"x": x, "y": neighbour}))
        shares.append(times_slope(g, slope, {"ties": ties, "count": total(ties, scope.axes), "weight": weight}))
    return ADD(FLOAT64, *shares)


def _is_tied(x: Array, y: Array) -> Array:
    return np.asarray(x == y)


def _upper_share(ties: Array, count: Array, weight: Array) -> Array:
    return np.where((ties == 0) | np.isnan(weight), 0, weight / count)


def _lower_share(ties: Array, count: Array, weight: Array) -> Array:
    return _upper_share(ties, count, 1 - weight)


def _lower_between(node: Expr) -> Elementwise:
    dtype = node.dtype
    return Elementwise(lambda *blocks: as_result(interpolate(*blocks), dtype), 24, WIDE_SCRATCH)


# Its first input is the tensor itself, which only its gradient reads.
_BETWEEN = Primitive(
    "between", lambda scope, _x, *found: Spec(scope.dtype, joint_shape(found)), _lower_between, _between_vjp, unread=1
)


def percentiles(x: Expr, scope: Scope, quantiles: tuple[Quantile, ...]) -> list[Expr]:
    """Each keeps the reduced axes."""
    if not x.spec.size:
        return [constant(np.nan, Spec(scope.dtype, collapsed(x.shape, scope.axes)))] * len(quantiles)
    is_short = math.prod(x.shape[axis] for axis in scope.axes) <= LONGEST_SORTED
    neighbours = (_by_sorting if is_short else _by_counting)(
        x, scope._replace(dtype=FLOAT64, keep_dims=True), quantiles
    )
    return [_BETWEEN(scope, x, *each) for each in neighbours]
