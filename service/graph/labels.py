"""Labels, as slots: 1 to `groups` for the groups, 0 for an element that is left out, and one more for a bad label."""

from typing import NamedTuple

import numpy as np

from service.core.dtypes import BOOL, INT64, UINT64, Array
from service.core.specs import Spec
from service.core.views import part_of
from service.graph.checks import unless
from service.graph.elementwise import formula
from service.graph.expr import Expr
from service.graph.gathering import take
from service.graph.leaves import constant
from service.graph.rearranging import materialise, place, reshape
from service.kernels.numeric import as_float64

FEW_LABELS = 2**16


def _slots(labels: Array, groups: Array) -> Array:
    if labels.dtype.kind == "f":
        whole = np.where(labels == np.floor(labels), np.minimum(as_float64(labels), groups), groups)
        return np.where(labels >= 0, whole + 1, 0)
    bounded = np.minimum(labels, np.uint64(groups)) if labels.dtype == UINT64 else labels
    return np.asarray(bounded.astype(INT64, copy=False).clip(-1, groups) + 1)


_SLOTS = formula("slots", _slots, cost=2, temporaries=2)
_IS_BAD = formula("is bad", np.greater)


class Labels(NamedTuple):
    """A tensor of labels, and where the request has it."""

    values: Expr
    groups: int
    field: str

    @property
    def _count(self) -> Expr:
        return constant(self.groups, Spec(INT64, ()))

    @property
    def slots(self) -> Expr:
        return _SLOTS(INT64, self.values, self._count)

    def slots_for(self, x: Expr) -> Expr:
        """A few are worked out beforehand. The loop over x then has no step to run, and need not take small blocks."""
        size = self.values.spec.size
        return materialise(self.slots) if size <= FEW_LABELS <= x.spec.size // 16 else self.slots

    def checked(self, result: Expr) -> Expr:
        """The result, but only if no label is bad."""
        fault = f"The label at flat position {{}} is not a whole number below {self.groups}, the number of groups."
        return unless(_IS_BAD(BOOL, self.slots, self._count), fault, self.field, result)


def of_own_group(each_group: Expr, slots: Expr) -> Expr:
    """For each element, what its group has along the last axis, or zero."""
    *lines, groups = each_group.shape
    padded = place([each_group], [part_of((*lines, groups + 2), each_group.shape, len(lines), 1)])
    found = take(padded, reshape(slots, (*[1] * (len(lines) - len(slots.shape)), *slots.shape, 1)), len(lines))
    return reshape(found, found.shape[:-1])
