"""Mark, replace or pick out the elements that meet a condition."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import Field

from service.core.dtypes import BOOL, Shape
from service.core.errors import Refusal
from service.core.fields import Number
from service.graph.elementwise import cast, meets, select
from service.graph.expr import Expr
from service.graph.selections import choose, coordinates
from service.kernels.conditions import Comparison
from service.ops.arguments import Arguments
from service.ops.axes import KEPT, UNRELATED, AxisRule, ResultAxis
from service.ops.condition_forms import ConditionField
from service.ops.op import Example, Op
from service.ops.promotion import PROMOTED, comparable, held_number, promote
from service.ops.units import of_all, of_the_first


class MaskArguments(Arguments):
    condition: ConditionField = Field(description="What to test each element for, such as greater_than:0.5.")


class SetArguments(MaskArguments):
    set: Number | None = Field(None, description="With one input, the number to put in. The dtype must hold it.")


masking = partial(
    Op,
    family="mask",
    arguments=MaskArguments,
    edges="Empty tensors give empty results. A NaN meets only is_nan, not_equals and not_finite.",
)


def _mask(given: MaskArguments, x: Expr, *value: Expr) -> Expr:
    if value and not isinstance(given.condition, Comparison):
        detail = "A second input takes the place of the value, so the condition must be a single mode."
        raise Refusal("invalid_condition", detail, "condition")
    return meets(given.condition, *comparable(x, *value))


def _compare_and_replace(given: MaskArguments, x: Expr, y: Expr) -> Expr:
    return select(meets(given.condition, comparable(x, y)[0]), *promote(y, x))


def _compare_and_set(given: SetArguments, x: Expr, y: Expr | None = None) -> Expr:
    if y is not None:
        if given.set:
            raise Refusal("invalid_field", "cas takes either set or a second input, not both.", "set")
        return select(meets(given.condition, comparable(x, y)[1]), *promote(y, x))
    if given.set is None:
        raise Refusal("missing_field", "cas with one input needs set, the number to put in.", "set")
    return _compare_and_replace(given, x, held_number(given.set, x.dtype, "set"))


def _where(_: Arguments, test: Expr, *choices: Expr) -> Expr:
    if not choices:
        return coordinates(cast(test, BOOL))
    return select(cast(test, BOOL), *promote(*choices))


def _axes_of_where(given: Arguments, shapes: Sequence[Shape], shape: Shape) -> Sequence[ResultAxis]:
    return (KEPT if len(shapes) > 1 else UNRELATED).result(given, shapes, shape)


_PASSES_THROUGH = "The output's gradient goes to the input that each element came from."

MATCH_CONDITION_TRANSFORM = masking(
    "match_condition_transform",
    "Mark the elements that meet a condition. A second input, broadcast, takes the place of the condition's value.",
    input_counts=(1, 2),
    returns="bool",
    build=_mask,
    compared=of_all,
    example=Example([1, 5, 2], condition="greater_than:1.5", gives=[False, True, True]),
)
CAS = masking(
    "cas",
    "Compare and set. One input: the number set where x meets the condition, else x. Two: y where y meets it, else x.",
    input_counts=(1, 2),
    arguments=SetArguments,
    returns=PROMOTED.about,
    build=_compare_and_set,
    units=of_all,
    gradient=_PASSES_THROUGH,
    example=Example([1, np.nan, 3], condition="is_nan", set=0, gives=[1, 0, 3]),
)
CAR = masking(
    "car",
    "Compare and replace: y where x meets the condition, else x.",
    input_counts=(2,),
    returns=PROMOTED.about,
    build=_compare_and_replace,
    units=of_all,
    gradient=_PASSES_THROUGH,
    example=Example([1, -2, 3], [10, 20, 30], condition="less_than:0", gives=[1, 20, 3]),
)
CHOOSE = masking(
    "choose",
    "The elements that meet a condition, as a vector in C order. A second input takes the place of its value.",
    input_counts=(1, 2),
    returns=PROMOTED.about,
    build=lambda given, *inputs: choose(_mask(given, *inputs), promote(*inputs)[0]),
    axes=UNRELATED,
    units=of_the_first,
    compared=of_all,
    gradient=_PASSES_THROUGH,
    example=Example([[1, 5], [7, 2]], condition="greater_than:4", gives=[5, 7]),
)
WHERE = masking(
    "where",
    "One input: the [n, rank] coordinates of its non-zeros. Three, (m, x, y): x where m is non-zero, else y.",
    onnx_name="Where",
    tensorflow_names=("Where", "SelectV2"),
    input_counts=(1, 3),
    arguments=Arguments,
    returns="int64 for one input, else the promoted dtype of the last two",
    build=_where,
    axes=AxisRule(_axes_of_where),
    units=lambda _, inputs: inputs[1:],
    gradient=_PASSES_THROUGH,
    edges="An empty tensor has no coordinates. NaN is non-zero.",
    example=Example([[0, 4], [5, 0]], gives=[[0, 1], [1, 0]]),
)
