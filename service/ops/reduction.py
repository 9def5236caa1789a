"""What the declarations of all reductions share: axes, keepDims, condition, skipNan and the result's dtype."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from service.core.dtypes import Returns, greatest, is_float, least
from service.core.errors import Refusal
from service.graph.expr import Expr, joint_shape
from service.graph.reductions import AccumulatorRule, Derivative, Scope, reducer
from service.graph.slopes import Slope
from service.kernels.extremes import Extreme
from service.ops.arguments import AxisArguments
from service.ops.op import Example, Identity, Op
from service.ops.promotion import promote

_IN_WORDS = {
    least: "its dtype's least value (-inf for floats)",
    greatest: "its dtype's greatest value (inf for floats)",
    np.nan: "NaN",
}
ON_NAN = "NaNs are skipped, unless there is nothing else or skipNan is false: then the result is NaN. A zero is +0.0."


def slope(about: str, *slopes: Slope, **options: Any) -> Derivative:
    return Derivative(about, slopes, **options)


def shared_among_ties(extreme: Extreme) -> Derivative:
    by_sign = ", each by its sign" if extreme.absolute else ""
    about = f"The elements that tie for the extreme share it equally{by_sign}."
    return slope(about, extreme.share, accumulator=extreme.ties)


def reduction(
    name: str,
    summary: str,
    *,
    family: str,
    arguments: type[AxisArguments],
    returns: Returns,
    accumulator: AccumulatorRule,
    empty: Any,
    example: Example,
    gradient: Derivative | None = None,
    on_nan: str = "A NaN makes the result NaN, unless skipNan is set.",
    inputs: int = 1,
    meeting: Callable[..., Sequence[Expr]] = promote,
    needs_elements: bool = False,
    **identity: Unpack[Identity],
) -> Op:
    """`empty` is the result where no element takes part, or a function of the result's dtype that gives it."""
    primitive = reducer(name, accumulator, empty, gradient)

    def build(given: AxisArguments, *tensors: Expr) -> Expr:
        operands = meeting(*tensors)
        dtype, domain = operands[0].dtype, joint_shape(tensors)
        axes = given.axes(domain)
        if needs_elements and any(domain[axis] == 0 for axis in axes):
            detail = f"{name} has nothing to choose from: shape {list(domain)} is empty along a reduced axis."
            raise Refusal("empty_reduction", detail, "inputs[0].shape")
        condition, skip_nan = getattr(given, "condition", None), getattr(given, "skip_nan", False) and is_float(dtype)
        return primitive(Scope(axes, returns.of(dtype), given.keep_dims, condition, skip_nan, given), *operands)

    edges = f"Where no element takes part, the result is {_IN_WORDS.get(empty) or str(empty).lower()}. {on_nan}"
    return Op(
        name,
        summary,
        family,
        returns.about,
        build,
        example,
        gradient.about if gradient else Op.gradient,
        arguments,
        input_counts=(inputs,),
        edges=f"{edges} Reducing an axis of length 0 is refused." if needs_elements else edges,
        **identity,
    )
