"""Building a function's graph with no caller, to find its faults at start and the types of its outputs.

For `x = "float32[-1, -1]"` and the step `top_k(x, k=5, dimensions=1)`, sizes are tried for each -1 until the steps
fit: [1, 1] does not, and [5, 5] does. Data that is not open is an unknown, and so is all that is made of it. A step
with an unknown input still has its syntax, its names and its arguments checked.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, product
from typing import Any

from service.calls.graphs import GraphBuilder
from service.core.dtypes import FLOAT32, Shape
from service.core.errors import Refusal, show
from service.core.specs import Spec
from service.engine.jobs import Input, named_leaves
from service.graph.expr import Expr
from service.graph.leaves import given
from service.graph.syntax import Applied, Term
from service.labels.applying import LabelOp
from service.labels.labelled import Labelled
from service.ops.arguments import Arguments
from service.ops.op import Op
from service.wire.functions import ANY_SIZE, Function

MOST_TRIALS = 256
ROUND_SIZE = 720_720  # all of 1 to 16 divide it

_UNKNOWN = Labelled(given(-1, Spec(FLOAT32, ())))


class Trial(GraphBuilder):
    """A graph that may have unknowns."""

    def __init__(self, inputs: Mapping[str, Labelled], texts: Mapping[str, str]) -> None:
        super().__init__(inputs, texts)
        self.ops = 0
        self._translated: dict[int, tuple[Term, Labelled]] = {}  # by identity, so each term is kept

    def _translate(self, term: Term) -> Labelled:
        """Once, though an operand may be looked at before its op is applied."""
        if id(term) not in self._translated:
            self._translated[id(term)] = term, super()._translate(term)
        return self._translated[id(term)][1]

    def _apply(self, op: Op, arguments: Arguments, inputs: Sequence[Labelled]) -> Labelled:
        self.ops += 1
        if len(inputs) not in op.input_counts:
            op.check_inputs([x.node for x in inputs])  # which refuses them
        if all(x.node is not _UNKNOWN.node for x in inputs):
            try:
                return super()._apply(op, arguments, inputs)
            except Refusal:
                if not _needs_labels(op, arguments):  # which a caller's tensors may have
                    raise
        return _UNKNOWN

    def _call(self, call: Applied) -> Labelled:
        if call.is_on_bits:  # which op it is depends on dtypes
            inputs = [self._translate(term) for term in call.inputs]
            if any(x.node is _UNKNOWN.node for x in inputs):
                return _UNKNOWN
        return super()._call(call)

    def _known_number(self, node: Expr) -> Any:
        return 1 if node is _UNKNOWN.node else super()._known_number(node)

    def _known_value(self, term: Term) -> Any:
        is_unknown = isinstance(term, Applied) and self._translate(term).node is _UNKNOWN.node
        return 1 if is_unknown else super()._known_value(term)


def _needs_labels(op: Op, arguments: Arguments) -> bool:
    axes = [getattr(arguments, name, None) for name in ("dimensions", "permutation")]
    names_an_axis = any(isinstance(axis, str) for each in axes if isinstance(each, Sequence) for axis in each)
    return isinstance(op, LabelOp) or names_an_axis or bool(getattr(arguments, "by", None))


def tried(function: Function) -> Function:
    """With what a trial tells of it. A refusal's field is steps.NAME."""
    shapes, trial = fitted(function, {})
    return replace(function, size=trial.ops, sample_shapes=shapes)


def outputs_of(function: Function, data: Mapping[str, Input]) -> dict[str, Labelled]:
    """For some inputs that fit its data and have no labels, as under /v2."""
    _, trial = fitted(function, data)
    outputs = {name: trial.named[name] for name in function.outputs}
    if any(x.node is _UNKNOWN.node for x in outputs.values()):
        raise Refusal("invalid_axis", f"{function.name} needs labels that its inputs lack. Call it under /v1.")
    return outputs


def fitted(function: Function, data: Mapping[str, Input]) -> tuple[tuple[Shape, ...], Trial]:
    """The first shapes of its inputs for which all its steps fit. If none do, the fault of those that got furthest."""
    fixed = {**function.values({}), **data}
    known, texts = named_leaves(fixed)
    leaves = dict.fromkeys(function.data, _UNKNOWN) | known
    faults: list[tuple[int, Refusal, Mapping[str, Spec]]] = []
    for shapes in islice(_shapes(function, [size for name in data for size in leaves[name].shape]), MOST_TRIALS):
        specs = {name: Spec(x.dtype, shape) for (name, x), shape in zip(function.inputs.items(), shapes, strict=True)}
        inputs = {name: Labelled(given(at, spec)) for at, (name, spec) in enumerate(specs.items(), len(fixed))}
        trial = Trial(leaves | inputs, texts)
        for index, step in enumerate(function.steps):
            try:
                trial.add(index, step)
            except Refusal as refusal:
                faults.append((index, refusal, specs))
                break
        else:
            return shapes, trial
    index, fault, shown = max(faults, key=lambda each: each[0])
    detail = fault.detail
    if len({refusal.detail for at, refusal, _ in faults if at == index}) > 1:
        example = ", ".join(f"{show(name)} as {spec}" for name, spec in shown.items())
        detail += f" That is with {example}. No other size for -1 was found to fit: if one does, write it in."
    raise Refusal(fault.code, detail, f"steps.{function.steps[index].name}")


def _shapes(function: Function, sizes_of_data: Sequence[int]) -> Iterator[tuple[Shape, ...]]:
    """The sizes that steps need are nearly always numbers in the function, or the product of those in one step."""
    shapes = [x.shape for x in function.inputs.values()]
    written = [list(map(int, re.findall(r"\b[0-9]{1,9}\b", step.text))) for step in function.steps]
    numbers = [*chain(*shapes, *written), *map(math.prod, written), *sizes_of_data, *function.parameters.values()]
    small = {1, 2, *(size for size in numbers if type(size) is int and 0 < size < 2**32)}
    sizes = [*sorted(small), ROUND_SIZE]
    count = sum(shape.count(ANY_SIZE) for shape in shapes)
    alike = [(size,) * count for size in sizes] if count > 1 else []
    for choice in map(iter, chain(alike, product(sizes, repeat=count))):
        yield tuple(tuple(next(choice) if size == ANY_SIZE else size for size in shape) for shape in shapes)
