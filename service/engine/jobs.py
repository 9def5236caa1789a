"""A job is a plan with its tensors. Every route builds one, and hands it to the engine."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from service.core.errors import Refusal, show
from service.core.specs import Spec
from service.engine.sources import Tensor, spec_of
from service.ops.arguments import Arguments
from service.ops.op import Op
from service.ops.plan import Input, Node, Selection


class Job(NamedTuple):
    outputs: tuple[Node, ...]
    tensors: Sequence[Tensor]
    recurs: bool = False  # whether the same plan is likely to come again, so that its schedule is worth keeping
    steps: int = 1


class Step(NamedTuple):
    name: str
    op: Op
    arguments: Arguments
    inputs: Sequence[str]


def _inputs(specs: Sequence[Spec]) -> list[Node]:
    return [Input(spec=spec, index=index) for index, spec in enumerate(specs)]


@lru_cache(maxsize=512)
def _plan(op: Op, arguments: Arguments, specs: tuple[Spec, ...]) -> tuple[Node, ...]:
    return (op.plan(arguments, _inputs(specs)),)


def op_job(op: Op, arguments: Arguments, tensors: Sequence[Tensor]) -> Job:
    return Job(_plan(op, arguments, tuple(map(spec_of, tensors))), tensors, recurs=True)


def gradient_job(op: Op, arguments: Arguments, tensors: Sequence[Tensor], output_gradient: Tensor | None) -> Job:
    everything = [*tensors] if output_gradient is None else [*tensors, output_gradient]
    nodes = _inputs([spec_of(tensor) for tensor in everything])
    g = None if output_gradient is None else nodes.pop()
    return Job(tuple(op.plan_gradient(arguments, nodes, g)), everything)


def copy_job(tensor: Tensor) -> Job:
    return Job(tuple(_inputs([spec_of(tensor)])), [tensor])


def graph_job(tensors: Mapping[str, Tensor], steps: Sequence[Step], outputs: Sequence[str]) -> Job:
    nodes = dict(zip(tensors, _inputs([spec_of(tensor) for tensor in tensors.values()]), strict=True))
    for index, step in enumerate(steps):
        try:
            if step.name in nodes:
                raise Refusal("invalid_graph", "An input or an earlier step has this name. Choose another.", "name")
            operands = [_operand(nodes, name, position) for position, name in enumerate(step.inputs)]
            nodes[step.name] = step.op.plan(step.arguments, operands)
        except Refusal as refusal:
            raise refusal.within(f"steps[{index}]", f"Step {show(step.name)}: ") from None
    for index, name in enumerate(outputs):
        if name not in nodes:
            raise Refusal("invalid_graph", f"The output {show(name)} is no step or input.", f"outputs[{index}]")
    return Job(tuple(nodes[name] for name in outputs), list(tensors.values()), steps=len(steps))


def _operand(nodes: Mapping[str, Node], name: str, position: int) -> Node:
    if name not in nodes:
        detail = f"{show(name)} is not an input or an earlier step."
    elif isinstance(nodes[name], Selection):
        detail = f"The shape of {show(name)} depends on the data, so it can be an output but not a step's input."
    else:
        return nodes[name]
    raise Refusal("invalid_graph", detail, f"inputs[{position}]")
