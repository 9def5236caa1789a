"""Primitives whose results have as many rows as a mask has elements that hold. No other node can read one."""

import numpy as np

from service.core.dtypes import BOOL, FLOAT64, INT64, Array, Shape
from service.core.errors import Refusal
from service.core.specs import Spec
from service.graph.control import after
from service.graph.elementwise import select
from service.graph.expr import Expr, Primitive
from service.graph.forms import Selection, Whole
from service.graph.leaves import constant
from service.graph.rearranging import unbroadcast
from service.graph.reductions import Scope, reducer
from service.kernels.numeric import canonical
from service.kernels.searches import COUNTING_NON_ZEROS

_COUNT = reducer("count", COUNTING_NON_ZEROS, 0)


def _count(mask: Expr) -> Expr:
    return _COUNT(Scope(tuple(range(len(mask.shape))), INT64), mask)


def check_gradient_shape(given: Shape, expected: Shape, *, rows_unknown: bool = False) -> None:
    known = slice(int(rows_unknown), None)
    if len(given) != len(expected) or given[known] != expected[known]:
        detail = f"outputGradient has shape {list(given)}, but must have the output's, {list(expected)}."
        raise Refusal("shape_mismatch", detail, "outputGradient.shape")


def _lower_fits(node: Expr) -> Whole:
    shape = node.arguments

    def check(rows: Array) -> Array:
        check_gradient_shape(shape, (int(rows), *shape[1:]))
        return np.array(True)

    return Whole(check, cost=0)


_FITS = Primitive("fits", lambda *_: Spec(BOOL, ()), _lower_fits)


def once_it_fits(gradient: Expr, g: Expr, selection: Expr) -> Expr:
    """The same gradient, but only once the selection has been counted and found to have the shape of g."""
    return after(_FITS(g.shape, selection.inputs[0]), gradient)


def _scatter(g: Array, mask: Array) -> Array:
    mask = canonical(mask)
    check_gradient_shape(g.shape, (int(np.count_nonzero(mask)),))
    spread = np.zeros(mask.shape, FLOAT64)
    spread[mask] = g
    return spread


_SCATTER = Primitive(
    "scatter",
    lambda _, _g, mask: Spec(FLOAT64, mask.shape),
    lambda node: Whole(_scatter, cost=8 * node.spec.size, temporaries=node.spec.size),
)


def _choose_vjp(node: Expr, g: Expr, _: int) -> Expr:
    """A scalar g stands for every row, however many there are."""
    _count, mask, x = node.inputs
    spread = _SCATTER(None, g, mask) if g.shape else select(mask, g, constant(0, g.spec))
    return unbroadcast(spread, x.shape)


_CHOOSE = Primitive(
    "choose",
    lambda _, _count, mask, x: Spec(x.dtype, (mask.spec.size,)),
    lambda _: Selection(lambda _origin, mask, x: x[mask]),
    _choose_vjp,
    is_selection=True,
)
_COORDINATES = Primitive(
    "coordinates",
    lambda _, _count, mask: Spec(INT64, (mask.spec.size, len(mask.shape))),
    lambda _: Selection(lambda origin, mask: np.argwhere(mask) + np.array(origin, INT64)),
    is_selection=True,
)


def choose(mask: Expr, x: Expr) -> Expr:
    """The elements of x, broadcast to the mask, where that holds."""
    return _CHOOSE(None, _count(mask), mask, x)


def coordinates(mask: Expr) -> Expr:
    return _COORDINATES(None, _count(mask), mask)
