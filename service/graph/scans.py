"""Running sums, products and extremes. Each is made in one pass and held, or else as in resuming.py."""

from collections.abc import Callable, Hashable
from typing import TypeAlias

import numpy as np

from service.core.dtypes import BOOL, FLOAT64, INT64, Array
from service.core.specs import Spec, collapsed
from service.core.views import Pick, part_of, view_of
from service.graph.elementwise import formula, select
from service.graph.expr import Expr, Primitive
from service.graph.forms import Scan
from service.graph.gathering import add_at
from service.graph.leaves import constant, positions
from service.graph.overflow import OF_A_PRODUCT, OF_A_SUM, Overflow, fits, fitting
from service.graph.rearranging import place, rearrange, reshape
from service.graph.resuming import resumable
from service.graph.slopes import times_slope
from service.kernels.scans import RUNNING_PRODUCT, RUNNING_SUM, Scanner, checked, running_extreme

Running: TypeAlias = Callable[[Hashable, Expr], Expr]  # called as a primitive is

_IS_SPECIAL = formula("is zero or not finite", lambda x: (x == 0) | ~np.isfinite(x), cost=2, temporaries=2)
_IS_FIRST = formula("is the first", lambda is_special, count: is_special & (count == 1))


def flip(x: Expr, axis: int) -> Expr:
    picks = (Pick(size - 1, -1, each) if each == axis else Pick(0, 1, each) for each, size in enumerate(x.shape))
    return rearrange(x, view_of(x.shape, x.shape, picks))


def delayed(x: Expr, axis: int, first: int) -> Expr:
    """Each element moved one place along, after `first`."""
    if not x.spec.size:
        return x
    rest = (*x.shape[:axis], x.shape[axis] - 1, *x.shape[axis + 1 :])
    parts = [constant(first, Spec(x.dtype, collapsed(x.shape, (axis,)))), rearrange(x, part_of(x.shape, rest, axis, 0))]
    return place(parts, [part_of(x.shape, part.shape, axis, start) for start, part in enumerate(parts)])


def _from_the_end(g: Expr, axis: int) -> Expr:
    return flip(RUNNING_SUMS((axis, FLOAT64), flip(g, axis)), axis)


def _products_vjp(node: Expr, g: Expr, _: int) -> Expr:
    """A factor is divided out of each product that has it. The first that cannot be, such as 0, is left out of them."""
    (axis, _), (x,) = node.arguments, node.inputs
    is_special = _IS_SPECIAL(BOOL, x)
    is_first = _IS_FIRST(BOOL, is_special, RUNNING_SUMS((axis, INT64), is_special))

    def weighted(factors: Expr) -> Expr:
        return _from_the_end(times_slope(g, _itself, {"x": RUNNING_PRODUCTS((axis, FLOAT64), factors)}), axis)

    without_it = weighted(select(is_first, constant(1, Spec(x.dtype, ())), x))
    return select(is_first, without_it, times_slope(weighted(x), _inverse, {"x": x}))


def _itself(x: Array) -> Array:
    return x


def _inverse(x: Array) -> Array:
    return 1 / x


def _at_any_size(primitive: Primitive) -> Running:
    return lambda arguments, x: resumable(primitive(arguments, x))


def _scan(scanner: Scanner, overflow: Overflow, vjp: Callable[[Expr, Expr, int], Expr]) -> Running:
    """Its arguments are the axis and the result's dtype."""

    def lower(node: Expr) -> Scan:
        (axis, dtype), (x,) = node.arguments, node.inputs
        if node.bounds and not fits(overflow.reach(x.shape[axis], x.bounds), dtype):
            return Scan(checked(scanner, dtype, fitting(node, f"running {overflow.name}")), axis, dtype)
        return Scan(scanner, axis, dtype)

    plain = Primitive("scan", lambda arguments, x: Spec(arguments[1], x.shape), lower, vjp, is_arithmetic=True)
    return _at_any_size(plain)


RUNNING_SUMS = _scan(RUNNING_SUM, OF_A_SUM, lambda node, g, _: _from_the_end(g, node.arguments[0]))
RUNNING_PRODUCTS = _scan(RUNNING_PRODUCT, OF_A_PRODUCT, _products_vjp)

_SETS_THE_RECORD = formula("sets the record", lambda x, best: (x == best) | ((x != x) & (best != best)), temporaries=3)
_IS_NUMBER = formula("is a number", lambda x: x == x)


def _extremes_vjp(node: Expr, g: Expr, _: int) -> Expr:
    """Each result's gradient goes to the last element so far that has its value."""
    (axis, pick), (x,) = node.arguments, node.inputs
    in_line = reshape(positions(x.shape[axis]), tuple(size if each == axis else 1 for each, size in enumerate(x.shape)))
    best = resumable(node)
    records = select(_SETS_THE_RECORD(BOOL, x, best), in_line, constant(0, Spec(INT64, ())))
    if pick in (np.fmax, np.fmin):  # a NaN that is left out gets nothing
        g = select(_IS_NUMBER(BOOL, best), g, constant(0, Spec(FLOAT64, ())))
    return add_at(g, RUNNING_EXTREMES((axis, np.maximum), records), axis, x.shape)


# Its arguments are the axis, and the ufunc that picks one of two values.
_EXTREMES = Primitive(
    "running extreme",
    lambda _, x: x.spec,
    lambda node: Scan(running_extreme(node.arguments[1]), node.arguments[0], node.dtype),
    _extremes_vjp,
    bounds=lambda _, own: own,
)
RUNNING_EXTREMES = _at_any_size(_EXTREMES)
