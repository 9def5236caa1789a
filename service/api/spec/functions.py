"""A function's own entry in the OpenAPI document."""

import math
from typing import Any

import numpy as np

from service.api.spec.schemas import TEXT, Schema, record, ref
from service.core.dtypes import DType, Shape, is_float
from service.wire.formats import Format
from service.wire.functions import ANY_SIZE, Function

MOST_IN_AN_EXAMPLE = 2**16  # values

_TYPES = {bool: "boolean", int: "integer", float: "number", str: TEXT["type"]}
_SUFFIXES = {Format.JSON.value: "", Format.MSGPACK.value: "Msgpack"}


def operation_of(function: Function, any_call: dict[str, Any]) -> dict[str, Any]:
    """The author's words go only in `summary` and in defaults, which are plain text. A description is Markdown."""
    requests = {media_type: {"schema": _request(function, suffix)} for media_type, suffix in _SUFFIXES.items()}
    if sum(map(math.prod, function.sample_shapes)) <= MOST_IN_AN_EXAMPLE:
        requests[Format.JSON.value]["example"] = _example(function)
    replies = {media_type: {"schema": _reply(function, suffix)} for media_type, suffix in _SUFFIXES.items()}
    success = any_call["responses"]["200"]
    return any_call | {
        "operationId": f"call_{function.name}",
        "summary": function.summary or function.name,
        "description": _description(function),
        "parameters": [each for each in any_call["parameters"] if each.get("in") != "path"],
        "requestBody": {"required": True, "content": requests},
        "responses": any_call["responses"] | {"200": success | {"content": success["content"] | replies}},
    }


def _description(function: Function) -> str:
    inputs = [f"`{name}` is a `{wanted}`." for name, wanted in function.inputs.items()]
    if any(ANY_SIZE in wanted.shape for wanted in function.inputs.values()):
        inputs.append(f"{ANY_SIZE} is any size.")
    return " ".join(inputs)


def _request(function: Function, suffix: str) -> Schema:
    tensors = {name: ref(f"Argument{suffix}") | {"description": f"`{x}`"} for name, x in function.inputs.items()}
    parameters = {name: {"type": _TYPES[type(x)], "examples": [x]} for name, x in function.parameters.items()}
    flags = {name: {"type": "boolean"} for name in ("labels", "numpyLayout")}
    return record({"inputs": record(tensors, parameters, additionalProperties=False)}, flags)


def _reply(function: Function, suffix: str) -> Schema:
    return record({"outputs": record({name: ref(f"OutputTensor{suffix}") for name in function.outputs})})


def _example(function: Function) -> dict[str, Any]:
    shaped = zip(function.inputs.items(), function.sample_shapes, strict=True)
    tensors = {name: {"shape": shape, "data": _values(x.dtype, shape)} for (name, x), shape in shaped}
    return {"inputs": {**function.parameters, **tensors}}


def _values(dtype: DType, shape: Shape) -> list[Any]:
    """Integers may be indices, for which only 0 is safe."""
    size = math.prod(shape)
    values: list[Any] = ((np.arange(size) % 8 + 1) / 8 if is_float(dtype) else np.zeros(size, dtype)).tolist()
    return values
