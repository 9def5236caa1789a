"""Rank and sort. Nothing here is a sketch: every answer is exact, at any size."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Annotated

from pydantic import Field, PlainValidator

from service.core.dtypes import AS_COUNT, AS_FLOAT, AS_INPUT, Returns
from service.core.errors import Refusal, show
from service.core.fields import Flag, number, one_of
from service.graph.expr import Expr, Primitive
from service.graph.percentiles import percentiles, percentiles_of_groups
from service.graph.ranking import BEST_POSITIONS, BEST_VALUES
from service.graph.rearranging import reshape
from service.graph.reductions import reduced_spec, with_own_axis_in_place
from service.graph.screening import screened
from service.graph.sorting import argsort, sort
from service.kernels.quantiles import METHODS, Quantiles
from service.ops.arguments import Count, FilterArguments, OneAxisArguments, ValueArguments, at_least_one
from service.ops.axes import REORDERED, Own, reducing
from service.ops.grouped import group_ids, slots_along, with_groups_apart
from service.ops.op import Example, Op
from service.ops.reduction import scope_of
from service.ops.units import of_the_first

MOST_PERCENTILES = 1024

ordering = partial(Op, family="order")


class RankArguments(FilterArguments):
    k: Count = Field(description="How many to find in each line.")
    smallest: Flag = Field(False, description="Find the smallest, and not the greatest.")
    skip_nan: Flag = Field(True, description="Leave NaNs out. If false, they come first.")


class MedianArguments(ValueArguments):
    method: Annotated[str, one_of(*METHODS)] = Field("linear", description="What to give between two elements.")


def _percent(value: object) -> float:
    if not 0 <= (q := number(value)) <= 100:
        raise Refusal("invalid_field", f"q is {show(q)}, but must be from 0 to 100.")
    return q


def _percents(value: object) -> float | tuple[float, ...]:
    if isinstance(value, list) and not 0 < len(value) <= MOST_PERCENTILES:
        raise Refusal("invalid_field", f"q has {len(value)} entries, but may have 1 to {MOST_PERCENTILES}.")
    return tuple(map(_percent, value)) if isinstance(value, list) else _percent(value)


class PercentileArguments(MedianArguments):
    q: Annotated[float | tuple[float, ...], PlainValidator(_percents, json_schema_input_type=list[float] | float)] = (
        Field(description="Which percentile, from 0 to 100. A list makes a new axis.")
    )

    @property
    def extra_steps(self) -> int:
        """Their gradient has some steps for each percentile."""
        return super().extra_steps + (4 * len(self.q) if isinstance(self.q, tuple) else 0)


class SortArguments(OneAxisArguments):
    descending: Flag = Field(False, description="Put the greatest first.")


def _best(primitive: Primitive, returns: Returns) -> Callable[[RankArguments, Expr], Expr]:
    def build(given: RankArguments, x: Expr) -> Expr:
        scope = scope_of(given, [x], returns.of(x.dtype))._replace(
            given=given.smallest, extent=at_least_one(given.k, "k")
        )
        if given.k > (length := math.prod(x.shape[axis] for axis in scope.axes)):
            raise Refusal("invalid_field", f"k is {given.k}, but there are only {length} to choose from.", "k")
        if scope.condition is None:
            x = screened(x, scope.axes, given.k, given.smallest)
        return with_own_axis_in_place(primitive(scope, x), scope.axes, scope.keep_dims)

    return build


def _percentile(given: MedianArguments, x: Expr, *others: Expr) -> Expr:
    scope = scope_of(given, [x], AS_FLOAT.of(x.dtype))._replace(given=None)
    q = getattr(given, "q", 50)
    # Through text, so that 99.9 is that very number, and not the float nearest to it.
    fractions = tuple((Fraction(str(each)) / 100).as_integer_ratio() for each in (q if isinstance(q, tuple) else [q]))
    quantiles = Quantiles(fractions, given.method)
    shape = reduced_spec(scope, x).shape
    if ids := group_ids(given, x, *others):
        found = percentiles_of_groups(x, slots_along(ids, x, scope.axes), ids.groups, scope, quantiles)
        found = reshape(found, (*shape, ids.groups * len(fractions)))
        found = with_own_axis_in_place(found, scope.axes, scope.keep_dims)
        return ids.checked(with_groups_apart(found, scope.axes, ids.groups) if isinstance(q, tuple) else found)
    found = percentiles(x, scope, quantiles)
    if not isinstance(q, tuple):
        return reshape(found, shape)
    return with_own_axis_in_place(reshape(found, (*shape, len(q))), scope.axes, scope.keep_dims)


def _sorting(function: Callable[[Expr, int, bool], Expr]) -> Callable[[SortArguments, Expr], Expr]:
    return lambda given, x: function(x, given.axis(len(x.shape)), given.descending)


def _axis_of_percentiles(given: MedianArguments) -> list[Own]:
    q = getattr(given, "q", None)
    return [Own("percentile", q)] if isinstance(q, tuple) else []


_RANKED = reducing(lambda _: [Own("rank")])
_FEWER = "The earlier wins a tie. Where fewer than k take part, the rest are"
percentile_of = partial(
    ordering,
    build=_percentile,
    input_counts=(1, 2),
    axes=reducing(_axis_of_percentiles),
    units=of_the_first,
    returns=AS_FLOAT.about,
    gradient="Each of the two neighbours gets its weight, which the elements that tie for it share.",
    edges="Where no element takes part, or a NaN does, the result is NaN. A weight of 0 ignores an infinite neighbour.",
)
sorting = partial(
    ordering,
    arguments=SortArguments,
    axes=REORDERED,
    edges="It is stable, and NaNs come last in either direction. A line must fit in memory.",
)

TOP_K = ordering(
    "top_k",
    "The k greatest elements, best first.",
    onnx_name="TopK",
    tensorflow_names=("TopKV2",),
    arguments=RankArguments,
    returns=AS_INPUT.about,
    build=_best(BEST_VALUES, AS_INPUT),
    axes=_RANKED,
    units=of_the_first,
    gradient="The output's gradient goes to the elements that were picked.",
    edges=f"{_FEWER} NaN, or an integer dtype's worst value.",
    example=Example([3, 9, 1, 7], k=2, gives=[9, 7]),
)
ARG_TOP_K = ordering(
    "arg_top_k",
    "The indices of the k greatest elements, best first, as imax counts them.",
    arguments=RankArguments,
    returns=AS_COUNT.about,
    build=_best(BEST_POSITIONS, AS_COUNT),
    axes=_RANKED,
    edges=f"{_FEWER} -1.",
    example=Example([3, 9, 1, 7], k=2, gives=[1, 3]),
)
PERCENTILE = percentile_of(
    "percentile",
    "The value at position q (n - 1) / 100 in order.",
    arguments=PercentileArguments,
    example=Example([1, 2, 3, 4, 5], q=[25, 90], gives=[2, 4.6]),
)
MEDIAN = percentile_of(
    "median", "The 50th percentile.", arguments=MedianArguments, example=Example([7, 1, 2, 4], gives=3)
)
SORT = sorting(
    "sort",
    "Each line along one axis, in order.",
    returns=AS_INPUT.about,
    build=_sorting(sort),
    units=of_the_first,
    gradient="The output's gradient, put back in place.",
    example=Example([3, 1, 2], gives=[1, 2, 3]),
)
ARGSORT = sorting(
    "argsort",
    "The indices that would sort each line along one axis.",
    returns=AS_COUNT.about,
    build=_sorting(argsort),
    example=Example([3, 1, 2], gives=[1, 2, 0]),
)
