"""Look values up in a sorted vector. A short one is read whole, and of a long one only the elements that are probed."""

from typing import NamedTuple

import numpy as np

from service.core.dtypes import BOOL, INT64, Array
from service.core.regions import Ranges
from service.core.specs import Spec
from service.core.views import everything, following, part_of
from service.graph.checks import unless
from service.graph.elementwise import formula
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Readable
from service.graph.leaves import constant
from service.graph.rearranging import rearrange, reshape
from service.kernels.lookups import Side, bisected, comes_before
from service.kernels.numeric import canonical, working

LONGEST_READ = 2**16  # elements of the vector
AT_ONCE = 2**14  # values that are looked up together

_COMES_BEFORE = formula("comes before", comes_before, cost=4, temporaries=3)


class _Lookup(NamedTuple):
    side: Side
    asks_if_there: bool = False  # and not where


def _lower(node: Expr) -> Assembled:
    side, asks_if_there = node.arguments
    ordered, wanted = node.inputs
    *ones, length = ordered.shape
    whole = tuple(map(range, ordered.shape))
    is_short = length <= LONGEST_READ
    dtype = node.dtype

    def read(ranges: Ranges, vector: Readable, values: Readable) -> Array:
        held = working(canonical(vector.read(whole))).reshape(-1) if is_short else None

        def element_at(positions: Array) -> Array:
            if held is not None:
                return np.asarray(held[positions])
            return working(canonical(vector.take(whole, len(ones), positions.reshape(*ones, -1)))).reshape(-1)

        block = values.read(ranges)
        result = np.empty(block.size, dtype)
        for start in range(0, block.size, AT_ONCE):
            some = working(canonical(block.flat[start : start + AT_ONCE]))
            if held is not None and held.dtype == some.dtype:  # NumPy would take an int64 and a uint64 for floats
                found = np.searchsorted(held, some, side)
            else:
                found = bisected(element_at, length, some, side)
            if asks_if_there:
                found = element_at(np.minimum(found, length - 1)) == some
            result[start : start + AT_ONCE] = found
        return result.reshape(block.shape)

    views = following(ordered.shape, node.shape, [None] * len(whole)), everything(node.shape)
    probes = length.bit_length() + asks_if_there
    return Assembled(read, views, cost=8 * probes, indices=0 if is_short else probes * wanted.spec.size)


def _infer(lookup: _Lookup, _: Expr, values: Expr) -> Spec:
    return Spec(BOOL if lookup.asks_if_there else INT64, values.shape)


_LOOKUP = Primitive("look up", _infer, _lower, counts=True)


def _looked_up(lookup: _Lookup, ordered: Expr, values: Expr) -> Expr:
    if not ordered.spec.size:
        return constant(0, _infer(lookup, ordered, values))
    shape = values.shape or (1,)
    in_line = reshape(ordered, (*[1] * (len(shape) - 1), ordered.spec.size))  # as for a gather along the last axis
    return reshape(_LOOKUP(lookup, in_line, reshape(values, shape)), values.shape)


def places_in(ordered: Expr, values: Expr, side: Side) -> Expr:
    """As `np.searchsorted`."""
    return _looked_up(_Lookup(side), ordered, values)


def is_in(ordered: Expr, values: Expr) -> Expr:
    return _looked_up(_Lookup("left", asks_if_there=True), ordered, values)


def unless_unsorted(vector: Expr, field: str, result: Expr) -> Expr:
    """The result, but only if the vector is sorted."""
    (length,) = vector.shape
    if length < 2:
        return result
    earlier, later = (rearrange(vector, part_of(vector.shape, (length - 1,), 0, start)) for start in (0, 1))
    fault = "The vector to search must be sorted, with any NaNs last, but it falls after position {}. Use sort(a)."
    return unless(_COMES_BEFORE(BOOL, later, earlier), fault, field, result)
