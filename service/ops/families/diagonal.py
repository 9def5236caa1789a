"""Read, write and build the diagonals of matrices, which are the last two axes of a tensor."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import Field

from service.core.dtypes import AS_SUM, BOOL, FLOATS, INT64, Shape
from service.core.errors import Refusal
from service.core.fields import Integer
from service.core.specs import Spec
from service.core.views import View, diagonal_of, everything, following
from service.graph.elementwise import formula, select
from service.graph.expr import Expr
from service.graph.leaves import constant, positions
from service.graph.rearranging import place, rearrange, reshape
from service.ops.arguments import Arguments
from service.ops.axes import KEPT, UNRELATED, AxisRule, Key, Meeting, keys_of
from service.ops.families import same
from service.ops.op import Example, Op
from service.ops.promotion import PROMOTED, promote
from service.ops.units import no_units, of_all

rearranging = partial(Op, family="diagonal", returns="the input's dtype", units=of_all)


class OffsetArguments(Arguments):
    offset: Integer = Field(0, description="Which diagonal: 0 is the main one, and positive ones lie above it.")


class TriangleArguments(Arguments):
    k: Integer = Field(0, description="The last diagonal to keep: 0 is the main one, and positive ones lie above it.")

    by_place = ("k",)


class BandArguments(Arguments):
    min_lower: Integer = Field(description="How many diagonals to keep below the main one. Negative: all.")
    max_upper: Integer = Field(description="How many diagonals to keep above the main one. Negative: all.")


def _need_rank(x: Expr, rank: int) -> None:
    if len(x.shape) < rank:
        detail = f"This op needs a tensor of rank {rank} or more, but got shape {list(x.shape)}."
        raise Refusal("invalid_shape", detail, "inputs[0].shape")


def _diagonals(x: Expr, offset: int = 0) -> View:
    _need_rank(x, 2)
    return diagonal_of(x.shape, offset)


def _matrix_diag(_: Arguments, x: Expr) -> Expr:
    _need_rank(x, 1)
    return place([x], [diagonal_of((*x.shape, x.shape[-1]))])


def _set_diagonal(_: Arguments, x: Expr, values: Expr) -> Expr:
    if values.shape != (expected := _diagonals(x).shape):
        detail = f"The diagonals of shape {list(x.shape)} have shape {list(expected)}, but got {list(values.shape)}."
        raise Refusal("shape_mismatch", detail, "inputs[1].shape")
    return place(promote(x, values), [everything(x.shape), _diagonals(x)])


_SHIFT = formula("shift", np.subtract)
_AT_MOST = formula("at most", np.less_equal)


def _band(given: BandArguments, x: Expr) -> Expr:
    _need_rank(x, 2)
    rows, columns = reshape(positions(x.shape[-2]), (x.shape[-2], 1)), positions(x.shape[-1])
    for ahead, behind, most in (rows, columns, given.min_lower), (columns, rows, given.max_upper):
        if 0 <= most < ahead.spec.size:
            is_near = _AT_MOST(BOOL, _SHIFT(INT64, ahead, constant(most, Spec(INT64, ()))), behind)
            x = select(is_near, x, constant(0, Spec(x.dtype, ())))
    return x


def _triangle(given: TriangleArguments, x: Expr, *, upper: bool) -> Expr:
    _need_rank(x, 2)
    height, width = x.shape[-2:]
    k = min(max(given.k, -height), width)
    rows = reshape(positions(height), (height, 1))
    crossed = _SHIFT(INT64, positions(width), constant(k, Spec(INT64, ())))  # each column's row on that diagonal
    is_kept = _AT_MOST(BOOL, rows, crossed) if upper else _AT_MOST(BOOL, crossed, rows)
    return select(is_kept, x, constant(0, Spec(x.dtype, ())))


def _diagonal_of_twice(side: Shape) -> View:
    return following(side * 2, side, [*range(len(side))] * 2)


def _diag(_: Arguments, x: Expr) -> Expr:
    is_vector = not x.shape or (len(x.shape) == 2 and 1 in x.shape)
    side = (x.spec.size,) if is_vector else x.shape
    return place([reshape(x, side)], [_diagonal_of_twice(side)])


def _diag_part(_: Arguments, x: Expr) -> Expr:
    side = x.shape[: len(x.shape) // 2]
    if not side or x.shape != side * 2:
        detail = f"diag_part needs a shape that is one shape twice, as [2, 3, 2, 3] is, but got {list(x.shape)}."
        raise Refusal("invalid_shape", detail, "inputs[0].shape")
    return rearrange(x, _diagonal_of_twice(side))


def _batch_and(own: int) -> AxisRule:
    """The result has the axes before the matrices, and this many more."""
    return AxisRule(lambda _given, _shapes, shape: [*range(len(shape) - own), *[None] * own])


def _keys_with_diagonals(_: Arguments, shapes: Sequence[Shape]) -> list[Sequence[Key]]:
    x, values = shapes
    return [range(len(x)), [*range(len(values) - 1), *keys_of(1, values[-1:])]]


_ON_THE_DIAGONAL = "The output's gradient on the diagonal, and 0 elsewhere."
_THE_DIAGONAL = "The diagonal of the output's gradient."

MATRIX_DIAG_PART = rearranging(
    "matrix_diag_part",
    "The main diagonals: [..., M, N] gives [..., min(M, N)].",
    tensorflow_names=("MatrixDiagPart",),
    input_dtypes=FLOATS,
    for_other_dtypes="The op diagonal does the same for any dtype.",
    build=lambda _, x: rearrange(x, _diagonals(x)),
    axes=_batch_and(1),
    gradient=_ON_THE_DIAGONAL,
    example=Example([[1, 2, 3], [4, 5, 6]], gives=[1, 5]),
)
DIAGONAL = rearranging(
    "diagonal",
    "Any one diagonal of each matrix, for any dtype. ND4J has no such op.",
    arguments=OffsetArguments,
    build=lambda given, x: rearrange(x, _diagonals(x, given.offset)),
    axes=_batch_and(1),
    gradient=_ON_THE_DIAGONAL,
    example=Example([[1, 2, 3], [4, 5, 6]], offset=1, gives=[2, 6]),
)
MATRIX_DIAG = rearranging(
    "matrix_diag",
    "Diagonal matrices: [..., N] gives [..., N, N].",
    tensorflow_names=("MatrixDiag",),
    build=_matrix_diag,
    axes=_batch_and(2),
    gradient=_THE_DIAGONAL,
    example=Example([1, 2], gives=[[1, 0], [0, 2]]),
)
MATRIX_SET_DIAG = rearranging(
    "matrix_set_diag",
    "The first input, with its main diagonals replaced by the second.",
    tensorflow_names=("MatrixSetDiag",),
    input_counts=(2,),
    returns=PROMOTED.about,
    build=_set_diagonal,
    axes=AxisRule(KEPT.result, _keys_with_diagonals, Meeting.AS_GIVEN),
    gradient="The output's gradient goes to the second input on the diagonal, and to the first elsewhere.",
    example=Example([[1, 2], [3, 4]], [8, 9], gives=[[8, 2], [3, 9]]),
)
MATRIX_BAND_PART = rearranging(
    "matrix_band_part",
    "Keep the band where row - column <= minLower and column - row <= maxUpper, and set the rest to 0.",
    tensorflow_names=("MatrixBandPart",),
    arguments=BandArguments,
    build=_band,
    gradient="The same band of the output's gradient.",
    example=Example([[1, 2], [3, 4]], minLower=0, maxUpper=-1, gives=[[1, 2], [0, 4]]),
)
TRIU = rearranging(
    "triu",
    "Keep diagonal k and all above it, and set the rest to 0.",
    arguments=TriangleArguments,
    build=partial(_triangle, upper=True),
    gradient="The same triangle of the output's gradient.",
    example=Example([[1, 2], [3, 4]], k=1, gives=[[0, 2], [0, 0]]),
)
TRIL = rearranging(
    "tril",
    "Keep diagonal k and all below it, and set the rest to 0.",
    arguments=TriangleArguments,
    build=partial(_triangle, upper=False),
    gradient="The same triangle of the output's gradient.",
    example=Example([[1, 2], [3, 4]], gives=[[1, 0], [3, 4]]),
)
DIAG = rearranging(
    "diag",
    "A diagonal tensor: shape S gives S followed by S. A scalar, [1, N] and [N, 1] count as vectors.",
    tensorflow_names=("Diag",),
    build=_diag,
    axes=UNRELATED,
    gradient=_THE_DIAGONAL,
    example=Example([1, 2], gives=[[1, 0], [0, 2]]),
)
DIAG_PART = rearranging(
    "diag_part",
    "The inverse of diag: shape S followed by S gives S.",
    tensorflow_names=("DiagPart",),
    build=_diag_part,
    axes=UNRELATED,
    gradient=_ON_THE_DIAGONAL,
    example=Example([[1, 2], [3, 4]], gives=[1, 4]),
)
TRACE = rearranging(
    "trace",
    "The sum of each matrix's main diagonal.",
    returns=AS_SUM.about,
    build=lambda _, x: same.SUM(DIAGONAL(x), dimensions=-1, skipNan=False),
    axes=_batch_and(0),
    units=no_units,
    gradient=_ON_THE_DIAGONAL,
    edges="An empty diagonal gives 0, and a NaN on it gives NaN.",
    example=Example([[1, 2], [3, 4]], gives=5),
)
