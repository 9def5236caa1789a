"""What the declarations of all elementwise ops share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

from service.core.dtypes import Array, is_float
from service.graph.elementwise import formula
from service.graph.expr import Expr, Primitive
from service.graph.reductions import Derivative
from service.ops.arguments import Arguments
from service.ops.op import Example, Identity, Op
from service.ops.promotion import Typing
from service.ops.units import UnitsRule, no_units

ON_FLOATS = "Empty tensors give empty results. NaNs, infinities and division by zero follow IEEE 754."


def elementwise(
    name: str,
    summary: str,
    function: Callable[..., Array],
    *,
    family: str,
    typing: Typing,
    example: Example,
    gradient: Derivative | None = None,
    edges: str = ON_FLOATS,
    cost: int = 1,
    temporaries: int | None = 0,
    for_integers: Primitive | None = None,
    is_arithmetic: bool = True,
    units: UnitsRule = no_units,
    compared: UnitsRule = no_units,
    **identity: Unpack[Identity],
) -> Op:
    """It has as many inputs as its example, and they broadcast. The gradient's slopes are in x and y."""
    primitive = formula(name, function, *(gradient.slopes if gradient else ()), cost=cost, temporaries=temporaries)
    primitive = replace(primitive, is_arithmetic=is_arithmetic)
    integer_primitive = for_integers or primitive

    def build(_: Arguments, *inputs: Expr) -> Expr:
        dtype, operands = typing.of(*inputs)
        return (primitive if is_float(dtype) else integer_primitive)(dtype, *operands)

    about, counts = gradient.about if gradient else Op.gradient, (len(example.inputs),)
    return Op(
        name,
        summary,
        family,
        typing.about,
        build,
        example,
        about,
        input_counts=counts,
        edges=edges,
        units=units,
        compared=compared,
        **identity,
    )
