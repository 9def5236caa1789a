"""Primitives that put elements in order: the best k of each line, and whole lines sorted."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.core.dtypes import INT64, Array
from service.core.regions import Ranges, along, in_parts, lengths, place_in, region_of, with_range
from service.core.specs import Spec
from service.core.views import following, part_of, permuting
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Readable, Reduction
from service.graph.gathering import add_at
from service.graph.marks import FROM_SEARCH
from service.graph.rearranging import rearrange, reshape
from service.graph.reductions import fold_for, reduced_spec
from service.kernels.numeric import canonical
from service.kernels.ranking import in_order, ranked_values, ranking, stable_order

SORTED_AT_ONCE = 2**17  # elements, unless one line has more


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
    lines, length = turned.shape[: len(order) - len(scope.axes)], math.prod(x.shape[axis] for axis in scope.axes)
    positions = reshape(BEST_POSITIONS(scope._replace(dtype=INT64), x), (*lines, scope.extent))
    spread = add_at(reshape(g, positions.shape), positions, len(lines), (*lines, length + 1))
    spread = reshape(rearrange(spread, part_of(spread.shape, (*lines, length), len(lines), 0)), turned.shape)
    return rearrange(spread, permuting(turned.shape, tuple(map(order.index, range(len(order))))))


# The scope's extent is k, and what it is given is whether the smallest are wanted.
BEST_POSITIONS = Primitive("best positions", reduced_spec, _lower_positions, marks=lambda _: FROM_SEARCH)
BEST_VALUES = Primitive("best values", reduced_spec, _lower_values, _values_vjp)


class Sorting(NamedTuple):
    axis: int
    descending: bool


def _line_by_line(function: Callable[[Array, int, bool], Array]) -> Callable[[Expr], Assembled]:
    def lower(node: Expr) -> Assembled:
        (axis, descending), shape, dtype = node.arguments, node.shape, node.dtype
        grain, room = list(shape), max(SORTED_AT_ONCE // shape[axis], 1)
        for each in reversed(range(len(shape))):
            if each != axis:
                grain[each] = min(shape[each], room)
                room //= grain[each]

        def read(ranges: Ranges, x: Readable) -> Array:
            result = np.empty(lengths(ranges), dtype)
            for part in in_parts(ranges, tuple(grain)):
                lines = function(canonical(x.read(with_range(part, axis, range(shape[axis])))), axis, descending)
                result[place_in(part, ranges)] = lines[along(axis, region_of(part)[axis])]
            return result

        view = following(shape, shape, (None if each == axis else each for each in range(len(shape))))
        return Assembled(read, (view,), 128, grain=tuple(grain), reads=(tuple(grain),), scratch=40 * math.prod(grain))

    return lower


SORTED_POSITIONS = Primitive("argsort", lambda _, x: Spec(INT64, x.shape), _line_by_line(stable_order))
SORTED_VALUES = Primitive(
    "sort",
    lambda _, x: x.spec,
    _line_by_line(in_order),
    lambda node, g, _: add_at(g, SORTED_POSITIONS(node.arguments, *node.inputs), node.arguments.axis, node.shape),
)
