"""Running sums, products and extremes along one axis. The first two are accumulated as sum and prod are."""

from typing import Unpack

import numpy as np
from pydantic import Field

from service.core.dtypes import AS_INPUT, AS_SUM, is_float
from service.core.fields import Flag
from service.core.specs import Spec
from service.graph.elementwise import select
from service.graph.expr import Expr
from service.graph.leaves import constant
from service.graph.scans import RUNNING_EXTREMES, RUNNING_PRODUCTS, RUNNING_SUMS, Running, delayed, flip
from service.ops.arguments import OneAxisArguments
from service.ops.families import comparison
from service.ops.op import Example, Identity, Op
from service.ops.units import of_the_first


class RunningArguments(OneAxisArguments):
    reverse: Flag = Field(False, description="Run from the end of the axis to its start.")
    skip_nan: Flag = Field(False, description="Leave NaNs out.")


class ScanArguments(RunningArguments):
    exclusive: Flag = Field(False, description="Leave each element out of its own result.")


def scan(
    name: str,
    summary: str,
    running: Running,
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
        result = running((axis, AS_SUM.of(x.dtype)), delayed(x, axis, identity) if given.exclusive else x)
        return flip(result, axis) if given.reverse else result

    edges = "Empty tensors give empty results. From a NaN on, a line is NaN, unless skipNan is set."
    return Op(name, summary, "scan", AS_SUM.about, build, example, gradient, ScanArguments, edges=edges, **names)


def running_extreme(name: str, summary: str, pick: np.ufunc, pick_a_number: np.ufunc, example: Example) -> Op:
    def build(given: RunningArguments, x: Expr) -> Expr:
        axis = given.axis(len(x.shape))
        x = flip(x, axis) if given.reverse else x
        result = RUNNING_EXTREMES((axis, pick_a_number if given.skip_nan else pick), x)
        return flip(result, axis) if given.reverse else result

    gradient = "Each result's goes to the last element so far that has its value."
    edges = "From a NaN on, a line is NaN. With skipNan, it is NaN only before its first number. A zero is +0.0."
    return Op(
        name,
        summary,
        "scan",
        AS_INPUT.about,
        build,
        example,
        gradient,
        RunningArguments,
        edges=edges,
        units=of_the_first,
    )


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
CUMMAX = running_extreme("cummax", "The greatest so far.", np.maximum, np.fmax, Example([1, 3, 2], gives=[1, 3, 3]))
CUMMIN = running_extreme("cummin", "The least so far.", np.minimum, np.fmin, Example([2, 3, 1], gives=[2, 2, 1]))
