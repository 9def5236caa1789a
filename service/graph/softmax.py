"""Softmax and its logarithm: one pass for each line's sum of exponentials, and one more for the elements.

A softmax takes each exponential only once where it can have whole lines: at once if the tensor is small, and in one
pass if its lines fit a block.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, Array, DType, Shape
from service.core.regions import Ranges, in_parts, lengths, place_in, with_range
from service.core.specs import Spec
from service.core.views import following
from service.graph.elementwise import formula
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Elementwise, Readable, Whole
from service.graph.rearranging import total
from service.graph.reductions import Scope, state_of
from service.graph.slopes import times_slope
from service.graph.sorting import grain_of_runs
from service.kernels import logarithms
from service.kernels.folds import SMALL, WIDE_TEMPORARIES
from service.kernels.logarithms import LOG_OF_EXPONENTIALS
from service.kernels.numeric import as_result, working

LARGEST_AT_ONCE = SMALL  # elements
IN_CACHE = 2**16  # elements of the lines that are worked on together
MOST_IN_ONE_PASS = 2**18  # and how many those may be, if the lines are long


def _shifted(x: Array, top: Array, rest: Array) -> Array:
    """A line whose greatest element is infinite has no softmax."""
    top = np.where(np.isinf(rest), np.nan, top)
    wide = working(x).astype(FLOAT64)
    fits = wide.shape == np.broadcast_shapes(wide.shape, top.shape)
    return np.asarray(np.subtract(wide, top, out=wide if fits else None))


def _softmax(x: Array, top: Array, rest: Array) -> Array:
    shares = _shifted(x, top, rest)
    np.exp(shares, out=shares)
    shares /= 1 + rest
    return shares


def _softmax_to_round(x: Array, top: Array, rest: Array) -> Array:
    """A narrow result has no use for the last bits, which a gradient needs as its terms cancel."""
    x = working(x)
    is_quick = x.dtype == FLOAT32 and x.shape == np.broadcast_shapes(x.shape, top.shape, rest.shape)
    return logarithms.softmax_of_part(x, top, rest) if is_quick else _softmax(x, top, rest)


def _log_softmax(x: Array, top: Array, rest: Array) -> Array:
    logs = _shifted(x, top, rest)
    logs -= np.log1p(rest)
    return logs


_LESS = formula("less a part", np.subtract, lambda: 1, lambda: -1)


def _softmax_vjp(g: Expr, axes: Shape, values: Mapping[str, Expr]) -> Expr:
    return times_slope(_LESS(FLOAT64, g, total(times_slope(g, _softmax, values), axes)), _softmax, values)


def _log_softmax_vjp(g: Expr, axes: Shape, values: Mapping[str, Expr]) -> Expr:
    return _LESS(FLOAT64, g, times_slope(total(g, axes), _softmax, values))


def _in_one_pass(node: Expr) -> Assembled | None:
    ((axis,), dtype), shape = node.arguments, node.shape
    least = math.prod(shape[axis:])  # strips of columns would be no quicker than two passes
    if least > MOST_IN_ONE_PASS:
        return None
    grain = grain_of_runs(shape, axis, shape[axis], max(least, IN_CACHE))

    def read(ranges: Ranges, x: Readable) -> Array:
        result = np.empty(lengths(ranges), dtype)
        for part in in_parts(ranges, grain):
            lines = with_range(part, axis, range(shape[axis]))
            result[place_in(part, ranges)] = logarithms.softmax(x.read(lines), axis, dtype)[place_in(part, lines)]
        return result

    view = following(shape, shape, (None if each == axis else each for each in range(len(shape))))
    return Assembled(read, (view,), 32, grain=grain, reads=(grain,), temporaries=WIDE_TEMPORARIES * math.prod(grain))


def _along_an_axis(
    name: str,
    function: Callable[..., Array],
    backward: Callable[[Expr, Shape, Mapping[str, Expr]], Expr],
    in_one_pass: Callable[[Expr], Assembled | None] = lambda _: None,
) -> Callable[[Expr, Shape, DType], Expr]:
    def lower(node: Expr) -> Elementwise:
        dtype = node.dtype
        form = Elementwise(lambda *blocks: as_result(function(*blocks), dtype), 24, WIDE_TEMPORARIES)
        return form._replace(in_one_pass=in_one_pass(node))

    def vjp(node: Expr, g: Expr, position: int) -> Expr | None:
        """All of it goes straight to x, and none by way of the sums."""
        values = dict(zip(("x", "top", "rest"), node.inputs, strict=True))
        return None if position else backward(g, node.arguments[0], values)

    primitive = Primitive(name, lambda arguments, x, *_: Spec(arguments[1], x.shape), lower, vjp)
    return lambda x, axes, dtype: primitive(
        (axes, dtype), x, *state_of(LOG_OF_EXPONENTIALS, Scope(axes, dtype), [x]).values()
    )


def _lower_at_once(node: Expr) -> Whole:
    ((axis,), dtype), size = node.arguments, node.spec.size
    return Whole(lambda x: logarithms.softmax(x, axis, dtype), 32 * size, WIDE_TEMPORARIES * size)


def _at_once_vjp(node: Expr, g: Expr, _: int) -> Expr:
    (axes, dtype), (x,) = node.arguments, node.inputs
    return _softmax_vjp(g, axes, {"x": x, **state_of(LOG_OF_EXPONENTIALS, Scope(axes, dtype), [x])})


def _at_once_in_a_stack(node: Expr, x: Expr) -> Expr:
    axes, dtype = node.arguments
    return node.op((tuple(axis + 1 for axis in axes), dtype), x)


_AT_ONCE = Primitive(
    "softmax", lambda arguments, x: Spec(arguments[1], x.shape), _lower_at_once, _at_once_vjp, _at_once_in_a_stack
)
_in_passes = _along_an_axis("softmax in passes", _softmax_to_round, _softmax_vjp, _in_one_pass)


def softmax(x: Expr, axes: Shape, dtype: DType) -> Expr:
    """Gaps and failed searches can be followed only through an elementwise form."""
    is_marked = x.marks.has_missing_values or x.marks.is_from_search
    if x.spec.size > LARGEST_AT_ONCE or is_marked:
        return _in_passes(x, axes, dtype)
    return _AT_ONCE((axes, dtype), x)


log_softmax = _along_an_axis("log_softmax", _log_softmax, _log_softmax_vjp)
