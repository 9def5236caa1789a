"""A question is a validated request without its inputs. Equal questions on like inputs have one plan."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from service.calls.graphs import ExpressionStep, OpStep, Step, fit_to_store
from service.core.errors import Refusal, shorten
from service.engine.jobs import (
    Input,
    Job,
    call_size,
    copy_job,
    gradient_job,
    graph_job,
    inputs_size,
    op_job,
    tensors_of,
)
from service.engine.loops.sources import spec_of
from service.graph.leaves import Bare
from service.ops.arguments import Arguments
from service.ops.op import Op
from service.wire.formats import Format, reply_format
from service.wire.functions import Function, read_function_call
from service.wire.inference import OUTPUT, Inference, call_of_function, call_of_op, read_inference
from service.wire.replies import Encoding
from service.wire.requests import Call, read_call, read_graph
from service.wire.tensors import Operand

Operands: TypeAlias = list[Operand | Bare]  # a request's inputs, before its uploads and files are opened


@dataclass(frozen=True)
class Question(ABC):
    """What is to be computed, and how the reply is to be written."""

    encoding: Encoding

    @abstractmethod
    def job(self, inputs: Sequence[Input]) -> Job: ...

    @property
    def name(self) -> str:
        """Its `op` in the metrics and the log."""
        return ""

    def size(self, inputs: Sequence[Input]) -> int:
        """Roughly, the steps that it takes to build its job."""
        return inputs_size(inputs)

    def field(self, index: int) -> str:
        """Where an input is in the request."""
        return f"inputs[{index}]"

    def supplies(self, index: int) -> bool:
        """Whether an input is its own, and not one that the caller named."""
        return False


@dataclass(frozen=True)
class CopyQuestion(Question):
    """A tensor as it is."""

    def job(self, inputs: Sequence[Input]) -> Job:
        return copy_job(*tensors_of(inputs))


@dataclass(frozen=True)
class OpQuestion(Question):
    """One op."""

    op: Op
    arguments: Arguments

    def job(self, inputs: Sequence[Input]) -> Job:
        return self._stored(op_job(self.op, self.arguments, inputs))

    @property
    def name(self) -> str:
        return self.op.name

    def size(self, inputs: Sequence[Input]) -> int:
        return call_size(self.arguments, inputs)

    def _stored(self, job: Job) -> Job:
        if not any(self.encoding.stored):
            return job
        if len(job.outputs) != 1:
            detail = (
                f"store takes one result, but there are {len(job.outputs)}. In a graph, store a step for each grad."
            )
            raise Refusal("invalid_field", detail, "store")
        (name,) = filter(None, self.encoding.stored)
        return job._replace(outputs=(fit_to_store(job.outputs[0]),)).storing(name)


@dataclass(frozen=True)
class GradientQuestion(OpQuestion):
    """The gradients of one op. If there is an output gradient, it comes after the op's own inputs."""

    input_count: int

    def job(self, inputs: Sequence[Input]) -> Job:
        output_gradient = inputs[-1] if len(inputs) > self.input_count else None
        return self._stored(gradient_job(self.op, self.arguments, inputs[: self.input_count], output_gradient))

    def field(self, index: int) -> str:
        return super().field(index) if index < self.input_count else "outputGradient"


@dataclass(frozen=True)
class GraphQuestion(Question):
    """Named steps over named inputs."""

    input_names: tuple[str, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    only_floats: bool = dataclasses.field(default=False, kw_only=True)  # among the matches of {n}

    def job(self, inputs: Sequence[Input]) -> Job:
        return graph_job(dict(zip(self.input_names, inputs, strict=True)), self.steps, self.outputs)

    @property
    def name(self) -> str:
        return "graph"

    def size(self, inputs: Sequence[Input]) -> int:
        return inputs_size(inputs) + sum(map(_size_of, self.steps))

    def field(self, index: int) -> str:
        return f"inputs.{shorten(self.input_names[index])}"


@dataclass(frozen=True)
class FunctionQuestion(GraphQuestion):
    """A call of a function. Its inputs are the caller's tensors, the parameters, and the function's own data."""

    function: Function

    @classmethod
    def of(cls, function: Function, encoding: Encoding, input_names: Iterable[str]) -> Self:
        return cls(encoding, tuple(input_names), function.steps, tuple(encoding.names or ()), function)

    def job(self, inputs: Sequence[Input]) -> Job:
        for name, x in zip(self.input_names, inputs, strict=True):
            if wanted := self.function.inputs.get(name):
                wanted.check(name, spec_of(*tensors_of([x])))
        return super().job(inputs)

    @property
    def name(self) -> str:
        return self.function.name

    def size(self, inputs: Sequence[Input]) -> int:
        return inputs_size(inputs) + self.function.size

    def field(self, index: int) -> str:
        return f"data.{self.input_names[index]}" if self.supplies(index) else super().field(index)

    def supplies(self, index: int) -> bool:
        return self.input_names[index] in self.function.data


def _size_of(step: Step) -> int:
    if isinstance(step, ExpressionStep):
        return len(step.text) // 2  # an op takes at least two characters
    return len(step.inputs) + step.arguments.extra_steps


# From a decoded body, its format and the Accept header.
Reader: TypeAlias = Callable[[Any, Format, str], tuple[Question, Operands]]


def _encoding_of(call: Call, format: Format, accept: str) -> Encoding:
    if call.store:
        return Encoding(reply_format(accept, format), stored=(call.store,), with_labels=call.wants_labels)
    return Encoding(reply_format(accept, format), call.numpy_layout, with_labels=call.wants_labels)


def op_question(raw: Any, format: Format, accept: str) -> tuple[Question, Operands]:
    call = read_call(raw, format)
    return OpQuestion(_encoding_of(call, format, accept), call.op, call.arguments), call.inputs


def gradient_question(raw: Any, format: Format, accept: str) -> tuple[Question, Operands]:
    call = read_call(raw, format, for_gradient=True)
    question = GradientQuestion(_encoding_of(call, format, accept), call.op, call.arguments, len(call.inputs))
    return question, call.inputs if call.output_gradient is None else [*call.inputs, call.output_gradient]


def graph_question(raw: Any, format: Format, accept: str) -> tuple[Question, Operands]:
    graph = read_graph(raw, format)
    outputs = tuple(graph.outputs)
    encoding = Encoding(
        reply_format(accept, format),
        graph.numpy_layout,
        outputs,
        stored=tuple(graph.stored),
        with_labels=graph.wants_labels,
    )
    steps = [step._replace(inputs=tuple(step.inputs)) if isinstance(step, OpStep) else step for step in graph.steps]
    question = GraphQuestion(encoding, tuple(graph.inputs), tuple(steps), outputs, only_floats=graph.only_floats)
    return question, list(graph.inputs.values())


def function_question(function: Function, raw: Any, format: Format, accept: str) -> tuple[Question, Operands]:
    call = read_function_call(function, raw, format)
    encoding = Encoding(
        reply_format(accept, format),
        call.numpy_layout,
        function.outputs,
        with_labels=call.wants_labels,
        with_marks=call.wants_labels,
    )
    return FunctionQuestion.of(function, encoding, call.operands), list(call.operands.values())


def inference_question(model: Op | Function, raw: Any, binary: memoryview) -> tuple[Question, Operands, Inference]:
    asked = read_inference(raw, binary, model.name, model.outputs if isinstance(model, Function) else [OUTPUT])
    if isinstance(model, Function):
        operands = call_of_function(asked, model)
        return FunctionQuestion.of(model, asked.encoding, operands), list(operands.values()), asked
    arguments, inputs = call_of_op(asked, model)
    return OpQuestion(asked.encoding, model, arguments), list(inputs), asked
