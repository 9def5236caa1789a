"""Faults that only a tensor's values show."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from service.core.dtypes import BOOL, Array
from service.core.specs import Spec
from service.graph.elementwise import formula
from service.graph.expr import BadValues, Expr, Primitive
from service.graph.forms import Constant, Form, Reduction
from service.kernels.conditions import MODE_NAMED, Comparison, Condition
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


def _lower_check(node: Expr) -> Form:
    (fault, field), (is_bad,) = node.arguments, node.inputs
    is_true = Comparison(MODE_NAMED["not_equals"])
    return unless_any(is_bad, is_true, lambda at: BadValues(id(node), fault.format(at), field), np.array(True))


_CHECK = Primitive("check", lambda *_: Spec(BOOL, ()), _lower_check)
_ONCE_CHECKED = replace(formula("once checked", lambda result, _: result, lambda: 1, lambda: 0), is_arithmetic=True)


def unless(is_bad: Expr, fault: str, field: str, result: Expr) -> Expr:
    """The result, but only if a mask holds nowhere. `fault` has {} for the first flat position where it does.

    The mask is checked beside the result's own work, and so in the same pass.
    """
    return _ONCE_CHECKED(result.dtype, result, _CHECK((fault, field), is_bad))
