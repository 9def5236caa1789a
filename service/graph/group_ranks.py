"""The element of some rank in each group of a long line, found a digit at a time in memory that goes with the groups.

Each pass counts the next digit of the keys that begin as their own group's wanted one does. With decimal digits, for
rank 3 in a group of 14, 52, 57, 58 and 91:

    pass 1    the tens are 1, 5, 5, 5, 9    rank 3 has a 5, and is rank 2 among those that do
    pass 2    their units are 2, 7, 8       rank 2 has an 8, so the element is 58
"""

from functools import partial

import numpy as np

from service.core.dtypes import FLOAT64, INT64, UINT64, Array, DType, is_float
from service.core.specs import Spec
from service.graph.elementwise import formula, meets, select
from service.graph.expr import Expr, Primitive, joint_shape
from service.graph.forms import Elementwise
from service.graph.groups import of_own_group
from service.graph.histograms import count_along_last
from service.graph.leaves import constant
from service.graph.rearranging import broadcast, reshape, total
from service.graph.reductions import Scope, taking_part
from service.graph.scans import RUNNING_SUMS
from service.kernels.conditions import MODE_NAMED, Comparison
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.quantiles import Digit, Quantiles, digits_for
from service.kernels.sorting import keys_of, values_of

# Its arguments are the result's dtype, a function, and what that takes before the blocks.
_STEP = Primitive(
    "step of a search",
    lambda arguments, *inputs: Spec(arguments[0], joint_shape(inputs)),
    lambda node: Elementwise(partial(*node.arguments[1:]), 16, WIDE_TEMPORARIES),
)
_IS_PASSED = formula("is passed", np.less_equal)
_TIMES = formula("times", np.multiply)
_MINUS = formula("minus", np.subtract)


def _cell(digit: Digit, x: Array, slots: Array, start: Array) -> Array:
    """A slot for each group and digit, or 0. A key below the start wraps to a large offset."""
    offsets = (keys_of(x).astype(UINT64) - start) >> np.uint64(digit.shift)
    is_counted = (offsets < 1 << digit.bits) & (slots > 0)
    return np.where(is_counted, ((slots - 1) << digit.bits) + offsets.astype(INT64) + 1, 0)


def _narrowed(digit: Digit, start: Array, found: Array) -> Array:
    return np.asarray(start + (found.astype(UINT64) << np.uint64(digit.shift)))


def _rank(quantile: Quantiles, is_upper: bool, n: Array) -> Array:
    rank, weight = quantile.locate(n)
    return np.asarray(rank + (is_upper & (weight > 0)), FLOAT64)


def _weight(quantile: Quantiles, n: Array, nans: Array) -> Array:
    return np.where((n == 0) | (nans > 0), np.nan, quantile.locate(n)[1])


def _value(dtype: DType, keys: Array) -> Array:
    return values_of(keys, dtype)


def _only_groups(groups: int, slots: Array) -> Array:
    return np.where(slots > groups, 0, slots)


class GroupSearch:
    """What the searches in one tensor share. Its results keep the reduced axes, and end in [groups, 1]."""

    def __init__(self, x: Expr, slots: Expr, groups: int, scope: Scope, searches: int) -> None:
        self._x, self._slots, self._groups, self._axes = x, slots, groups, scope.axes
        self._digits = digits_for(x.dtype, searches)
        self._taking_part = broadcast(taking_part(x, scope, _STEP((INT64, _only_groups, groups), slots)), x.shape)
        self._n = self._counts(self._taking_part, 1)
        self._nans = none = constant(0, Spec(INT64, ()))
        if is_float(x.dtype) and not scope.skip_nan:
            is_nan = meets(Comparison(MODE_NAMED["is_nan"]), x)
            self._nans = self._counts(select(is_nan, self._taking_part, none), 1)

    def neighbours(self, quantile: Quantiles) -> list[Expr]:
        """The lower one, the upper one and its weight."""
        ranks = (_STEP((FLOAT64, _rank, quantile, is_upper), self._n) for is_upper in (False, True))
        return [*map(self._at, ranks), _STEP((FLOAT64, _weight, quantile), self._n, self._nans)]

    def _at(self, rank: Expr) -> Expr:
        last = len(rank.shape) - 1
        start = own_start = constant(0, Spec(UINT64, ()))
        for digit in self._digits:
            counts = self._counts(_STEP((INT64, _cell, digit), self._x, self._taking_part, own_start), 1 << digit.bits)
            is_passed = _IS_PASSED(FLOAT64, RUNNING_SUMS((last, INT64), counts), rank)
            rank = _MINUS(FLOAT64, rank, total(_TIMES(FLOAT64, is_passed, counts), (last,)))
            start = _STEP((UINT64, _narrowed, digit), start, total(is_passed, (last,)))
            own_start = of_own_group(reshape(start, start.shape[:-1]), self._slots)
        return _STEP((FLOAT64, _value, self._x.dtype), start)

    def _counts(self, cells: Expr, in_a_group: int) -> Expr:
        counts = count_along_last(cells, self._axes, True, self._groups * in_a_group)
        return reshape(counts, (*counts.shape[:-1], self._groups, in_a_group))
