"""Mark, replace or pick out the elements that meet a condition."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from pydantic import Field

from service.core.dtypes import BOOL, FLOAT64, INT64, Array, Shape
from service.core.errors import Refusal, show
from service.core.fields import Number
from service.core.specs import Spec
from service.kernels.conditions import Comparison, Condition
from service.kernels.numeric import as_float64, blend, from_numbers, working
from service.kernels.states import fieldwise
from service.ops.arguments import Arguments
from service.ops.condition_forms import ConditionField
from service.ops.op import ZERO, Example, Gradient, Op, check_gradient_shape, shared_dtype
from service.ops.plan import Node, Selection, Sweep, Whole, broadcast_shape, constant, elementwise, pullback

Mask: TypeAlias = Callable[..., Array]  # from one block of each input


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


def _test(condition: Condition, inputs: Sequence[Node], tested: int = 0) -> Mask:
    test = condition.on(shared_dtype(inputs[0], inputs[-1]))
    return lambda *blocks: test(working(blocks[tested]))


def _compare(condition: Condition, inputs: Sequence[Node]) -> Mask:
    """As `_test`, but a second input takes the place of the condition's value."""
    if len(inputs) == 1:
        return _test(condition, inputs)
    shared_dtype(*inputs)
    if not isinstance(condition, Comparison):
        detail = "A second input takes the place of the value, so the condition must be a single mode."
        raise Refusal("invalid_condition", detail, "condition")
    return lambda x, y: condition.mode.holds(working(x), working(y), condition.eps)


def _non_zero(first: Array, *_: Array) -> Array:
    return np.asarray(working(first) != 0)


def _select(mask: Mask, inputs: Sequence[Node], cost: int = 0) -> Node:
    """The last input where the mask holds, else the one before it."""
    return elementwise(
        lambda *blocks: blend(mask(*blocks), blocks[-1], blocks[-2]), inputs[-1].dtype, *inputs, cost=4 + cost
    )


def _passes(mask: Mask, where: bool, target: Node, g: Node, inputs: Sequence[Node]) -> Node:
    """The gradient for an input that reaches the output where the mask is `where`."""
    return pullback(lambda g, *blocks: np.where(mask(*blocks) == where, as_float64(g), 0), target, g, *inputs)


def _selection(mask: Mask, inputs: Sequence[Node], row: Spec, pick: Callable[[Array, Array, Shape], Array]) -> Node:
    domain = broadcast_shape(inputs)
    count = Sweep(
        spec=Spec(INT64, ()),
        inputs=tuple(inputs),
        domain=domain,
        axes=tuple(range(len(domain))),
        part=lambda blocks, _: (np.full((1,) * len(domain), np.count_nonzero(mask(*blocks)), INT64),),
        merge=fieldwise(np.add),
        cost=8,
    )
    return Selection(
        spec=Spec(row.dtype, (math.prod(domain), *row.shape)),
        inputs=(count, *inputs),
        domain=domain,
        pick=lambda blocks, origin: pick(mask(*blocks), blocks[0], origin),
    )


def _transform(given: MaskArguments, *inputs: Node) -> Node:
    return elementwise(_compare(given.condition, inputs), BOOL, *inputs, cost=2 + given.condition.cost)


def _replace(tested: int, given: MaskArguments, *inputs: Node) -> Node:
    return _select(_test(given.condition, inputs, tested), inputs, given.condition.cost)


def _replace_gradient(tested: int, given: MaskArguments, g: Node, *inputs: Node) -> list[Node]:
    mask = _test(given.condition, inputs, tested)
    return [_passes(mask, index == 1, x, g, inputs) for index, x in enumerate(inputs)]


def _compare_and_set(given: SetArguments, x: Node, y: Node | None = None) -> Node:
    if y is not None:
        if given.set:
            raise Refusal("invalid_field", "cas takes either set or a second input, not both.", "set")
        return _replace(-1, given, x, y)
    if given.set is None:
        raise Refusal("missing_field", "cas with one input needs set, the number to put in.", "set")
    try:
        value = from_numbers([given.set], x.dtype)
    except Refusal as refusal:
        raise Refusal("invalid_field", f"set is {show(given.set)}. {refusal.detail}", "set") from None
    return _replace(0, given, x, constant(value[0], Spec(x.dtype, ())))


def _choose(given: MaskArguments, *inputs: Node) -> Node:
    return _selection(_compare(given.condition, inputs), inputs, Spec(inputs[0].dtype, ()), lambda mask, x, _: x[mask])


def _choose_gradient(given: MaskArguments, g: Node, x: Node, *compared: Node) -> list[Node]:
    def scatter(g: Array, mask: Array) -> Array:
        if g.ndim:
            check_gradient_shape(g.shape, (int(np.count_nonzero(mask)),))
        spread = np.zeros(mask.shape, g.dtype)
        spread[mask] = g
        return spread

    mask = _transform(given, x, *compared)
    spread = Whole(
        spec=Spec(g.dtype, mask.shape),
        inputs=(g, mask),
        function=scatter,
        scratch_bytes=Spec(FLOAT64, mask.shape).nbytes,
    )
    return [pullback(as_float64, x, spread), *(constant(0, y.spec) for y in compared)]


def _where(_: Arguments, test: Node, *choices: Node) -> Node:
    if choices:
        shared_dtype(*choices)
        return _select(_non_zero, (test, *reversed(choices)))
    coordinates = Spec(INT64, (len(test.shape),))
    return _selection(
        _non_zero, [test], coordinates, lambda mask, _, origin: np.argwhere(mask) + np.array(origin, INT64)
    )


def _where_gradient(_: Arguments, g: Node, test: Node, x: Node, y: Node) -> list[Node]:
    inputs = test, x, y
    return [constant(0, test.spec), _passes(_non_zero, True, x, g, inputs), _passes(_non_zero, False, y, g, inputs)]


_PASSES_THROUGH = "The output's gradient goes to the input that each element came from."

MATCH_CONDITION_TRANSFORM = masking(
    "match_condition_transform",
    "Mark the elements that meet a condition. A second input, broadcast, takes the place of the condition's value.",
    input_counts=(1, 2),
    returns="bool",
    build=_transform,
    gradient=ZERO,
    example=Example([1, 5, 2], condition="greater_than:1.5", gives=[False, True, True]),
)
CAS = masking(
    "cas",
    "Compare and set. One input: the number set where x meets the condition, else x. Two: y where y meets it, else x.",
    input_counts=(1, 2),
    arguments=SetArguments,
    returns="the input's dtype",
    build=_compare_and_set,
    gradient=Gradient(_PASSES_THROUGH, partial(_replace_gradient, -1)),
    example=Example([1, np.nan, 3], condition="is_nan", set=0, gives=[1, 0, 3]),
)
CAR = masking(
    "car",
    "Compare and replace: y where x meets the condition, else x.",
    input_counts=(2,),
    returns="the inputs' dtype",
    build=partial(_replace, 0),
    gradient=Gradient(_PASSES_THROUGH, partial(_replace_gradient, 0)),
    example=Example([1, -2, 3], [10, 20, 30], condition="less_than:0", gives=[1, 20, 3]),
)
CHOOSE = masking(
    "choose",
    "The elements that meet a condition, as a vector in C order. A second input takes the place of its value.",
    input_counts=(1, 2),
    returns="the input's dtype",
    build=_choose,
    gradient=Gradient(_PASSES_THROUGH, _choose_gradient),
    example=Example([[1, 5], [7, 2]], condition="greater_than:4", gives=[5, 7]),
)
WHERE = masking(
    "where",
    "One input: the [n, rank] coordinates of its non-zeros. Three, (m, x, y): x where m is non-zero, else y.",
    onnx_name="Where",
    tensorflow_names=("Where", "SelectV2"),
    input_counts=(1, 3),
    arguments=Arguments,
    returns="int64 for one input, else the dtype of the last two",
    build=_where,
    gradient=Gradient(_PASSES_THROUGH, _where_gradient),
    edges="An empty tensor has no coordinates. NaN is non-zero.",
    example=Example([[0, 4], [5, 0]], gives=[[0, 1], [1, 0]]),
)
