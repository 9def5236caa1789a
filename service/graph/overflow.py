"""Integer results that may not fit in 64 bits. Each is checked only if the bounds of its inputs leave a doubt.

A sum of a billion int32 is below 2^61, so it is not checked. A sum of two int64 is.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from service.core.dtypes import Array, DType, finite_range, name_of
from service.graph.expr import BadValues, Bounds, Expr, joint_shape
from service.kernels import overflow as kernels
from service.kernels.accumulator import Accumulator
from service.kernels.numeric import as_result
from service.kernels.overflow import Fitting, has_wrapped


def fits(bounds: Bounds, dtype: DType) -> bool:
    least, greatest = finite_range(dtype)
    return bool(least <= bounds[0] and bounds[1] <= greatest)


def hull(*values: int) -> Bounds:
    """With 0 inside, so that it holds for squares and for sums of fewer terms too."""
    return min(0, *values), max(0, *values)


def fitting(node: Expr, name: str) -> Fitting:
    """`name` is what the node's result is called."""
    node_id, dtype = id(node), node.dtype
    detail = (
        f"An integer {name} is too large for {name_of(dtype)}. Subtract an offset first, "
        "or work in floats with cast(x, datatype='float64'), which keeps about 16 digits."
    )

    def fit(wrapped: Array, estimate: Array) -> Array:
        result = as_result(wrapped, dtype)
        if has_wrapped(result, estimate):
            raise BadValues(node_id, detail, "inputs")
        return result

    return fit


class Overflow(NamedTuple):
    """How a reduction of integers may outgrow its dtype."""

    name: str
    reach: Callable[..., Bounds]  # of the exact result, from the number of elements and each input's bounds
    accumulator: Accumulator

    def checking(self, node: Expr) -> Accumulator | None:
        """The accumulator for a node, if that needs the check."""
        if not node.bounds:
            return None
        scope, domain = node.arguments, joint_shape(node.inputs)
        operands = node.inputs[:-1] if scope.is_grouped else node.inputs
        length = math.prod(domain[axis] for axis in scope.axes)
        if fits(self.reach(length, *(x.bounds for x in operands)), node.dtype):
            return None
        fit, estimate = fitting(node, self.name), self.accumulator.finish
        return replace(self.accumulator, finish=lambda *state: fit(state[0], estimate(*state)))


def _sum_reach(length: int, x: Bounds) -> Bounds:
    return hull(*(length * end for end in x))


def _product_reach(length: int, x: Bounds) -> Bounds:
    size = max(map(abs, x)) ** min(length, 65)  # more factors than that of 2 or more cannot fit either
    return -size if x[0] < 0 else 0, size


OF_A_SUM = Overflow("sum", _sum_reach, kernels.SUM)
OF_A_SUM_OF_SIZES = Overflow("sum", lambda length, x: _sum_reach(length, hull(*map(abs, x))), kernels.SUM_OF_SIZES)
OF_A_PRODUCT = Overflow("product", _product_reach, kernels.PRODUCT)
OF_A_DOT_PRODUCT = Overflow(
    "dot product", lambda length, x, y: _sum_reach(length, hull(*(a * b for a in x for b in y))), kernels.DOT_PRODUCT
)
