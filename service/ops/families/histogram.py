"""Count how many elements fall in each bin, or are in each group."""

import math
from functools import partial
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import Field, PlainValidator

from service.core.dtypes import AS_COUNT, FLOAT64, INT64, Array, is_float
from service.core.errors import Refusal
from service.core.fields import NonFinite, number
from service.core.specs import Spec
from service.graph.elementwise import formula
from service.graph.expr import Expr
from service.graph.groups import GroupIds
from service.graph.histograms import EVEN_EDGES, EVEN_SLOTS, LISTED_EDGES, SEARCHED_SLOTS, count_slots, count_values
from service.graph.leaves import constant
from service.graph.rearranging import reshape
from service.graph.reductions import taking_part
from service.kernels.binning import even_edges
from service.kernels.conditions import Junction
from service.ops.arguments import Arguments, Count, ReductionArguments, ValueArguments, at_least_one
from service.ops.axes import GROUPS, REDUCED, UNRELATED, AxisRule, Own, reducing
from service.ops.condition_forms import read_condition
from service.ops.families import same
from service.ops.grouped import group_ids, slots_along, with_groups_apart
from service.ops.op import Example, Op
from service.ops.reduction import scope_of
from service.ops.units import of_the_first

MOST_EDGES = 2**16

tallying = partial(Op, family="histogram", returns=AS_COUNT.about)

_IS_FINITE = read_condition("is_finite")


def _edges(value: object) -> tuple[float, ...]:
    if not isinstance(value, list) or len(value) == 1 or len(value) > MOST_EDGES:
        raise Refusal("invalid_field", f"edges must be a list of 2 to {MOST_EDGES} numbers.")
    edges = tuple(float(number(each)) for each in value)
    for position, (before, edge) in enumerate(pairwise(edges), 1):
        if not before < edge:
            raise Refusal("invalid_field", f"edges must increase, but the one at position {position} does not.")
    return edges


def _range(value: object) -> tuple[float, ...]:
    ends = tuple(float(number(each)) for each in value[:3]) if isinstance(value, list) else (math.nan,)
    if ends and not (len(ends) == 2 and -math.inf < ends[0] <= ends[1] < math.inf):
        raise Refusal("invalid_field", "range must be two finite numbers, the lesser first.")
    return ends


class HistogramArguments(ReductionArguments):
    bins: Count = Field(10, description="How many bins of equal width.")
    range: Annotated[tuple[float, ...], PlainValidator(_range, json_schema_input_type=list[float])] = Field(
        (),
        description="The first and the last edge. Absent: the span of the finite elements in the whole tensor.",
    )
    edges: Annotated[tuple[float, ...], PlainValidator(_edges, json_schema_input_type=list[float | NonFinite])] = Field(
        (), description="Every edge, increasing, in place of bins and range."
    )

    @property
    def extra_steps(self) -> int:
        """A plan keeps its table of edges."""
        return super().extra_steps + min(self.bins, MOST_EDGES) // 64


class GroupCountArguments(Arguments):
    groups: Count = Field(description="How many labels there are. They run from 0.")


def _listed(given: HistogramArguments) -> bytes:
    if given.edges and (given.range or (given.bins and "bins" in given.model_fields_set)):
        raise Refusal("invalid_field", "edges takes the place of bins and range. Give one or the other.", "edges")
    return np.array(given.edges, FLOAT64).tobytes()


def _ends(given: HistogramArguments, x: Expr) -> list[Expr]:
    at_least_one(given.bins, "bins")
    if given.range:
        return [constant(end, Spec(FLOAT64, ())) for end in given.range]
    terms = tuple(filter(None, (given.condition, _IS_FINITE if is_float(x.dtype) else None)))
    condition = Junction(np.logical_and, terms) if len(terms) > 1 else next(iter(terms), None)
    arguments = ValueArguments.model_construct(condition=condition, skip_nan=False)
    return [op.apply(arguments, [x]) for op in (same.MIN, same.MAX)]


def _histogram(given: HistogramArguments, x: Expr, *others: Expr) -> Expr:
    scope, edges = scope_of(given, [x], INT64), _listed(given)
    bins = len(given.edges) - 1 if edges else given.bins
    slots = taking_part(x, scope, SEARCHED_SLOTS(edges, x) if edges else EVEN_SLOTS(bins, x, *_ends(given, x)))
    if not (ids := group_ids(given, x, *others)):
        return count_slots(slots, scope.axes, scope.keep_dims, bins)
    pairs = _pairs(slots_along(ids, x, scope.axes), slots, ids.groups, bins)
    counts = count_slots(pairs, scope.axes, scope.keep_dims, ids.groups * bins)
    return ids.checked(with_groups_apart(counts, scope.axes, ids.groups))


def _bin_edges(given: HistogramArguments, x: Expr, *others: Expr) -> Expr:
    """All groups have the same."""
    given.axes(x.shape)
    group_ids(given, x, *others)
    return LISTED_EDGES(edges) if (edges := _listed(given)) else EVEN_EDGES(given.bins, *_ends(given, x))


def _bincount(given: GroupCountArguments, x: Expr) -> Expr:
    ids = GroupIds(x, at_least_one(given.groups, "groups"), "inputs[0]")
    if x.dtype in (np.uint8, np.uint16) and ids.groups > np.iinfo(x.dtype).max:  # so no id can be bad
        return count_values(x, ids.groups)
    return ids.checked(count_slots(ids.slots, tuple(range(len(x.shape))), False, ids.groups))


def _pair_slots(x: Array, y: Array, rows: Array, columns: Array) -> Array:
    return np.asarray(((x - 1) * columns + y) * ((x > 0) & (x <= rows) & (y > 0) & (y <= columns)))


_PAIR_SLOTS = formula("pair slots", _pair_slots, cost=8, temporaries=None)


def _pairs(x: Expr, y: Expr, rows: int, columns: int) -> Expr:
    """From the slots of a table's rows and of its columns, those of its cells."""
    return _PAIR_SLOTS(INT64, x, y, *(constant(count, Spec(INT64, ())) for count in (rows, columns)))


def _confusion_matrix(given: GroupCountArguments, x: Expr, y: Expr) -> Expr:
    if x.shape != y.shape:
        detail = f"The labels have shape {list(x.shape)} and the predictions {list(y.shape)}, but these must be equal."
        raise Refusal("shape_mismatch", detail, "inputs[1].shape")
    groups = at_least_one(given.groups, "groups")
    actual = GroupIds(x, groups, "inputs[0]")
    predicted = GroupIds(y, groups, "inputs[1]")
    slots = _pairs(actual.slots, predicted.slots, groups, groups)
    counts = count_slots(slots, tuple(range(len(x.shape))), False, groups**2)
    return predicted.checked(actual.checked(reshape(counts, (groups, groups))))


def _axis_of_bins(given: HistogramArguments) -> list[Own]:
    """Its coordinates are the lower edges, where those do not depend on the values."""
    lower = given.edges[:-1]
    if given.range and given.range[0] < given.range[1] and given.bins <= MOST_EDGES:
        lower = tuple(even_edges(given.range[0], given.range[1], given.bins)[:-1])
    return [Own("bin", lower)]


_ON_BAD_IDS = (
    "A negative or NaN label leaves its element out. Any other that is not a whole number below groups is refused."
)

HISTOGRAM = tallying(
    "histogram",
    "How many elements lie in each bin. Each is compared exactly with the float64 edges.",
    arguments=HistogramArguments,
    build=_histogram,
    input_counts=(1, 2),
    axes=reducing(_axis_of_bins),
    edges_from="histogram_bin_edges",
    edges="A bin includes its lower edge, and the last its upper one too. NaNs and values outside are not counted.",
    example=Example([0, 1, 1.5, 4], bins=2, range=[0, 4], gives=[3, 1]),
)
HISTOGRAM_BIN_EDGES = tallying(
    "histogram_bin_edges",
    "The edges that histogram uses, as a vector. For bins, they are np.linspace's.",
    arguments=HistogramArguments,
    returns="float64",
    build=_bin_edges,
    input_counts=(1, 2),
    axes=AxisRule(UNRELATED.result, REDUCED.inputs),
    units=of_the_first,
    gradient="With no range, the edges move with the least and the greatest element.",
    edges="Equal ends are moved half a unit apart each way. With no finite element, the edges run from 0 to 1.",
    example=Example([1, 2, 5], bins=2, gives=[1, 3, 5]),
)
BINCOUNT = tallying(
    "bincount",
    "How often each label occurs in the tensor.",
    tensorflow_names=("Bincount",),
    arguments=GroupCountArguments,
    build=_bincount,
    axes=AxisRule(lambda *_: [GROUPS]),
    edges=_ON_BAD_IDS,
    example=Example([0, 2, 2], groups=4, gives=[1, 0, 2, 0]),
)
CONFUSION_MATRIX = tallying(
    "confusion_matrix",
    "For labels and predictions: how often each label (a row) was predicted as each (a column).",
    input_counts=(2,),
    arguments=GroupCountArguments,
    build=_confusion_matrix,
    axes=AxisRule(lambda *_: [Own("actual"), Own("predicted")]),
    edges=_ON_BAD_IDS,
    example=Example([0, 1, 1], [0, 0, 1], groups=2, gives=[[1, 0], [1, 1]]),
)
