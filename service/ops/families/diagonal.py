"""Read, write and build the diagonals of matrices, which are the last two axes of a tensor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from service.core.dtypes import AS_SUM, FLOATS, Array, Shape
from service.core.errors import Refusal
from service.core.fields import Integer
from service.core.specs import Spec
from service.kernels.numeric import blend, convert
from service.kernels.states import State
from service.ops.arguments import Arguments, ArithmeticArguments
from service.ops.families import same
from service.ops.op import Example, Gradient, Op, shared_dtype
from service.ops.plan import Node, Whole, constant, elementwise

rearranging = partial(Op, family="diagonal", returns="the input's dtype")


class OffsetArguments(Arguments):
    offset: Integer = Field(0, description="Which diagonal: 0 is the main one, and positive ones lie above it.")


class BandArguments(Arguments):
    min_lower: Integer = Field(description="How many diagonals to keep below the main one. Negative: all.")
    max_upper: Integer = Field(description="How many diagonals to keep above the main one. Negative: all.")


def _need_rank(x: Node, rank: int) -> None:
    if len(x.shape) < rank:
        detail = f"This op needs a tensor of rank {rank} or more, but got shape {list(x.shape)}."
        raise Refusal("invalid_shape", detail, "inputs[0].shape")


def _moved(function: Callable[..., Array], shape: Shape, *inputs: Node) -> Node:
    return Whole(spec=Spec(inputs[0].dtype, shape), inputs=inputs, function=function)


def _reshape(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else _moved(lambda whole: whole.reshape(shape), shape, x)


def _diagonal_shape(x: Node, offset: int = 0) -> Shape:
    _need_rank(x, 2)
    *batch, rows, columns = x.shape
    return (*batch, max(min(rows + min(offset, 0), columns - max(offset, 0)), 0))


def _take(x: Node, offset: int = 0) -> Node:
    return _moved(lambda whole: whole.diagonal(offset, -2, -1), _diagonal_shape(x, offset), x)


def _write(matrices: Array, values: Array, offset: int = 0) -> Array:
    if values.size:
        diagonal = matrices.diagonal(offset, -2, -1)
        diagonal.setflags(write=True)
        diagonal[...] = values
    return matrices


def _place(values: Node, shape: Shape, offset: int = 0) -> Node:
    """Matrices of zeros, with the values on a diagonal."""
    return _moved(lambda whole: _write(np.zeros(shape, whole.dtype), whole, offset), shape, values)


def _like(g: Node, x: Node, shape: Shape) -> Node:
    """The output's gradient at its full shape, in an input's dtype."""
    cast = elementwise(lambda block: convert(block, x.dtype), x.dtype, g)
    return cast if g.shape == shape else _moved(lambda whole: np.broadcast_to(whole, shape), shape, cast)


def _take_gradient(g: Node, x: Node, offset: int = 0) -> list[Node]:
    return [_place(_like(g, x, _diagonal_shape(x, offset)), x.shape, offset)]


def _matrix_diag(x: Node) -> Node:
    _need_rank(x, 1)
    return _place(x, (*x.shape, x.shape[-1]))


def _set_diagonal(x: Node, values: Node) -> Node:
    shared_dtype(x, values)
    if values.shape != (expected := _diagonal_shape(x)):
        detail = f"The diagonals of shape {list(x.shape)} have shape {list(expected)}, but got {list(values.shape)}."
        raise Refusal("shape_mismatch", detail, "inputs[1].shape")
    return _moved(lambda whole, new: _write(whole.copy(), new), x.shape, x, values)


def _set_diagonal_gradient(_: Arguments, g: Node, x: Node, values: Node) -> list[Node]:
    g = _like(g, x, x.shape)
    return [_set_diagonal(g, constant(0, values.spec)), _take(g)]


def _band(given: BandArguments, x: Node) -> Node:
    _need_rank(x, 2)
    below, above = (math.inf if bound < 0 else bound for bound in (given.min_lower, given.max_upper))

    def part(blocks: Sequence[Array], origin: Shape) -> State:
        (block,) = blocks
        rows, columns = (np.arange(origin[axis], origin[axis] + block.shape[axis]) for axis in (-2, -1))
        depth = rows[:, None] - columns
        return (blend((depth <= below) & (depth >= -above), block, 0),)

    return replace(elementwise(np.asarray, x.dtype, x, cost=8), part=part)


def _diag(x: Node) -> Node:
    is_vector = not x.shape or (len(x.shape) == 2 and 1 in x.shape)
    side, size = (x.spec.size,) if is_vector else x.shape, x.spec.size
    return _moved(
        lambda whole: _write(np.zeros((size, size), whole.dtype), whole.ravel()).reshape(side * 2), side * 2, x
    )


def _diag_part(x: Node) -> Node:
    side = x.shape[: len(x.shape) // 2]
    if not side or x.shape != side * 2:
        detail = f"diag_part needs a shape that is one shape twice, as [2, 3, 2, 3] is, but got {list(x.shape)}."
        raise Refusal("invalid_shape", detail, "inputs[0].shape")

    def take(whole: Array) -> Array:
        for pair in range(len(side)):  # each call takes out two axes, and appends their diagonal
            whole = whole.diagonal(0, 0, len(side) - pair)
        return whole

    return _moved(take, side, x)


def _diag_part_gradient(_: Arguments, g: Node, x: Node) -> list[Node]:
    values = _like(g, x, _diag_part(x).shape)
    return [_reshape(_diag(_reshape(values, (values.spec.size,))), x.shape)]


_ON_THE_DIAGONAL = "The output's gradient on the diagonal, and 0 elsewhere."
_THE_DIAGONAL = "The diagonal of the output's gradient."

MATRIX_DIAG_PART = rearranging(
    "matrix_diag_part",
    "The main diagonals: [..., M, N] gives [..., min(M, N)].",
    tensorflow_names=("MatrixDiagPart",),
    input_dtypes=FLOATS,
    for_other_dtypes="The op diagonal does the same for any dtype.",
    build=lambda _, x: _take(x),
    gradient=Gradient(_ON_THE_DIAGONAL, lambda _, g, x: _take_gradient(g, x)),
    example=Example([[1, 2, 3], [4, 5, 6]], gives=[1, 5]),
)
DIAGONAL = rearranging(
    "diagonal",
    "Any one diagonal of each matrix, for any dtype. ND4J has no such op.",
    arguments=OffsetArguments,
    build=lambda given, x: _take(x, given.offset),
    gradient=Gradient(_ON_THE_DIAGONAL, lambda given, g, x: _take_gradient(g, x, given.offset)),
    example=Example([[1, 2, 3], [4, 5, 6]], offset=1, gives=[2, 6]),
)
MATRIX_DIAG = rearranging(
    "matrix_diag",
    "Diagonal matrices: [..., N] gives [..., N, N].",
    tensorflow_names=("MatrixDiag",),
    build=lambda _, x: _matrix_diag(x),
    gradient=Gradient(_THE_DIAGONAL, lambda _, g, x: [_take(_like(g, x, _matrix_diag(x).shape))]),
    example=Example([1, 2], gives=[[1, 0], [0, 2]]),
)
MATRIX_SET_DIAG = rearranging(
    "matrix_set_diag",
    "The first input, with its main diagonals replaced by the second.",
    tensorflow_names=("MatrixSetDiag",),
    input_counts=(2,),
    build=lambda _, x, values: _set_diagonal(x, values),
    gradient=Gradient(
        "The output's gradient goes to the second input on the diagonal, and to the first elsewhere.",
        _set_diagonal_gradient,
    ),
    example=Example([[1, 2], [3, 4]], [8, 9], gives=[[8, 2], [3, 9]]),
)
MATRIX_BAND_PART = rearranging(
    "matrix_band_part",
    "Keep the band where row - column <= minLower and column - row <= maxUpper, and set the rest to 0.",
    tensorflow_names=("MatrixBandPart",),
    arguments=BandArguments,
    build=_band,
    gradient=Gradient(
        "The same band of the output's gradient.", lambda given, g, x: [_band(given, _like(g, x, x.shape))]
    ),
    example=Example([[1, 2], [3, 4]], minLower=0, maxUpper=-1, gives=[[1, 2], [0, 4]]),
)
DIAG = rearranging(
    "diag",
    "A diagonal tensor: shape S gives S followed by S. A scalar, [1, N] and [N, 1] count as vectors.",
    tensorflow_names=("Diag",),
    build=lambda _, x: _diag(x),
    gradient=Gradient(_THE_DIAGONAL, lambda _, g, x: [_reshape(_diag_part(_like(g, x, _diag(x).shape)), x.shape)]),
    example=Example([1, 2], gives=[[1, 0], [0, 2]]),
)
DIAG_PART = rearranging(
    "diag_part",
    "The inverse of diag: shape S followed by S gives S.",
    tensorflow_names=("DiagPart",),
    build=lambda _, x: _diag_part(x),
    gradient=Gradient(_ON_THE_DIAGONAL, _diag_part_gradient),
    example=Example([[1, 2], [3, 4]], gives=[1, 4]),
)
TRACE = rearranging(
    "trace",
    "The sum of each matrix's main diagonal.",
    returns=AS_SUM.about,
    build=lambda _, x: same.SUM.plan(ArithmeticArguments.check({"dimensions": -1}), [_take(x)]),
    gradient=Gradient(_ON_THE_DIAGONAL, lambda _, g, x: _take_gradient(_reshape(g, (*g.shape, 1)), x)),
    edges="An empty diagonal gives 0, and a NaN on it gives NaN.",
    example=Example([[1, 2], [3, 4]], gives=5),
)
