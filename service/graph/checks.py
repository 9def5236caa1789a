"""Faults that only a tensor's values show."""

import numpy as np

from service.core.dtypes import BOOL, Array
from service.core.specs import Spec
from service.graph.control import after
from service.graph.expr import BadValues, Expr, Primitive
from service.graph.forms import Constant, Form, Reduction
from service.kernels.conditions import MODE_NAMED, Comparison
from service.kernels.folds import Reducing
from service.kernels.searches import FINDING_FIRST

_IS_TRUE = Comparison(MODE_NAMED["not_equals"], 0)


def _lower_check(node: Expr) -> Form:
    """A reduction of its own, so that the first fault is found however little of the job's result is wanted."""
    fault, field = node.arguments
    (is_bad,) = node.inputs
    if not is_bad.spec.size:
        return Constant(np.array(True))
    node_id = id(node)

    def finish(first: Array) -> Array:
        if (position := int(first.max())) >= 0:
            raise BadValues(node_id, fault.format(position), field)
        return np.full(first.shape, True)

    every_axis = tuple(range(len(is_bad.shape)))
    return Reduction(Reducing(FINDING_FIRST, is_bad.spec, every_axis, _IS_TRUE), finish)


_CHECK = Primitive("check", lambda *_: Spec(BOOL, ()), _lower_check)


def check(is_bad: Expr, fault: str, field: str) -> Expr:
    """It refuses the request if a mask holds anywhere. `fault` has {} for the first flat position where it does."""
    return _CHECK((fault, field), is_bad)


def unless(is_bad: Expr, fault: str, field: str, result: Expr) -> Expr:
    """The result, but only if a mask holds nowhere."""
    return after(check(is_bad, fault, field), result)
