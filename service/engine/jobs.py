"""A job is some expressions with the tensors that they read. Every route builds one, and hands it to the engine."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from service.calls.graphs import AppliedOp, GraphBuilder, Step
from service.core.errors import Refusal, show
from service.core.labels import Labels, labels_from
from service.engine.loops.sources import Tensor, labels_of, layout_of, marks_of, spec_of
from service.graph.expr import BadValues, Expr
from service.graph.gradients import gradients
from service.graph.leaves import Bare, bare_number, given
from service.labels.applying import apply
from service.labels.labelled import Labelled
from service.labels.meeting import arranged_like
from service.ops.arguments import Arguments
from service.ops.op import Op

COORDINATE_BYTES_PER_STEP = 2048

Input: TypeAlias = Tensor | Bare


class Job(NamedTuple):
    """What is wanted, and the tensors for the slots that its inputs name."""

    outputs: tuple[Expr, ...]
    tensors: Sequence[Tensor]
    size: int = 1  # roughly, the steps that there are to plan
    steps: Mapping[Expr, tuple[int, str]] = {}  # in a graph, the position and name of the step that made each node
    stored: Mapping[str, Expr] = {}  # what is wanted in files, by name
    calls: Sequence[AppliedOp] = ()  # the ops that made its nodes, in order
    labels: Sequence[Labels] = ()  # of each output
    stored_labels: Mapping[str, Labels] = {}

    def storing(self, name: str) -> "Job":
        """With its only output sent to a file."""
        (node,) = self.outputs
        return self._replace(outputs=(), stored={name: node}, labels=(), stored_labels={name: self.labels[0]})

    def too_large(self, node: Expr | None, refusal: Refusal, limit: int, *, is_written: bool = False) -> Refusal:
        """A refusal for size, as the fault of one step. Its value is named if that is much of the limit."""
        if node is None or node not in self.steps:
            return refusal
        index, name = self.steps[node]
        is_to_blame = 16 * node.spec.nbytes > limit and not is_written
        cause = f" has to hold {node.spec} whole." if is_to_blame else ":"
        return refusal.within(f"steps[{index}]", f"Step {show(name)}{cause} ")

    def in_its_step(self, refusal: BadValues) -> Refusal:
        for node, (index, name) in self.steps.items():
            if id(node) == refusal.node_id:
                return Refusal(refusal.code, f"Step {show(name)}: {refusal.detail}", f"steps[{index}]")
        return refusal


Signature: TypeAlias = tuple[Hashable, ...]


def signature_of(inputs: Iterable[Input]) -> Signature:
    """All that a job and its schedule know of each input."""
    return tuple([x if isinstance(x, Bare) else (spec_of(x), marks_of(x), layout_of(x), labels_of(x)) for x in inputs])


def tensors_of(inputs: Iterable[Input]) -> list[Tensor]:
    return [x.array if isinstance(x, Bare) else x for x in inputs]


def _leaf(position: int, x: Input) -> Labelled:
    if isinstance(x, Bare):
        return Labelled(bare_number(x, position))
    return Labelled(given(position, spec_of(x), marks_of(x)), labels_of(x))


def leaves_of(inputs: Iterable[Input]) -> list[Labelled]:
    return [_leaf(position, x) for position, x in enumerate(inputs)]


def named_leaves(inputs: Mapping[str, Input]) -> tuple[dict[str, Labelled], dict[str, str]]:
    """A graph's inputs: its tensors and numbers, and its texts."""
    leaves = {
        name: _leaf(position, x)
        for position, (name, x) in enumerate(inputs.items())
        if not isinstance(x, Bare) or x.is_number
    }
    return leaves, {name: x.text for name, x in inputs.items() if isinstance(x, Bare) and x.text is not None}


def inputs_size(inputs: Iterable[Input]) -> int:
    """Roughly, the steps that planning takes for their sake."""
    return sum([1 if isinstance(x, Bare) else 1 + labels_of(x).nbytes // COORDINATE_BYTES_PER_STEP for x in inputs])


def call_size(arguments: Arguments, inputs: Sequence[Input]) -> int:
    return inputs_size(inputs) + arguments.extra_steps


def op_job(op: Op, arguments: Arguments, inputs: Sequence[Input]) -> Job:
    leaves = leaves_of(inputs)
    result = apply(op, arguments, leaves)
    calls = [AppliedOp(op, arguments, [x.node for x in leaves], result.node)]
    return Job((result.node,), tensors_of(inputs), call_size(arguments, inputs), calls=calls, labels=[result.labels])


def gradient_job(op: Op, arguments: Arguments, inputs: Sequence[Input], output_gradient: Input | None) -> Job:
    every = [*inputs] if output_gradient is None else [*inputs, output_gradient]
    leaves = leaves_of(every)
    g = None if output_gradient is None else leaves.pop()
    y = apply(op, arguments, leaves)
    found = gradients(y.node, [x.node for x in leaves], g and arranged_like(y, g).node)
    labels = [labels_from(x.axes) for x in leaves]  # a gradient is not in its input's units
    return Job(tuple(found), tensors_of(every), call_size(arguments, every), labels=labels)


def copy_job(tensor: Tensor) -> Job:
    return Job((given(0, spec_of(tensor)),), [tensor], labels=[labels_of(tensor)])


def graph_job(inputs: Mapping[str, Input], steps: Sequence[Step], outputs: Sequence[str]) -> Job:
    graph = GraphBuilder(*named_leaves(inputs))
    for index, step in enumerate(steps):
        graph.add(index, step)
    for index, name in enumerate(outputs):
        if name not in graph.named:
            fault = "is text, and no tensor" if name in inputs else "is no step or input"
            raise Refusal("invalid_graph", f"The output {show(name)} {fault}.", f"outputs[{index}]")
    stores = {step.name: step.store for step in steps if step.store}
    sent = [graph.named[name] for name in outputs if name not in stores]
    stored = {store: graph.named[name] for name, store in stores.items()}
    return Job(
        outputs=tuple(x.node for x in sent),
        tensors=tensors_of(inputs.values()),
        size=len(graph.makers) + graph.extra_steps,
        steps=graph.makers,
        stored={name: x.node for name, x in stored.items()},
        calls=graph.calls,
        labels=[x.labels for x in sent],
        stored_labels={name: x.labels for name, x in stored.items()},
    )
