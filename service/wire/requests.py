"""A decoded body as a validated call or graph."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo

from service.calls.graphs import ExpressionStep, OpStep, Step, find_step_op
from service.calls.registry import ARGUMENT_FIELDS, find_op
from service.core.errors import Refusal, at_field, shorten, show
from service.core.fields import NON_FINITE, Flag, LazyFields, Model, Text, documented_as, is_unset, number
from service.engine.loops.sources import read_all, spec_of
from service.graph.leaves import Bare, bare, listed
from service.graph.syntax import MAX_LENGTH
from service.ops.arguments import Arguments
from service.ops.condition_forms import MAX_TERMS
from service.ops.op import Op
from service.storage.templates import PLACEHOLDER
from service.storage.upload_format import check_upload_name
from service.wire.formats import Format
from service.wire.tensors import Operand, Reference, is_numpy_layout, read_tensor

MAX_GRAPH = 256
MAX_AXES = 1024  # in a tensor of dimensions, where repeats are allowed


def _listing(what: str) -> BeforeValidator:
    def check(items: object, info: ValidationInfo) -> object:
        if not isinstance(items, list):
            kind = show(items) if isinstance(items, dict | bytes | memoryview) else "a single value"
            raise Refusal("invalid_field", f"{info.field_name} must be a list of {what}, but is {kind}.")
        if len(items) > MAX_GRAPH:
            detail = f"{info.field_name} has {len(items)} entries, but may have at most {MAX_GRAPH}."
            raise Refusal("invalid_field", detail)
        return items

    return BeforeValidator(check)


def named_tensors(tensors: object) -> dict[str, Any]:
    if not isinstance(tensors, dict) or len(tensors) > MAX_GRAPH:
        raise Refusal("invalid_graph", f"inputs must be a map from names to at most {MAX_GRAPH} tensors.")
    named = {}
    for key, tensor in tensors.items():
        name = key if isinstance(key, str) else key.decode(errors="replace")
        if name in named:
            raise Refusal("duplicate_field", f"Two inputs are called {show(name)}.", shorten(name))
        named[_name(name, shorten(name))] = tensor
    return named


def _name(value: object, field: str | None = None) -> str:
    if isinstance(value, str) and 0 < len(value) <= 256 and value.isprintable():
        return value
    raise Refusal("invalid_graph", f"A name is 1 to 256 printable characters, but got {show(value)}.", field)


def _bare(raw: object) -> Bare:
    return bare(raw if isinstance(raw, bool) else number(raw))


def _step_input(raw: object) -> str | Bare:
    return _bare(raw) if isinstance(raw, int | float) else _name(raw)


def _upload_name(name: object) -> str:
    if not isinstance(name, str):
        raise Refusal("invalid_field", f"store must be the name for an upload, but is {show(name)}.")
    if PLACEHOLDER in name:
        raise Refusal("invalid_name", f"store takes no {PLACEHOLDER}. Store each match by a request of its own.")
    check_upload_name(name)
    return name


_NOT_TOO_MANY = Field(max_length=MAX_GRAPH)
_OP_NAME = documented_as("OpName")
_RawTensor = Annotated[Any, documented_as("Operand")]  # it is read later, as that depends on the media type
_GraphInput = Annotated[Any, documented_as("GraphInput")]
_Name = Annotated[str, PlainValidator(lambda name: _name(name), json_schema_input_type=str)]
_StepInput = Annotated[str | Bare, PlainValidator(_step_input, json_schema_input_type=str | float | bool)]
_Store = Annotated[
    str | None,
    PlainValidator(_upload_name, json_schema_input_type=str),
    Field(description="Keep the result as the upload of this name, in place of sending it."),
]
WantsLabels = Annotated[
    Flag, Field(description="Give each output its dimensionNames, coordinates, units and calendar.")
]


# The fields of each body, from which the OpenAPI document is made too. A call or a step also has its op's arguments.
class ExecuteRequest(Model):
    op: Annotated[Op, PlainValidator(find_op), _OP_NAME] = Field(
        description="A name such as countNonZero. GET /v1/ops lists them."
    )
    inputs: Annotated[list[_RawTensor], _NOT_TOO_MANY, _listing("tensors")] = Field(default_factory=list)
    store: _Store = None
    labels: WantsLabels = False


class GradientRequest(ExecuteRequest):
    output_gradient: _RawTensor = None


class StepRequest(Model):
    name: _Name
    op: Annotated[Op | None, PlainValidator(find_step_op), _OP_NAME] = None
    inputs: Annotated[list[_StepInput], _NOT_TOO_MANY, _listing("names")] = Field(
        default_factory=list, description="Names, or bare numbers."
    )
    expression: Text | None = Field(
        None, description="In place of op, inputs and arguments.", json_schema_extra={"maxLength": MAX_LENGTH}
    )
    store: _Store = None


class GraphRequest(Model):
    steps: Annotated[list[Annotated[Any, documented_as("Step")]], _NOT_TOO_MANY, _listing("steps")] = Field(
        description="A list of at least one step.", json_schema_extra={"minItems": 1}
    )
    inputs: Annotated[dict[str, _GraphInput], _NOT_TOO_MANY, BeforeValidator(named_tensors)] = Field(
        default_factory=dict
    )
    outputs: Annotated[list[_Name], _NOT_TOO_MANY, _listing("names")] = Field(
        default_factory=list, description="Absent: every step."
    )
    labels: WantsLabels = False
    floats: Flag = Field(False, description="Let {n} match only the first such input's float arrays.")


_CALL = LazyFields(lambda: (*GradientRequest.fields.names, *ARGUMENT_FIELDS.names))
_STEP = LazyFields(lambda: (*StepRequest.fields.names, *ARGUMENT_FIELDS.names))


class Call(NamedTuple):
    """A validated request for one op."""

    op: Op
    arguments: Arguments
    inputs: list[Operand | Bare]
    output_gradient: Operand | Bare | None = None
    numpy_layout: bool = False
    store: str | None = None
    wants_labels: bool = False


class Graph(NamedTuple):
    """A validated request for several steps."""

    inputs: dict[str, Operand | Bare]
    steps: list[Step]
    outputs: list[str]
    numpy_layout: bool
    wants_labels: bool
    only_floats: bool

    @property
    def stored(self) -> list[str | None]:
        """For each output, the upload that it goes to."""
        names = {step.name: step.store for step in self.steps}
        return [names.get(output) for output in self.outputs]


def _tensor(raw: object, format: Format, field: str) -> Operand | Bare:
    try:
        if _is_number(raw):
            return _bare(raw)
        return read_tensor(raw, format)
    except Refusal as refusal:
        raise refusal.within(field) from None


def read_graph_input(raw: object, format: Format, field: str) -> Operand | Bare:
    """A graph also takes text, for an argument, and a list of numbers, as a vector."""
    with at_field(field):
        if isinstance(raw, str):
            return bare(raw)
        if isinstance(raw, list) and all(map(_is_number, raw)):
            return listed([each if isinstance(each, bool) else number(each) for each in raw])
    return _tensor(raw, format, field)


def _is_number(raw: object) -> bool:
    return isinstance(raw, int | float) or (isinstance(raw, str) and raw in NON_FINITE)


def read_call(raw: object, format: Format, *, for_gradient: bool = False) -> Call:
    present = _CALL.read(raw)
    if "outputGradient" in present and not for_gradient:
        raise Refusal("unknown_field", "outputGradient belongs to POST /v1/gradient.", "outputGradient")
    request = GradientRequest.check(present, extra="allow")
    gradient = request.output_gradient
    return Call(
        request.op,
        read_arguments(request.op, request.model_extra or {}, format),
        [_tensor(tensor, format, f"inputs[{index}]") for index, tensor in enumerate(request.inputs)],
        None if gradient is None else _tensor(gradient, format, "outputGradient"),
        any(map(is_numpy_layout, request.inputs)) or is_numpy_layout(gradient),
        request.store,
        request.labels,
    )


def read_arguments(op: Op, present: dict[str, Any], format: Format = Format.JSON) -> Arguments:
    for name, value in present.items():
        if type(value) is dict or (type(value) is list and dict in map(type, value)):
            with at_field(name):
                present = present | {name: _without_tensors(op, name, value, format)}
    return op.read_arguments(present)


def _without_tensors(op: Op, name: str, value: Any, format: Format) -> Any:
    """An argument, with plain numbers in place of the tensors that may stand for them."""
    if format is Format.MSGPACK:
        value = _plain_scalars(value, 2 * MAX_TERMS)
    if name == "dimensions" and isinstance(value, dict) and name in op.arguments.fields.names:
        return _axes(read_tensor(value, format))
    return value


def _axes(tensor: Operand) -> list[int]:
    if isinstance(tensor, Reference) or spec_of(tensor).dtype.kind not in "iu" or spec_of(tensor).size > MAX_AXES:
        raise Refusal("invalid_field", f"A tensor of dimensions must be inline, with at most {MAX_AXES} integers.")
    axes: list[int] = read_all(tensor).ravel().tolist()
    return axes


def _plain_scalars(value: Any, depth: int) -> Any:
    """msgpack-numpy writes a NumPy scalar, such as the result of `x.mean()`, as a map."""
    if depth and isinstance(value, list):
        return [_plain_scalars(item, depth - 1) for item in value]
    if not depth or not isinstance(value, dict):
        return value
    if not is_numpy_layout(value):
        return {key: _plain_scalars(item, depth - 1) for key, item in value.items()}
    tensor = read_tensor(value, Format.MSGPACK)
    return tensor.item() if isinstance(tensor, np.ndarray) and not tensor.ndim else value


def read_graph(raw: object, format: Format) -> Graph:
    request = GraphRequest.read(raw)
    inputs = {name: read_graph_input(x, format, f"inputs.{shorten(name)}") for name, x in request.inputs.items()}
    steps = []
    for index, step in enumerate(request.steps):
        try:
            steps.append(_step(step, format))
        except Refusal as refusal:
            raise refusal.within(f"steps[{index}]", f"Step {_called(step) or index}: ") from None
    if not steps:
        raise Refusal("missing_field", "steps is required. A list of at least one step.", "steps")
    for index, step in enumerate(steps):
        if step.store and any(step.store == earlier.store for earlier in steps[:index]):
            detail = f"An earlier step is stored as {show(step.store)} too. Choose another name."
            raise Refusal("invalid_graph", detail, f"steps[{index}].store")
    if request.floats and not any(isinstance(x, Reference) and PLACEHOLDER in x.name for x in inputs.values()):
        raise Refusal("invalid_field", f"floats chooses among matches, but no input has {PLACEHOLDER}.", "floats")
    outputs = request.outputs or [step.name for step in steps]
    numpy_layout = any(map(is_numpy_layout, request.inputs.values()))
    return Graph(inputs, steps, list(dict.fromkeys(outputs)), numpy_layout, request.labels, request.floats)


def _called(step: object) -> str | None:
    """The name of a step that was refused, if it has one."""
    entries = step.items() if isinstance(step, dict) else ()
    name = next((value for key, value in entries if key.lower() in ("name", b"name")), None)
    return show(name) if isinstance(name, str) else None


def _step(raw: object, format: Format) -> Step:
    present = _STEP.read(raw)
    present.setdefault("name", None)  # so that it is refused as any bad name is
    if isinstance(present.get("expression"), str):
        _drop_the_op(present)
    step = StepRequest.check(present, extra="allow")
    if step.expression is not None:
        return ExpressionStep(step.name, step.expression, step.store)
    if step.op is None:
        raise Refusal("missing_field", "A step needs an op such as countNonZero, or an expression.", "op")
    return OpStep(step.name, step.op, read_arguments(step.op, step.model_extra or {}, format), step.inputs, step.store)


def _drop_the_op(step: dict[str, Any]) -> None:
    """Beside an expression, a typed client may send the fields of an op too, unset."""
    for name in list(step):
        if name not in ("name", "expression", "store") and not is_unset(step.pop(name)):
            raise Refusal("invalid_field", f"A step with an expression has no {name}: write it all in the text.", name)
