"""The Open Inference Protocol, with Triton's binary tensors. A model is an op or a function."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, SkipValidation, StrictStr

from service.calls.registry import ARGUMENT_FIELDS
from service.core.coordinates import Coordinates
from service.core.dtypes import Array, Shape, read_dtype
from service.core.errors import Refusal, at_field, either, shorten, show
from service.core.fields import Flag, Integer, Model, documented_as, flag, integer, is_unset
from service.core.labels import Axis, labels_from
from service.core.names import simplify
from service.core.text import read_scalar
from service.engine.loops.sources import Source, spec_of
from service.graph.leaves import Bare, given
from service.labels.applying import apply
from service.labels.labelled import Labelled
from service.ops.arguments import Arguments
from service.ops.op import Op
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.functions import ANY_SIZE, Function
from service.wire.inference_replies import VERSION, InferenceReply, describe_tensor
from service.wire.queries import read_text_fields
from service.wire.replies import Encoding
from service.wire.requests import MAX_GRAPH, read_arguments
from service.wire.tensors import InlineTensor, Operand, read_data

OUTPUT = "output"
EXTENSIONS = ("binary_tensor_data", "parameters")

# Clients add these by themselves: tritonclient for scheduling, and MLServer to name its own codec.
_IGNORED = ("priority", "sequence_id", "sequence_start", "sequence_end", "content_type")
OWN_PARAMETERS = (*_IGNORED, "binary_data_output", "timeout")


_Parameters = Annotated[dict[str, Any], documented_as("Parameters")]


class InferenceInput(Model):
    name: StrictStr = Field(
        "", description="A function's own. For an op, input0, input1 and so on, or else any, taken in order."
    )
    datatype: SkipValidation[str] = Field(description="BOOL, INT8 to UINT64, FP16, BF16, FP32 or FP64.")
    shape: Annotated[Any, documented_as("Shape")] = Field(description="The size of each axis.")
    data: Annotated[Any, documented_as("Listed")] = Field(
        None, description="A flat or nested list, unless parameters has binary_data_size."
    )
    parameters: _Parameters = Field({})


class InferenceOutputRequest(Model):
    name: StrictStr = Field(description=f"One of a function's outputs. An op has only {OUTPUT}.")
    parameters: _Parameters = Field({})


class InferenceRequest(Model):
    id: StrictStr | None = Field(None, description="Echoed in the reply.")
    model_name: StrictStr | None = Field(None, description="Ignored: the path names the model.")
    parameters: _Parameters = Field({}, description="A function's parameters, or an op's arguments as text.")
    inputs: list[Annotated[Any, documented_as("InferenceInput")]] = Field([], max_length=MAX_GRAPH)
    outputs: list[Annotated[Any, documented_as("InferenceOutputRequest")]] = Field([], max_length=MAX_GRAPH)


class _InputParameters(Model):
    binary_data_size: Integer | None = None


class _OutputParameters(Model):
    binary_data: Flag | None = None


class Inference(NamedTuple):
    """A validated request to /v2, as far as it is the same for any model."""

    names: list[str]  # of the inputs
    inputs: list[Array | Source]
    parameters: dict[str, Any]  # the model's own
    encoding: Encoding
    id: str | None
    timeout: float | None


def split_body(body: Buffer, header_length: str) -> tuple[memoryview, memoryview]:
    view = memoryview(body)
    if not header_length:
        return view, view[:0]
    if not (header_length.isdecimal() and len(header_length) < 20 and int(header_length) <= len(view)):
        detail = f"Inference-Header-Content-Length is {show(header_length)}, but the body has {len(view)} bytes."
        raise Refusal("malformed_body", detail)
    return view[: int(header_length)], view[int(header_length) :]


def _supported(parameters: dict[str, Any]) -> dict[str, Any]:
    if any(name.startswith("shared_memory") for name in parameters):
        raise Refusal("invalid_field", "Shared memory is not supported. Send and fetch tensors in the body.")
    if not is_unset(parameters.get("classification", 0)):
        raise Refusal("invalid_field", "classification is not supported. Leave class_count at 0, and use the op imax.")
    return {name: value for name, value in parameters.items() if name not in ("classification", "content_type")}


def _input_name(position: int) -> str:
    return f"input{position}"


def _in_order(names: list[str], inputs: list[Array | Source]) -> list[Array | Source]:
    """An input with an advertised name goes where that says. The others fill the places that are left."""
    places = {_input_name(position): position for position in range(len(inputs))}
    placed, others = dict[int, Array | Source](), list[Array | Source]()
    for index, (name, x) in enumerate(zip(map(simplify, names), inputs, strict=True)):
        if name not in places:
            if len(inputs) > 1 and re.fullmatch(r"input\d+", name):  # input1 and input2 would change places
                detail = f"There is no input {show(names[index])}. They are input0 to {_input_name(len(inputs) - 1)}."
                raise Refusal("invalid_field", detail, f"inputs[{index}].name")
            others.append(x)
        elif places[name] in placed:
            raise Refusal("duplicate_field", f"Two inputs are called {name}.", f"inputs[{index}].name")
        else:
            placed[places[name]] = x
    rest = iter(others)
    return [placed[position] if position in placed else next(rest) for position in range(len(inputs))]


def read_inference(raw: object, binary: memoryview, model: str, outputs: Sequence[str]) -> Inference:
    request = InferenceRequest.read(raw)
    names, inputs = _tensors(request, binary)
    parameters = {name: value for name, value in request.parameters.items() if name not in _IGNORED}
    with at_field("parameters"):
        wants_binary = flag(parameters.pop("binary_data_output", False))
        microseconds = integer(parameters.pop("timeout", 0))
    wanted = _wanted(request, outputs, wants_binary) or dict.fromkeys(outputs, wants_binary)
    reply = InferenceReply(model, tuple(wanted.items()))
    encoding = Encoding(Format.RAW if all(wanted.values()) else Format.JSON, names=tuple(wanted), protocol=reply)
    timeout = microseconds / 1e6 if 0 < microseconds < 2**63 else None
    return Inference(names, inputs, parameters, encoding, request.id, timeout)


def _tensors(request: InferenceRequest, binary: memoryview) -> tuple[list[str], list[Array | Source]]:
    names, inputs = [], []
    for index, entry in enumerate(request.inputs):
        with at_field(f"inputs[{index}]", f"Input {index}: "):
            tensor = InferenceInput.read(entry)
            data = tensor.data
            size = _InputParameters.read(_supported(tensor.parameters)).binary_data_size
            if size is not None:
                if data is not None or size < 0:
                    raise Refusal("invalid_field", "Give either data or a binary_data_size of 0 or more.")
                if size > len(binary):
                    raise Refusal("wrong_length", f"binary_data_size is {size}, but {len(binary)} bytes are left.")
                data, binary = binary[:size], binary[size:]
            with at_field("datatype"):
                read_dtype(tensor.datatype)  # here, so that a fault has this protocol's name for the field
            names.append(tensor.name)
            inline = InlineTensor.check({"dtype": tensor.datatype, "shape": tensor.shape, "data": data})
            inputs.append(read_data(inline, Format.JSON))
    if binary:
        raise Refusal("wrong_length", f"The body has {len(binary)} bytes that no input's binary_data_size claims.")
    return names, inputs


def _wanted(request: InferenceRequest, outputs: Sequence[str], wants_binary: bool) -> dict[str, bool]:
    """The outputs that it asks for, and whether each is to be binary."""
    wanted: dict[str, bool] = {}
    for index, entry in enumerate(request.outputs):
        with at_field(f"outputs[{index}]"):
            output = InferenceOutputRequest.read(entry)
            if output.name not in outputs:
                detail = f"There is no output {show(output.name)}. Ask for {either(map(repr, outputs))}."
                raise Refusal("invalid_field", detail, "name")
            if output.name in wanted:
                raise Refusal("duplicate_field", f"The output {output.name} is asked for twice.", "name")
            own_choice = _OutputParameters.read(_supported(output.parameters)).binary_data
        wanted[output.name] = wants_binary if own_choice is None else own_choice
    return wanted


def call_of_op(asked: Inference, op: Op) -> tuple[Arguments, list[Array | Source]]:
    with at_field("parameters"):
        arguments = read_arguments(op, read_text_fields(asked.parameters.items(), ARGUMENT_FIELDS, op.arguments))
    return arguments, _in_order(asked.names, asked.inputs)


def call_of_function(asked: Inference, function: Function) -> dict[str, Operand | Bare]:
    """MLServer's codec calls a lone array input-1. Some clients can send a parameter only as text."""
    names = list(function.inputs) if asked.names == ["input-1"] and len(function.inputs) == 1 else asked.names
    tensors: dict[str, Operand] = {}
    for index, (name, x) in enumerate(zip(names, asked.inputs, strict=True)):
        with at_field(f"inputs[{index}].name"):
            if name not in function.inputs:
                raise function.lacks("input", name)
            if name in tensors:
                raise Refusal("duplicate_field", f"Two inputs are called {name}.")
        tensors[name] = x
    parameters = {}
    for name, value in asked.parameters.items():
        with at_field(f"parameters.{shorten(name)}"):
            if name in function.parameters and value is not None:
                is_spelt_out = isinstance(value, str) and not isinstance(function.parameters[name], str)
                parameters[name] = function.parameter(name, read_scalar(value) if is_spelt_out else value)
            elif value is not None:
                raise function.lacks("parameter", name)
    return function.operands(tensors, parameters)


def model_metadata(op: Op) -> dict[str, Any]:
    """The protocol has no way to say "any dtype and rank", so this describes a call with the example's dtypes."""
    axes = (Axis(name, Coordinates(np.array(values))) for name, values in op.example.coordinates.items())
    labels = labels_from(axes)
    inputs = [given(position, spec_of(x)) for position, x in enumerate(op.example.inputs)]
    labelled = [Labelled(x) if position else Labelled(x, labels) for position, x in enumerate(inputs)]
    output = apply(op, op.arguments.read(op.example.arguments), labelled).node

    described = [describe_tensor(_input_name(position), x.dtype, _any(x.shape)) for position, x in enumerate(inputs)]
    return _metadata(op.name, described, {OUTPUT: Labelled(output)})


def function_metadata(function: Function, outputs: Mapping[str, Labelled]) -> dict[str, Any]:
    return _metadata(function.name, [describe_tensor(name, *x) for name, x in function.inputs.items()], outputs)


def _metadata(model: str, inputs: list[dict[str, Any]], outputs: Mapping[str, Labelled]) -> dict[str, Any]:
    """An output's sizes may depend on the inputs', on parameters, and on data that changes."""
    described = [
        describe_tensor(name, x.node.dtype if x.labels.codebook is None else None, _any(x.shape))
        for name, x in outputs.items()
    ]
    return {"name": model, "versions": [VERSION], "platform": "opserve", "inputs": inputs, "outputs": described}


def _any(shape: Shape) -> Shape:
    return (ANY_SIZE,) * len(shape)
