"""Elementwise arithmetic in 64-bit integers. A result is exact, or it is refused.

The inputs are int64 or uint64, and need not have the dtype of the result, which is each primitive's argument.
"""

import itertools
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from service.core.dtypes import FLOAT64, Array
from service.core.specs import Spec
from service.graph.elementwise import formula
from service.graph.expr import BadValues, Bounds, Expr, Primitive, joint_shape
from service.graph.forms import Elementwise
from service.graph.overflow import fits, fitting, hull
from service.kernels.elementwise import floor_divide, floor_mod, shift_count
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.numeric import as_result, magnitude, working
from service.kernels.overflow import bounds_of


def _primitive(name: str, lower: Callable[[Expr], Elementwise], reach: Callable[..., Bounds]) -> Primitive:
    return Primitive(
        name,
        lambda dtype, *inputs: Spec(dtype, joint_shape(inputs)),
        lower,
        bounds=lambda _, *bounds: reach(*bounds),
        is_arithmetic=True,
    )


def _at_corners(exact: Callable[..., int], *bounds: Bounds) -> Bounds:
    return hull(*itertools.starmap(exact, itertools.product(*bounds)))


def _arithmetic(name: str, ufunc: np.ufunc, exact: Callable[..., int]) -> Primitive:
    reach: Callable[..., Bounds] = partial(_at_corners, exact)

    def lower(node: Expr) -> Elementwise:
        wrapping = partial(ufunc, dtype=node.dtype, casting="unsafe")
        if fits(reach(*(x.bounds for x in node.inputs)), node.dtype):
            is_plain = all(x.dtype == node.dtype for x in node.inputs)
            return Elementwise(wrapping, 2, 0, ufunc if is_plain else None)
        dtype, fit = node.dtype, fitting(node, name)

        def checked(*blocks: Array) -> Array:
            result: Array = wrapping(*blocks)
            if fits(reach(*map(bounds_of, blocks)), dtype):  # as most do, and this is the cheaper test
                return result
            return fit(result, ufunc(*blocks, dtype=FLOAT64))

        return Elementwise(checked, 6, 32)

    return _primitive(name, lower, reach)


def _division(
    name: str, function: Callable[..., Array], estimate: Callable[..., Array], reach: Callable[..., Bounds]
) -> Primitive:
    def lower(node: Expr) -> Elementwise:
        node_id, dtype, fit = id(node), node.dtype, fitting(node, name)
        always_fits = fits(reach(*(x.bounds for x in node.inputs)), dtype)

        def divide(x: Array, y: Array) -> Array:
            if not y.all():
                mend = "Use / for floats, or replace the zeros first, as in x // where(y == 0, 1, y)."
                raise BadValues(node_id, f"An integer is divided by 0, which has no {name}. {mend}", "inputs[1]")
            result = as_result(function(x, y), dtype)
            return result if always_fits else fit(result, estimate(x, y, result))

        return Elementwise(divide, 64, WIDE_TEMPORARIES)

    return _primitive(name, lower, reach)


def _quotient_reach(x: Bounds, y: Bounds) -> Bounds:
    return hull(*x) if y[0] >= 0 else hull(*x, *map(operator.neg, x))


def _shift(name: str, ufunc: np.ufunc, exact: Callable[[int, int], int]) -> Primitive:
    """Its inputs may be of any width. NumPy shifts every bit out for a count that is past the last."""
    reach: Callable[..., Bounds] = partial(_at_corners, lambda x, count: exact(x, min(max(count, 0), 64)))

    def lower(node: Expr) -> Elementwise:
        node_id, dtype, fit = id(node), node.dtype, fitting(node, name)
        always_fits = fits(reach(*(x.bounds for x in node.inputs)), dtype)

        def shift(x: Array, y: Array) -> Array:
            if y.min(initial=0) < 0:
                raise BadValues(node_id, f"A {name} has a negative count. Shift the other way for that.", "inputs[1]")
            values = working(x.astype(dtype, copy=False))
            count = shift_count(y)
            result = as_result(ufunc(values, count.astype(values.dtype)), dtype)
            return result if always_fits else fit(result, np.ldexp(values.astype(FLOAT64), count))

        return Elementwise(shift, 4, WIDE_TEMPORARIES)

    return _primitive(name, lower, reach)


ADD = _arithmetic("sum", np.add, operator.add)
SUBTRACT = _arithmetic("difference", np.subtract, operator.sub)
MULTIPLY = _arithmetic("product", np.multiply, operator.mul)
NEGATE = _arithmetic("negative", np.negative, operator.neg)
SQUARE = _arithmetic("square", np.square, lambda x: x * x)
FLOOR_DIVIDE = _division("quotient", floor_divide, lambda x, y, _: x / y, _quotient_reach)
# A remainder lies between 0 and y, so y's own dtype holds it.
FLOOR_MOD = _division("remainder", floor_mod, lambda _, y, r: r.astype(y.dtype).astype(FLOAT64), lambda _, y: hull(*y))
# Its input may be of any width, and its result is unsigned.
ABS = replace(formula("abs", magnitude), bounds=lambda _, x: _at_corners(abs, x), is_arithmetic=True)
LEFT_SHIFT = _shift("left shift", np.left_shift, operator.lshift)
RIGHT_SHIFT = _shift("right shift", np.right_shift, operator.rshift)
# Their inputs have the result's dtype, which may be of any width.
BITWISE_AND = replace(formula("bitwise and", np.bitwise_and), is_arithmetic=True)
BITWISE_OR = replace(formula("bitwise or", np.bitwise_or), is_arithmetic=True)
