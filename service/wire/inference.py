"""The Open Inference Protocol, with Triton's binary tensors. A model is an op."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, SkipValidation, StrictStr

from service.calls.registry import ARGUMENT_FIELDS
from service.core.coordinates import Coordinates
from service.core.dtypes import SPELLINGS, Array, raw_bytes, read_dtype
from service.core.errors import Refusal, at_field, show
from service.core.fields import Flag, Integer, Model, documented_as, flag, integer, is_unset
from service.core.labels import Axis, labels_from
from service.core.names import simplify
from service.core.specs import Spec
from service.engine.loops.sources import Source, spec_of
from service.graph.leaves import given
from service.labels.applying import apply
from service.labels.labelled import Labelled
from service.ops.arguments import Arguments
from service.ops.op import Op
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.queries import read_text_fields
from service.wire.replies import json_list
from service.wire.requests import MAX_GRAPH, read_arguments
from service.wire.tensors import InlineTensor, read_data

OUTPUT = "output"
VERSION = "1"
HEADER_LENGTH = b"inference-header-content-length"
EXTENSIONS = ("binary_tensor_data", "parameters")

# Clients add these by themselves: tritonclient for scheduling, and MLServer to name its own codec.
_IGNORED = ("priority", "sequence_id", "sequence_start", "sequence_end", "content_type")
OWN_PARAMETERS = (*_IGNORED, "binary_data_output", "timeout")


_Parameters = Annotated[dict[str, Any], documented_as("Parameters")]


class InferenceInput(Model):
    name: StrictStr = Field(
        "", description="input0, input1 and so on say which input it is. Others are taken in order."
    )
    datatype: SkipValidation[str] = Field(description="BOOL, INT8 to UINT64, FP16, BF16, FP32 or FP64.")
    shape: Annotated[Any, documented_as("Shape")] = Field(description="The size of each axis.")
    data: Annotated[Any, documented_as("Listed")] = Field(
        None, description="A flat or nested list, unless parameters has binary_data_size."
    )
    parameters: _Parameters = Field({})


class InferenceOutputRequest(Model):
    name: StrictStr = Field(description=f"Always {OUTPUT}.")
    parameters: _Parameters = Field({})


class InferenceRequest(Model):
    id: StrictStr | None = Field(None, description="Echoed in the reply.")
    model_name: StrictStr | None = Field(None, description="Ignored: the path names the op.")
    parameters: _Parameters = Field({}, description="The op's arguments, in their text forms.")
    inputs: list[Annotated[Any, documented_as("InferenceInput")]] = Field([], max_length=MAX_GRAPH)
    outputs: list[Annotated[Any, documented_as("InferenceOutputRequest")]] = Field([], max_length=1)


class _InputParameters(Model):
    binary_data_size: Integer | None = None


class _OutputParameters(Model):
    binary_data: Flag | None = None


class Inference(NamedTuple):
    """A validated request to /v2, and how to answer it."""

    op: Op
    arguments: Arguments
    inputs: list[Array | Source]
    id: str | None
    binary: bool
    timeout: float | None

    def write(self, arrays: Sequence[Array]) -> list[Buffer]:
        """With a binary output, the first piece is the JSON and the second the data."""
        (array,) = arrays
        output: dict[str, Any] = {"name": OUTPUT, "datatype": SPELLINGS[array.dtype].triton_name, "shape": array.shape}
        reply = {"model_name": self.op.name, "model_version": VERSION} | ({"id": self.id} if self.id else {})
        if self.is_binary(array):
            output["parameters"] = {"binary_data_size": array.nbytes}
            return [json.dumps({**reply, "outputs": [output]}).encode(), raw_bytes(array)]
        opening = json.dumps({**reply, "outputs": [output]}).removesuffix("}]}")
        return [f'{opening}, "data": '.encode(), *json_list(array), b"}]}"]

    def is_binary(self, array: Array) -> bool:
        return self.binary and array.size > 0  # tritonclient reads zero bytes as float64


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


def read_inference(raw: object, binary: memoryview, op: Op) -> Inference:
    request = InferenceRequest.read(raw)
    names, inputs = [], []
    for index, entry in enumerate(request.inputs):
        with at_field(f"inputs[{index}]", f"Input {index}: "):
            tensor = InferenceInput.read(entry)
            data, size = tensor.data, _InputParameters.read(_supported(tensor.parameters)).binary_data_size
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

    parameters = {name: value for name, value in request.parameters.items() if name not in _IGNORED}
    with at_field("parameters"):
        wants_binary = flag(parameters.pop("binary_data_output", False))
        microseconds = integer(parameters.pop("timeout", 0))
        arguments = read_arguments(op, read_text_fields(parameters.items(), ARGUMENT_FIELDS, op.arguments))
    for entry in request.outputs:
        with at_field("outputs[0]"):
            wanted = InferenceOutputRequest.read(entry)
            if wanted.name != OUTPUT:
                raise Refusal("invalid_field", f"There is no output {show(wanted.name)}. Ask for {OUTPUT!r}.", "name")
            own_choice = _OutputParameters.read(_supported(wanted.parameters)).binary_data
        wants_binary = wants_binary if own_choice is None else own_choice
    timeout = microseconds / 1e6 if 0 < microseconds < 2**63 else None
    return Inference(op, arguments, _in_order(names, inputs), request.id, wants_binary, timeout)


def model_metadata(op: Op) -> dict[str, Any]:
    """The protocol has no way to say "any dtype and rank", so this describes a call with the example's dtypes."""
    axes = (Axis(name, Coordinates(np.array(values))) for name, values in op.example.coordinates.items())
    labels = labels_from(axes)
    inputs = [given(position, spec_of(x)) for position, x in enumerate(op.example.inputs)]
    labelled = [Labelled(x) if position else Labelled(x, labels) for position, x in enumerate(inputs)]
    output = apply(op, op.arguments.read(op.example.arguments), labelled).node

    def describe(name: str, spec: Spec) -> dict[str, Any]:
        return {"name": name, "datatype": SPELLINGS[spec.dtype].triton_name, "shape": [-1] * len(spec.shape)}

    return {
        "name": op.name,
        "versions": [VERSION],
        "platform": "opserve",
        "inputs": [describe(_input_name(position), x.spec) for position, x in enumerate(inputs)],
        "outputs": [describe(OUTPUT, output.spec)],
    }
