"""Primitives that find the best k elements of each line."""

import math

from service.core.dtypes import INT64
from service.core.views import part_of, permuting
from service.graph.expr import Expr, Primitive
from service.graph.forms import Reduction
from service.graph.gathering import add_at
from service.graph.marks import FROM_SEARCH
from service.graph.rearranging import rearrange, reshape
from service.graph.reductions import fold_for, reduced_spec
from service.kernels.ranking import ranked_values, ranking


def _lower_positions(node: Expr) -> Reduction:
    accumulator = ranking(node.arguments.extent, node.arguments.given)
    return Reduction(fold_for(accumulator, node.arguments, node.inputs), accumulator.finish)


def _lower_values(node: Expr) -> Reduction:
    accumulator = ranked_values(node.arguments.extent, node.arguments.given, node.dtype)
    return Reduction(fold_for(accumulator, node.arguments, node.inputs), accumulator.finish)


def _values_vjp(node: Expr, g: Expr, _: int) -> Expr:
    """A position of -1 adds to one spare place at the end of its line."""
    scope, (x,) = node.arguments, node.inputs
    order = (*(axis for axis in range(len(x.shape)) if axis not in scope.axes), *scope.axes)
    turned = permuting(x.shape, order)
    lines = turned.shape[: len(order) - len(scope.axes)]
    length = math.prod(x.shape[axis] for axis in scope.axes)
    positions = reshape(BEST_POSITIONS(scope._replace(dtype=INT64), x), (*lines, scope.extent))
    spread = add_at(reshape(g, positions.shape), positions, len(lines), (*lines, length + 1))
    spread = reshape(rearrange(spread, part_of(spread.shape, (*lines, length), len(lines), 0)), turned.shape)
    return rearrange(spread, permuting(turned.shape, tuple(map(order.index, range(len(order))))))


# The scope's extent is k, and what it is given is whether the smallest are wanted.
BEST_POSITIONS = Primitive("best positions", reduced_spec, _lower_positions, marks=lambda _: FROM_SEARCH)
BEST_VALUES = Primitive("best values", reduced_spec, _lower_values, _values_vjp)
