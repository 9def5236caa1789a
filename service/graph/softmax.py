"""Softmax and its logarithm: one pass for each line's sum of exponentials, and one more for the elements.

The softmax of a small tensor is made at once instead, which takes each exponential only once.
"""

from collections.abc import Callable, Mapping

import numpy as np

from service.core.dtypes import FLOAT64, Array, DType, Shape
from service.core.specs import Spec
from service.graph.elementwise import formula
from service.graph.expr import Expr, Primitive
from service.graph.forms import Elementwise, Whole
from service.graph.rearranging import total
from service.graph.reductions import Scope, state_of
from service.graph.slopes import times_slope
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.logarithms import LOG_OF_EXPONENTIALS
from service.kernels.numeric import as_float64, as_result, canonical, working

LARGEST_AT_ONCE = 2**14  # elements


def _shifted(x: Array, top: Array, rest: Array) -> Array:
    """A line whose greatest element is infinite has no softmax."""
    return np.asarray(as_float64(x) - np.where(np.isinf(rest), np.nan, top))


def _softmax(x: Array, top: Array, rest: Array) -> Array:
    shares = _shifted(x, top, rest)
    np.exp(shares, out=shares)
    shares /= 1 + rest
    return shares


def _log_softmax(x: Array, top: Array, rest: Array) -> Array:
    return np.asarray(_shifted(x, top, rest) - np.log1p(rest))


_LESS = formula("less a part", np.subtract, lambda: 1, lambda: -1)


def _softmax_vjp(g: Expr, axes: Shape, values: Mapping[str, Expr]) -> Expr:
    return times_slope(_LESS(FLOAT64, g, total(times_slope(g, _softmax, values), axes)), _softmax, values)


def _log_softmax_vjp(g: Expr, axes: Shape, values: Mapping[str, Expr]) -> Expr:
    return _LESS(FLOAT64, g, times_slope(total(g, axes), _softmax, values))


def _along_an_axis(
    function: Callable[..., Array], backward: Callable[[Expr, Shape, Mapping[str, Expr]], Expr]
) -> Callable[[Expr, Shape, DType], Expr]:
    def lower(node: Expr) -> Elementwise:
        dtype = node.dtype
        return Elementwise(lambda *blocks: as_result(function(*blocks), dtype), 24, WIDE_TEMPORARIES)

    def vjp(node: Expr, g: Expr, position: int) -> Expr | None:
        """All of it goes straight to x, and none by way of the sums."""
        values = dict(zip(("x", "top", "rest"), node.inputs, strict=True))
        return None if position else backward(g, node.arguments[0], values)

    primitive = Primitive(function.__name__, lambda arguments, x, *_: Spec(arguments[1], x.shape), lower, vjp)
    return lambda x, axes, dtype: primitive(
        (axes, dtype), x, *state_of(LOG_OF_EXPONENTIALS, Scope(axes, dtype), [x]).values()
    )


def _lower_at_once(node: Expr) -> Whole:
    (axes, dtype), size = node.arguments, node.spec.size

    def at_once(x: Array) -> Array:
        shares = working(canonical(x)).astype(FLOAT64, "C")  # the order decides how a line is added up
        shares -= np.maximum.reduce(shares, axes, keepdims=True)  # an infinite one leaves a NaN, which the sum spreads
        np.exp(shares, out=shares)
        shares /= np.add.reduce(shares, axes, keepdims=True)
        return as_result(shares, dtype)

    return Whole(at_once, 32 * size, WIDE_TEMPORARIES * size)


def _at_once_vjp(node: Expr, g: Expr, _: int) -> Expr:
    (axes, dtype), (x,) = node.arguments, node.inputs
    return _softmax_vjp(g, axes, {"x": x, **state_of(LOG_OF_EXPONENTIALS, Scope(axes, dtype), [x])})


def _at_once_in_a_stack(node: Expr, x: Expr) -> Expr:
    axes, dtype = node.arguments
    return node.op((tuple(axis + 1 for axis in axes), dtype), x)


_AT_ONCE = Primitive(
    "softmax", lambda arguments, x: Spec(arguments[1], x.shape), _lower_at_once, _at_once_vjp, _at_once_in_a_stack
)
_in_two_passes = _along_an_axis(_softmax, _softmax_vjp)


def softmax(x: Expr, axes: Shape, dtype: DType) -> Expr:
    """Gaps and failed searches can be followed only through the two passes."""
    is_marked = x.marks.has_missing_values or x.marks.is_from_search
    if x.spec.size > LARGEST_AT_ONCE or is_marked:
        return _in_two_passes(x, axes, dtype)
    return _AT_ONCE((axes, dtype), x)


log_softmax = _along_an_axis(_log_softmax, _log_softmax_vjp)
