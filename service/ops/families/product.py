"""Products of matrices."""

from service.core.dtypes import AS_SUM
from service.core.errors import Refusal
from service.graph.expr import Expr
from service.graph.rearranging import reshape
from service.ops.arguments import Arguments
from service.ops.families import pair
from service.ops.op import Example, Op


def _matmul(_: Arguments, x: Expr, y: Expr) -> Expr:
    if not (x.shape and y.shape) or x.shape[-1] != y.shape[-min(len(y.shape), 2)]:
        detail = f"Shapes {list(x.shape)} and {list(y.shape)} do not multiply as [..., M, K] and [..., K, N] do."
        raise Refusal("shape_mismatch", detail, "inputs")
    if len(y.shape) == 1:
        return pair.DOT(x, y, dimensions=-1)
    columns = y if len(x.shape) == 1 else reshape(y, (*y.shape[:-2], 1, *y.shape[-2:]))
    return pair.DOT(reshape(x, (*x.shape, 1)), columns, dimensions=-2)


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
    gradient="The output's gradient times the other input, transposed.",
    edges="A sum of no terms is 0.",
    example=Example([[1, 2], [3, 4]], [1, 1], gives=[3, 7]),
)
