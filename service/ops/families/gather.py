"""Put a tensor together from several, or from the elements that indices pick."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from pydantic import Field

from service.core.dtypes import BOOL, Shape, is_float, name_of
from service.core.errors import Refusal
from service.core.fields import Number
from service.core.specs import Spec, check_shape, collapsed
from service.core.views import part_of
from service.graph.checks import unless
from service.graph.elementwise import select
from service.graph.expr import Expr
from service.graph.gathering import checked, take
from service.graph.leaves import constant
from service.graph.rearranging import place, reshape
from service.graph.searches import found_nothing
from service.ops.arguments import FirstAxisArguments, OneAxisArguments
from service.ops.axes import AxisRule, Joined, Key, Meeting, ResultAxis, apart, keys_of
from service.ops.op import Example, Op
from service.ops.promotion import PROMOTED, held_number, promote
from service.ops.units import of_all, of_the_first

MOST_PARTS = 256


class FillArguments(OneAxisArguments):
    fill: Number | None = Field(
        None, description="What a negative index gives, such as the -1 of a search that found nothing."
    )


class GatherArguments(FirstAxisArguments, FillArguments):
    pass


joining = partial(
    Op,
    family="gather",
    input_counts=range(1, MOST_PARTS + 1),
    arguments=FirstAxisArguments,
    returns=PROMOTED.about,
    units=of_all,
    gradient="Each input gets its own part of the output's gradient.",
)
picking = partial(
    Op,
    family="gather",
    input_counts=(2,),
    returns="the first input's dtype",
    units=of_the_first,
    gradient="Each element gets the sum of the output's gradient wherever it was picked.",
    edges="The indices are integers, and one that is out of range is refused. Negative ones count from the end, unless "
    "they come from a search or fill is given. They then give fill, or NaN for floats, and are otherwise refused.",
)


def _refuse_unless_equal(shapes: Sequence[Shape], inputs: Sequence[Expr], rule: str) -> None:
    for position, shape in enumerate(shapes):
        if shape != shapes[0]:
            detail = f"Shapes {list(inputs[0].shape)} and {list(inputs[position].shape)} must be equal{rule}."
            raise Refusal("shape_mismatch", detail, f"inputs[{position}].shape")


def _concat(given: FirstAxisArguments, *inputs: Expr) -> Expr:
    axis = given.axis(len(inputs[0].shape))
    _refuse_unless_equal([collapsed(x.shape, (axis,)) for x in inputs], inputs, f" except along axis {axis}")
    *starts, length = accumulate((x.shape[axis] for x in inputs), initial=0)
    shape = (*inputs[0].shape[:axis], length, *inputs[0].shape[axis + 1 :])
    return place(
        promote(*inputs), [part_of(shape, x.shape, axis, start) for x, start in zip(inputs, starts, strict=True)]
    )


def _stack(given: FirstAxisArguments, *inputs: Expr) -> Expr:
    shape = inputs[0].shape
    axis = given.axis(len(shape) + 1)
    _refuse_unless_equal([x.shape for x in inputs], inputs, "")
    return CONCAT(*(reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in promote(*inputs)), dimensions=axis)


def _picked(given: FillArguments, x: Expr, indices: Expr, axis: int) -> Expr:
    """As `np.take_along_axis`, but for the indices that stand for nothing."""
    if indices.dtype.kind not in "iu":
        mend = "To pick by a mask, use choose or where." if indices.dtype == BOOL else "Convert them with the op cast."
        raise Refusal(
            "invalid_dtype", f"Indices are integers, but these are {name_of(indices.dtype)}. {mend}", "inputs[1].dtype"
        )
    if given.fill is None and not indices.marks.is_from_search:
        return take(x, checked(indices, x.shape[axis]), axis)
    is_absent = found_nothing(indices)
    present = select(is_absent, constant(0, Spec(indices.dtype, ())), indices)
    picked = take(x, checked(present, x.shape[axis]), axis)
    if given.fill is not None:
        return select(is_absent, held_number(given.fill, x.dtype, "fill"), picked)
    if is_float(x.dtype):
        return select(is_absent, constant(np.nan, Spec(x.dtype, ())), picked)
    fault = f"The search found nothing for the index at flat position {{}}, and {name_of(x.dtype)} has no NaN for that."
    return unless(is_absent, f"{fault} Give fill, the number to put there, as in fill=-1.", "fill", picked)


def _gather(given: GatherArguments, x: Expr, indices: Expr) -> Expr:
    axis = given.axis(len(x.shape))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    in_line = reshape(indices, (*[1] * len(before), indices.spec.size, *[1] * len(after)))
    return reshape(_picked(given, x, in_line, axis), check_shape((*before, *indices.shape, *after)))


def _take_along_axis(given: FillArguments, x: Expr, indices: Expr) -> Expr:
    axis = given.axis(len(x.shape))
    if len(indices.shape) != len(x.shape):
        detail = (
            f"The indices have shape {list(indices.shape)}, but need as many axes as {list(x.shape)}. See also gather."
        )
        raise Refusal("shape_mismatch", detail, "inputs[1].shape")
    return _picked(given, x, indices, axis)


def _keys_but_along(given: OneAxisArguments, shapes: Sequence[Shape]) -> list[Sequence[Key]]:
    """The inputs meet on every axis but the one that the op works along."""
    along = given.axis(len(shapes[0]))
    return [
        [f"along {position}" if axis == along else axis for axis in range(len(shape))]
        for position, shape in enumerate(shapes)
    ]


def _axes_of_concat(given: FirstAxisArguments, shapes: Sequence[Shape], shape: Shape) -> list[ResultAxis]:
    joined = Joined([f"along {position}" for position in range(len(shapes))])
    return [joined if axis == given.axis(len(shape)) else axis for axis in range(len(shape))]


def _axes_of_stack(given: FirstAxisArguments, _: Sequence[Shape], shape: Shape) -> list[ResultAxis]:
    axes: list[ResultAxis] = [*range(len(shape) - 1)]
    axes.insert(given.axis(len(shape)), None)
    return axes


def _axes_of_gather(given: GatherArguments, shapes: Sequence[Shape], _: Shape) -> list[ResultAxis]:
    x, indices = shapes
    along = given.axis(len(x))
    return [*range(along), *keys_of(1, indices), *range(along + 1, len(x))]


def _axes_along(given: FillArguments, shapes: Sequence[Shape], _: Shape) -> Sequence[ResultAxis]:
    return _keys_but_along(given, shapes)[1]


CONCAT = joining(
    "concat",
    "Join tensors along one of their axes.",
    aliases=("concatenate",),
    onnx_name="Concat",
    tensorflow_names=("ConcatV2",),
    build=_concat,
    axes=AxisRule(_axes_of_concat, _keys_but_along, Meeting.ALIGN),
    example=Example([1, 2], [3], gives=[1, 2, 3]),
)
STACK = joining(
    "stack",
    "Join tensors of one shape along a new axis.",
    tensorflow_names=("Pack",),
    build=_stack,
    axes=AxisRule(_axes_of_stack, meeting=Meeting.ALIGN),
    example=Example([1, 2], [3, 4], gives=[[1, 2], [3, 4]]),
)
GATHER = picking(
    "gather",
    "Pick along one axis, as np.take does. The indices' axes take its place.",
    aliases=("take",),
    onnx_name="Gather",
    tensorflow_names=("GatherV2",),
    arguments=GatherArguments,
    build=_gather,
    axes=AxisRule(_axes_of_gather, apart, Meeting.AS_GIVEN),
    example=Example([[1, 2], [3, 4], [5, 6]], np.array([2, 0]), gives=[[5, 6], [1, 2]]),
)
TAKE_ALONG_AXIS = picking(
    "take_along_axis",
    "Pick along one axis, with indices of its own for each line. The other axes broadcast.",
    onnx_name="GatherElements",
    arguments=FillArguments,
    build=_take_along_axis,
    axes=AxisRule(_axes_along, _keys_but_along, Meeting.ALIGN),
    example=Example([[1, 2], [3, 4]], np.array([[1], [0]]), dimensions=[1], gives=[[2], [3]]),
)
