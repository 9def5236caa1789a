"""Group ids, as slots: 1 to `groups` for the groups, 0 for an element that is left out, and one more for a bad id."""

from typing import NamedTuple

import numpy as np

from service.core.dtypes import BOOL, INT64, UINT64, Array
from service.core.specs import Spec
from service.core.views import part_of
from service.graph.checks import unless
from service.graph.control import materialise
from service.graph.elementwise import formula
from service.graph.expr import Expr
from service.graph.gathering import take
from service.graph.leaves import constant
from service.graph.rearranging import place, reshape
from service.kernels.numeric import as_float64

FEW_IDS = 2**16


def _slots(ids: Array, groups: Array) -> Array:
    if ids.dtype.kind == "f":
        whole = np.where(ids == np.floor(ids), np.minimum(as_float64(ids), groups), groups)
        return np.where(ids >= 0, whole + 1, 0)
    bounded = np.minimum(ids, np.uint64(groups)) if ids.dtype == UINT64 else ids
    return np.asarray(bounded.astype(INT64, copy=False).clip(-1, groups) + 1)


_SLOTS = formula("slots", _slots, cost=2, temporaries=2)
_IS_BAD = formula("is bad", np.greater)


class GroupIds(NamedTuple):
    """A tensor that says which group each element is in, and where the request has it."""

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
        return materialise(self.slots) if size <= FEW_IDS <= x.spec.size // 16 else self.slots

    def checked(self, result: Expr) -> Expr:
        """The result, but only if no id is bad."""
        fault = f"The group id at flat position {{}} is not a whole number below {self.groups}, the number of groups."
        return unless(_IS_BAD(BOOL, self.slots, self._count), fault, self.field, result)


def of_own_group(each_group: Expr, slots: Expr) -> Expr:
    """For each element, what its group has along the last axis, or zero."""
    *lines, groups = each_group.shape
    padded = place([each_group], [part_of((*lines, groups + 2), each_group.shape, len(lines), 1)])
    found = take(padded, reshape(slots, (*[1] * (len(lines) - len(slots.shape)), *slots.shape, 1)), len(lines))
    return reshape(found, found.shape[:-1])
