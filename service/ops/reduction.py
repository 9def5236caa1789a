"""What the declarations of all reductions share: axes, keepDims, condition, skipNan and the result's dtype."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from service.core.dtypes import AS_INPUT, BOOL, DType, Returns, greatest, is_float, least
from service.core.errors import Refusal
from service.core.specs import Spec
from service.graph.elementwise import select
from service.graph.expr import Expr, Primitive, joint_shape
from service.graph.groups import GroupIds
from service.graph.leaves import constant
from service.graph.marks import FROM_SEARCH
from service.graph.overflow import Overflow
from service.graph.rearranging import reshape
from service.graph.reductions import AccumulatorRule, Derivative, Scope, reducer, with_own_axis_in_place
from service.graph.slopes import Slope
from service.kernels.accumulator import Accumulator, counter
from service.kernels.extremes import Extreme
from service.ops.arguments import AxisArguments, GroupArguments, SkipArguments
from service.ops.axes import REDUCED
from service.ops.op import Example, Identity, Op
from service.ops.promotion import promote
from service.ops.units import UnitsRule, no_units

_IN_WORDS = {
    least: "its dtype's least value (-inf for floats)",
    greatest: "its dtype's greatest value (inf for floats)",
    np.nan: "NaN",
}
_ON_NAN = "A NaN makes the result NaN, unless it is left out: see skipNan."

_HAS_VALUES = reducer(
    "has values",
    replace(counter(lambda block: block.count()), finish=lambda count: count > 0, stand_in="matches"),
    False,
)


def slope(about: str, *slopes: Slope, **options: Any) -> Derivative:
    return Derivative(about, slopes, **options)


def shared_among_ties(extreme: Extreme) -> Derivative:
    by_sign = ", each by its sign" if extreme.absolute else ""
    about = f"The elements that tie for the extreme share it equally{by_sign}."
    return slope(about, extreme.share, accumulator=extreme.ties)


def _skips_missing_values(given: AxisArguments, inputs: Sequence[Expr]) -> bool:
    """Whether NaNs are left out because an input says that they are missing values, and skipNan says nothing."""
    is_open = isinstance(given, SkipArguments) and given.skip_nan is None
    return is_open and any(x.marks.has_missing_values for x in inputs)


def scope_of(given: AxisArguments, inputs: Sequence[Expr], dtype: DType) -> Scope:
    skips = getattr(given, "skip_nan", False) or _skips_missing_values(given, inputs)
    skip_nan = skips and any(is_float(x.dtype) for x in inputs)
    return Scope(
        given.axes(joint_shape(inputs)), dtype, given.keep_dims, getattr(given, "condition", None), skip_nan, given
    )


def _grouped(primitive: Primitive, scope: Scope, operands: Sequence[Expr], ids: GroupIds) -> Expr:
    domain = joint_shape(operands)
    if ids.values.shape != (expected := tuple(domain[axis] for axis in scope.axes)):
        detail = f"The group ids have shape {list(ids.values.shape)}, but the reduced axes have {list(expected)}."
        raise Refusal("shape_mismatch", detail, f"{ids.field}.shape")
    largest = max(operands, key=lambda x: x.spec.size)
    in_line = tuple(size if axis in scope.axes else 1 for axis, size in enumerate(domain))
    slots = reshape(ids.slots_for(largest), in_line)
    result = primitive(scope._replace(extent=ids.groups, is_grouped=True), *operands, slots)
    return ids.checked(with_own_axis_in_place(result, scope.axes, scope.keep_dims))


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
    on_nan: str = _ON_NAN,
    inputs: int = 1,
    meeting: Callable[..., Sequence[Expr]] = promote,
    needs_elements: bool = False,
    is_extreme: bool = False,
    overflow: Overflow | None = None,
    units: UnitsRule = no_units,
    compared: UnitsRule = no_units,
    **identity: Unpack[Identity],
) -> Op:
    """`empty` is the result where no element takes part, or a function of the result's dtype that gives it."""
    primitive = reducer(name, accumulator, empty, gradient, overflow)
    if isinstance(accumulator, Accumulator) and accumulator.positions:
        primitive = replace(primitive, marks=lambda _: FROM_SEARCH)
    elif returns is not AS_INPUT:
        primitive = replace(primitive, is_arithmetic=True)
    can_group = issubclass(arguments, GroupArguments)

    def build(given: AxisArguments, *tensors: Expr) -> Expr:
        groups = getattr(given, "groups", 0)
        if can_group and len(tensors) != inputs + bool(groups):
            takes = f"{name} takes {inputs} input{'s' * (inputs > 1)}, or {inputs + 1} with groups"
            detail = f"{takes}: then the last has the group ids. It got {len(tensors)}"
            raise Refusal("wrong_input_count", f"{detail}, {'with' if groups else 'and no'} groups.", "inputs")
        operands = meeting(*tensors[:inputs])
        scope = scope_of(given, operands, returns.of(operands[0].dtype))
        if needs_elements and any(operands[0].shape[axis] == 0 for axis in scope.axes):
            detail = (
                f"{name} has nothing to choose from: shape {list(operands[0].shape)} is empty along a reduced axis."
            )
            raise Refusal("empty_reduction", detail, "inputs[0].shape")

        def reduce(primitive: Primitive, scope: Scope, *operands: Expr) -> Expr:
            if groups:
                return _grouped(primitive, scope, operands, GroupIds(tensors[-1], groups, f"inputs[{inputs}]"))
            return primitive(scope, *operands)

        result = reduce(primitive, scope, *operands)
        gives_nan_anyway = empty is np.nan or (is_extreme and not scope.condition and not groups)
        if gives_nan_anyway or not (scope.skip_nan and _skips_missing_values(given, operands)):
            return result
        # The total rain of a cell that was never measured is not 0.
        has_values = reduce(_HAS_VALUES, Scope(scope.axes, BOOL, scope.keep_dims, skip_nan=True), *operands)
        return select(has_values, result, constant(np.nan, Spec(result.dtype, ())))

    edges = f"Where no element takes part, the result is {_IN_WORDS.get(empty) or str(empty).lower()}. {on_nan}"
    if is_extreme:
        edges += " If only NaNs take part, it is NaN. A zero is +0.0."
    return Op(
        name,
        summary,
        family,
        returns.about,
        build,
        example,
        gradient.about if gradient else Op.gradient,
        arguments,
        input_counts=(inputs, inputs + 1) if can_group else (inputs,),
        edges=f"{edges} Reducing an axis of length 0 is refused." if needs_elements else edges,
        axes=REDUCED,
        units=units,
        compared=compared,
        **identity,
    )
