"""A job is some expressions with the tensors that they read. Every route builds one, and hands it to the engine."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from service.core.errors import Refusal, show
from service.core.specs import Spec
from service.engine.loops.sources import Tensor, spec_of
from service.graph.expr import Expr, in_order_of_need
from service.graph.gradients import gradients
from service.graph.leaves import given
from service.ops.arguments import Arguments
from service.ops.op import Op


class Job(NamedTuple):
    outputs: tuple[Expr, ...]
    tensors: Sequence[Tensor]
    recurs: bool = (
        False  # whether the same expressions are likely to come again, so that their schedule is worth keeping
    )
    steps: Mapping[Expr, tuple[int, str]] = {}  # in a graph, the position and name of the step that made each node

    def blame(self, node: Expr | None, refusal: Refusal) -> Refusal:
        """A refusal for size, as the fault of the step whose value would have to be held."""
        if node is None or node not in self.steps:
            return refusal
        index, name = self.steps[node]
        return refusal.within(f"steps[{index}]", f"Step {show(name)} has to hold {node.spec} whole. ")


class Step(NamedTuple):
    """One op of a graph, on inputs that are given by name."""

    name: str
    op: Op
    arguments: Arguments
    inputs: Sequence[str]


def _inputs(specs: Iterable[Spec]) -> list[Expr]:
    return [given(position, spec) for position, spec in enumerate(specs)]


@lru_cache(maxsize=512)
def _plan(op: Op, arguments: Arguments, specs: tuple[Spec, ...]) -> tuple[Expr, ...]:
    return (op.apply(arguments, _inputs(specs)),)


def op_job(op: Op, arguments: Arguments, tensors: Sequence[Tensor]) -> Job:
    return Job(_plan(op, arguments, tuple(map(spec_of, tensors))), tensors, recurs=True)


def gradient_job(op: Op, arguments: Arguments, tensors: Sequence[Tensor], output_gradient: Tensor | None) -> Job:
    every = [*tensors] if output_gradient is None else [*tensors, output_gradient]
    inputs = _inputs(map(spec_of, every))
    g = None if output_gradient is None else inputs.pop()
    return Job(tuple(gradients(op.apply(arguments, inputs), inputs, g)), every, recurs=True)


def copy_job(tensor: Tensor) -> Job:
    return Job(tuple(_inputs([spec_of(tensor)])), [tensor])


def graph_job(tensors: Mapping[str, Tensor], steps: Sequence[Step], outputs: Sequence[str]) -> Job:
    nodes = dict(zip(tensors, _inputs(map(spec_of, tensors.values())), strict=True))
    makers: dict[Expr, tuple[int, str]] = {}
    for index, step in enumerate(steps):
        try:
            if step.name in nodes:
                raise Refusal("invalid_graph", "An input or an earlier step has this name. Choose another.", "name")
            operands = [_operand(nodes, name, position) for position, name in enumerate(step.inputs)]
            nodes[step.name] = step.op.apply(step.arguments, operands)
        except Refusal as refusal:
            raise refusal.within(f"steps[{index}]", f"Step {show(step.name)}: ") from None
        for node in in_order_of_need([nodes[step.name]], lambda node: () if node in makers else node.inputs):
            makers.setdefault(node, (index, step.name))
    for index, name in enumerate(outputs):
        if name not in nodes:
            raise Refusal("invalid_graph", f"The output {show(name)} is no step or input.", f"outputs[{index}]")
    return Job(tuple(nodes[name] for name in outputs), list(tensors.values()), steps=makers)


def _operand(nodes: Mapping[str, Expr], name: str, position: int) -> Expr:
    if name not in nodes:
        detail = f"{show(name)} is not an input or an earlier step."
    elif nodes[name].op.is_selection:
        detail = f"The shape of {show(name)} depends on the data, so it can be an output but not a step's input."
    else:
        return nodes[name]
    raise Refusal("invalid_graph", detail, f"inputs[{position}]")
