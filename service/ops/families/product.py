"""Products of matrices. Any part of one is made by itself, so a reduction of it never holds it whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from service.core.dtypes import AS_SUM, Shape, is_float
from service.core.errors import Refusal
from service.core.fields import one_of
from service.graph.expr import Expr
from service.graph.products import PAIR_ROWS, Pairing, spread_out, transposed
from service.graph.rearranging import reshape
from service.kernels.matrices import OfSlabs, cosine_distances, cosines, dots, euclidean_distances
from service.kernels.screening import BY_ANGLE, BY_COSINE, BY_DISTANCE, BY_DOT, Merit
from service.ops.arguments import Arguments
from service.ops.axes import AxisRule, Key, Meeting, apart, from_the_end
from service.ops.families import pair
from service.ops.op import Example, Op
from service.ops.promotion import promote


class _Metric(NamedTuple):
    op: Op
    function: OfSlabs | None = None  # the same for every pair of rows, from their products
    merit: Merit | None = None


_METRICS = {
    "euclidean": _Metric(pair.EUCLIDEAN, euclidean_distances, BY_DISTANCE),
    "manhattan": _Metric(pair.MANHATTAN),
    "dot": _Metric(pair.DOT, dots, BY_DOT),
    "cosinesimilarity": _Metric(pair.COSINE_SIMILARITY, cosines, BY_COSINE),
    "cosinedistance": _Metric(pair.COSINE_DISTANCE, cosine_distances, BY_ANGLE),
}


class DistanceArguments(Arguments):
    metric: Annotated[str, one_of(*_METRICS)] = Field(description=f"The pair op: {', '.join(_METRICS)}.")


def _all_pairs(metric: _Metric, x: Expr, y: Expr) -> Expr:
    """Where a product cannot give it, the pair op runs on the two tensors, broadcast against each other."""
    op, function, merit = metric
    promoted = promote(x, y)
    plain = _AlongRows(op)(*spread_out(*promoted))
    if function is None or not x.shape[-1]:
        return plain
    dtype = promoted[0].dtype
    pairing = Pairing(function, plain.dtype, dtype, merit, None if op is pair.DOT else _AlongRows(op))
    # Floats are widened as they are multiplied, so a cast would only be one more copy.
    return PAIR_ROWS(pairing, x, y) if is_float(dtype) else PAIR_ROWS(pairing, *promoted)


@dataclass(frozen=True)
class _AlongRows:
    """A pair op along the last axis. It is a value, so that two products by the same op are one node."""

    op: Op

    def __call__(self, x: Expr, y: Expr) -> Expr:
        return self.op(x, y, dimensions=-1, skipNan=False)


def _matmul(_: Arguments, x: Expr, y: Expr) -> Expr:
    if not (x.shape and y.shape) or x.shape[-1] != y.shape[-min(len(y.shape), 2)]:
        detail = f"Shapes {list(x.shape)} and {list(y.shape)} do not multiply as [..., M, K] and [..., K, N] do."
        raise Refusal("shape_mismatch", detail, "inputs")
    rows = x if len(x.shape) > 1 else reshape(x, (1, *x.shape))
    columns = transposed(y) if len(y.shape) > 1 else reshape(y, (1, *y.shape))
    *batch, m, n = (product := _all_pairs(_METRICS["dot"], rows, columns)).shape
    return reshape(product, (*batch, *([m] if len(x.shape) > 1 else []), *([n] if len(y.shape) > 1 else [])))


def _all_distances(given: DistanceArguments, x: Expr, y: Expr) -> Expr:
    if len(x.shape) != 2 or len(y.shape) != 2 or x.shape[1] != y.shape[1]:
        detail = f"Shapes {list(x.shape)} and {list(y.shape)} are not [N, D] and [M, D]. For one row, write x[None]."
        raise Refusal("shape_mismatch", detail, "inputs")
    return _all_pairs(_METRICS[given.metric], x, y)


def _keys_of_product(_: Arguments, shapes: Sequence[Shape]) -> list[Sequence[Key]]:
    x, y = shapes
    x_batch, y_batch = from_the_end(None, [x[:-2], y[:-2]])
    return [[*x_batch, *("rows", "inner")[2 - len(x[-2:]) :]], [*y_batch, *("inner", "columns")[: len(y)]]]


def _axes_of_product(_: Arguments, shapes: Sequence[Shape], shape: Shape) -> list[Key]:
    own = [key for key, each in zip(("rows", "columns"), shapes, strict=True) if len(each) > 1]
    return [*range(len(shape) - len(own)), *own]


def _keys_of_pairs(given: Arguments, shapes: Sequence[Shape]) -> list[Sequence[Key]]:
    are_matrices = all(len(shape) == 2 for shape in shapes)
    return [("rows", "inner"), ("columns", "inner")] if are_matrices else apart(given, shapes)


MATMUL = Op(
    "mmul",
    "The matrix product, as np.matmul gives it. Axes before the last two broadcast.",
    family="product",
    aliases=("matmul",),
    onnx_name="MatMul",
    tensorflow_names=("BatchMatMulV2",),
    input_counts=(2,),
    returns=AS_SUM.about,
    build=_matmul,
    axes=AxisRule(_axes_of_product, _keys_of_product, Meeting.AS_GIVEN),
    gradient="The output's gradient times the other input, transposed.",
    edges="A sum of no terms is 0.",
    example=Example([[1, 2], [3, 4]], [1, 1], gives=[3, 7]),
)

ALL_DISTANCES = Op(
    "all_distances",
    "A pair op between every row of x and every row of y: [N, D] and [M, D] give [N, M].",
    family="product",
    input_counts=(2,),
    arguments=DistanceArguments,
    returns="that of the pair op, for floats float32 or float64",
    build=_all_distances,
    compared=lambda given, inputs: _METRICS[given.metric].op.compared(given, inputs),
    axes=AxisRule(lambda *_: ("rows", "columns"), _keys_of_pairs, Meeting.AS_GIVEN),
    gradient="That of the pair op.",
    edges="Each cell is the pair op's result to rounding, also for near-equal rows far from zero.",
    example=Example([[0, 0], [3, 0]], [[3, 4]], metric="euclidean", gives=[[5], [4]]),
)
