"""What clients are told about each op. It is all derived from the op's declaration."""

from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from service.core.dtypes import Array, is_float, name_of
from service.core.text import json_number
from service.ops.op import Op


class _Described(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class OpInputs(_Described):
    counts: list[int] = Field(description="How many inputs the op can take.")
    dtypes: list[str]


class OpEntry(_Described):
    name: str
    aliases: list[str]
    family: str
    op_num: int | None = Field(description="ND4J's number for the op, within its family.")
    onnx_name: str | None
    tensorflow_names: list[str]
    summary: str
    inputs: OpInputs
    returns: str = Field(description="The result's dtype.")
    edges: str = Field(description="What empty tensors and NaNs give.")
    gradient: str
    arguments: dict[str, Any] = Field(description="The JSON Schema of the op's arguments.")
    example: dict[str, Any] = Field(description="A body for POST /v1/execute.")


class Catalogue(_Described):
    ops: list[OpEntry]


def _tensor(array: Array) -> dict[str, Any]:
    data = array.ravel().tolist()
    if is_float(array.dtype):
        values = (float(str(value)) for value in array.ravel())  # through text, so that float32's 2.05 shows as 2.05
        data = [int(value) if value.is_integer() else json_number(value) for value in values]
    return {"dtype": name_of(array.dtype), "shape": list(array.shape), "data": data}


def example_request(op: Op) -> dict[str, Any]:
    inputs = list(map(_tensor, op.example.inputs))
    if coordinates := {name: list(values) for name, values in op.example.coordinates.items()}:
        inputs[0] |= {"dimensionNames": list(coordinates), "coordinates": coordinates}
    return {"op": op.name, "inputs": inputs, **op.example.arguments}


@cache
def entry(op: Op) -> OpEntry:
    schema = op.arguments.model_json_schema()
    return OpEntry(
        name=op.name,
        aliases=list(op.aliases),
        family=op.family,
        op_num=op.op_num,
        onnx_name=op.onnx_name,
        tensorflow_names=list(op.tensorflow_names),
        summary=op.summary,
        inputs=OpInputs(counts=list(op.input_counts), dtypes=list(map(name_of, op.input_dtypes))),
        returns=op.returns,
        edges=op.edges,
        gradient=op.gradient,
        arguments={key: value for key, value in schema.items() if key not in ("title", "description")},
        example=example_request(op),
    )
