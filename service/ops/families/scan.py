"""Running sums and products along one axis. They are accumulated as sum and prod are."""

from typing import Unpack

from pydantic import Field

from service.core.dtypes import AS_SUM, is_float
from service.core.fields import Flag
from service.core.specs import Spec
from service.graph.elementwise import select
from service.graph.expr import Expr, Primitive
from service.graph.leaves import constant
from service.graph.scans import RUNNING_PRODUCTS, RUNNING_SUMS, delayed, flip
from service.ops.arguments import OneAxisArguments
from service.ops.families import comparison
from service.ops.op import Example, Identity, Op


class ScanArguments(OneAxisArguments):
    exclusive: Flag = Field(False, description="Leave each element out of its own result.")
    reverse: Flag = Field(False, description="Run from the end of the axis to its start.")
    skip_nan: Flag = Field(False, description="Leave NaNs out.")


def scan(
    name: str,
    summary: str,
    primitive: Primitive,
    identity: int,
    gradient: str,
    example: Example,
    **names: Unpack[Identity],
) -> Op:
    def build(given: ScanArguments, x: Expr) -> Expr:
        axis = given.axis(len(x.shape))
        if given.skip_nan and is_float(x.dtype):
            x = select(comparison.IS_NAN(x), constant(identity, Spec(x.dtype, ())), x)
        x = flip(x, axis) if given.reverse else x
        result = primitive((axis, AS_SUM.of(x.dtype)), delayed(x, axis, identity) if given.exclusive else x)
        return flip(result, axis) if given.reverse else result

    edges = "Empty tensors give empty results. From a NaN on, a line is NaN, unless skipNan is set."
    return Op(name, summary, "scan", AS_SUM.about, build, example, gradient, ScanArguments, edges=edges, **names)


CUMSUM = scan(
    "cumsum",
    "The running sum.",
    RUNNING_SUMS,
    0,
    "The running sum of the output's gradient, from the other end.",
    Example([1, 2, 3], gives=[1, 3, 6]),
    onnx_name="CumSum",
    tensorflow_names=("Cumsum",),
)
CUMPROD = scan(
    "cumprod",
    "The running product.",
    RUNNING_PRODUCTS,
    1,
    "From each product that has the element, that of its other factors.",
    Example([1, 2, 3], gives=[1, 2, 6]),
    tensorflow_names=("Cumprod",),
)
