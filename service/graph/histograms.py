"""Histograms, as each element's slot and a count of the slots."""

import numpy as np

from service.core.dtypes import FLOAT64, INT64, Array, Shape
from service.core.specs import Spec
from service.graph.expr import Expr, Primitive
from service.graph.forms import Elementwise, Whole
from service.graph.leaves import positions
from service.graph.rearranging import unbroadcast
from service.graph.reductions import Scope, reducer, with_own_axis_in_place
from service.graph.slopes import times_slope
from service.kernels.binning import EvenBins, even_edges, rounded, searched_slots, slot_dtype
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.grouping import counting_slots, counting_values


def _table(values: bytes) -> Array:
    return np.frombuffer(values, FLOAT64)


def span_of(low: Array, high: Array) -> tuple[float, float]:
    """From the least and the greatest finite element, of which there may be one or none."""
    if low > high:
        return 0.0, 1.0
    margin = 0.5 if low == high else 0.0
    return float(rounded(low, -np.inf).item()) - margin, float(rounded(high, np.inf).item()) + margin


def _lower_even_slots(node: Expr) -> Elementwise:
    bins = EvenBins(node.arguments)
    return Elementwise(lambda x, low, high: bins.slots(x, *span_of(low, high)), 8, 32)


def _lower_searched_slots(node: Expr) -> Elementwise:
    edges = _table(node.arguments)
    return Elementwise(lambda x: searched_slots(x, edges), 64, WIDE_TEMPORARIES)


def _lower_even_edges(node: Expr) -> Whole:
    bins = node.arguments
    return Whole(lambda low, high: even_edges(*span_of(low, high), bins), 4 * bins, 2 * node.spec.nbytes)


def _even_edges_vjp(node: Expr, g: Expr, position: int) -> Expr:
    values = {"edge": positions(node.arguments + 1), "low": node.inputs[0], "high": node.inputs[1]}
    return unbroadcast(times_slope(g, _pull, values, bins=node.arguments, is_high=bool(position)), ())


def _pull(edge: Array, low: Array, high: Array, bins: int, is_high: bool) -> Array:
    return np.asarray((low <= high) * (edge / bins if is_high else 1 - edge / bins))


def _lower_listed_edges(node: Expr) -> Whole:
    return Whole(_table(node.arguments).copy, node.spec.size)


def _as_even_slots(bins: int, x: Expr, *_: Expr) -> Spec:
    return Spec(slot_dtype(bins), x.shape)


def _as_slots(_: object, x: Expr, *__: Expr) -> Spec:
    return Spec(INT64, x.shape)


# These two take the number of bins, and the least and the greatest value.
EVEN_SLOTS = Primitive("even slots", _as_even_slots, _lower_even_slots, batch=lambda *_: None)  # it takes one span
EVEN_EDGES = Primitive("even edges", lambda bins, *_: Spec(FLOAT64, (bins + 1,)), _lower_even_edges, _even_edges_vjp)
# These two take the edges as the bytes of float64.
SEARCHED_SLOTS = Primitive("searched slots", _as_slots, _lower_searched_slots)
LISTED_EDGES = Primitive("listed edges", lambda edges: Spec(FLOAT64, _table(edges).shape), _lower_listed_edges)

_COUNT_SLOTS = reducer("count slots", counting_slots, 0)
_COUNT_VALUES = reducer("count values", counting_values, 0)


def count_values(x: Expr, groups: int) -> Expr:
    """How often each value occurs in all of x, whose dtype has no value outside the groups."""
    return _COUNT_VALUES(Scope(tuple(range(len(x.shape))), INT64, False, given=groups, extent=groups), x)


def count_slots(slots: Expr, axes: Shape, keep_dims: bool, groups: int) -> Expr:
    return with_own_axis_in_place(count_along_last(slots, axes, keep_dims, groups), axes, keep_dims)


def count_along_last(slots: Expr, axes: Shape, keep_dims: bool, groups: int) -> Expr:
    """How often each slot occurs, along a new last axis."""
    return _COUNT_SLOTS(Scope(axes, INT64, keep_dims, given=groups, extent=groups), slots)
