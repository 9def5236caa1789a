"""Count up, repeat, and ask how many there are. None of these holds its result, unless that is an output."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Annotated

import numpy as np
from pydantic import Field, PlainValidator

from service.core.dtypes import FLOAT64, INT64, Shape
from service.core.errors import Refusal, show
from service.core.fields import Number
from service.core.specs import MAX_EXTENT, Spec, check_shape
from service.graph.elementwise import formula
from service.graph.expr import Expr
from service.graph.gathering import take
from service.graph.leaves import constant, positions, vector
from service.graph.lookups import places_in
from service.graph.overflow import fits
from service.graph.rearranging import broadcast, reshape
from service.ops.arguments import Arguments, Axes, OneAxisArguments, counted_from_start, read_count
from service.ops.axes import UNRELATED, AxisRule, Cut, ResultAxis
from service.ops.op import Example, Op
from service.ops.units import of_the_first

sequencing = partial(Op, family="sequence")

# Integers may wrap on the way, as the result is known to fit.
_STEPPED = formula("stepped", lambda position, start, step: start + position * step, cost=2, temporaries=1)


class RangeArguments(Arguments):
    start: Number = Field(0, description="The first value.")
    stop: Number = Field(description="The values end before this one.")
    step: Number = Field(1, description="From each value to the next.")

    by_place = ("start", "stop", "step")

    @classmethod
    def names_by_place(cls, count: int, named: Sequence[str]) -> Sequence[str]:
        return ("stop",) if count == 1 and "stop" not in named else cls.by_place


def _repeats(value: object) -> int | Shape:
    return tuple(map(read_count, value)) if isinstance(value, list) else read_count(value)


class RepeatArguments(OneAxisArguments):
    repeats: Annotated[int | Shape, PlainValidator(_repeats, json_schema_input_type=list[int] | int)] = Field(
        description="How many times each element is to come, or a list with a count for each."
    )
    dimensions: Axes = Field((), description="The one axis to repeat along. Absent: the tensor is flattened.")

    by_place = ("repeats", "dimensions")


class SizeArguments(Arguments):
    dimensions: Axes = Field((), description="The axes to count along. Absent or empty: all.")

    by_place = ("dimensions",)


def _arange(given: RangeArguments) -> Expr:
    start, stop, step = given.start, given.stop, given.step
    are_integers = all(type(value) is int for value in (start, stop, step))
    for field, value in ("start", start), ("stop", stop), ("step", step):
        if not math.isfinite(value) or (are_integers and not fits((int(value), int(value)), INT64)):
            raise Refusal("invalid_field", f"{field} is {show(value)}, but must be a finite float or an int64.", field)
    if step == 0:
        raise Refusal("invalid_field", "step is 0, so the values would never reach stop.", "step")
    steps = -((start - stop) // step) if are_integers else (float(stop) - start) / step
    if steps > MAX_EXTENT:
        raise Refusal("invalid_shape", "This range has over 2^57 values. Take a longer step.", "step")
    scalar = Spec(INT64 if are_integers else FLOAT64, ())
    return _STEPPED(scalar.dtype, positions(math.ceil(max(steps, 0))), constant(start, scalar), constant(step, scalar))


def _repeat(given: RepeatArguments, x: Expr) -> Expr:
    if not given.dimensions:
        x = reshape(x, (x.spec.size,))
    axis = given.axis(len(x.shape))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    counts = given.repeats if isinstance(given.repeats, tuple) else (given.repeats,)
    if len(counts) == 1:
        shape = check_shape((*before, length * counts[0], *after))
        side_by_side = broadcast(reshape(x, (*before, length, 1, *after)), (*before, length, *counts, *after))
        return reshape(side_by_side, shape)
    if len(counts) != length:
        raise Refusal("shape_mismatch", f"repeats has {len(counts)} counts for {length} elements.", "repeats")
    check_shape((*before, sum(counts), *after))
    ends = vector(np.array([*accumulate(counts)], INT64))
    sources = places_in(ends, positions(sum(counts)), "right")
    return take(x, reshape(sources, (*[1] * len(before), sum(counts), *[1] * len(after))), axis)


def _axes_of_repeat(given: RepeatArguments, shapes: Sequence[Shape], shape: Shape) -> list[ResultAxis]:
    if not given.dimensions and len(shapes[0]) != 1:
        return [None]
    along = given.axis(len(shape))
    return [Cut(axis) if axis == along else axis for axis in range(len(shape))]


def _size(given: SizeArguments, x: Expr) -> Expr:
    axes = set(counted_from_start(given.dimensions or range(len(x.shape)), len(x.shape), f"shape {list(x.shape)}"))
    return constant(math.prod(x.shape[axis] for axis in axes), Spec(INT64, ()))


ARANGE = sequencing(
    "arange",
    "Evenly spaced values, from start up to but without stop.",
    input_counts=(0,),
    input_dtypes=(),
    arguments=RangeArguments,
    returns="int64 if all three are integers, else float64",
    build=_arange,
    axes=UNRELATED,
    gradient="There are no inputs, so there are no outputs.",
    edges="A step that leads away from stop gives an empty vector, and one of 0 is refused.",
    example=Example(start=2, stop=10, step=3, gives=[2, 5, 8]),
)
REPEAT = sequencing(
    "repeat",
    "Each element several times in a row, along one axis.",
    arguments=RepeatArguments,
    returns="the input's dtype",
    build=_repeat,
    axes=AxisRule(_axes_of_repeat),
    units=of_the_first,
    gradient="The output's gradient, summed over the repeats.",
    example=Example([1, 2], repeats=2, gives=[1, 1, 2, 2]),
)
SIZE = sequencing(
    "size",
    "How many elements there are, or how long an axis is.",
    arguments=SizeArguments,
    returns="int64",
    build=_size,
    axes=UNRELATED,
    edges="No values are read, so NaNs count too. To leave them out, use count.",
    example=Example([[1, 2, 3], [4, 5, 6]], dimensions=[1], gives=3),
)
