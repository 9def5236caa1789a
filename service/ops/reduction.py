"""What all reductions share: axes, keepDims, condition, skipNan, the result's dtype and the gradient's plumbing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, Unpack

import numpy as np

from service.core.dtypes import BOOL, FLOAT32, FLOAT64, Array, DType, Returns, Shape, greatest, is_float, least
from service.core.errors import Refusal
from service.core.specs import Spec, collapsed
from service.kernels import halves
from service.kernels.conditions import Condition
from service.kernels.fold import Block, Fold, Place
from service.kernels.layout import choose_layout, is_fortran
from service.kernels.numeric import as_float64, working
from service.kernels.states import State
from service.ops.arguments import AxisArguments
from service.ops.op import ZERO, Example, Gradient, Identity, Op, shared_dtype
from service.ops.plan import WIDE_SCRATCH, Node, Sweep, Whole, broadcast_shape, pullback

FoldRule: TypeAlias = Fold | Callable[[Any], Fold]  # a fold, or a function of the arguments that gives one

_IN_WORDS = {
    least: "its dtype's least value (-inf for floats)",
    greatest: "its dtype's greatest value (inf for floats)",
    np.nan: "NaN",
}


@dataclass(frozen=True)
class Slope:
    """A reduction's derivative by each element of each input, from float64 inputs and the fields of a state."""

    about: str
    by_input: tuple[Callable[..., Any], ...]
    fold: FoldRule | None = None  # what gives the state, if not the op's own fold
    takes_arguments: bool = False  # whether the op's arguments follow the state


def slope(about: str, *by_input: Callable[..., Any], **options: Any) -> Slope:
    return Slope(about, by_input, **options)


def reduction(
    name: str,
    summary: str,
    *,
    family: str,
    arguments: type[AxisArguments],
    returns: Returns,
    fold: FoldRule,
    empty: Any,
    example: Example,
    gradient: Slope | None = None,
    on_nan: str = "A NaN makes the result NaN, unless skipNan is set.",
    inputs: int = 1,
    needs_elements: bool = False,
    **identity: Unpack[Identity],
) -> Op:
    """`empty` is the result where no element takes part, or a function of the result's dtype that gives it."""

    def build(given: AxisArguments, *nodes: Node) -> Node:
        dtype = returns.of(shared_dtype(nodes[0], nodes[-1]))
        sweep = _sweep(_resolve(fold, given), given, nodes, dtype)
        if needs_elements and any(sweep.domain[axis] == 0 for axis in sweep.axes):
            detail = f"{name} has nothing to choose from: shape {list(sweep.domain)} is empty along a reduced axis."
            raise Refusal("empty_reduction", detail, "inputs[0].shape")
        return replace(sweep, empty=empty(dtype) if callable(empty) else empty)

    edges = f"Where no element takes part, the result is {_IN_WORDS.get(empty) or str(empty).lower()}. {on_nan}"
    return Op(
        name,
        summary,
        family,
        returns.about,
        build,
        Gradient(gradient.about, partial(_gradient, gradient, gradient.fold or fold)) if gradient else ZERO,
        example,
        arguments,
        input_counts=(inputs,),
        edges=edges + " Reducing an axis of length 0 is refused." * needs_elements,
        **identity,
    )


def _resolve(rule: FoldRule, given: AxisArguments) -> Fold:
    return rule if isinstance(rule, Fold) else rule(given)


def _filters(given: AxisArguments, dtype: DType) -> tuple[Condition | None, bool]:
    return getattr(given, "condition", None), getattr(given, "skip_nan", False) and is_float(dtype)


def _test(condition: Condition, spec: Spec) -> Callable[[Block], Array]:
    on_values = condition.on(spec.dtype)
    on_bits = halves.tabulate(on_values, spec) if condition.cost <= 8 else None  # planning must stay quick
    return (lambda block: on_bits(block.stored)) if on_bits else lambda block: on_values(block.x)


def _sweep(fold: Fold, given: AxisArguments, inputs: tuple[Node, ...], dtype: DType) -> Sweep:
    domain, source = broadcast_shape(inputs), inputs[0].dtype
    axes = given.axes(domain)
    condition, skip_nan = _filters(given, source)
    test = condition and _test(condition, inputs[0].spec)

    def part(blocks: Sequence[Array], origin: Shape) -> State:
        first = blocks[0]
        layout = choose_layout(first.shape, axes, is_fortran(first), fold.ordered)
        x = layout.arrange(first)
        y = working(layout.arrange(blocks[1])) if len(blocks) > 1 else x
        block = Block(x, y, skip_nan, Place(domain, axes, first.shape, origin, layout.rows_joined))
        if test:
            block.chosen = test(block)
        return layout.restore(fold.part(block), fold.merge)

    def in_place(span: Array, origin: Shape) -> State | None:
        layout = choose_layout(span.shape, axes, is_fortran(span), fold.ordered)
        if fold.in_place is None or (x := layout.view(span)) is None:
            return None
        state = fold.in_place(Block(x, x, skip_nan, Place(domain, axes, span.shape, origin, layout.rows_joined)))
        return state and layout.restore(state, fold.merge)

    width = max(source.itemsize, FLOAT32.itemsize) if is_float(source) else source.itemsize
    condition_cost = condition.cost if condition else 0
    is_lean = (fold.cost == 1 or fold.in_place) and condition_cost <= 1
    copies = 3 if fold.cost == fold.fields == 1 else 5  # counts and questions make only masks of their own
    at_memory_speed = fold.cost == 1 and not condition
    dropped = tuple(size for axis, size in enumerate(domain) if axis not in axes)
    return Sweep(
        spec=Spec(dtype, collapsed(domain, axes) if given.keep_dims else dropped),
        inputs=inputs,
        domain=domain,
        axes=axes,
        part=part,
        merge=fold.merge,
        finish=fold.finish,
        in_place=in_place if fold.in_place and not condition and source != BOOL else None,
        cost=(width / FLOAT32.itemsize if at_memory_speed else fold.cost + condition_cost) + (width > source.itemsize),
        scratch_per_element=copies * width + 3 if is_lean else WIDE_SCRATCH,
        state_bytes=8 * fold.fields,
    )


def _gradient(rule: Slope, fold: FoldRule, given: AxisArguments, g: Node, *inputs: Node) -> list[Node]:
    state = _state(_resolve(fold, given), given, inputs)
    if g.shape not in ((), state.shape):
        g = Whole(spec=Spec(g.dtype, state.shape), inputs=(g,), function=lambda whole: whole.reshape(state.shape))
    condition, skip_nan = _filters(given, inputs[0].dtype)
    test = condition and condition.on(inputs[0].dtype)

    def chain(derivative: Callable[..., Any], g: Array, record: Array, *blocks: Array) -> Array:
        fields = [record[field] for field in record.dtype.names or ()]
        product = as_float64(g) * derivative(*map(as_float64, blocks), *fields, *[given] * rule.takes_arguments)
        x = working(blocks[0])
        return np.where((test(x) if test else True) & (x == x if skip_nan else True), product, 0)

    return [
        pullback(partial(chain, derivative), x, g, state, *inputs)
        for derivative, x in zip(rule.by_input, inputs, strict=True)
    ]


def _state(fold: Fold, given: AxisArguments, inputs: tuple[Node, ...]) -> Sweep:
    """A fold's unfinished state, as one tensor of float64 records that broadcasts against the inputs."""
    record = np.dtype([("", FLOAT64)] * fold.fields)

    def pack(*fields: Array) -> Array:
        return np.stack(fields, -1, dtype=FLOAT64).copy().view(record)[..., 0]

    return _sweep(replace(fold, finish=pack), given.model_copy(update={"keep_dims": True}), inputs, record)
