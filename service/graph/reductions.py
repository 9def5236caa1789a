"""Primitives that reduce axes. Each is an accumulator, and a slope in the fields of its state."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from service.core.dtypes import FLOAT64, DType, Shape
from service.core.specs import Spec, collapsed
from service.core.views import permuting
from service.graph.elementwise import meets, select
from service.graph.expr import Expr, Primitive, joint_shape
from service.graph.forms import Constant, Form, Reduction
from service.graph.groups import of_own_group
from service.graph.leaves import constant
from service.graph.overflow import Overflow
from service.graph.rearranging import broadcast, rearrange, reshape, unbroadcast
from service.graph.slopes import Slope, times_slope
from service.kernels.accumulator import Accumulator
from service.kernels.conditions import MODE_NAMED, Comparison, Condition, Negation
from service.kernels.folds import Reducing
from service.kernels.grouping import GroupedLines, Grouping

# An accumulator, or a function that gives one for an op's own arguments.
AccumulatorRule: TypeAlias = Accumulator | Callable[[Any], Accumulator]

_IS_NUMBER = Negation(Comparison(MODE_NAMED["is_nan"]))


class Scope(NamedTuple):
    """A reduction's arguments: what it runs over, and what it gives."""

    axes: Shape
    dtype: DType
    keep_dims: bool = False
    condition: Condition | None = None
    skip_nan: bool = False
    given: Hashable = None  # for an accumulator or a slope that depends on more
    extent: int = 0  # the length of an axis that the result has last, for k or the bins
    is_grouped: bool = False  # whether that axis is of groups, and the last input their slots


@dataclass(frozen=True)
class Derivative:
    """A reduction's slope by each input. It may ask for x, y, `given`, and any field of the state."""

    about: str
    slopes: tuple[Slope, ...]
    accumulator: AccumulatorRule | None = None  # what gives the state, if not the reduction's own
    negated: bool = False


def reducer(
    name: str, rule: AccumulatorRule, empty: Any, derivative: Derivative | None = None, overflow: Overflow | None = None
) -> Primitive:
    """`empty` is the result where there are no elements, or a function of the result's dtype that gives it."""

    def lower(node: Expr) -> Form:
        if 0 in joint_shape(node.inputs):
            return Constant(np.array(empty(node.dtype) if callable(empty) else empty, node.dtype))
        accumulator = _resolve(rule, node.arguments)
        if any(x.dtype == FLOAT64 for x in node.inputs):
            accumulator = accumulator.for_float64 or accumulator
        elif overflow:
            accumulator = overflow.checking(node) or accumulator
        return Reduction(fold_for(accumulator, node.arguments, node.inputs), accumulator.finish)

    def vjp(node: Expr, g: Expr, position: int) -> Expr | None:
        return _vjp(derivative, derivative.accumulator or rule, node, g, position) if derivative else None

    return Primitive(name, reduced_spec, lower, vjp, counts=derivative is None)


def reduced_spec(scope: Scope, *inputs: Expr) -> Spec:
    domain = joint_shape(inputs)
    kept = tuple(size for axis, size in enumerate(domain) if axis not in scope.axes)
    own = (scope.extent,) if scope.extent else ()
    return Spec(scope.dtype, (collapsed(domain, scope.axes) if scope.keep_dims else kept) + own)


def _resolve(rule: AccumulatorRule, scope: Scope) -> Accumulator:
    return rule if isinstance(rule, Accumulator) else rule(scope.given)


def fold_for(accumulator: Accumulator, scope: Scope, inputs: Sequence[Expr]) -> Reducing | Grouping:
    fold = Reducing(
        accumulator, Spec(inputs[0].dtype, joint_shape(inputs)), scope.axes, scope.condition, scope.skip_nan
    )
    if not scope.is_grouped:
        return fold
    return GroupedLines(fold, scope.extent) if accumulator.whole_lines else Grouping(fold, scope.extent)


def _lower_state(node: Expr) -> Reduction:
    rule, scope, index = node.arguments
    return Reduction(fold_for(_resolve(rule, scope), scope, node.inputs), lambda *state: state[index])


_STATE = Primitive("state", lambda arguments, *inputs: reduced_spec(arguments[1], *inputs), _lower_state)


def state_of(rule: AccumulatorRule, scope: Scope, inputs: Sequence[Expr]) -> dict[str, Expr]:
    """Each field of a reduction's state, in float64 and with every axis kept. These have no gradient."""
    as_state = scope._replace(dtype=FLOAT64, keep_dims=True)
    return {name: _STATE((rule, as_state, index), *inputs) for index, name in enumerate(_resolve(rule, scope).state)}


def taking_part(x: Expr, scope: Scope, values: Expr) -> Expr:
    """The values, with zero wherever the element of x is left out."""
    for condition in filter(None, (scope.condition, _IS_NUMBER if scope.skip_nan else None)):
        values = select(meets(condition, x), values, constant(0, Spec(values.dtype, ())))
    return values


def _vjp(derivative: Derivative, rule: AccumulatorRule, node: Expr, g: Expr, position: int) -> Expr:
    scope, inputs, domain = node.arguments, node.inputs, joint_shape(node.inputs)
    values = state_of(rule, scope, inputs)
    g = reshape(g, collapsed(domain, scope.axes) + g.shape[len(g.shape) - scope.is_grouped :])
    if scope.is_grouped:
        g = of_own_group(g, inputs[-1])
        values = {name: of_own_group(each, inputs[-1]) for name, each in values.items()}
    if derivative.negated:
        g = times_slope(g, _minus_one, {})
    values |= zip("xy", inputs, strict=False)
    product = taking_part(inputs[0], scope, times_slope(g, derivative.slopes[position], values, given=scope.given))
    if len(inputs) - scope.is_grouped == 2:
        product = taking_part(inputs[1], scope._replace(condition=None), product)
    return unbroadcast(broadcast(product, domain), inputs[position].shape)


def with_own_axis_in_place(result: Expr, axes: Shape, keep_dims: bool) -> Expr:
    """A new axis is made last, and is shown where the first reduced axis was."""
    last, first = len(result.shape) - 1, min(axes, default=0)
    order = (*range(first), last, *range(first, last))
    moved = rearrange(result, permuting(result.shape, order))
    return reshape(moved, moved.shape[: first + 1] + moved.shape[first + 2 :]) if keep_dims and axes else moved


def _minus_one() -> int:
    return -1
