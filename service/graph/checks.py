"""Faults that only a tensor's values show."""

from collections.abc import Callable

import numpy as np

from service.core.dtypes import Array
from service.graph.expr import BadValues, Expr
from service.graph.forms import Constant, Form, Reduction
from service.kernels.conditions import Condition
from service.kernels.folds import Reducing
from service.kernels.searches import FINDING_FIRST


def unless_any(x: Expr, is_bad: Condition, fault: Callable[[int], BadValues], result: Array) -> Form:
    """A scalar result, or the fault for the first bad element's flat position.

    It is a reduction of its own, so that the first is found however little of the job's result is wanted.
    """
    if not x.spec.size:
        return Constant(result)

    def finish(first: Array) -> Array:
        if (position := int(first.max())) >= 0:
            raise fault(position)
        return np.full(first.shape, result)

    return Reduction(Reducing(FINDING_FIRST, x.spec, tuple(range(len(x.shape))), is_bad), finish)
