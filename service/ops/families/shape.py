"""Show a tensor's elements in another shape or order. None of these copies anything until its result is an output."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import Field, PlainValidator

from service.core.dtypes import Shape
from service.core.errors import Refusal, show
from service.core.fields import integer
from service.core.slices import axes_of_slice, read_slice
from service.core.specs import MAX_RANK, check_shape, strides_of
from service.core.views import permuting
from service.graph.expr import Expr
from service.graph.rearranging import broadcast, rearrange, reshape
from service.ops.arguments import Arguments, Axes, NewAxes, counted_from_start
from service.ops.axes import AxisRule, Cut
from service.ops.op import Example, Op
from service.ops.units import of_the_first

rearranging = partial(
    Op,
    family="shape",
    returns="the input's dtype",
    gradient="The output's gradient, put back in place.",
    units=of_the_first,
)


def _one_for_each_axis(value: object) -> list[object]:
    items = value if isinstance(value, list) else [value]
    if len(items) > MAX_RANK:
        raise Refusal("invalid_shape", f"A tensor has at most {MAX_RANK} axes, but this names {len(items)}.")
    return items


def _integers(value: object) -> Shape:
    return tuple(map(integer, _one_for_each_axis(value)))


def _permutation(value: object) -> tuple[int | str, ...]:
    """Names give way to numbers before the op sees them."""
    return tuple(item if isinstance(item, str) else integer(item) for item in _one_for_each_axis(value))


def _slice_text(value: object) -> str:
    if isinstance(value, str) or type(value) is int:
        return str(value)
    raise Refusal(
        "invalid_field", f"index must be text such as 0:10,:,5, but is {show(value)}. For a list, use gather."
    )


Integers = Annotated[Shape, PlainValidator(_integers, json_schema_input_type=list[int] | int)]


class ReshapeArguments(Arguments):
    new_shape: Integers = Field(description="The result's shape. One size may be -1, for whatever is left.")


class BroadcastArguments(Arguments):
    new_shape: Integers = Field(description="The result's shape.")


class PermuteArguments(Arguments):
    permutation: Annotated[Shape, PlainValidator(_permutation, json_schema_input_type=list[int | str] | int)] = Field(
        (), description="The input's axes in their new order. Absent or empty: reversed."
    )


class ExpandArguments(Arguments):
    dimensions: NewAxes = Field(description="Where the new axes are in the result. Negative ones count from its end.")


class SqueezeArguments(Arguments):
    dimensions: Axes = Field((), description="The axes to drop. Absent or empty: all of size 1.")


class SliceArguments(Arguments):
    index: Annotated[str, PlainValidator(_slice_text, json_schema_input_type=str)] = Field(
        description="NumPy's basic slicing, such as 0:10,:,5."
    )


def _new_shape(shape: Shape) -> Shape:
    try:
        return check_shape(shape)
    except Refusal as refusal:
        raise refusal.within("newShape") from None


def _reshape(given: ReshapeArguments, x: Expr) -> Expr:
    if given.new_shape.count(-1) > 1:
        raise Refusal("invalid_shape", "Only one size in newShape may be -1.", "newShape")
    known = math.prod(_new_shape(tuple(size for size in given.new_shape if size != -1)))
    shape = tuple(x.spec.size // known if size == -1 and known else size for size in given.new_shape)
    if -1 in shape or math.prod(shape) != x.spec.size:
        detail = f"Shape {list(x.shape)} has {x.spec.size} elements, which do not make shape {list(given.new_shape)}."
        raise Refusal("shape_mismatch", detail, "newShape")
    return reshape(x, shape)


def _broadcast(given: BroadcastArguments, x: Expr) -> Expr:
    shape = _new_shape(given.new_shape)
    if len(shape) < len(x.shape) or any(
        own not in (1, size) for own, size in zip(x.shape[::-1], shape[::-1], strict=False)
    ):
        detail = f"Shape {list(x.shape)} does not broadcast to {list(shape)}. Only sizes of 1 can grow."
        raise Refusal("shape_mismatch", detail, "newShape")
    return broadcast(x, shape)


def _order(given: PermuteArguments, shape: Shape) -> Shape:
    axes = range(len(shape))
    order = counted_from_start(given.permutation or axes[::-1], len(axes), f"shape {list(shape)}", "permutation")
    if sorted(order) != list(axes):
        detail = f"permutation is {list(given.permutation)}, but must have each axis of shape {list(shape)} once."
        raise Refusal("invalid_axis", detail, "permutation")
    return order


def _expanded(given: ExpandArguments, shape: Shape) -> list[int | None]:
    """The result's axes, with None for a new one."""
    rank = len(shape) + len(given.dimensions)
    added = set(counted_from_start(given.dimensions, rank, f"a result of rank {rank}"))
    if len(added) < max(len(given.dimensions), 1):
        raise Refusal("invalid_axis", "dimensions must have at least one new axis, and none twice.", "dimensions")
    old = iter(range(len(shape)))
    return [None if axis in added else next(old) for axis in range(rank)]


def _squeezed(given: SqueezeArguments, shape: Shape) -> list[int]:
    """The axes that are left."""
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    dropped = counted_from_start(given.dimensions or ones, len(shape), f"shape {list(shape)}")
    if longer := [axis for axis in dropped if axis not in ones]:
        raise Refusal("invalid_axis", f"Axis {longer[0]} of shape {list(shape)} does not have size 1.", "dimensions")
    return [axis for axis in range(len(shape)) if axis not in dropped]


def _with_axes(x: Expr, axes: Sequence[int | None]) -> Expr:
    return reshape(x, check_shape(tuple(1 if axis is None else x.shape[axis] for axis in axes)))


def _axes_of_reshape(_: Arguments, shapes: Sequence[Shape], shape: Shape) -> list[int | None]:
    """An axis is still itself if it has the same size and the same stride."""
    (old,) = shapes
    if old == shape:
        return [*range(len(shape))]
    by_place = {place: axis for axis, place in enumerate(zip(old, strides_of(old), strict=True)) if place[0] > 1}
    return [by_place.pop(place, None) for place in zip(shape, strides_of(shape), strict=True)]


def _axes_of_broadcast(_: Arguments, shapes: Sequence[Shape], shape: Shape) -> list[int | None]:
    (old,) = shapes
    return [*[None] * (len(shape) - len(old)), *range(len(old))]


def _axes_of_slice(given: SliceArguments, shapes: Sequence[Shape], _: Shape) -> list[Cut | None]:
    return [Cut(*each) if each else None for each in axes_of_slice(given.index, *shapes)]


def _slice(given: SliceArguments, x: Expr) -> Expr:
    try:
        return rearrange(x, read_slice(given.index, x.shape))
    except Refusal as refusal:
        raise Refusal(refusal.code, refusal.detail, "index") from None


IDENTITY = rearranging(
    "identity",
    "The input as it is.",
    onnx_name="Identity",
    tensorflow_names=("Identity",),
    build=lambda _, x: x,
    gradient="The output's gradient.",
    example=Example([1, 2], gives=[1, 2]),
)
RESHAPE = rearranging(
    "reshape",
    "The same elements in C order, in another shape.",
    onnx_name="Reshape",
    tensorflow_names=("Reshape",),
    arguments=ReshapeArguments,
    build=_reshape,
    axes=AxisRule(_axes_of_reshape),
    example=Example([1, 2, 3, 4], newShape=[2, -1], gives=[[1, 2], [3, 4]]),
)
BROADCAST_TO = rearranging(
    "broadcast_to",
    "Repeat the tensor along new axes, and along those of size 1.",
    tensorflow_names=("BroadcastTo",),
    arguments=BroadcastArguments,
    build=_broadcast,
    axes=AxisRule(_axes_of_broadcast),
    gradient="The output's gradient, summed over the repeats.",
    example=Example([1, 2], newShape=[2, 2], gives=[[1, 2], [1, 2]]),
)
PERMUTE = rearranging(
    "permute",
    "Put the axes in another order.",
    aliases=("transpose",),
    onnx_name="Transpose",
    tensorflow_names=("Transpose",),
    arguments=PermuteArguments,
    build=lambda given, x: rearrange(x, permuting(x.shape, _order(given, x.shape))),
    axes=AxisRule(lambda given, shapes, _: _order(given, *shapes)),
    example=Example([[1, 2], [3, 4]], gives=[[1, 3], [2, 4]]),
)
EXPAND_DIMS = rearranging(
    "expand_dims",
    "Add axes of size 1.",
    onnx_name="Unsqueeze",
    tensorflow_names=("ExpandDims",),
    arguments=ExpandArguments,
    build=lambda given, x: _with_axes(x, _expanded(given, x.shape)),
    axes=AxisRule(lambda given, shapes, _: _expanded(given, *shapes)),
    example=Example([1, 2], dimensions=[1], gives=[[1], [2]]),
)
SQUEEZE = rearranging(
    "squeeze",
    "Drop axes of size 1.",
    onnx_name="Squeeze",
    tensorflow_names=("Squeeze",),
    arguments=SqueezeArguments,
    build=lambda given, x: _with_axes(x, _squeezed(given, x.shape)),
    axes=AxisRule(lambda given, shapes, _: _squeezed(given, *shapes)),
    example=Example([[1], [2]], gives=[1, 2]),
)
STRIDED_SLICE = rearranging(
    "strided_slice",
    "A part of the tensor, by NumPy's basic slicing.",
    aliases=("slice",),
    onnx_name="Slice",
    tensorflow_names=("StridedSlice",),
    arguments=SliceArguments,
    build=_slice,
    axes=AxisRule(_axes_of_slice),
    gradient="The output's gradient in that part, and 0 elsewhere.",
    example=Example([[1, 2], [3, 4]], index="::-1,0", gives=[3, 1]),
)
