"""Ops on neighbours along an axis: moving windows, blocks and runs."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, PlainValidator

from service.core.dtypes import AS_COUNT, AS_FLOAT, BOOL, INT64, Array, Shape, is_float
from service.core.errors import Refusal, either, show
from service.core.fields import Flag, integer, one_of
from service.core.names import Names
from service.core.specs import MAX_EXTENT, MAX_RANK
from service.core.views import Pick, View, view_of
from service.graph.elementwise import formula
from service.graph.expr import Expr
from service.graph.leaves import positions
from service.graph.rearranging import place, rearrange, reshape
from service.graph.reductions import Scope, reducer
from service.graph.windows import rolling
from service.kernels import runs
from service.kernels.windows import ACCUMULATORS, Window
from service.ops.arguments import (
    Arguments,
    Axes,
    Count,
    GroupArguments,
    OneAxisArguments,
    at_least_one,
    counted_from_start,
)
from service.ops.axes import REDUCED, AxisRule, Blocks, ResultAxis
from service.ops.families import boolean, count, floating, gather, order, same, scan, stats
from service.ops.grouped import group_ids
from service.ops.op import Example, Op

MOST_PADDED = 6  # axes. Each doubles the kinds of block that there are.

windowed = partial(Op, family="window")

_DECLARED = [op for family in (count, boolean, same, floating, stats) for op in vars(family).values()]
# Those that need no other input and no argument.
_REDUCTIONS = [
    op
    for op in (*_DECLARED, order.MEDIAN)
    if isinstance(op, Op)
    and 1 in op.input_counts
    and not any(field.is_required() for field in op.arguments.model_fields.values())
]
_NAMED = Names((name, op) for op in _REDUCTIONS for name in (op.name, *op.aliases))
_LONGEST_RUN = reducer("longest run", runs.LONGEST_RUN, 0)


def _reduction(name: str) -> Op:
    if op := _NAMED.get(name):
        return op
    choices = either(sorted((op.aliases or (op.name,))[0] for op in _REDUCTIONS))
    raise Refusal("invalid_field", f"Blocks cannot be reduced by {show(name)}. Use {choices}.")


def _reduction_name(value: object) -> str:
    return _reduction(value if isinstance(value, str) else show(value)).name


def _sides(value: object) -> Shape:
    sides = tuple(map(integer, value[: MAX_RANK + 1] if isinstance(value, list) else [value]))
    if not all(0 < side <= MAX_EXTENT for side in sides):
        raise Refusal("invalid_field", f"window is {show(value)}, but each side must be from 1 to 2^57.")
    return sides


class RollingArguments(OneAxisArguments):
    reduce: Annotated[str, one_of(*ACCUMULATORS)] = Field("mean", description="What to work out for each window.")
    window: Count = Field(description="How many elements a window has.")
    center: Flag = Field(False, description="Put each result at the middle of its window, and not at its end.")
    min_count: Count | None = Field(None, description="A window with fewer numbers gives NaN. Absent: window.")


class CoarsenArguments(Arguments):
    reduce: Annotated[str, PlainValidator(_reduction_name, json_schema_input_type=str)] = Field(
        "mean", description="The op that reduces each block, such as sum, max or median."
    )
    window: Annotated[Shape, PlainValidator(_sides, json_schema_input_type=list[int] | int)] = Field(
        description="The side of a block along each of dimensions, or one side for them all."
    )
    dimensions: Axes = Field((), description="The axes to cut into blocks. Absent or empty: all.")
    boundary: Annotated[str, one_of("exact", "trim", "pad")] = Field(
        "exact", description="What is left over along an axis is refused, is dropped, or makes a smaller block."
    )
    skip_nan: Flag | None = Field(None, description="As for the op that reduces each block.")

    def sides(self, shape: Shape) -> Shape:
        """Of a block, along every axis."""
        axes = counted_from_start(self.dimensions or range(len(shape)), len(shape), f"shape {list(shape)}")
        if len(set(axes)) < len(axes):
            raise Refusal("invalid_axis", "dimensions has an axis twice.", "dimensions")
        if len(self.window) not in (1, len(axes)):
            detail = f"window has {len(self.window)} sides, but must have one, or one for each of {len(axes)} axes."
            raise Refusal("invalid_field", detail, "window")
        by_axis = dict(zip(axes, itertools.cycle(self.window)))
        return tuple(by_axis.get(axis, 1) for axis in range(len(shape)))


def _rolling(given: RollingArguments, x: Expr) -> Expr:
    size = at_least_one(given.window, "window")
    least = size if given.min_count is None else at_least_one(given.min_count, "minCount")
    if least > size:
        raise Refusal("invalid_field", f"minCount is {least}, but a window has only {size} elements.", "minCount")
    after = (size - 1) // 2 if given.center else 0
    return rolling(x, Window(given.reduce, size - 1 - after, after, least, least < size), given.axis(len(x.shape)))


class _Stretch(NamedTuple):
    """Blocks of one size, along one axis."""

    start: int  # the first one's place in the result
    blocks: int
    side: int


def _stretches(given: CoarsenArguments, axis: int, size: int, side: int) -> list[_Stretch]:
    blocks, rest = divmod(size, side)
    if rest and given.boundary == "exact":
        detail = f"Axis {axis} has {size} elements, which do not make whole blocks of {side}."
        raise Refusal("shape_mismatch", f"{detail} Give boundary='trim' or boundary='pad'.", "window")
    whole = _Stretch(0, blocks, side if blocks else 1)
    if not rest or given.boundary == "trim":
        return [whole]
    return [whole, _Stretch(blocks, 1, rest)] if blocks else [_Stretch(0, 1, rest)]


def _box(base: Shape, starts: Sequence[int], shape: Sequence[int]) -> View:
    return view_of(base, tuple(shape), (Pick(start, 1, axis) for axis, start in enumerate(starts)))


def _reduced(given: CoarsenArguments, x: Expr, sides: Shape, part: Sequence[_Stretch]) -> Expr:
    """Each axis becomes two, of the blocks and within one, and the second ones are reduced."""
    op = _reduction(given.reduce)
    arguments = {} if given.skip_nan is None else {"skipNan": given.skip_nan}
    op.check_takes(arguments)
    starts = [each.start * side for each, side in zip(part, sides, strict=True)]
    values = rearrange(x, _box(x.shape, starts, [each.blocks * each.side for each in part]))
    shape: list[int] = []
    within = []
    for each in part:
        shape.append(each.blocks)
        if each.side > 1:
            within.append(len(shape))
            shape.append(each.side)
    if not within:  # no dimensions would mean all
        within.append(len(shape))
        shape.append(1)
    return op.apply(op.arguments.read({"dimensions": within, **arguments}), [reshape(values, tuple(shape))])


def _coarsen(given: CoarsenArguments, x: Expr) -> Expr:
    """The smaller blocks at the far edges are reduced by themselves, so no value has to stand for the padding."""
    sides = given.sides(x.shape)
    along = [_stretches(given, axis, size, side) for axis, (size, side) in enumerate(zip(x.shape, sides, strict=True))]
    if sum(len(each) > 1 for each in along) > MOST_PADDED:
        raise Refusal("invalid_field", f"At most {MOST_PADDED} axes can be padded. Trim some with a slice.", "boundary")
    parts = list(itertools.product(*along))
    results = [_reduced(given, x, sides, part) for part in parts]
    if len(parts) == 1:
        return results[0]
    shape = tuple(sum(each.blocks for each in stretches) for stretches in along)
    views = [_box(shape, [each.start for each in part], own.shape) for part, own in zip(parts, results, strict=True)]
    return place(results, views)


class RunArguments(OneAxisArguments, GroupArguments):
    pass


def _break_at(x: Array, is_first: Array, at: Array) -> Array:
    return np.where((x != 0) & ~np.isnan(x), np.where(is_first, at - 1, -1), at)


_BREAK_AT = formula("break", _break_at, cost=4, temporaries=4)
_BEFORE = formula("before", lambda at: np.maximum(at - 1, 0))
_DIFFERS = formula("differs", np.not_equal)
_SINCE = formula("since", np.subtract)
_AT_LEAST_0 = formula("at least 0", lambda longest: np.maximum(longest, 0))


def _longest_run(given: RunArguments, x: Expr, *others: Expr) -> Expr:
    """With groups, a run also ends where the group changes.

    x             1  1  0  1  1  1
    ids           0  0  0  0  1  1
    last break   -1 -1  2  2  3  3
    run so far    1  2  0  1  1  2      of which each group takes its greatest
    """
    axis = given.axis(len(x.shape))
    if not (ids := group_ids(given, x, *others)):
        return _LONGEST_RUN(Scope((axis,), INT64, given.keep_dims, skip_nan=is_float(x.dtype)), x)
    line = tuple(size if each == axis else 1 for each, size in enumerate(x.shape))
    at = positions(x.shape[axis])
    is_first = _DIFFERS(BOOL, ids.slots, gather.GATHER(ids.slots, _BEFORE(INT64, at)))
    breaks = _BREAK_AT(INT64, x, reshape(is_first, line), reshape(at, line))
    so_far = _SINCE(INT64, reshape(at, line), scan.CUMMAX(breaks, dimensions=axis))
    greatest = same.MAX if x.shape[axis] else same.SUM  # max refuses an empty axis
    return _AT_LEAST_0(
        INT64, greatest(so_far, ids.values, dimensions=axis, groups=ids.groups, keepDims=given.keep_dims)
    )


def _units_of_the_reduction(given: RollingArguments | CoarsenArguments, inputs: Sequence[Any]) -> Sequence[Any]:
    op = _reduction(given.reduce)
    return op.units(op.read_arguments({}), inputs)


def _axes_of_blocks(given: CoarsenArguments, shapes: Sequence[Shape], _: Shape) -> list[ResultAxis]:
    return [Blocks(axis, side) if side > 1 else axis for axis, side in enumerate(given.sides(*shapes))]


ROLLING = windowed(
    "rolling",
    "A moving sum, mean, min, max or std along one axis. As in xarray, std divides by n.",
    arguments=RollingArguments,
    returns=AS_FLOAT.about,
    build=_rolling,
    units=_units_of_the_reduction,
    gradient="None: asking for it is refused.",
    has_gradient=False,
    edges="A NaN, or a place past an end, is no number. A window with fewer than minCount numbers gives NaN.",
    example=Example([1, 3, 5, 9], reduce="mean", window=2, minCount=1, gives=[1, 2, 4, 7]),
)
COARSEN = windowed(
    "coarsen",
    "Reduce each block of neighbours to one element.",
    arguments=CoarsenArguments,
    returns="that of the op that reduces each block",
    build=_coarsen,
    axes=AxisRule(_axes_of_blocks),
    units=_units_of_the_reduction,
    gradient="That of the op that reduces each block.",
    edges="A NaN counts as it does for that op. With pad, the last block is reduced over the elements that it has.",
    example=Example([1, 3, 5, 9, 4], reduce="mean", window=2, boundary="pad", gives=[2, 7, 4]),
)
LONGEST_RUN = windowed(
    "longest_run",
    "The length of the longest stretch of true values along one axis.",
    arguments=RunArguments,
    input_counts=(1, 2),
    returns=AS_COUNT.about,
    build=_longest_run,
    axes=REDUCED,
    edges="A zero or a NaN ends a run, and so does a change of group. An empty line or group gives 0.",
    example=Example(np.array([1, 0, 1, 1, 1, 0], BOOL), gives=3),
)
