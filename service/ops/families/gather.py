"""Put a tensor together from several, or from the elements that indices pick."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from service.core.dtypes import BOOL, Shape, name_of
from service.core.errors import Refusal
from service.core.specs import check_shape, collapsed
from service.core.views import part_of
from service.graph.expr import Expr
from service.graph.gathering import checked, take
from service.graph.rearranging import place, reshape
from service.ops.arguments import FirstAxisArguments, OneAxisArguments
from service.ops.op import Example, Op
from service.ops.promotion import PROMOTED, promote

MOST_PARTS = 256

joining = partial(
    Op,
    family="gather",
    input_counts=range(1, MOST_PARTS + 1),
    arguments=FirstAxisArguments,
    returns=PROMOTED.about,
    gradient="Each input gets its own part of the output's gradient.",
)
picking = partial(
    Op,
    family="gather",
    input_counts=(2,),
    returns="the first input's dtype",
    gradient="Each element gets the sum of the output's gradient wherever it was picked.",
    edges="The indices are integers. Negative ones count from the end, and one that is out of range is refused.",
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


def _indices_into(x: Expr, axis: int, indices: Expr) -> Expr:
    if indices.dtype.kind not in "iu":
        mend = "To pick by a mask, use choose or where." if indices.dtype == BOOL else "Convert them with the op cast."
        raise Refusal(
            "invalid_dtype", f"Indices are integers, but these are {name_of(indices.dtype)}. {mend}", "inputs[1].dtype"
        )
    return checked(indices, x.shape[axis])


def _gather(given: FirstAxisArguments, x: Expr, indices: Expr) -> Expr:
    axis = given.axis(len(x.shape))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    in_line = reshape(_indices_into(x, axis, indices), (*[1] * len(before), indices.spec.size, *[1] * len(after)))
    return reshape(take(x, in_line, axis), check_shape((*before, *indices.shape, *after)))


def _take_along_axis(given: OneAxisArguments, x: Expr, indices: Expr) -> Expr:
    axis = given.axis(len(x.shape))
    if len(indices.shape) != len(x.shape):
        detail = (
            f"The indices have shape {list(indices.shape)}, but need as many axes as {list(x.shape)}. See also gather."
        )
        raise Refusal("shape_mismatch", detail, "inputs[1].shape")
    return take(x, _indices_into(x, axis, indices), axis)


CONCAT = joining(
    "concat",
    "Join tensors along one of their axes.",
    aliases=("concatenate",),
    onnx_name="Concat",
    tensorflow_names=("ConcatV2",),
    build=_concat,
    example=Example([1, 2], [3], gives=[1, 2, 3]),
)
STACK = joining(
    "stack",
    "Join tensors of one shape along a new axis.",
    tensorflow_names=("Pack",),
    build=_stack,
    example=Example([1, 2], [3, 4], gives=[[1, 2], [3, 4]]),
)
GATHER = picking(
    "gather",
    "Pick along one axis, as np.take does. The indices' axes take its place.",
    aliases=("take",),
    onnx_name="Gather",
    tensorflow_names=("GatherV2",),
    arguments=FirstAxisArguments,
    build=_gather,
    example=Example([[1, 2], [3, 4], [5, 6]], np.array([2, 0]), gives=[[5, 6], [1, 2]]),
)
TAKE_ALONG_AXIS = picking(
    "take_along_axis",
    "Pick along one axis, with indices of its own for each line. The other axes broadcast.",
    onnx_name="GatherElements",
    arguments=OneAxisArguments,
    build=_take_along_axis,
    example=Example([[1, 2], [3, 4]], np.array([[1], [0]]), dimensions=[1], gives=[[2], [3]]),
)
